"""The record that `load_shapes` returns."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from .._base.wording import array_summary, record

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Shapes:
    """Shapes in correspondence, as read from files.

    Attributes:
        points: `(n, ℓ, 2 or 3)`, in the order of the first file.
        triangles: `(t, 3)` indices into the points, or None where the files have no faces.
        names: a name for each shape, such as `"smile.obj"` or `"stack.npy[7]"`.
        point_weights: `(n, ℓ)` where the files mark missing points or confidences, `(ℓ,)` where
            weights were only asked for, and else None.
        files: the file that each shape came from.
        labels: a name for each point, or None where the files have none.
        notes: messages about data that was not loaded, such as a skipped file, each after its path.

    Example:
        >>> heads = cpax.synthetic_faces(3, 500)
        >>> heads.points.shape, heads.triangles.shape[1]
        ((3, 500, 3), 3)
    """

    points: np.ndarray
    triangles: np.ndarray | None
    names: Sequence[str]
    point_weights: np.ndarray | None = None
    files: Sequence[Path] = ()
    labels: Sequence[str] | None = None
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        hidden = ("files",) if self.notes else ("files", "notes")
        shown = (item for item in vars(self).items() if item[0] not in hidden)
        return record(self, {name: array_summary(value) for name, value in shown})


class PerShape(Sequence[T]):
    """A list with an item for each shape, made on demand since a stack may hold millions.

    File i holds `counts[i]` shapes, which share `labels[i]` unless that is an array of names.
    """

    def __init__(self, labels: Sequence[Any], counts: Sequence[int]):
        self._labels, self._counts = labels, counts
        self._starts = list(accumulate(counts, initial=0))

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: Any) -> Any:
        position = range(len(self))[index]
        if isinstance(position, range):
            return [self[i] for i in position]
        file = bisect_right(self._starts, position) - 1
        label, row = self._labels[file], position - self._starts[file]
        if isinstance(label, np.ndarray):
            return str(label[row])
        return f"{label}[{row}]" if isinstance(label, str) and self._counts[file] > 1 else label

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and list(self) == list(other)

    def __repr__(self) -> str:
        return repr(self[:] if len(self) <= 6 else [*self[:5], ...])
