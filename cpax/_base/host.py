"""Bringing NumPy shapes to the type that JAX computes in, without losing them on the way."""

import math
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import jax
import numpy as np

from .devices import explain_out_of_memory, follow_committed_inputs, get_platform
from .forking import check_not_forked
from .masks import unmasked
from .staging import is_known, is_traced

# Within this many times its own size of the origin, a shape loses too little to need centring.
NEAR = 8
# On the CPU, JAX uses NumPy's memory in place if it starts at a multiple of this.
ALIGNMENT = 64
# Else it copies. From this many bytes NumPy, which asks for huge pages, is three times as fast.
_HUGE_PAGES = 2**22


P = ParamSpec("P")
T = TypeVar("T")


def releases_inputs(function: Callable[P, T]) -> Callable[P, T]:
    """Run a public function on the device of its inputs, and wait unless all are JAX arrays.

    JAX returns before its work is done, and reads NumPy's memory in place. The caller could
    otherwise change an input that is still being read.
    """

    @wraps(function)
    def waiting(*args: P.args, **kwargs: P.kwargs) -> T:
        check_not_forked()
        given = jax.tree.leaves((args, kwargs))
        with follow_committed_inputs(given), explain_out_of_memory():
            result = function(*args, **kwargs)
        if not all(isinstance(leaf, jax.Array | int | float | str) for leaf in given):
            jax.block_until_ready([a for a in jax.tree.leaves(result) if not is_traced(a)])
        return result

    return waiting


def loses_digits(points: Any, dtype: np.dtype) -> bool:
    return isinstance(points, np.ndarray) and points.dtype.itemsize > dtype.itemsize


def far_anchors(points: Any, dtype: np.dtype, weights: Any) -> np.ndarray | None:
    """A point of each shape, `(..., 1, dim)`, if they must be moved by it to survive rounding."""
    if not loses_digits(points, dtype):
        return None
    known = weights is not None and is_known(weights)
    weights = np.asarray(weights) if known else np.ones(points.shape[-2])
    if weights.ndim > 1:
        points = np.broadcast_to(points, np.broadcast_shapes(points.shape, (*weights.shape, 1)))
        weights = np.broadcast_to(weights, points.shape[:-1])
        anchors = np.take_along_axis(points, weights.argmax(-1)[..., None, None], axis=-2)
    else:
        anchors = points[..., [np.argmax(weights)], :]
    if not np.isfinite(anchors).all():
        scores = np.where(np.isfinite(points).all(-1), weights, -1)
        anchors = np.take_along_axis(points, scores.argmax(-1)[..., None, None], axis=-2)
        anchors = np.nan_to_num(anchors, posinf=0, neginf=0)
    first = (0,) * (points.ndim - 2)
    reach = abs(points[first] - anchors[first]).max(-1)
    reach = reach[np.isfinite(reach) & (weights[first[: weights.ndim - 1]] > 0)]
    size = np.median(reach) if len(reach) else 0
    return None if abs(anchors).max() <= NEAR * size else anchors.astype(np.float64)


def rounded(points: Any, dtype: np.dtype, anchors: np.ndarray | None = None) -> Any:
    """NumPy points less their anchors, in `dtype`. A new array is one that JAX need not copy."""
    if not isinstance(points, np.ndarray):
        return points
    if anchors is None and points.dtype == dtype and not _is_slow_to_load(points):
        return points
    shape = points.shape if anchors is None else np.broadcast_shapes(points.shape, anchors.shape)
    result = _aligned(shape, dtype)
    with np.errstate(over="ignore"):  # What overflows is reported as infinite, if it has weight.
        if anchors is None:
            result[...] = points
            return result
        return np.subtract(points, anchors, out=result, casting="same_kind")


def padded(array: Any, size: tuple[int, ...], dtype: np.dtype, anchors: Any = None) -> np.ndarray:
    """`rounded`, with the leading axes filled up to `size` by repeats of their last item."""
    result = _aligned((*size, *array.shape[len(size) :]), dtype)
    inside = tuple(map(slice, array.shape))
    result[inside] = array if anchors is None else array - anchors
    for axis in reversed(range(len(size))):
        before, end = inside[:axis], array.shape[axis]
        result[(*before, slice(end, None))] = result[(*before, slice(end - 1, end))]
    return result


def _aligned(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    buffer = np.empty(math.prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    start = -buffer.ctypes.data % ALIGNMENT
    return buffer[start : start - ALIGNMENT].view(dtype).reshape(shape)


def _is_slow_to_load(points: np.ndarray) -> bool:
    is_usable = points.flags.c_contiguous and points.ctypes.data % ALIGNMENT == 0
    return points.nbytes >= _HUGE_PAGES and not is_usable and get_platform() == "cpu"


def narrowed(points: Any, dtype: np.dtype, weights: Any = None) -> Any:
    """Shapes in `dtype`, up to a shift of each. Those far from the origin are moved first."""
    points = unmasked(points)
    return rounded(points, dtype, far_anchors(points, dtype, weights))
