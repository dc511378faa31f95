"""Shapes in host memory or on disk, taken to the device a chunk at a time."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

import jax
import numpy as np

from .._base.checks import float_type
from .._base.devices import get_platform
from .._base.host import ALIGNMENT, narrowed
from .._base.programs import jit
from .._base.summation import RunningSum
from .._kernels.chunks import Chunks
from .._kernels.plan import Plan
from .source import OnDevice, Rows, first_index
from .stacks import take

# This many float32 shapes are a whole number of `ALIGNMENT`s, whatever their size.
_GRAIN = 16
# A chunk that is used in place costs no memory of its own, and can be this many times larger.
_IN_PLACE = 8
# A sample is loaded whole, and may be this many times as large as a chunk.
_SAMPLE_CHUNKS = 4

_sum = jit(OnDevice.sum)


@dataclasses.dataclass(frozen=True)
class Stream:
    """Anything that gives arrays when sliced. Each shape may be shifted on its way."""

    points: Any
    plan: Plan
    # Shared, or each shape's own. Far shapes are shifted by a point with weight.
    point_weights: Any
    reads_points: bool = True

    on_host: ClassVar[bool] = True

    @property
    def weights(self) -> Any:
        return self.point_weights if np.ndim(self.point_weights) == 2 else None

    def sum(self, function: Callable[..., Any], rows: Rows, *args: Any) -> Any:
        total: Any = None
        rows = jax.tree.map(np.asarray, rows)
        for chunk, index, is_new in self._chunks():
            # This chunk has loaded while the previous one was summed. Waiting here bounds the
            # number of chunks in memory.
            jax.block_until_ready(total)
            own = jax.tree.map(lambda row: (row[index].T * is_new).T, rows)  # noqa: B023
            part = _sum(chunk, function, own, *args)
            total = RunningSum.of(part) if total is None else total.plus(part)
        return total.value

    def map(self, function: Callable[..., Any], *args: Any) -> Any:
        """The results are NumPy arrays."""
        places, parts = [], list[Any]()
        for chunk, index, _ in self._chunks():
            jax.block_until_ready(parts[-1:])
            places.append(index)
            parts.append(chunk.map(function, *args))
        order = np.unique(np.concatenate(places), return_index=True)[1]
        return jax.tree.map(lambda *arrays: np.concatenate(arrays)[order], *parts)

    def sample(self, rows: Rows, stride: int) -> tuple[OnDevice, Rows]:
        most = _SAMPLE_CHUNKS * self.plan.host_rows(self.points)
        chosen, rows = rows.sample(max(stride, self.points.shape[0] // most))
        return self._load(np.asarray(chosen)), rows

    def first(self, shape_weights: Any) -> tuple[jax.Array, jax.Array | None]:
        index = int(first_index(shape_weights))
        points, weights = self._read(slice(index, index + 1))
        return points[0], None if weights is None else weights[0]

    def only_weights(self) -> "Stream":
        return dataclasses.replace(self, reads_points=False)

    def _read(self, rows: slice | np.ndarray) -> tuple[Any, Any]:
        dtype, own = float_type(self.points), None if self.weights is None else self.weights[rows]
        weights = self.point_weights if own is None else own
        points = narrowed(take(self.points, rows), dtype, weights) if self.reads_points else None
        return points, own

    def _load(self, rows: slice | np.ndarray) -> OnDevice:
        points, weights = jax.device_put(self._read(rows))
        return OnDevice(points, self.plan, weights)

    def _chunks(self) -> Iterator[tuple[OnDevice, np.ndarray, Any]]:
        """`_load_chunks`, one chunk ahead where a program with a loop blocks until it has run."""
        chunks = self._load_chunks()
        if not self.plan.loops_synchronize:
            return chunks
        pairs: Iterator[tuple] = itertools.pairwise(itertools.chain(chunks, [None]))
        return (current for current, _ in pairs)

    def _load_chunks(self) -> Iterator[tuple[OnDevice, np.ndarray, Any]]:
        """Shapes, their places, and which are new. Chunks overlap, so as to have one size."""
        from tqdm import tqdm

        count = self.points.shape[0]
        low, high, grain, most = 0, count, 1, self.plan.host_rows(self.points)
        if (offset := self._first_aligned()) is not None:
            # Any weights are copied, and so keep the chunks small.
            low, grain, most = offset, _GRAIN, most * (_IN_PLACE if self.weights is None else 1)
            high -= (high - low) % grain
        if len(ends := np.r_[:low, high:count]):
            yield self._load(ends), ends, True
        size = Chunks.up_to(most // grain, (high - low) // grain).size * grain
        bar: Any = {"unit": " shapes", "unit_scale": size, "delay": 1, "disable": None}
        for new in tqdm(range(low, high, size), leave=False, **bar):
            start = min(new, high - size)
            index = np.arange(start, start + size)
            yield self._load(slice(start, start + size)), index, index >= new

    def _first_aligned(self) -> int | None:
        """The first shape from which JAX can use the array in place, if there is one."""
        points = self.points
        if not isinstance(points, np.ndarray) or get_platform() != "cpu":
            return None
        is_usable = points.dtype == float_type(points) and points.flags.c_contiguous
        addresses = points.ctypes.data + points.strides[0] * np.arange(_GRAIN)
        aligned = np.flatnonzero(addresses % ALIGNMENT == 0).tolist()
        return aligned[0] if aligned and is_usable and len(points) >= 2 * _GRAIN else None
