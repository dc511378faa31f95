"""Shapes spread over devices, summed where they lie."""

import dataclasses
import math
from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array

from .._base.programs import jit
from .._base.staging import is_traced
from .._kernels.plan import Plan
from .source import OnDevice, Rows, first_index


def shape_axes(points: Any) -> tuple[str, ...]:
    """The mesh axes that the shapes are spread over, if any."""
    if not isinstance(points, jax.Array):
        return ()
    sharding = jax.typeof(points).sharding if is_traced(points) else points.sharding
    if not isinstance(sharding, NamedSharding) or sharding.mesh.empty:
        return ()
    mesh, (axes, *others) = sharding.mesh, (*sharding.spec, None)
    if any(others):
        raise ValueError(
            f"shapes may be sharded along their first axis only, not as {sharding.spec}"
        )
    if is_traced(points) and axes is None:
        # A trace does not show how Auto axes are used. A finer split than the real one is free.
        axes = mesh.auto_axes if len(points) % _size(mesh, mesh.auto_axes) == 0 else ()
    axes = (axes,) if isinstance(axes, str) else tuple(axes or ())
    return axes if _size(mesh, axes) > 1 else ()


def gathered(array: Array) -> Array:
    """An array whole on every device, if its type says that it is spread over them."""
    sharding = jax.typeof(array).sharding
    if not any(sharding.spec):
        return array
    return jax.sharding.reshard(array, NamedSharding(sharding.mesh, P()))


def _size(mesh: Any, axes: tuple[str, ...]) -> int:
    return math.prod(mesh.shape[axis] for axis in axes)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Shards:
    """An array that is sharded along its first axis, over the mesh axes `axes`."""

    points: Array
    plan: Plan
    axes: tuple[str, ...] = dataclasses.field(metadata={"static": True})
    weights: Any = None

    on_host: ClassVar[bool] = False

    def sum(self, function: Callable[..., Any], rows: Rows, *args: Any) -> Any:
        def add_up(shard: OnDevice, rows: Rows, args: tuple) -> Any:
            return lax.psum(shard.sum(function, rows, *args), self.axes)

        return self._on_each(add_up, P(), rows, args)

    @jit
    def map(self, function: Callable[..., Any], *args: Any) -> Any:
        each = P(self.axes)
        return self._on_each(lambda shard, _, args: shard.map(function, *args), each, None, args)

    def sample(self, rows: Rows, stride: int) -> tuple["Shards", Rows]:
        part, rows = self._on_each(
            lambda shard, rows, _: shard.sample(rows, stride), P(self.axes), rows
        )
        return Shards(part.points, self.plan, self.axes, part.weights), rows

    def first(self, shape_weights: Array | None) -> tuple[Array, Array | None]:
        def find(shard: OnDevice, weights: Array, _: tuple) -> OnDevice:
            place, index = lax.axis_index(self.axes), first_index(weights)
            none = lax.axis_size(self.axes)
            owner = lax.pmin(jnp.where(weights[index] > 0, place, none), self.axes)
            own = jax.tree.map(lambda array: jnp.where(place == owner, array[index], 0), shard)
            return lax.psum(own, self.axes)

        weights = jnp.ones(len(self.points)) if shape_weights is None else shape_weights
        found = self._on_each(find, P(), weights)
        return found.points, found.weights

    def only_weights(self) -> "Shards":
        return self

    def _on_each(self, function: Callable[..., Any], out: P, rows: Any, shared: tuple = ()) -> Any:
        """`function(shard, its rows, shared)` on every device."""
        sharding, weights = jax.typeof(self.points).sharding, self.weights
        if AxisType.Explicit in sharding.mesh.axis_types:
            alike = NamedSharding(sharding.mesh, P(sharding.spec[0]))
            rows, weights = jax.sharding.reshard((rows, weights), alike)
        specs = P(self.axes), P(self.axes), P()
        mapped = jax.shard_map(
            function, mesh=sharding.mesh, in_specs=specs, out_specs=out, check_vma=False
        )
        return mapped(OnDevice(self.points, self.plan, weights), rows, shared)
