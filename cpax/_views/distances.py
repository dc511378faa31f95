"""A pinhole camera's distance. Rules and images go by its inverse, the nearness, which may be 0."""

from typing import Any

import jax.numpy as jnp
import numpy as np

from .._base.checks import as_array
from .._base.staging import is_traced, namespace
from .._base.wording import phrased

# A point that is left with less than this share of the distance counts as being at the camera. The
# margin lets the nodes of a rule notice a point that reaches it only at the end of a range.
AT_CAMERA = 0.03


def nearness(distances: Any) -> Any:
    """1 / distance. Traced distances cannot raise, so invalid ones give NaN."""
    return 1 / namespace(distances).where(distances > 0, distances, np.nan)


def as_distance(value: Any) -> tuple[Any, bool]:
    """A domain's `(near, far)`, and whether it was given as a range."""
    value = as_array("distance", value)
    if value.shape not in ((), (2,)):
        raise ValueError(
            f"distance must be a number or a (near, far) pair, not shape {value.shape}"
        )
    if is_traced(value):
        return jnp.broadcast_to(value * 1.0, (2,)), value.ndim == 1
    near, far = pair = np.full(2, np.asarray(value, float))
    shown = phrased(f"distance={near:g}", f"--distance {near:g}")
    if value.ndim:
        shown = phrased(f"distance=({near:g}, {far:g})", f"--distance {near:g} {far:g}")
    if not (pair > 0).all():
        raise ValueError(f"{shown} must be positive, and in the shapes' units")
    if near > far:
        raise ValueError(f"{shown} is reversed: give {phrased('(near, far)', 'NEAR FAR')}")
    return pair, value.ndim == 1


def as_distances(value: Any, count: int) -> Any:
    """One distance for all of that many views, or one for each."""
    value = as_array("distances", value)
    if value.shape not in ((), (count,)):
        raise ValueError(f"distances must be a number or have shape ({count},), not {value.shape}")
    if not is_traced(value) and not (np.asarray(value) > 0).all():
        raise ValueError("distances must be positive, and in the shapes' units")
    return value
