"""NPY and NPZ. Headers are checked against the stored size first, and nothing is unpickled."""

import errno
import math
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from tokenize import TokenError
from typing import IO

import numpy as np
from numpy.lib import format as npy

from ..contents import Contents
from ..errors import CUT_SHORT
from ..mesh import NO_TRIANGLES
from .foreign import unpickling
from .layout import choose_layout

BLOCK_BYTES = 2**22
_SAMPLED = 100
_POINT_KEYS = ("shapes", "points", "vertices")


@dataclass(frozen=True)
class StoredArray:
    """An array on disk, known by its header."""

    path: Path
    member: str | None
    shape: tuple[int, ...] = ()
    fortran: bool = False
    dtype: np.dtype = np.dtype(float)  # noqa: RUF009
    offset: int = 0

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with _archive_errors():
            if self.member is None:
                with self.path.open("rb") as file:
                    yield file
            else:
                with zipfile.ZipFile(self.path) as archive, archive.open(self.member) as file:
                    yield file

    def read(self) -> np.ndarray:
        """The whole array, memory-mapped unless it is in an archive."""
        if self.dtype.kind not in "biufU":
            self.refuse_pickle()
            raise ValueError(f"holds {self.dtype} values; save a plain array of real numbers")
        if self.member is None:
            return np.load(self.path, mmap_mode="r")
        with self.open() as file:
            return npy.read_array(file)

    def refuse_pickle(self) -> None:
        if self.dtype.hasobject:
            raise ValueError(unpickling(self.path, self.member, is_dict=not self.shape))

    def sample(self) -> np.ndarray:
        """Evenly spaced entries along the first and the last of three axes."""
        rows, columns = (np.arange(0, size, -(-size // _SAMPLED)) for size in self.shape[::2])
        picked, start = [], 0
        for block in [self.read()] if self.member is None else self.blocks():
            inside = rows[(rows >= start) & (rows < start + len(block))] - start
            picked.append(block[np.ix_(inside, np.arange(self.shape[1]), columns)])
            start += len(block)
        return np.concatenate(picked)

    def blocks(self) -> Iterator[np.ndarray]:
        """The array in pieces along its first axis."""
        row_bytes = math.prod(self.shape[1:]) * self.dtype.itemsize
        step = max(1, BLOCK_BYTES // row_bytes)
        if self.fortran:
            yield from np.split(self.read(), range(step, self.shape[0], step))
            return
        with self.open() as file:
            file.seek(self.offset)
            for start in range(0, self.shape[0], step):
                data = file.read(min(step, self.shape[0] - start) * row_bytes)
                yield np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])


@contextmanager
def _archive_errors() -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OSError) as error:
        # A damaged archive makes zipfile seek before the start of the file.
        if isinstance(error, OSError) and error.errno != errno.EINVAL:
            raise
        raise ValueError(f"is not a whole NPZ archive: {CUT_SHORT}") from None


def stored_arrays(path: Path) -> dict[str, StoredArray]:
    """The arrays of an NPZ file by name, or the one array of an NPY file."""
    if path.suffix.lower() == ".npy":
        return {"": _with_header(StoredArray(path, None), path.stat().st_size)}
    with _archive_errors(), zipfile.ZipFile(path) as archive:
        sizes = {member.filename: member.file_size for member in archive.infolist()}
    return {
        name.removesuffix(".npy"): _with_header(StoredArray(path, name), size)
        for name, size in sizes.items()
        if name.endswith(".npy")
    }


def _with_header(array: StoredArray, size: int) -> StoredArray:
    with array.open() as file:
        try:
            is_first = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if is_first else npy.read_array_header_2_0
            shape, fortran, dtype = read_header(file)
        except (ValueError, SyntaxError, TokenError):
            raise ValueError("has no whole NPY header; save it again with numpy.save") from None
        offset = file.tell()
    claimed = math.prod(shape) * dtype.itemsize
    if not dtype.hasobject and not 0 <= claimed <= size - offset:
        raise ValueError(f"its header promises {claimed} bytes, not {size - offset}: {CUT_SHORT}")
    if array.member is None and not dtype.hasobject and claimed < size - offset:
        raise ValueError("holds more than one array; stack them and save once with numpy.save")
    return replace(array, shape=shape, fortran=fortran, dtype=dtype, offset=offset)


class Stack:
    """The shapes in an NPY or NPZ file, with the names and triangles that an NPZ may add."""

    def __init__(self, path: Path, layout: str | None = None):
        arrays = stored_arrays(path)
        self._triangles = None
        for key in ("faces", "triangles"):
            if key in arrays and arrays[key].shape[1:] == (3,) and arrays[key].dtype.kind in "iu":
                self._triangles = arrays.pop(key)
        self.array = _choose_points(arrays)
        self.is_set = len(self.array.shape) == 3
        self._layout = choose_layout(self.array.shape, layout, self.array.sample)
        self.count = self.array.shape[self._layout.index("n")] if self.is_set else 1
        is_float = self.array.dtype.kind == "f"
        self.dtype = self.array.dtype.newbyteorder("=") if is_float else np.dtype(np.float64)
        names = arrays.get("names")
        usable = names and names.shape == (self.count,) and names.dtype.kind == "U"
        self.names = names.read() if names and usable else None

    def whole(self) -> np.ndarray:
        points = self._in_order(self.array.read())
        return points if self.is_set else points[None]

    def pieces(self) -> Iterator[Contents]:
        if self._layout[0] == "n":
            blocks: Iterable[np.ndarray] = map(self._in_order, self.array.blocks())
        else:
            step = max(1, BLOCK_BYTES * self.count // (math.prod(self.array.shape) * 8))
            blocks = np.split(self.whole(), range(step, self.count, step))
        for block in blocks:
            yield Contents(block, self._read_triangles, self._triangles)

    def _in_order(self, array: np.ndarray) -> np.ndarray:
        return array.transpose([self._layout.index(axis) for axis in "npd" if axis in self._layout])

    def _read_triangles(self) -> np.ndarray:
        return self._triangles.read().astype(np.int64) if self._triangles else NO_TRIANGLES


def _holds_points(array: StoredArray) -> bool:
    shape = array.shape
    has_axes = len(shape) in (2, 3) and min(shape) > 0 and bool({2, 3} & set(shape[-2:]))
    return has_axes and array.dtype.kind in "iuf"


def _choose_points(arrays: dict[str, StoredArray]) -> StoredArray:
    named = [key for key in _POINT_KEYS if key in arrays][:1]
    keys = named or [key for key in arrays if _holds_points(arrays[key])] or list(arrays)
    if len(keys) != 1:
        listing = ", ".join(f"{key} {arrays[key].shape}" for key in keys[:8]) or "no arrays"
        raise ValueError(f"cannot tell the shapes among {listing}; save them under 'shapes'")
    array = arrays[keys[0]]
    array.refuse_pickle()
    if not _holds_points(array):
        raise ValueError(
            f"holds {array.dtype} values of shape {array.shape}; save real numbers of shape "
            "(shapes, points, 2 or 3)"
        )
    return array
