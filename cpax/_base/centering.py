"""Moving shapes to the origin, however far from it they lie."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .matrices import heaviest
from .summation import sums


def anchors(points: Array, shares: Array) -> Float[Array, "*batch 1 d"]:
    """A point of each shape that has weight, and so lies within it."""
    index = jnp.broadcast_to(heaviest(shares)[..., None, None], (*points.shape[:-2], 1, 1))
    return lax.stop_gradient(jnp.take_along_axis(points, index, -2, mode="clip"))


def centered(
    points: Float[Array, "*batch points d"], shares: Float[Array, "*#batch points"]
) -> Float[Array, "*batch points d"]:
    """Shapes about their weighted centroids. `shares` sum to 1."""
    anchor, rest = _centroids(points, shares)
    return points - anchor - rest


def centered_planes(points: Array, shares: Array) -> tuple[list[Array], Float[Array, "*batch d"]]:
    """Each coordinate of `centered`, which a sum can use without a copy, and the centroids."""
    anchor, rest = _centroids(points, shares)
    planes = [points[..., a] - anchor[..., a] - rest[..., a] for a in range(points.shape[-1])]
    return planes, (anchor + rest)[..., 0, :]


def _centroids(points: Array, shares: Array) -> tuple[Array, Array]:
    """The anchors, and the way from each to its centroid.

    Subtracting the two in turn loses no digits, and leaves exact zeros of a collapsed shape.
    """
    anchor = anchors(points, shares)
    rest = sums([shares * (points[..., a] - anchor[..., a]) for a in range(points.shape[-1])])
    return anchor, jnp.stack(rest, axis=-1)[..., None, :]
