"""The covariance of aligned projections, as an operator that forms neither.

Shape Dᵢ seen from view R and aligned onto the mean m is Dᵢ Lᵢ(R), for a 3×2 matrix Lᵢ. So all of a
shape's views enter through the mean and the 6×6 covariance of Lᵢ.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.matrices import divide, einsum, inner, matmul, phase, trace
from .._base.summation import symmetric_moments
from .._geometry.families import Family
from .._kernels.plan import Plan
from .._sources.source import Rows
from .._views.cameras import Cameras
from .._views.quadrature import Nodes, Smoothness
from .block import Block
from .planes import ImageBlock, gathered


class Moments(NamedTuple):
    """Means over all aligned projections a. A shape is a vector here: all x, all y, any z."""

    images: Float[Array, "k length"]  # Of a ⟨a, V⟩.
    average: Float[Array, " length"]  # Of a.
    squares: Float[Array, ""]  # Of |a|², less a's part along m if size is taken out.
    # The size of the terms that make up V · images. Their rounding looks like a variance.
    magnitude: Float[Array, "k k"]


def second_moments(
    block: Block | ImageBlock,
    cameras: Cameras,
    family: Family,
    mean: Float[Array, "points 2"],
    vectors: Float[Array, "k length"],
) -> Moments:
    if isinstance(block, ImageBlock):
        return _of_images(block, family, mean, vectors)
    shares, dim, count = block.point_shares, len(cameras.moment), len(vectors)
    weighted = shares[:, None] * mean
    size = jnp.sum(weighted * mean)
    plan = block.plan.with_short_runs()
    columns = vectors.reshape(count, 2, -1).T.reshape(len(mean), -1)
    columns = jnp.hstack([weighted, columns])

    def add_up(shapes: Array, rows: Rows) -> Moments:
        planes, shape_shares = shapes.swapaxes(1, 2), rows.shares
        flat = planes.reshape(-1, len(mean))
        table = matmul(flat, columns)
        cross = table[:, :2].reshape(-1, 2 * dim)
        products = table[:, 2:].reshape(-1, 2 * dim, count)
        grams = symmetric_moments([planes[:, a] for a in range(dim)], shares)
        center, covariance, squares = map_moments(cameras, family, plan, cross, grams, size)
        along = einsum("np,npk->nk", center, products)
        loads = center[..., None] * along[:, None]
        loads = jnp.dstack([loads + matmul(covariance, products), center[..., None]])
        loads = (loads * shape_shares[:, None, None]).reshape(len(flat), -1)
        sums = einsum("mc,mj->cj", loads, flat).reshape(2, count + 1, -1)
        sums = sums.swapaxes(0, 1).reshape(count + 1, -1)
        spreads = shape_shares * jnp.trace(covariance, axis1=1, axis2=2)
        magnitude = einsum("npk,npl->kl", products * spreads[:, None, None], products)
        magnitude += matmul(along.T * shape_shares, along)
        return Moments(sums[:-1], sums[-1], jnp.sum(shape_shares * squares), magnitude)

    assert cameras.rule is not None
    return block.sum_centered(add_up, 2 * dim * (cameras.rule.longest_run(plan) + count))


def _of_images(block: ImageBlock, family: Family, mean: Array, vectors: Array) -> Moments:
    """`second_moments` of images that have been formed, and so are simply aligned."""
    (x, y), shares, weighted = block.centered(), block.rows.shares, block.point_shares * mean.T
    (xu, xv), (yu, yv) = (gathered(plane, weighted) for plane in (x, y))
    sizes, size = matmul(x**2 + y**2, block.point_shares), jnp.sum(weighted * mean.T)
    real, imaginary, squares = _best_maps(family, xu + yv, xv - yu, sizes, size)
    real, imaginary = real[:, None], imaginary[:, None]
    aligned = jnp.hstack([real * x - imaginary * y, imaginary * x + real * y])
    along = matmul(aligned, vectors.T)
    sums = einsum("nc,nj->cj", jnp.hstack([along * shares[:, None], shares[:, None]]), aligned)
    return Moments(sums[:-1], sums[-1], jnp.sum(shares * squares), matmul(sums[:-1], vectors.T))


def _best_maps(
    family: Family, along: Array, across: Array, squares: Array, mean_squares: Array
) -> tuple[Array, Array, Array]:
    """The complex numbers that best map images onto m, and the terms of `Moments.squares`.

    `along` and `across` are the parts of each image's complex inner product with m.
    """
    if not family.scales:
        scale = divide(1.0, jnp.sqrt(squares * mean_squares))
        return *phase(scale * along, scale * across), squares
    scale = divide(1.0, squares)
    real, imaginary = scale * along, scale * across
    sizes = real * along + imaginary * across
    return real, imaginary, sizes * (1 - sizes / mean_squares)


def map_moments(
    cameras: Cameras, family: Family, plan: Plan, cross: Array, grams: Array, mean_squares: Array
) -> tuple[Array, Array, Array]:
    """For each shape, the mean and the covariance of Lᵢ, and its term of `Moments.squares`."""
    # On a narrow range the mean of Lᵢ would swamp its covariance. So the sums are taken about a
    # value near it: the mean in which each view is weighted by the squared size of its image.
    matrices, sizes = cross.T.reshape(len(grams), 2, -1), inner(grams, cameras.metric[..., None])
    guess = cameras.conformal_part(matrices).reshape(cross.shape[::-1])
    guess = divide(guess, sizes if family.scales else jnp.sqrt(sizes * mean_squares)).T

    def on_run(nodes: Nodes) -> tuple[Array, Array, Array]:
        # The best map from an image onto m multiplies by real − i imaginary.
        metrics, (straight, turned) = einsum("qea,qeb->abq", *[nodes.cameras] * 2), nodes.forms
        sizes = einsum("abn,abq->nq", grams, metrics)
        along, across = matmul(cross, straight), matmul(cross, turned)
        real, imaginary, squares = _best_maps(family, along, across, sizes, mean_squares)
        maps = [
            real * own + imaginary * other - near[:, None]
            for own, other, near in zip(straight, turned, guess.T, strict=True)
        ]
        # One loop finds both moments. As a batch of products, they take three times as long.
        both = symmetric_moments([*maps, jnp.ones_like(real)], nodes.weights).T
        return both[:, -1, :-1], both[:, :-1, :-1], matmul(squares, nodes.weights)

    assert cameras.rule is not None
    smoothness = family.smoothness(cameras, matrices) or _smoothness(grams)
    shift, products, squares = cameras.rule.sum(on_run, plan, smoothness)
    return guess + shift, products - shift[:, None] * shift[..., None], squares


def smoothness_of_planes(planes: list[Array]) -> Smoothness:
    return _smoothness(symmetric_moments(planes, jnp.ones_like(planes[0][0])))


def _smoothness(grams: Array) -> Smoothness:
    """Lᵢ has a pole where the image's squared size is 0, which for a rod is close to a real view.

    With the eigenvalues λ of DᵢᵀDᵢ, that is atanh √((λ₂ + λ₃) / (λ₁ + λ₂)) away at the least.
    """
    grams = divide(grams, trace(grams))
    # The most that λ₁ can be, given the sum of the three and the sum of their squares.
    largest = 1 / 3 + jnp.sqrt(jnp.maximum(inner(grams, grams).max() - 1 / 3, 0) * 2 / 3)
    ratio = jnp.clip(2 * (1 - largest) / (1 + largest), 0, 0.9)
    return Smoothness(0.0, jnp.arctanh(jnp.sqrt(ratio)), 12.0 if grams.dtype == np.float64 else 5.5)
