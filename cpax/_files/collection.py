"""One pass over a collection of files, a block of shapes at a time."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain, takewhile
from pathlib import Path

import numpy as np
from tqdm import tqdm

from .._base.wording import option, phrased
from .contents import Contents, File, upright
from .correspondence import Correspondence
from .errors import LineError, NoShapesError, blaming
from .formats import STACKS, Readers, check_size
from .formats.arrays import Stack
from .formats.layout import checked_layout
from .mesh import vertex_areas
from .names import deduplicate_names
from .point_sets import ALL_POINT_SETS
from .selection import Option, choose_landmarks, choose_rotation, choose_weights, option_file
from .shapes import PerShape, Shapes
from .sources import Source, list_files, relative_names


@dataclass(frozen=True)
class Options:
    """The options of `load_shapes`."""

    landmarks: Option = None
    point_weights: Option = None
    up: str = "+y"
    front: str = "+z"
    y_down: bool = False
    layout: str | None = None
    dims: int | None = None
    allow_missing: bool = False
    point_set: str | None = None


@dataclass
class Part:
    """A file's share of a collection. Until a text file is read, it is taken to hold one shape.

    A skipped file has a `count` of 0, and a note with the reason.
    """

    path: Path
    stack: Stack | None
    count: int = 1
    is_set: bool = False
    names: Sequence[str] | np.ndarray | None = None
    confidences: np.ndarray | None = None
    axes: str = "unknown"
    order: np.ndarray | None = None  # The file's row for each point, if labels have moved any.
    notes: Sequence[str] = ()


class Collection:
    """Knows the points' number and type from the headers and the first file alone."""

    def __init__(self, source: Source, options: Options, keep_missing: bool = False):
        """`keep_missing` is `allow_missing` without taking a table's empty rows for points."""
        if options.dims not in (None, 2, 3):
            raise ValueError(f"{option('dims')} is {options.dims!r}; use 2 or 3")
        self._options, self._keep_missing = options, keep_missing or options.allow_missing
        self._rotation = choose_rotation(options.up, options.front)
        self._is_unvouched = isinstance(source, str | os.PathLike)
        given = map(option_file, (options.landmarks, options.point_weights))
        self.option_files = list(filter(None, given))
        self.files = _without(list_files(source), self.option_files)
        layout = checked_layout(options.layout)
        self.parts = [_open(path, layout) for path in self.files]
        self._first_of_kind: dict[bool, Path] = {}
        for part in (part for part in self.parts if part.stack):
            self._refuse_packed_copy(part)
        self.dtype = np.result_type(*{p.stack.dtype if p.stack else float for p in self.parts})
        self.count = sum(part.count for part in self.parts)
        self._has_gaps, self._readers = False, Readers()

        self._correspondence = Correspondence()
        unread = self._read()
        part, first, _ = head = next(unread)
        self._unread = chain([head], unread)
        for skipped in takewhile(lambda other: other is not part, self.parts):
            skipped.axes = part.axes  # The first part determines the axes of the outputs.
        self._num_points, dimension = first.points.shape[-2:]
        self._triangles = self._correspondence.triangles
        if self._rotation is not None and dimension == 2:
            both = f"{option('up')} and {option('front')}"
            raise ValueError(f"{part.path}: holds 2D points; leave out {both}, which are for 3D")
        if options.dims not in (None, dimension):
            found = f"{self._num_points} in {dimension}D"
            raise ValueError(f"{part.path}: its points are {found}; give {options.dims}D ones")

        # The two factors of the result's `point_weights`: those asked for, and the files' own.
        self.shared_weights: np.ndarray | None = None
        self.own_weights: np.ndarray | None = None
        self._landmarks = self._areas = None
        if options.landmarks is not None:
            self._landmarks = choose_landmarks(options.landmarks, self._num_points, self._triangles)
        if isinstance(weights := options.point_weights, str) and weights == "area":
            if not len(self._triangles):
                problem = "has no faces to take areas from; give weights in a file"
                raise ValueError(f"{part.path}: {problem}")
            self._areas = np.zeros(self._num_points)
        elif weights is not None:
            self.shared_weights = choose_weights(weights, self._num_points, self._landmarks)
        kept = len(self._landmarks.vertices) if self._landmarks else self._num_points
        self._point_shape = kept, dimension

    @property
    def shape(self) -> tuple[int, int, int]:
        """The result's shape, which grows as files turn out to hold several shapes."""
        return self.count, *self._point_shape

    @property
    def nbytes(self) -> int:
        return int(np.prod(self.shape)) * self.dtype.itemsize

    def in_own_axes(self, points: np.ndarray, part: Part) -> np.ndarray:
        """Points turned back from cpax's axes to those that the options say a file has."""
        points = points if self._rotation is None else points @ self._rotation
        return upright(points) if self._options.y_down and part.axes == "unknown" else points

    def mapped(self) -> np.ndarray | None:
        """The points straight from disk, where they are one NPY file that needs no change."""
        stack, is_moved = self.parts[0].stack, self._rotation is not None or self._options.y_down
        if len(self.files) > 1 or self._landmarks or is_moved:
            return None
        is_plain = stack and stack.array.member is None and stack.array.dtype == self.dtype
        return stack.whole() if stack and is_plain else None

    def blocks(self, progress: bool | None) -> Iterator[np.ndarray]:
        """The chosen points, checked and turned, in blocks of `(k, ℓ, d)`."""
        disable = None if progress is None else not progress
        with tqdm(total=self.count, unit="shape", disable=disable, leave=False) as bar:
            for part, contents, start in self._unread:
                block = contents.block
                if not np.isfinite(block).all():
                    with blaming(part.path):
                        self._check_gaps(part, contents, start)
                if self._areas is not None:
                    self._areas += sum(vertex_areas(points, self._triangles) for points in block)
                if self._landmarks:
                    block = self._landmarks.take(block)
                if contents.confidences is not None:
                    part.confidences = self._chosen(contents.confidences.reshape(len(block), -1))
                block = block.astype(self.dtype, copy=False)
                yield block if self._rotation is None else block @ self._rotation.T
                bar.total = self.count
                bar.update(len(block))

    def result(self, points: np.ndarray) -> Shapes:
        triangles, labels = self._correspondence.triangles, self._correspondence.labels
        if self._landmarks:
            triangles = self._landmarks.keep(triangles, self._num_points)
            is_labelled = labels and self._landmarks.blend is None
            labels = [labels[i] for i in self._landmarks.vertices] if is_labelled else ()
        if self._areas is not None:
            areas = self._chosen(self._areas[None])[0]
            self.shared_weights = choose_weights(areas, len(areas), None) / areas.mean()
        weights, self.own_weights = self.shared_weights, self._weights_in_files(points)
        if self.own_weights is not None:
            weights = self.own_weights if weights is None else self.own_weights * weights
        counts = [part.count for part in self.parts]
        return Shapes(
            points,
            triangles if len(triangles) else None,
            PerShape(list(map(self._names, self.parts, relative_names(self.files))), counts),
            weights,
            PerShape(self.files, counts),
            list(labels) or None,
            [f"{part.path}: {note}" for part in self.parts for note in part.notes],
        )

    def _weights_in_files(self, points: np.ndarray) -> np.ndarray | None:
        """The files' weight for each point of each shape, unless all are 1."""
        if not self._has_gaps and all(part.confidences is None for part in self.parts):
            return None
        ones = np.ones(points.shape[1])
        own = [ones if part.confidences is None else part.confidences for part in self.parts]
        own = [
            np.broadcast_to(w, (p.count, len(ones))) for w, p in zip(own, self.parts, strict=True)
        ]
        weights = np.concatenate(own)
        if self._has_gaps:
            weights[reduce(np.logical_or, np.isnan(points).transpose(2, 0, 1))] = 0
        return None if (weights == 1).all() else weights

    def _chosen(self, values: np.ndarray) -> np.ndarray:
        return self._landmarks.take(values[..., None])[..., 0] if self._landmarks else values

    def _names(self, part: Part, file_name: str) -> str | np.ndarray:
        """The shapes' own names, after their file's if a text file's may recur in another."""
        if part.names is None:
            return file_name
        if part.stack or len(self.parts) == 1:
            return np.asarray(part.names)
        return file_name if part.count == 1 else np.char.add(f"{file_name}:", part.names)

    def _read(self) -> Iterator[tuple[Part, Contents, int]]:
        """Each piece of each file in the common order and axes, and where in the file it starts."""
        for part in self.parts:
            start = 0
            for contents in self._pieces(part):
                with blaming(part.path):
                    _check_point_set(contents, self._options.point_set)
                    if self._options.y_down and contents.axes == "unknown":
                        contents = replace(contents, points=upright(contents.points))
                    contents, part.order = self._correspondence.matched(part.path, contents)
                if not part.stack:
                    part.is_set, part.count = contents.points.ndim == 3, len(contents.block)
                    part.names = contents.names and deduplicate_names(contents.names)
                    part.axes, part.notes = contents.axes, contents.notes
                    self.count += part.count - 1
                    self._refuse_packed_copy(part)
                yield part, contents, start
                start += len(contents.block)

    def _pieces(self, part: Part) -> Iterator[Contents]:
        with blaming(part.path):
            if part.stack:
                yield from part.stack.pieces()
                return
            options = self._options
            file = File(part.path, options.allow_missing, options.dims, options.point_set)
            try:
                contents = self._readers.read(file)
            except NoShapesError as error:
                self._skip_part(part, error)
                return
        if contents.confidences is not None:
            contents.points[contents.confidences == 0] = np.nan
        yield contents

    def _skip_part(self, part: Part, error: NoShapesError) -> None:
        """Record that a file has no shapes, or raise `ValueError` if no file has any."""
        self.count -= 1
        if not self.count:
            others = ", and no other file has a shape" if len(self.parts) > 1 else ""
            raise ValueError(f"{error}{others}")
        part.count, part.is_set, part.axes = 0, True, self.parts[0].axes
        part.notes = [f"{error}, so it is skipped"]

    def _refuse_packed_copy(self, part: Part) -> None:
        """A set beside single shapes may be their packed copy, unless the user listed them all."""
        if part.count > 1 or not part.is_set:
            self._first_of_kind.setdefault(part.is_set, part.path)
        if self._is_unvouched and len(self._first_of_kind) == 2:
            raise ValueError(
                f"{self._first_of_kind[True]}: is a stack among single shapes, and may repeat "
                "them; name it alone, choose the others with a glob, or list all the files"
            )

    def _check_gaps(self, part: Part, contents: Contents, start: int) -> None:
        """Refuse an infinite point, and a missing one that was chosen and is not allowed."""
        block, is_chosen = contents.block, np.full(self._num_points, not self._landmarks)
        if self._landmarks:
            is_chosen[self._landmarks.vertices] = True
        self._has_gaps = True
        wrong = np.isinf(block)
        if not self._keep_missing:
            wrong |= np.isnan(block) & is_chosen[:, None]
        for shape, point, axis in np.argwhere(wrong)[:1].tolist() if wrong.any() else ():
            place = f"point {point}" + (f" ({contents.labels[point]})" if contents.labels else "")
            if part.is_set:
                name = "" if part.names is None else f" ({part.names[start + shape]})"
                place += f" of shape {start + shape}{name}"
            fix = phrased(f"repair it, or pass {option('allow_missing', True)}", "repair it")
            problem = f"a value is missing at {place}; {fix}"
            if np.isinf(block[shape, point, axis]):
                problem = f"{place} is infinite; repair it or leave it out"
            if contents.lines is None:
                raise ValueError(problem)
            raise LineError(contents.lines[shape if part.is_set else point], problem)


def _check_point_set(contents: Contents, point_set: str | None) -> None:
    if not contents.has_point_sets and point_set not in (None, ALL_POINT_SETS):
        raise ValueError(
            f"has no named point sets, so {option('point_set', point_set)} does not apply; "
            f"select points by index with {option('landmarks')}"
        )


def _without(files: list[Path], options: list[Path]) -> list[Path]:
    """A file of landmarks or weights may lie among the shapes."""
    for other in filter(Path.exists, options):
        files = [f for f in files if f.name != other.name or not f.samefile(other)] or files
    return files


def _open(path: Path, layout: str | None) -> Part:
    with blaming(path):
        check_size(path)
        if path.suffix.lower() not in STACKS:
            return Part(path, None)
        stack = Stack(path, layout)
    return Part(path, stack, stack.count, stack.is_set, stack.names)
