"""Whether shapes are in the units of a model that keeps their size."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from .._base.programs import jit
from .._base.suspicions import is_found
from .._geometry.align import moves_onto
from .._geometry.families import FAMILIES
from .shape_model import ShapeModel

# So many times a rigid model's size, or so small a part of it, is no longer growth.
_OTHER_UNITS = 5


def check_units(model: ShapeModel, points: Any, weights: Any) -> None:
    """Refuse shapes that a rigid model cannot follow, since they are in other units."""
    if model.transform == "rigid" and points.shape[1:] == model.mean.shape:
        ratio = _relative_size(model.mean, points, weights)
        if is_found(lambda r: (r >= _OTHER_UNITS) | ((r > 0) & (r <= 1 / _OTHER_UNITS)), ratio):
            raise ValueError(
                f"the shapes have {ratio:.3g} times the size of the rigid model; use its units"
            )


@jit
def _relative_size(mean: Array, points: Array, weights: Array | None) -> Array:
    scales = moves_onto(mean, points, weights, FAMILIES["similarity"]).scale
    return 1 / jnp.nanmedian(jnp.where(scales > 0, scales, jnp.nan))
