"""Conversion of the callers' arrays to NumPy, with errors that name the argument."""

import numpy as np
from numpy.typing import ArrayLike

from .._base.masks import unmasked


def checked(
    name: str, array: ArrayLike, shape: tuple[int | str, ...], has_gaps: bool = False
) -> np.ndarray:
    """A finite float64 array of the given shape, in which a name stands for any positive size.

    With `has_gaps` it may hold NaN.
    """
    array = np.asarray(unmasked(array), dtype=float)
    if array.ndim != len(shape) or not all(
        size > 0 if isinstance(wanted, str) else size == wanted
        for size, wanted in zip(array.shape, shape, strict=True)
    ):
        expected = str(shape).replace("'", "")
        raise ValueError(f"{name} must have shape {expected}, got {array.shape}.")
    if not (np.isfinite(array) | (has_gaps & np.isnan(array))).all():
        raise ValueError(f"{name} must be finite, but holds NaN or infinity.")
    return array


def checked_shape(
    points: ArrayLike, triangles: ArrayLike | None, depth: ArrayLike | None
) -> tuple[np.ndarray, np.ndarray | None, np.ndarray | None]:
    """Points `(ℓ, 2 or 3)`, with the triangles `(t, 3)` and depth `(ℓ,)` that go with them."""
    points = checked("points", points, ("ℓ", 3 if np.shape(points)[-1:] == (3,) else 2))
    if depth is not None:
        if points.shape[1] == 3:
            raise ValueError("3D points have a depth of their own: leave out depth.")
        depth = checked("depth", depth, (len(points),))
    if triangles is not None:
        triangles = checked("triangles", triangles, ("t", 3))
        if (triangles % 1).any() or triangles.min() < 0 or triangles.max() >= len(points):
            raise ValueError(f"triangles must hold vertex indices from 0 to {len(points) - 1}.")
        triangles = triangles.astype(np.int64)
    return points, triangles, depth
