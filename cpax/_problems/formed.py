"""The covariance of aligned projections as a whole matrix, in one pass. This is for few points.

Most of each shape, and with that nearly all the variance of pose, is a blend of the reference's
coordinates. So a shape is taken as that blend followed by what it leaves. Large terms then have
entries of their own in the matrix, and do not round the small ones.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from .._base.matrices import add_all, divide, einsum, matmul
from .._base.programs import jit
from .._base.summation import symmetric_moments
from .._geometry.families import Family
from .._sources.source import Rows
from .._views.cameras import Cameras
from .block import Block
from .covariance import Moments, map_moments


class Formed(NamedTuple):
    """Means over all aligned projections less the mean, in parts: the blend, and the rest."""

    second: Float[Array, "2*parts 2*parts"]
    first: Float[Array, " 2*parts"]

    @jit
    def moments(self, axes: Array, shares: Array, left_out: Array, vectors: Array) -> Moments:
        """`Moments` about the mean, at no cost. `left_out` is the mean as a vector, or zero."""
        eye = jnp.eye(len(axes), dtype=axes.dtype)
        join = jnp.kron(jnp.eye(2, dtype=eye.dtype), jnp.vstack([axes.T, eye]))
        left_out = divide(left_out, jnp.sqrt(jnp.sum(shares * left_out**2)))
        parts, weighted = matmul(vectors, join.T), matmul(join, shares * left_out)
        along = matmul(weighted, matmul(self.second, weighted))
        squares = jnp.sum(matmul(self.second, join) * join * shares)
        return Moments(
            matmul(matmul(parts, self.second), join),
            matmul(self.first, join),
            squares - along,
            matmul(parts * jnp.diag(self.second), parts.T),
        )


@jit
def axes_of(reference: Float[Array, "points d"], shares: Array) -> Float[Array, "points d"]:
    """Its coordinates made orthonormal, lest the blend of a thin reference be huge and cancel."""
    axes: list[Array] = []
    for column in reference.T:
        for _ in range(2):
            for axis in axes:
                column -= jnp.sum(shares * column * axis) * axis
            column = divide(column, jnp.sqrt(jnp.sum(shares * column**2)))
            # At a point of next to no weight it can be of any size, and would round that point
            # away. The split is exact for any axes, so they may be cut.
            column = jnp.clip(column, -16, 16)
        axes.append(column)
    return jnp.stack(axes, axis=1)


def form(block: Block, cameras: Cameras, family: Family, mean: Array, axes: Array) -> Formed:
    shares, dim = block.point_shares, range(axes.shape[1])
    weighted, dual = shares[:, None] * mean, shares[:, None] * axes
    split = jnp.hstack([dual, jnp.eye(len(mean), dtype=mean.dtype) - matmul(dual, axes.T)])
    origin = matmul(mean.T, split)

    def add_up(planes: list[Array], _: Any, rows: Rows) -> Formed:
        cross = jnp.hstack([matmul(plane, weighted) for plane in planes])
        grams = symmetric_moments(planes, shares)
        center, covariance, _ = map_moments(
            cameras, family, block.plan.with_short_runs(), cross, grams, jnp.sum(weighted * mean)
        )
        parts, masses = [matmul(plane, split) for plane in planes], rows.shares[:, None]
        seen = [
            add_all(center[:, 2 * a + e, None] * parts[a] for a in dim) - origin[e] for e in (0, 1)
        ]

        def entry(e: int, f: int) -> Array:
            """Of the mean image of each shape, and then of its views about that."""
            total = einsum("nj,nk->jk", seen[e] * masses, seen[f])
            for a in () if cameras.is_identity else dim:
                factors = covariance[:, 2 * a + e] * masses
                load = add_all(factors[:, 2 * b + f, None] * parts[b] for b in dim)
                total += einsum("nj,nk->jk", parts[a], load)
            return total

        xx, xy, yy = entry(0, 0), entry(0, 1), entry(1, 1)
        first = jnp.hstack([matmul(rows.shares, image) for image in seen])
        return Formed(jnp.block([[xx, xy], [xy.T, yy]]), first)

    return block.sum_planes(add_up, 4 * axes.size)
