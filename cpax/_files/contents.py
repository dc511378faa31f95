"""What a reader is given, and what it returns."""

import mmap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np

from .mesh import NO_TRIANGLES
from .text import decode

# Copying a larger file into memory would take a quarter of the time that parsing it does.
_MAPPED_BYTES = 2**24


@dataclass(frozen=True)
class File:
    """A file, with the options of `load_shapes` that a reader may need."""

    path: Path
    allow_missing: bool = False
    dims: int | None = None
    point_set: str | None = None

    @cached_property
    def data(self) -> bytes | mmap.mmap:
        """The bytes of a text file, in which every line ends in a line feed."""
        with self.path.open("rb") as file:
            is_large = self.path.stat().st_size > _MAPPED_BYTES
            data = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if is_large else file.read()
        return data if 0 <= data.find(b"\n") < len(data) - 1 else data[:].replace(b"\r", b"\n")

    @cached_property
    def text(self) -> str:
        return decode(self.data[:])


@dataclass(frozen=True)
class Contents:
    """The shapes of one file, with its faces still unparsed.

    Faces cost several times more to parse than points, and most collections repeat them to the
    byte. So `read_triangles` is called only where `face_data` differs from the first file's.
    """

    points: np.ndarray  # (ℓ, d), or (n, ℓ, d) from a format for sets. NaN is a missing point.
    read_triangles: Callable[[], np.ndarray] = lambda: NO_TRIANGLES
    face_data: object = None
    may_be_cut: bool = False  # only a comparison with another file can show that faces are lost
    labels: Sequence[str] | None = None  # of the points
    names: Sequence[str] | None = None  # of the shapes
    confidences: np.ndarray | None = None  # one for each point of each shape
    lines: Sequence[int] | None = None  # of each item along the first axis of `points`
    # "image" is pixels that the reader has turned upright, and "fixed" any other known convention.
    axes: Literal["unknown", "image", "fixed"] = "unknown"
    is_scaled: bool | None = None  # for a format whose scale factor may be absent
    notes: Sequence[str] = ()  # what was left out
    has_point_sets: bool = False  # whether the reader applied `File.point_set`

    @property
    def block(self) -> np.ndarray:
        return self.points.reshape(-1, *self.points.shape[-2:])


def upright(pixels: np.ndarray) -> np.ndarray:
    """Points with y negated."""
    return pixels * np.array([1, -1, 1], np.int8)[: pixels.shape[-1]]
