"""A set of shapes: a source, with weights and a unit of length."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from .._base.centering import centered
from .._base.checks import shares_of
from .._base.matrices import matmul, total
from .._base.programs import jit
from .._sources.source import OnDevice, Rows, Source
from . import coverage
from .block import Block
from .fused_block import FusedBlock
from .planes import IncompleteBlock


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ShapeSet:
    """All that cpax needs of a set is sums over its shapes. They are in `unit`s, so that nothing
    overflows whatever the input is measured in.
    """

    source: Source
    rows: Rows
    # Where shapes have weights of their own, these two are for the mean of those.
    point_shares: Float[Array, " points"]
    total_weight: Float[Array, ""]  # Of the points.
    unit: Float[Array, ""]
    # The first shape of positive weight that has the most points, centred and in units.
    reference: Float[Array, "points d"]
    # A sample only has to give a start, so its distance from the origin is not looked into.
    is_sample: bool = dataclasses.field(default=False, metadata={"static": True})
    # If the shapes have weights of their own: which points the reference has.
    reference_has: Bool[Array, " points"] | None = None

    @classmethod
    def of(cls, source: Source, shape_weights: Array | None, point_weights: Array | None) -> Self:
        """`point_weights` are those that all shapes share, if the source has none."""
        count, choice, anchors = source.points.shape[0], shape_weights, None
        if source.weights is not None:
            choice, anchors = coverage.survey(source, shape_weights)
        reference, own = source.first(choice)
        rows = _rows(shape_weights, count, reference.dtype)._replace(anchors=anchors)
        if own is not None:
            point_weights = coverage.mean_weights(source, rows)
        shares, weight, unit, reference, has = _measured(reference, own, point_weights)
        return cls(source, rows, shares, weight, unit, reference, reference_has=has)

    def sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum of `function(block, *args)` over blocks that together make up the set."""
        make = _on_sample if self.is_sample else _on_block
        return self.source.sum(make, self.rows, self._common, Partial(function), args)

    def map(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(block, *args)`, whose results have a row for each shape and ignore shares."""
        return self.source.map(_on_each, self._common, Partial(function), args)

    def typical_weights(self) -> Float[Array, " points"]:
        """For shapes with weights of their own: each point's weight where it is present."""
        return coverage.typical_weights(
            self.source, self.rows, self.point_shares * self.total_weight
        )

    def in_units(self, mean: Array) -> Array:
        return _quotient(mean, self.unit)

    def sample(self, stride: int) -> "ShapeSet":
        source, rows = self.source.sample(self.rows, stride)
        return dataclasses.replace(self, source=source, rows=rows, is_sample=True)

    @property
    def _common(self) -> tuple[Array, Array, Array]:
        return self.point_shares, self.unit, self.total_weight


def _block(part: OnDevice, rows: Rows, common: tuple, is_sample: bool = False) -> Any:
    if part.weights is not None:
        return IncompleteBlock.of(part, rows, *common)
    if part.plan.fuses_centering:
        return FusedBlock(part.points, rows, common[0], common[1], part.plan)
    block = Block(part.points, rows, common[0], common[1], part.plan)
    return block if is_sample else block.brought_near()


def _on_block(part: OnDevice, rows: Rows, common: tuple, function: Partial, args: tuple) -> Any:
    return function(_block(part, rows, common), *args)


def _on_sample(part: OnDevice, rows: Rows, common: tuple, function: Partial, args: tuple) -> Any:
    return function(_block(part, rows, common, is_sample=True), *args)


def _on_each(part: OnDevice, common: tuple, function: Partial, args: tuple) -> Any:
    rows = Rows(jnp.ones(len(part.points), part.points.dtype))
    return _on_block(part, rows, common, function, args)


@jit
def _quotient(mean: Array, unit: Array) -> Array:
    return mean.astype(unit.dtype) / unit


@jit
def _rows(shape_weights: Array | None, count: int, dtype: np.dtype) -> Rows:
    return Rows(shares_of(shape_weights, count, dtype))


@jit
def _measured(
    reference: Array, own: Array | None, point_weights: Array | None
) -> tuple[Array, Array, Array, Array, Array | None]:
    """The fields from `point_shares` on, given the reference and any weights of its own."""
    length, dtype = len(reference), reference.dtype
    shares = its_shares = shares_of(point_weights, length, dtype)
    weight = jnp.asarray(length, dtype) if point_weights is None else point_weights.astype(dtype)
    if own is None:
        has, reference = None, centered(reference, shares)
    else:
        has, its_shares = own > 0, shares_of(jnp.where(own > 0, own, 0), length, dtype)
        reference = centered(jnp.where(has[:, None], reference, 0), its_shares) * has[:, None]
    size = lax.stop_gradient(matmul(its_shares, total(abs(reference.T))))
    unit = jnp.where(size > 0, size, 1)
    return shares, weight.sum(), unit, reference / unit, has
