"""The contractions of `fused` as XLA reductions, for any platform, dtype and transformation.

Throughout, rᵢⱼ = points[i, j] − origins[:, i]. In these forms XLA fuses that subtraction into each
reduction. In most others it stores the differences, which `benchmarks.h100` reports as scratch.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._base.matrices import symmetric_entries
from .._base.summation import sum_together


def contract_points(
    points: Float[Array, "n points d"],
    origins: Float[Array, "d n"],
    vectors: Float[Array, "k points"],
    variadic: bool = False,
) -> Float[Array, "d k n"]:
    """Σⱼ rᵢⱼₐ vectors[c, j]. One `variadic` reduction reads less, but cannot be transposed."""
    offsets = [points[..., a] - origin[:, None] for a, origin in enumerate(origins)]
    terms = [offset * vector for offset in offsets for vector in vectors]
    sums = jnp.stack(sum_together(terms)) if variadic else _sum_over_points(terms)
    return sums.reshape(len(origins), len(vectors), -1)


def contract_shapes(
    points: Float[Array, "n points d"],
    origins: Float[Array, "d n"],
    coefficients: Float[Array, "d k n"],
) -> Float[Array, "k points"]:
    """Σᵢ Σₐ rᵢⱼₐ coefficients[a, c, i]."""
    return _sum_over_shapes(points, origins, list(coefficients.transpose(1, 2, 0))).sum(2)


def contract_shapes_with_moments(
    points: Float[Array, "n points d"],
    origins: Float[Array, "d n"],
    coefficients: Float[Array, "d k n"],
    shape_weights: Float[Array, " n"],
    point_weights: Float[Array, " points"],
    metric: Float[Array, "d d"],
) -> tuple[Float[Array, "rows points"], Float[Array, ""]]:
    """`contract_shapes` above the d rows of Σᵢ wᵢ rᵢⱼ, and the weighted sum of rᵢⱼᵀ metric rᵢⱼ."""
    factors = [*coefficients.transpose(1, 2, 0), shape_weights[:, None]]
    sums = _sum_over_shapes(points, origins, factors)
    offsets = [points[..., a] - origin[:, None] for a, origin in enumerate(origins)]
    pairs, _ = symmetric_entries(len(origins))
    folded = metric + jnp.triu(metric.T, 1)
    squares = _sum_over_points(
        [folded[a, b] * point_weights * offsets[a] * offsets[b] for a, b in pairs]
    )
    return jnp.vstack([sums[:-1].sum(2), sums[-1].T]), jnp.sum(squares * shape_weights)


def _sum_over_points(terms: list[Float[Array, "n points"]]) -> Float[Array, "terms n"]:
    return jnp.stack(lax.optimization_barrier([term.sum(1) for term in terms]))


def _sum_over_shapes(
    points: Array, origins: Array, factors: list[Float[Array, "n #d"]]
) -> Float[Array, "factors points d"]:
    offsets = points - origins.T[:, None]
    sums = [jnp.sum(offsets * factor[:, None], 0) for factor in lax.optimization_barrier(factors)]
    return jnp.stack(lax.optimization_barrier(sums))
