"""Weighted sums of squares."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.autodiff import differentiated_as
from .._base.matrices import add_all, einsum, matmul
from .chunks import Chunks
from .plan import Plan


def _squares(points: Array, metric: Array, centroids: Array, fitted: tuple | None) -> Array:
    dim = points.shape[-1]
    offsets = [points[..., a] - centroids[a, :, None] for a in range(dim)]
    if fitted is not None:
        basis, coefficients = fitted
        for a, c in np.ndindex(coefficients.shape[:2]):
            offsets[a] -= coefficients[a, c, :, None] * basis[:, c]
    folded = metric + metric.T * (1 - np.eye(dim, dtype=metric.dtype))
    terms = [
        add_all(folded[a, b] * offsets[b] for b in range(a + 1)) * offsets[a] for a in range(dim)
    ]
    return add_all(terms)


def _plain_spread(points: Array, shares: tuple, plan: Plan, *terms: Any) -> Array:
    return jnp.sum(matmul(_squares(points, *terms), shares[1]) * shares[0])


def _spread_tangent(tangent: Array, points: Array, shares: tuple, plan: Plan, *terms: Any) -> Array:
    """Elementwise, so that in reverse mode it joins the one loop that writes the gradient."""
    (shape_shares, point_shares), (metric, centroids, fitted) = shares, terms
    metric, dim = metric + metric.T, range(len(metric))
    slope = add_all((points[..., a, None] - centroids[a, :, None, None]) * metric[a] for a in dim)
    if fitted is not None:
        basis, coefficients = fitted[0], einsum("ab,bcn->cna", metric, fitted[1])
        slope -= add_all(
            b[:, None] * c[:, None] for b, c in zip(basis.T, coefficients, strict=True)
        )
    return jnp.sum(tangent * (slope * point_shares[:, None] * shape_shares[:, None, None]))


@differentiated_as(_plain_spread, _spread_tangent)
def spread(
    points: Float[Array, "n points d"],
    shares: tuple[Float[Array, " n"], Float[Array, " points"]],
    plan: Plan,
    metric: Float[Array, "d d"],
    centroids: Float[Array, "d n"],
    fitted: tuple[Float[Array, "points k"], Float[Array, "d k n"]] | None,
) -> Float[Array, ""]:
    """The weighted sum of rᵀ metric r, for r = point − centroid − basis · coefficients."""
    shape_shares, point_shares = shares
    if plan.square_bands is None:
        squares = _squares(points, metric, centroids, fitted)
        return jnp.sum(jnp.sum(squares * point_shares, axis=1) * shape_shares)
    bands = min(plan.square_bands, len(points)) if points.nbytes > plan.chunk_bytes else 1
    rows, squares = -(-len(points) // bands), jnp.zeros((), points.dtype)
    for first in range(0, len(points), rows):
        start = min(first, len(points) - rows)
        band = slice(start, start + rows)
        weights = shape_shares[band] * (jnp.arange(start, start + rows) >= first)
        part = None if fitted is None else (fitted[0], fitted[1][..., band])
        squares += weights[:, None] * _squares(points[band], metric, centroids[:, band], part)
    return jnp.sum(matmul(squares, point_shares))


def gram(
    rows: Float[Array, "r points"],
    shares: Float[Array, " points"],
    axes: Float[Array, "r r"],
    plan: Plan,
) -> Float[Array, "r r"]:
    """The weighted inner products of the rows of axes · rows, which are never formed whole."""
    chunks = Chunks.up_to(min(plan.chunk_bytes // rows[:, 0].nbytes // 2, 2**16), len(shares))

    def term(columns: Array, weights: Array) -> Array:
        part = matmul(axes, columns * jnp.sqrt(weights))
        return matmul(part, part.T)

    return chunks.sum(term, rows, shares, axis=1)
