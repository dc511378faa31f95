"""Generalised Procrustes analysis: shapes that are seen whole, each turned onto their mean.

A shape's turn is found once and kept in its row. A pass then forms the aligned shapes, a chunk at a
time. Those are taken about the mean, so that small modes are not rounded by the shapes' size.
"""

import dataclasses
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .._base.centering import anchors
from .._base.matrices import add_all, divide, matmul, nearest_rotation
from .._base.programs import jit
from .._base.summation import sums
from .._geometry.families import FAMILIES
from .._kernels.products import widened
from .._sources.source import OnDevice, Rows
from .._views.cameras import Cameras
from .block import Block
from .covariance import Moments
from .problem import Mean, Problem
from .sets import ShapeSet


class Poses(NamedTuple):
    """Shape i is aligned by subtracting its anchor and `offsets[i]`, and then by `matrices[i]`."""

    offsets: Float[Array, "n d"]
    matrices: Float[Array, "n d d"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Aligned(Problem):
    """Rigid PA, of the shapes as they are or of the shapes scaled to their average size.

    Scaling a shape leaves its best turn as it is. So for the mean, a scale is only a weight.
    """

    shares: Float[Array, " n"]  # Without the scales.
    offsets: Float[Array, "n d"]
    scales: Float[Array, " n"]
    is_scaled: bool = dataclasses.field(metadata={"static": True})

    is_about_mean = True

    @classmethod
    def of(cls, shapes: ShapeSet, cameras: Cameras, is_scaled: bool) -> Self:
        offsets, sizes = shapes.source.map(_measured, shapes.point_shares, shapes.unit)
        shares = shapes.rows.shares
        scales, scaled_shares = _scales(sizes, shares, is_scaled)
        shapes = dataclasses.replace(shapes, rows=Rows(scaled_shares))
        return cls(shapes, cameras, FAMILIES["rigid"], shares, offsets, scales, is_scaled)

    def around(self, mean: Mean) -> tuple[Problem, Mean]:
        turns = self.shapes.map(_turns, mean)
        mean, rows = _posed(mean, turns, self.shares, self.offsets, self.scales, self.shapes.unit)
        return dataclasses.replace(self, shapes=dataclasses.replace(self.shapes, rows=rows)), mean

    def covariance(self, mean: Mean, vectors: Array) -> Moments:
        shapes = self.shapes
        growth = mean if self.is_scaled else jnp.zeros_like(mean)
        return shapes.source.sum(_moments, shapes.rows, self.weights, mean, growth, vectors)

    def formed(self, mean: Mean) -> None:
        return None

    @property
    def keeps_size(self) -> bool:
        return not self.is_scaled


def _anchored_planes(points: Array, shares: Array) -> list[Array]:
    origins = anchors(points, shares)
    return [points[..., a] - origins[..., a] for a in range(points.shape[2])]


def _measured(part: OnDevice, shares: Array, unit: Array) -> tuple[Array, Array]:
    """The way from each shape's anchor to its centroid, and its size in units."""

    def measure(points: Array) -> tuple[Array, Array]:
        planes = [plane * (1 / unit) for plane in _anchored_planes(points, shares)]
        squares = add_all(plane * plane for plane in planes)
        squares, *offsets = sums([shares * plane for plane in (squares, *planes)])
        squares -= add_all(offset**2 for offset in offsets)
        return jnp.stack(offsets, axis=1) * unit, jnp.sqrt(jnp.maximum(squares, 0))

    return part.plan.shape_chunks(part.points).map(measure, part.points)


@jit
def _scales(sizes: Array, shares: Array, is_scaled: bool) -> tuple[Array, Array]:
    """The scales, and the shares that they give. A shape of no weight may have overflowed."""
    sizes = jnp.where(shares > 0, sizes, 0) if is_scaled else jnp.zeros_like(sizes)
    scales = jnp.where(sizes == 0, 1, divide(jnp.sum(shares * sizes), sizes))
    return scales, shares * scales / jnp.sum(shares * scales)


def _turns(block: Block, mean: Mean) -> Float[Array, "n d d"]:
    cross = block.contract_points(block.point_shares * mean.T)[0]
    return jnp.moveaxis(nearest_rotation(cross.swapaxes(0, 1)), -1, 0)


@jit
def _posed(
    mean: Mean, turns: Array, shares: Array, offsets: Array, scales: Array, unit: Array
) -> tuple[Mean, Rows]:
    poses = Poses(offsets, turns * (scales / unit)[:, None, None])
    poses = jax.tree.map(lambda array: jnp.where(shares > 0, array.T, 0).T, poses)
    return mean * jnp.sum(shares * scales), Rows(shares, poses=poses)


def _moments(
    part: OnDevice, rows: Rows, shares: Array, mean: Mean, left_out: Mean, vectors: Array
) -> Moments:
    """`covariance.Moments` of the aligned shapes less the mean. `left_out` may be zero."""
    dim, weighted = mean.shape[1], shares * left_out.T
    count = len(vectors)
    columns = jnp.vsplit(widened(jnp.vstack([vectors, weighted.ravel()]).T), dim)

    def term(points: Array, rows: Rows) -> tuple:
        offsets, matrices = rows.poses
        planes = [p - offsets[:, a, None] for a, p in enumerate(_anchored_planes(points, shares))]
        planes = [
            add_all(matrices[:, b, a, None] * planes[a] for a in range(dim)) - mean[:, b]
            for b in range(dim)
        ]
        table = add_all(map(matmul, planes, columns))
        along, squares = table[:, :count], matmul(add_all(p * p for p in planes), shares)
        squares -= divide(table[:, count] ** 2, jnp.sum(weighted * left_out.T))
        # The barrier keeps XLA from folding the transpose into slower products.
        loads = lax.optimization_barrier(table.at[:, count].set(1).T * rows.shares)
        products = [matmul(loads, plane) for plane in planes]
        return products, jnp.sum(rows.shares * squares), matmul(loads[:count], along)

    products, *rest = part.plan.aligned_chunks(part.points, count).sum(term, part.points, rows)
    products = jnp.hstack(products)
    return Moments(products[:count], products[count], *rest)
