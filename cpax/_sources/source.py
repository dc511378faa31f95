"""What a source of shapes offers, and the simplest one: an array on one device."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, Int

from .._base.autodiff import sparse_jvp
from .._base.matrices import heaviest
from .._base.noise import noise
from .._base.programs import jit
from .._kernels.chunks import Chunks
from .._kernels.plan import Plan
from .._kernels.products import pick


class Rows(NamedTuple):
    """What goes along with each shape."""

    shares: Float[Array, " n"]  # Its weight. Over a whole set these sum to 1.
    places: Any = None  # Its index in the set, for a pass that needs that.
    anchors: Any = None  # The index of its heaviest point, if it has weights of its own.
    poses: Any = None  # What aligns it, for a pass that needs that.

    @jit
    def sample(self, stride: int) -> tuple[Int[Array, " k"], "Rows"]:
        """One shape from each run of `stride` shapes, which gets the share of that whole run.

        The choice is a lottery that favours weight, so that a sample neither consists of padding
        nor falls in step with a pattern in the order of the shapes.
        """
        runs = jnp.pad(self.shares, (0, -len(self.shares) % stride)).reshape(-1, stride)
        winners = heaviest(runs * (1.001 + noise(runs.shape, runs.dtype)))
        chosen = jnp.arange(0, len(self.shares), stride) + winners
        return chosen, Rows(runs.sum(1), *jax.tree.map(lambda row: row[chosen], self[1:]))


class Source(Protocol):
    """Shapes `(n, points, d)`, and `weights` `(n, points)` if each shape has its own."""

    # Whether Python feeds the shapes to the device, so that a pass cannot be traced.
    on_host: ClassVar[bool]

    @property
    def points(self) -> Any: ...

    @property
    def weights(self) -> Any: ...

    @property
    def plan(self) -> Plan: ...

    def sum(self, function: Callable[..., Any], rows: Rows, *args: Any) -> Any:
        """The sum of `function(part, rows, *args)` over `OnDevice` parts that make up the set."""

    def map(self, function: Callable[..., Any], *args: Any) -> Any:
        """`function(part, *args)`, whose results have a row for each shape."""

    def sample(self, rows: Rows, stride: int) -> tuple["Source", Rows]:
        """About one shape in `stride`, on the device."""

    def first(self, shape_weights: Array | None) -> tuple[Float[Array, "points d"], Array | None]:
        """The first shape of positive weight, and any weights of its own."""

    def only_weights(self) -> "Source":
        """The same, for a pass that does not look at the points."""


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OnDevice:
    points: Float[Array, "n points d"]
    plan: Plan
    weights: Any = None

    on_host: ClassVar[bool] = False

    def sum(self, function: Callable[..., Any], rows: Rows, *args: Any) -> Any:
        if self.weights is None:
            chunks, kept = (self.plan.pass_chunks(self.points, flag) for flag in (False, True))
        else:
            chunks = kept = self.plan.weighted_chunks(self.weights)
        if chunks.number == kept.number == 1:
            return function(self, rows, *args)

        def by(chunks: Chunks, whole: OnDevice, rows: Rows, args: tuple) -> Any:
            return chunks.sum(lambda part, rows: function(part, rows, *args), whole, rows)

        def derivative(primals: tuple, tangents: tuple) -> Any:
            # The gradient of each chunk of the shapes would be an array as large as them all.
            is_fixed = all(isinstance(t, SymbolicZero) for t in jax.tree.leaves(tangents[0]))
            split = kept if is_fixed else Chunks(kept.total, 1, kept.total)
            return sparse_jvp(partial(by, split), primals, tangents)

        route = jax.custom_jvp(partial(by, chunks))
        route.defjvp(derivative, symbolic_zeros=True)
        return route(self, rows, args)

    @jit
    def map(self, function: Callable[..., Any], *args: Any) -> Any:
        if self.weights is None:
            return function(self, *args)
        return self.plan.weighted_chunks(self.weights).map_values(function, (self,), *args)

    def sample(self, rows: Rows, stride: int) -> tuple["OnDevice", Rows]:
        chosen, rows = rows.sample(stride)
        return jax.tree.map(lambda array: array[chosen], self), rows

    def first(self, shape_weights: Array | None) -> tuple[Array, Array | None]:
        index = first_index(shape_weights)
        if self.weights is None:
            return pick(self.points, index), None
        return self.points[index], self.weights[index]

    def only_weights(self) -> "OnDevice":
        return self


@jit
def first_index(weights: Any) -> Any:
    if weights is None:
        return 0
    # Not `argmax`, which takes XLA seconds to fold where the weights are constants.
    return jnp.min(jnp.where(weights > 0, jnp.arange(len(weights)), len(weights) - 1))
