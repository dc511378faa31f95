"""The frame rule, which picks one mean out of all that have the same energy."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._base.matrices import determinant, inner, matmul, nearest_rotation
from .._base.programs import jit
from .._base.summation import cross_moments
from .._views.cameras import Cameras
from .passes import Totals

# A mean is edge-on if σ₂/σ₁ of MᵀT is under 0.1. For 2×2 matrices |det|/‖·‖² is then under this.
_EDGE_ON = 0.1 / (1 + 0.1**2)
# An average this much smaller than its shapes is taken to have collapsed.
_COLLAPSED = 1e-3


def target(reference: Array, totals: Totals, size: Array) -> Float[Array, "points d"]:
    """The average shape, which has that size, unless it has collapsed."""
    return jnp.where(size**2 < _COLLAPSED**2 * totals.trace, reference, totals.average)


@jit
def is_handedness_clear(mean: Array, average: Array, shares: Array) -> Array:
    """Whether the average of the shapes has the handedness of their majority.

    It is the mean times an average of rotations, whose determinant can be as low as −1/27.
    """
    weighted = mean.T * shares
    return abs(determinant(matmul(weighted, average))) > 0.1 * determinant(matmul(weighted, mean))


def turned(
    mean: Array, target: Array, shares: Array, cameras: Cameras, may_mirror: bool, handedness: Array
) -> Array:
    """The mean turned, and perhaps mirrored, to lie nearest the target's central view.

    Unless `handedness` is 0, its sign says whether to mirror.
    """
    moment = cross_moments(list(target.T), list(mean.T), shares)
    cross = matmul(cameras.central, moment)
    if may_mirror:
        central, oblique = lax.stop_gradient((cross, matmul(cameras.oblique, moment)))
        edge_on = abs(determinant(central)) < _EDGE_ON * inner(central, central)
        nearest = determinant(jnp.where(edge_on, oblique, central))
        mirrored = jnp.where(handedness == 0, nearest, handedness) < 0
        signs = jnp.where(mirrored & (jnp.arange(len(cross)) == 0), -1, 1).astype(mean.dtype)
        mean, cross = mean * signs, cross * signs
    return matmul(mean, nearest_rotation(cross).T)
