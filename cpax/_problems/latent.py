"""A probabilistic PCA of incomplete shapes, and what it says about their missing points.

Once aligned, a shape is m + Pa + Wz + noise. P spans the small changes of pose, and a has a flat
prior. z is standard normal. At point j the noise has the variance v / (ωⱼ t), where ω holds the
points' typical weights and the trust t, at most 1, is the shape's own weight over the typical one.
"""

from itertools import combinations
from operator import mul
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.matrices import (
    add_all,
    definite_inverses,
    einsum,
    epsilon,
    inner,
    matmul,
    symmetric_entries,
    trace,
)
from .._base.summation import sums
from .._geometry.families import FAMILIES
from .._sources.source import Rows
from .planes import IncompleteBlock, Planes, centered_by_own, gathered


class Latent(NamedTuple):
    """The mean is centred and of size 1 under ω. The spreads are orthogonal to it and to P."""

    mean: Float[Array, "d points"]
    spreads: Float[Array, "k d points"]  # W
    noise: Float[Array, ""]  # v
    shares: Float[Array, " points"]  # ω, which sums to 1.
    typical: Float[Array, " points"]  # ω in the scale of the weights that a pass sees.

    @property
    def poses(self) -> Float[Array, "p d points"]:
        """Growing, shifting along each axis, and turning in each plane."""
        eye = np.eye(len(self.mean), dtype=self.mean.dtype)
        turns = np.array([np.outer(a, b) - np.outer(b, a) for a, b in combinations(eye, 2)])
        shifts = eye[..., None] * jnp.ones_like(self.shares)
        return jnp.concatenate([self.mean[None], shifts, matmul(turns, self.mean)])

    def overlaps(self, left: Array, right: Array) -> Float[Array, "left right"]:
        return einsum("adj,bdj->ab", left * self.shares, right)

    @property
    def variances(self) -> Float[Array, " k"]:
        """Of the shapes along each spread, without the noise."""
        return jnp.sum(self.spreads**2 * self.shares, (1, 2))


class Basis(NamedTuple):
    """A model as a pass needs it."""

    model: Latent
    vectors: Float[Array, "b d points"]  # P, and then W.
    products: Float[Array, "pairs points"]  # From these, many masks take one matrix product.

    @classmethod
    def of(cls, model: Latent) -> "Basis":
        vectors = jnp.concatenate([model.poses, model.spreads])
        rows, columns = np.triu_indices(len(vectors))
        planes = vectors.swapaxes(0, 1)
        return cls(model, vectors, add_all(plane[rows] * plane[columns] for plane in planes))

    @property
    def num_poses(self) -> int:
        return len(self.vectors) - len(self.model.spreads)

    @property
    def work(self) -> int:
        """The numbers that a shape needs while it is solved."""
        return 4 * len(self.vectors) ** 2


class Posterior(NamedTuple):
    trust: Float[Array, "n points"]
    alignment: Float[Array, "d d n"]
    aligned: Planes
    misfits: Planes  # The aligned shapes, less the model as fitted to them.
    coefficients: Float[Array, "b n"]  # a, and then z.
    covariances: Float[Array, "b b n"]

    @classmethod
    def of(cls, planes: Planes, weights: Array, basis: Basis) -> "Posterior":
        """EM's expectation step."""
        (model, vectors, products), dim = basis, len(planes)
        trust = jnp.minimum(weights / model.typical, 1)
        weights, size = trust * model.shares, len(vectors)
        planes = centered_by_own(planes, weights)
        grams = gathered(weights, products)[symmetric_entries(size)[1]]
        is_spread, eps = (np.arange(size) >= basis.num_poses)[:, None], epsilon(weights)
        eye = np.eye(size, dtype=bool)[..., None]
        inverses = definite_inverses(
            jnp.where(eye, grams * (1 + 16 * eps) + jnp.where(is_spread, model.noise, eps), grams)
        )

        # Whatever the alignment, all that it takes of a shape is linear in these.
        flat = vectors.reshape(size * dim, -1)
        moments = jnp.stack([gathered(weights * plane, flat) for plane in planes], axis=1)
        moments = moments.reshape(size, dim, dim, -1)
        squares = add_all(sums([weights * plane * plane for plane in planes]))
        gram = jnp.eye(dim, dtype=squares.dtype)[..., None] * (squares / dim)

        def solved(cross: Array) -> tuple[Array, Array]:
            alignment = FAMILIES["similarity"].best(cross, gram)
            sides = inner(jnp.moveaxis(moments, 0, 2), alignment) - grams[0]
            return alignment, add_all(map(mul, inverses, sides))

        # A part of a shape lies on the mean quite otherwise than the whole would. So it is aligned
        # again, onto the whole as first fitted, at size 1.
        scores = solved(moments[0])[1][basis.num_poses :]
        cross = moments[0] + add_all(map(mul, moments[basis.num_poses :], scores))
        alignment, coefficients = solved(cross / jnp.sqrt(1 + matmul(model.variances, scores**2)))

        aligned = turned(alignment, planes)
        misfits = [
            aligned[a] - model.mean[a] - matmul(coefficients.T, vectors[:, a]) for a in range(dim)
        ]
        return cls(trust, alignment, aligned, misfits, coefficients, model.noise * inverses)


