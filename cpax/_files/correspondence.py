"""The checks that point j is the same point in every file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .._base.wording import option
from .contents import Contents
from .errors import CUT_SHORT
from .labels import common_order, has_single_prefix, matching_order
from .mesh import NO_TRIANGLES

# Splitting polygons in another way keeps at least a third of the edges.
MIN_SHARED_EDGES = 0.25
# See `_stretch`: about 1 for another triangulation, and about 11 for two neighbours swapped.
MAX_STRETCH = 6.0


class _Seen(NamedTuple):
    path: Path
    mesh: Contents
    triangles: np.ndarray


class Correspondence:
    """Compares each file's points, labels, axes and faces with the first that has them."""

    def __init__(self) -> None:
        self._reference: _Seen | None = None
        self.labels: Sequence[str] = ()
        # The labels to match against, in the common order, and their file.
        self._reference_labels: Sequence[str] = ()
        self._labelled = Path()
        self._first_by_axes: dict[str, tuple[Path, np.ndarray]] = {}
        self._first_by_scale: dict[bool, Path] = {}

    @property
    def triangles(self) -> np.ndarray:
        return self._reference.triangles if self._reference else NO_TRIANGLES

    def matched(self, path: Path, contents: Contents) -> tuple[Contents, np.ndarray | None]:
        """A file's contents in the common order, and its row for each point if any had to move."""
        if self._reference:
            _check_count(contents.points, self._reference)
        order = self._match_labels(path, contents.labels) if contents.labels else None
        if order is not None:
            contents = _reordered(contents, order)
        self._check_mesh(path, contents)
        self._check_axes(path, contents)
        self._check_scale(path, contents)
        return contents, order

    def _match_labels(self, path: Path, labels: Sequence[str]) -> np.ndarray | None:
        if not self.labels:
            self.labels = self._reference_labels = common_order(labels)
            self._labelled = path
        order = matching_order(labels, self._reference_labels, self._labelled.name)
        # The first file may be the one with a misspelled prefix, so prefer a consistent file.
        if not has_single_prefix(self._reference_labels) and has_single_prefix(labels):
            self._reference_labels = labels if order is None else [labels[row] for row in order]
            self._labelled = path
        return order

    def _check_axes(self, path: Path, contents: Contents) -> None:
        """A table of pixels beside a file that is known to hold them would load upside down."""
        if contents.points.shape[-1] != 2:
            return
        seen = self._first_by_axes
        seen.setdefault(contents.axes, (path, contents.block[0]))
        if not {"image", "unknown"} <= seen.keys():
            return
        table, points = (path, contents.block[0]) if contents.axes == "unknown" else seen["unknown"]
        if _is_upside_down(points, seen["image"][1]):
            raise ValueError(
                f"{table.name} is upside down beside {seen['image'][0].name}; use "
                f"{option('y_down', True)} if, and only if, tables and arrays hold pixels"
            )

    def _check_scale(self, path: Path, contents: Contents) -> None:
        seen = self._first_by_scale
        if contents.is_scaled is not None:
            seen.setdefault(contents.is_scaled, path)
        if len(seen) == 2:
            raise ValueError(
                f"every specimen in {seen[True].name} has a SCALE, but not in {seen[False].name}, "
                "so their units differ; add the missing ones, or remove them all"
            )

    def _check_mesh(self, path: Path, mesh: Contents) -> None:
        reference, count = self._reference, mesh.points.shape[-2]
        if reference and mesh.face_data is not None and mesh.face_data == reference.mesh.face_data:
            return
        triangles = mesh.read_triangles()
        if len(triangles) and not 0 <= triangles.min() <= triangles.max() < count:
            raise ValueError(f"a face uses a vertex beyond the {count} there are: {CUT_SHORT}")
        seen = _Seen(path, mesh, triangles)
        if reference:
            _check_faces(seen, reference)
        if not reference or (len(triangles) and not len(reference.triangles)):
            self._reference = seen


