"""Pairwise alignment."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._base import checks, host
from .._base.centering import centered_planes
from .._base.matrices import add_all, divide, trace
from .._base.programs import jit
from .._base.staging import is_traced
from .._base.summation import cross_moments, symmetric_moments
from .families import FAMILIES, Family, FamilyName, family_named
from .transform import Transform, moved


@host.releases_inputs
def align(
    source: Float[ArrayLike, "*#batch points d"],
    target: Float[ArrayLike, "*#batch points d"],
    *,
    transform: FamilyName,
    point_weights: Float[ArrayLike, "*#batch points"] | None = None,
) -> Transform:
    """The transform that minimises Σⱼ wⱼ |targetⱼ − A sourceⱼ − t|², in 2D or 3D.

    The paper's Aᵢ(ω) is `align(mean, project(shapes, views), transform="affine")`. Given float64
    NumPy points far from the origin while JAX computes in float32, the result holds float64 NumPy
    arrays, so that it stays accurate.

    Args:
        source, target: `(..., points, d)`. Leading axes broadcast.
        transform: `"affine"`, `"similarity"` or `"rigid"`. The last two never mirror.
        point_weights: `(..., points)`. A point of weight 0 is ignored, and may be NaN.

    Example:
        >>> square = np.array([[0, 0], [1, 0], [1, 1], [0, 1]])
        >>> moved = cpax.align(square, 2 * square + 5, transform="similarity")
        >>> np.allclose(moved.apply([[3, 3]]), [[11, 11]])
        True
    """
    family = family_named(transform)
    pair = [checks.as_points(n, p, (2, 3)) for n, p in (("source", source), ("target", target))]
    weights = None if point_weights is None else checks.as_array("point_weights", point_weights)
    if pair[0].shape[-2:] != pair[1].shape[-2:]:
        raise ValueError(
            f"source {pair[0].shape} and target {pair[1].shape} must end in the same (points, d)"
        )
    weights_shape = pair[0].shape[-2:-1] if weights is None else weights.shape
    checks.check_broadcast(weights_shape, source=pair[0].shape, target=pair[1].shape)
    checks.check_weights(point_weights=weights)
    dtype = checks.float_type(*pair)
    anchors = [host.far_anchors(points, dtype, weights) for points in pair]
    near = [host.rounded(p, dtype, anchor) for p, anchor in zip(pair, anchors, strict=True)]
    result = best_transform(near[0], near[1], weights, family)
    if checks.has_failed(result.translation):
        counts = True if weights is None else np.asarray(weights)[..., None] > 0
        checks.check_finite(
            source=np.where(counts, pair[0], 0), target=np.where(counts, pair[1], 0)
        )
    return unanchored(result, *anchors)


def unanchored(found: Transform, source: np.ndarray | None, target: np.ndarray | None) -> Transform:
    """The transform for points before `host.far_anchors` moved them, in float64 where it can be."""
    if source is None and target is None:
        return found
    wide: Any = found if is_traced(found) else [np.asarray(a, np.float64) for a in found]
    matrix, translation = wide
    if source is not None:
        translation = translation - (matrix * source).sum(-1)
    return Transform(matrix, translation if target is None else translation + target[..., 0, :])


@jit
def best_transform(
    source: Array, target: Array, weights: Array | None, family: Family
) -> Transform:
    """`align`, for checked arrays."""
    dtype, dim = checks.float_type(source, target), source.shape[-1]
    shares = checks.shares_of(weights, source.shape[-2], dtype)

    def prepared(points: Array) -> tuple[list[Array], Array]:
        if weights is not None:
            points = jnp.where((shares == 0)[..., None] & ~jnp.isfinite(points), 0, points)
        shape = jnp.broadcast_shapes(points.shape, (*shares.shape, 1))
        return centered_planes(jnp.broadcast_to(points.astype(dtype), shape), shares)

    (sources, source_centroid), (targets, target_centroid) = prepared(source), prepared(target)
    cross, gram = cross_moments(targets, sources, shares), symmetric_moments(sources, shares)
    gram = jnp.expand_dims(gram, range(2, 2 + cross.ndim - gram.ndim))
    # In these units no power of a moment overflows.
    scale = lax.stop_gradient(divide(1.0, trace(gram)))
    matrix = jnp.moveaxis(family.best(cross * scale, gram * scale), (0, 1), (-2, -1))
    image = add_all(matrix[..., a] * source_centroid[..., a, None] for a in range(dim))
    return Transform(matrix, target_centroid - image)


def moves_onto(mean: Array, points: Array, weights: Array | None, family: Family) -> Transform:
    """What takes each shape onto a mean, also one that has no points."""
    if weights is not None and weights.ndim == 2:
        points, weights = jnp.where(weights[..., None] == 0, 0, points), or_even(weights)
    return best_transform(points, mean, weights, family)


def filled_from(whole: Array, points: Array, trust: Float[Array, "n points"]) -> Array:
    """Each point as far as it is trusted, and for the rest that of `whole` as it fits the shape."""
    points = jnp.where(trust[..., None] == 0, 0, points)
    fitted = moved(best_transform(whole, points, or_even(trust), FAMILIES["similarity"]), whole)
    return trust[..., None] * points + (1 - trust[..., None]) * fitted


def or_even(weights: Float[Array, "n points"]) -> Float[Array, "n points"]:
    """Weights that can be shared out, also for a shape with no points. A zero has no derivative."""
    return jnp.where(weights == 0, (weights == 0).all(axis=-1, keepdims=True), weights)