def turned(matrices: Float[Array, "d d n"], planes: Planes) -> Planes:
    return [add_all(row[a, :, None] * plane for a, plane in enumerate(planes)) for row in matrices]


class Expected(NamedTuple):
    """Means over the shapes, for c = (a, z, 1). Those for a point count a shape by its trust."""

    squares: Float[Array, "pairs points+1"]  # Of c cᵀ at each point, and then for all shapes alike.
    sides: Float[Array, "k+1 d points"]  # Of (z, 1) times the aligned point's offset from the mean.
    misfit: Float[Array, ""]  # Of the weighted squared noise.
    present: Float[Array, ""]  # Of the number of points.


def expected(block: IncompleteBlock, basis: Basis) -> Expected:
    model, first = basis.model, basis.num_poses
    rows, columns = np.triu_indices(len(basis.vectors) + 1)

    def term(planes: Planes, weights: Array, own: Rows) -> Expected:
        found, ones = Posterior.of(planes, weights, basis), jnp.ones_like(own.shares)
        values = jnp.vstack([found.coefficients, ones])
        covariances = jnp.pad(found.covariances, ((0, 1), (0, 1), (0, 0)))
        squares = (values[rows] * values[columns] + covariances[rows, columns]) * own.shares
        squares = matmul(squares, jnp.hstack([found.trust, ones[:, None]]))
        offsets = (
            found.trust * (plane - m) for plane, m in zip(found.aligned, model.mean, strict=True)
        )
        sides = jnp.stack([matmul(values[first:] * own.shares, part) for part in offsets], axis=1)
        misfits = matmul(found.trust * add_all(e * e for e in found.misfits), model.shares)
        # The fit has taken up one coordinate's noise for each coefficient that the shape settles.
        settled = len(basis.vectors) - trace(found.covariances[first:, first:])
        present = matmul(jnp.sign(weights), jnp.ones_like(model.shares))
        rest = (matmul(each, own.shares) for each in (misfits + model.noise * settled, present))
        return Expected(squares, sides, *rest)

    return block.sum_planes(term, basis.work)


class Doubt(NamedTuple):
    """Means over the shapes, which tell the variance that filling in the likeliest points loses."""

    scores: Float[Array, " k"]
    squares: Float[Array, "k k"]  # Of the scores.
    lost: Float[Array, "k d points"]  # Of the covariance of z with what is missing of a point.
    missing: Float[Array, ""]  # Of the number of points.


def doubt(block: IncompleteBlock, basis: Basis) -> Doubt:
    def term(planes: Planes, weights: Array, own: Rows) -> Doubt:
        found, first = Posterior.of(planes, weights, basis), basis.num_poses
        scores, gaps = found.coefficients[first:], (1 - found.trust) * own.shares[:, None]
        table = einsum("kbn,nj->kbj", found.covariances[first:], gaps)
        lost = einsum("kbj,bdj->kdj", table, basis.vectors)
        squares = matmul(scores * own.shares, scores.T)
        return Doubt(matmul(scores, own.shares), squares, lost, gaps.sum())

    return block.sum_planes(term, basis.work)
