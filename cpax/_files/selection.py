"""Choosing, weighting and turning points as they are loaded."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from .._base.masks import unmasked
from .._base.wording import option
from .errors import blaming, quote
from .formats import STACKS, check_size
from .formats.arrays import stored_arrays
from .formats.foreign import conversion
from .formats.table import read_numbers
from .sources import PathLike
from .text import content_lines, read_text

Option = ArrayLike | PathLike | None

_RANGE = re.compile(r"(\d+)(?: *[-–] *(\d+))?")
_RANGES = re.compile(rf"[\s,;\[]*(?:(?>{_RANGE.pattern})[\s,;\]]*)+")
_FLAME_KEYS = [("lmk_face_idx", "lmk_b_coords"), ("full_lmk_faces_idx", "full_lmk_bary_coords")]


class Landmarks(NamedTuple):
    """Each landmark is a vertex, or a blend of the three corners of a triangle."""

    vertices: np.ndarray  # (k,) or (k, 3)
    blend: np.ndarray | None = None

    def take(self, values: np.ndarray) -> np.ndarray:
        """From `(n, ℓ, d)` to `(n, k, d)`."""
        taken = values[:, self.vertices]
        return taken if self.blend is None else (taken * self.blend[..., None]).sum(axis=2)

    def keep(self, triangles: np.ndarray, num_points: int) -> np.ndarray:
        """The triangles whose corners are all kept, renumbered."""
        position = np.full(num_points, -1)
        if self.blend is None:
            position[self.vertices] = np.arange(len(self.vertices))
        renumbered = position[triangles]
        return renumbered[(renumbered >= 0).all(axis=1)]


def option_file(given: Option) -> Path | None:
    """The file that a `landmarks` or `point_weights` option names, if it names one."""
    if isinstance(given, str) and (given == "area" or _RANGES.fullmatch(given)):
        return None
    return Path(os.path.expanduser(given)) if isinstance(given, str | os.PathLike) else None


def choose_landmarks(given: Option, num_points: int, triangles: np.ndarray) -> Landmarks:
    path, name = option_file(given), option("landmarks")
    if path and not path.exists():
        raise FileNotFoundError(
            f"{name}: {str(given)!r} is neither a file nor vertex numbers such as 0-99,120"
        )
    with blaming(path or Path(name)):
        given = _read_landmarks(path) if path else given
        if isinstance(given, str):
            return Landmarks(_parse_ranges(given, num_points))
        rows = np.asarray(unmasked(given))
        if rows.dtype == bool and rows.shape == (num_points,):
            rows = np.flatnonzero(rows)
        if rows.size and rows.dtype.kind in "iuf":
            if rows.shape[1:] in ((), (1,)):
                return Landmarks(_indices(rows.ravel(), num_points, "vertex"))
            if rows.shape[1:] == (4,):
                return _on_triangles(rows, triangles)
        raise ValueError(
            f"got {rows.dtype} values of shape {rows.shape}; give a list of vertex numbers, or "
            "rows of a triangle and three barycentric weights"
        )


def _check_file(path: Path) -> None:
    check_size(path)
    if advice := conversion(path):
        raise ValueError(advice)


def _read_landmarks(path: Path) -> np.ndarray | str:
    _check_file(path)
    if path.suffix.lower() in STACKS:
        return _read_array(path)
    text = read_text(path)
    lines = [line for _, line in content_lines(text)]
    is_list = len(lines) == 1 or re.search(r"\d *[-–] *\d|\[", "\n".join(lines))
    if is_list and _RANGES.fullmatch(ranges := ",".join(lines)):
        return ranges
    return read_numbers(text, "vertex")


def _read_array(path: Path) -> np.ndarray:
    arrays = stored_arrays(path)
    for keys in (keys for keys in _FLAME_KEYS if arrays.keys() >= set(keys)):
        faces, blend = (arrays[key].read() for key in keys)
        return np.column_stack([faces.ravel(), blend.reshape(-1, 3)])
    if len(arrays) != 1:
        raise ValueError(f"holds {len(arrays)} arrays; save the one you mean as an NPY file")
    return np.array(arrays.popitem()[1].read())


def _parse_ranges(text: str, num_points: int) -> np.ndarray:
    ranges = []
    for first, last in _RANGE.findall(text):
        start, stop = _indices(np.array([float(first), float(last or first)]), num_points, "vertex")
        if stop < start:
            raise ValueError(f"the range {first}-{last} runs backwards; write {last}-{first}")
        ranges.append(np.arange(start, stop + 1))
    if not ranges:
        raise ValueError(f"{quote(text)} is not a list of vertex numbers such as 0-99,120")
    return np.concatenate(ranges)


def _indices(values: np.ndarray, count: int, kind: str) -> np.ndarray:
    wrong = values[~((values >= 0) & (values < count) & (values == values.round()))]
    if len(wrong):
        raise ValueError(f"there is no {kind} {wrong[0]:.12g}; they count from 0 to {count - 1}")
    return values.astype(np.int64)


def _on_triangles(rows: np.ndarray, triangles: np.ndarray) -> Landmarks:
    blend = rows[:, 1:].astype(np.float64)
    # Loose enough for weights that were rounded to two decimals.
    if len(wrong := np.flatnonzero(~(abs(blend.sum(axis=1) - 1) < 0.02))):
        raise ValueError(
            f"the barycentric weights of landmark {wrong[0]} do not sum to 1; give a triangle and "
            "three weights on each row, or one vertex number"
        )
    if not len(triangles):
        raise ValueError("lie on triangles, but the first file has no faces; use vertex numbers")
    corners = triangles[_indices(rows[:, 0], len(triangles), "triangle")]
    return Landmarks(corners, blend / blend.sum(axis=1, keepdims=True))


def choose_weights(given: Option, num_points: int, landmarks: Landmarks | None) -> np.ndarray:
    """A weight for each loaded point, from weights for those or for all the file's points."""
    path, name = option_file(given), option("point_weights")
    if path and not path.exists():
        raise FileNotFoundError(f"{name}: {str(given)!r} is neither a file nor 'area'")
    with blaming(path or Path(name)):
        if path:
            _check_file(path)
            is_array = path.suffix.lower() in STACKS
            given = _read_array(path) if is_array else read_numbers(read_text(path), "weight")
        weights = np.atleast_1d(np.array(unmasked(given), np.float64).squeeze())
        kept = len(landmarks.vertices) if landmarks else num_points
        if weights.shape not in ((kept,), (num_points,)):
            raise ValueError(f"got shape {weights.shape}; give one column of {kept} weights")
        if len(wrong := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
            raise ValueError(f"weight {wrong[0]} is {weights[wrong[0]]}; use finite numbers >= 0")
        if landmarks and len(weights) != kept:
            weights = landmarks.take(weights[None, :, None]).ravel()
        if not weights.any():
            raise ValueError("all are zero; at least one point needs a positive weight")
    return weights


def choose_rotation(up: str, front: str) -> np.ndarray | None:
    """The rotation that takes `up` to +y and `front` to +z, or None if they are there already."""
    y, z = _direction("up", up), _direction("front", front)
    if y @ z:
        both = f"{option('up')} ({up}) and {option('front')} ({front})"
        raise ValueError(f"{both} lie on one axis; set both, on two axes")
    rotation = np.array([np.cross(y, z), y, z], np.int8)
    return None if (rotation == np.eye(3)).all() else rotation


def _direction(name: str, axis: str) -> np.ndarray:
    match = re.fullmatch(r"([-+]?)([xyz])", str(axis).strip().lower())
    if not match:
        raise ValueError(f"{option(name)} is {axis!r}; use one of +x, -x, +y, -y, +z and -z")
    return np.eye(3)["xyz".index(match[2])] * (-1 if match[1] == "-" else 1)