def _reordered(contents: Contents, order: np.ndarray) -> Contents:
    labels, lines, confidences = contents.labels or (), contents.lines, contents.confidences
    return replace(
        contents,
        points=contents.points[..., order, :],
        labels=[labels[row] for row in order],
        confidences=None if confidences is None else confidences[..., order],
        lines=[lines[row] for row in order] if lines and contents.points.ndim == 2 else lines,
    )


def _is_upside_down(points: np.ndarray, upright: np.ndarray) -> bool:
    """By two signs of three, since a turned head, a profile or another origin each gives one."""
    is_known = np.isfinite(points + upright).all(axis=1)
    if is_known.sum() < 3:
        return False
    ours, theirs = (shape[is_known] @ [1, 1j] for shape in (points, upright))
    is_above_origin = np.median(ours.imag) > 0  # Upright pixels have y under 0.
    ours, theirs = ours - ours.mean(), theirs - theirs.mean()
    is_mirrored = abs(ours @ theirs) > abs(ours.conj() @ theirs)
    return sum(map(int, [is_above_origin, is_mirrored, ours.imag @ theirs.imag < 0])) >= 2


def _check_count(points: np.ndarray, reference: _Seen) -> None:
    found, expected = points.shape[-2:], reference.mesh.points.shape[-2:]
    if found != expected:
        raise ValueError(
            f"has {found[0]} points in {found[1]}D, but {reference.path} has {expected[0]} in "
            f"{expected[1]}D; all shapes need the same points, so remove one or choose with a glob"
        )


def _check_faces(seen: _Seen, reference: _Seen) -> None:
    short, long = sorted([seen, reference], key=lambda file: len(file.triangles))
    whole = short.triangles[:-1]
    stops_early = len(short.triangles) < len(long.triangles)
    if short.mesh.may_be_cut and stops_early and (whole == long.triangles[: len(whole)]).all():
        raise ValueError(
            f"{short.path.name} ends after {len(short.triangles)} of the {len(long.triangles)} "
            f"triangles in {long.path.name}: {CUT_SHORT}"
        )
    if len(short.triangles) and not _same_order(seen, reference):
        raise ValueError(
            f"its faces show another vertex order than in {reference.path}; export both with the "
            "vertex order kept, or register them to one template"
        )


def _same_order(a: _Seen, b: _Seen) -> bool:
    """Whether two sets of faces are triangulations of one surface, numbered in one way."""
    if np.array_equal(a.triangles, b.triangles):
        return True
    if _is_renumbering(a.triangles, b.triangles):
        return False
    edges_a, edges_b = _edges(a), _edges(b)
    only_a = np.setdiff1d(edges_a, edges_b, assume_unique=True)
    only_b = np.setdiff1d(edges_b, edges_a, assume_unique=True)
    if len(edges_a) - len(only_a) < MIN_SHARED_EDGES * min(len(edges_a), len(edges_b)):
        return False
    (a_own, a_other), (b_other, b_own) = _stretch(a, only_a, only_b), _stretch(b, only_a, only_b)
    return a_other * b_other <= MAX_STRETCH * a_own * b_own


def _is_renumbering(a: np.ndarray, b: np.ndarray) -> bool:
    if a.shape != b.shape:
        return False
    renumber = np.zeros(a.max() + 1, np.int64)
    renumber[a] = b
    return np.array_equal(renumber[a], b)


def _edges(file: _Seen) -> np.ndarray:
    """The distinct edges, each as one integer."""
    start, end = file.triangles, np.roll(file.triangles, 1, axis=1)
    return np.unique(np.minimum(start, end) << 32 | np.maximum(start, end))


def _stretch(file: _Seen, *edge_sets: np.ndarray) -> list[float]:
    """The summed squared length of each set of edges, on this file's points.

    Under a wrong order, each mesh finds the other's edges longer than its own. Under another
    triangulation, what is longer on one is longer on both, so the two ratios cancel.
    """
    points = file.mesh.points.reshape(-1, file.mesh.points.shape[-1]).astype(np.float64)
    return [np.sum((points[e >> 32] - points[e & 0xFFFFFFFF]) ** 2) for e in edge_sets]
