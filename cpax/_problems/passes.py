"""What each pass sums over a block of shapes. Only moments of the shapes enter, never an image."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._base.matrices import (
    add_all,
    between,
    determinant,
    einsum,
    generalized_inverse,
    identity_like,
    inner,
    matmul,
    of_unit_size,
    principal_axes,
)
from .._base.summation import tree_sum
from .._geometry.families import FAMILIES, Family
from .._sources.source import Rows
from .._views.cameras import Cameras
from .block import Block, compute_trace_if
from .planes import ImageBlock, IncompleteBlock

AnyBlock = Block | ImageBlock | IncompleteBlock


class Totals(NamedTuple):
    """What a pass finds out about the set itself, on the side."""

    trace: Float[Array, ""]  # tr S, the energy of a mean of zero. It costs a read, or is left at 0.
    average: Float[Array, "points d"]
    # tr S less the energy, from a problem in which that is not simply the mean's squared size.
    explained: Float[Array, ""] | None = None

    def then(self, later: "Totals") -> "Totals":
        """Only a solver's first pass finds the trace."""
        return later._replace(trace=self.trace + later.trace)


def sweep(block: Block, cameras: Cameras, vectors: Array, with_trace: Array | None) -> tuple:
    metric = cameras.hermitian if jnp.iscomplexobj(vectors) else cameras.metric
    images, average, trace = block.apply_moment_operator(vectors, metric, with_trace)
    return images, Totals(trace, average.T)


def matrix(block: Block, cameras: Cameras) -> tuple[Array, Array]:
    """The mean of Dᵢ (X + K) Dᵢᵀ, and the average shape."""

    def term(shapes: Array, rows: Rows) -> tuple[Array, Array]:
        planes, axes = jnp.moveaxis(shapes, 2, 0), range(shapes.shape[2])
        mixed = add_all(cameras.moment[:, b, None, None] * planes[b] for b in axes)
        left, right = (
            p.reshape(-1, shapes.shape[1]) for p in (planes * rows.shares[:, None], mixed)
        )
        return matmul(left.T, right), einsum("n,njd->jd", rows.shares, shapes)

    return block.sum_centered(term, 2 * len(block.point_shares) * len(cameras.moment))


def alternate(
    block: Block, cameras: Cameras, family: Family, mean: Array, with_trace: Array | None
) -> tuple:
    """Step 1, and the two sums that Step 2 needs: the means of Dᵢ Y⁽³⁾ᵢ and of Y⁽²⁾ᵢ."""
    _, gram, cross, centroids = moments(block, mean)
    y2, y3 = family.integrals(cameras, block.plan, cross, gram)
    aligned, average = block.contract_shapes(y3, centroids)
    trace = compute_trace_if(with_trace, block, cameras.metric, centroids)
    totals = Totals(trace, average.T)
    return aligned.T, tree_sum(y2 * block.rows.shares), totals


def alternate_by_point(
    block: IncompleteBlock,
    cameras: Cameras,
    family: Family,
    mean: Array,
    with_trace: Array | None,
    is_placed: Array | None = None,
) -> tuple:
    """`alternate` for incomplete shapes, whose Step 2 has a Y⁽²⁾ for each point: `(e, e, points)`.

    With `is_placed`, Step 1 trusts only those points of the mean, and only shapes that have enough.
    """
    gram, cross, centroids = block.moments(mean, is_placed)
    y2, y3 = family.integrals(cameras, block.plan, cross, gram)
    if is_placed is not None:
        block = block.having(family.least_points(len(gram)), is_placed)
        if family.mirrors:  # A shear that fits a few near points throws the far ones anywhere.
            stiff = FAMILIES["similarity"].integrals(cameras, block.plan, cross, gram)
            y2, y3 = jax.tree.map(partial(jnp.where, is_placed.all()), (y2, y3), stiff)
    aligned, y2_by_point, average = block.contract_shapes(y2, y3, centroids)
    explained = jnp.sum(block.rows.shares * _gain(y2, y3, cross, gram))
    trace = compute_trace_if(with_trace, block, cameras.metric, centroids)
    totals = Totals(trace, average.T, explained)
    return aligned, y2_by_point, totals


def integrals(block: Block, cameras: Cameras, family: Family, mean: Array) -> list[Array]:
    """Y⁽²⁾ᵢ and Y⁽³⁾ᵢ, with a row for each shape."""
    _, gram, cross, _ = moments(block, mean)
    return [jnp.moveaxis(y, -1, 0) for y in family.integrals(cameras, block.plan, cross, gram)]


def compute_handedness(block: Block, _: Cameras, mean: Array) -> Array:
    """The share of the shapes that have the mean's handedness, less the share that mirror it."""
    cross = of_unit_size(moments(block, mean)[2])
    return jnp.sum(block.rows.shares * jnp.sign(determinant(cross)))


def explained(block: Block, cameras: Cameras, family: Family, mean: Array) -> Array:
    """tr S less the energy."""
    _, gram, cross, _ = moments(block, mean)
    return jnp.sum(block.rows.shares * _gains(block, cameras, family, cross, gram))


def energy(block: Block, cameras: Cameras, family: Family, mean: Array) -> Array:
    """tr S − `explained`, without that difference's cancellation.

    Most of each shape is M Bᵢᵀ for a small matrix Bᵢ. The rest is summed point by point, and the
    large terms that remain then cancel shape by shape, in sums that are short.
    """
    # A turn changes no energy. Along its own axes a thin mean's width is not rounded by its length.
    turn = principal_axes(lax.stop_gradient(_centered_gram(block, mean)[1]))
    mean, gram, cross, centroids = moments(block, matmul(mean, turn))
    eye, metric = jnp.eye(len(cross), dtype=gram.dtype), cameras.metric
    coefficients = lax.stop_gradient(between(eye, cross, generalized_inverse(gram)))
    rest = 2 * between(metric, cross, identity_like(gram)) - between(metric, coefficients, gram)
    excess = jnp.sum(coefficients * rest, (0, 1)) - _gains(block, cameras, family, cross, gram)
    return block.compute_sum_of_squares(metric, centroids, (mean, coefficients)) + jnp.sum(
        block.rows.shares * excess
    )


def moments(block: AnyBlock, mean: Array) -> tuple[Array, Array, Array, Any]:
    """The centred M, MᵀWM, every DᵢᵀWM and the centroids: all that Step 1 depends on."""
    mean, gram = _centered_gram(block, mean)
    if isinstance(block, IncompleteBlock):
        return mean, *block.moments(mean)
    return mean, gram, *block.contract_points(block.point_shares * mean.T)


def _centered_gram(block: AnyBlock, mean: Array) -> tuple[Array, Array]:
    mean = mean - matmul(block.point_shares, mean)
    return mean, matmul(mean.T * block.point_shares, mean)


def _gains(block: Block, cameras: Cameras, family: Family, cross: Array, gram: Array) -> Array:
    """By how much the best A lowers each shape's energy, node by node if there are nodes."""
    integrate = family.integrals if cameras.rule is None else family.integrals_by_node
    return _gain(*integrate(cameras, block.plan, cross, gram), cross, gram)


def _gain(y2: Array, y3: Array, cross: Array, gram: Array) -> Array:
    if gram.ndim == 3:
        return 2 * inner(y3, cross) - inner(y2, gram)
    # This form keeps less for reverse mode than the terms one by one.
    return 2 * jnp.sum(y3 * cross, (0, 1)) - einsum("abn,ab->n", y2, gram)
