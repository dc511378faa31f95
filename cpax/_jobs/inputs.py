"""The shapes and weights of a call: checking them, and working on them where they lie."""

import dataclasses
import mmap
from collections.abc import Callable
from functools import lru_cache
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array

from .._base import checks, host
from .._base.centering import centered
from .._base.devices import get_platform
from .._base.programs import MOST_PROGRAMS, jit
from .._base.staging import is_eager, is_known, is_staging, is_traced
from .._base.wording import phrased
from .._geometry.families import Family
from .._kernels.plan import Plan
from .._problems.covariance import smoothness_of_planes
from .._problems.sets import ShapeSet
from .._sources.shards import Shards, gathered, shape_axes
from .._sources.source import OnDevice, Source
from .._sources.stacks import Mapped, Subset
from .._sources.stream import Stream
from .._views.cameras import Cameras
from .._views.domain import has_distance
from .._views.projectors import Perspective, turning_smoothness
from . import explaining


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Inputs:
    points: Any
    shape_weights: Any
    point_weights: Any
    plan: Plan
    mesh_axes: tuple[str, ...] = dataclasses.field(metadata={"static": True})

    @classmethod
    def checked(
        cls, shapes: Any, shape_weights: Any, point_weights: Any, dims: tuple[int, ...] = (3,)
    ) -> Self:
        points = checks.as_shapes(shapes, dims, lazily=True)
        shape_weights = checks.as_vector("shape_weights", shape_weights, points.shape[0])
        point_weights = checks.as_point_weights(point_weights, *points.shape[:2])
        return cls(points, shape_weights, point_weights, Plan.current(), shape_axes(points))

    def run(
        self,
        function: Callable[..., Any],
        *args: Any,
        stream: bool = True,
        optimize_less: bool = False,
    ) -> Any:
        """`function(shape_set, *args)`: compiled as a whole, or from Python if the set streams."""
        if self.streams:
            if stream and not is_staging() and not is_traced((self, args)):
                return _on_set(self, function, *args)
            if _is_on_disk(self.points):
                raise ValueError(
                    "shapes on disk are read in chunks by a Python loop, which cannot run under "
                    "jit, grad or vmap, or with the Gradient solver. Call without those, or load "
                    "the shapes with np.array(shapes)"
                )
        return (_less_optimized if optimize_less else _compiled)(self.loaded(), function, *args)

    def padded(self, work: int = 0, mean: Any = None, with_points: bool = True) -> Self:
        """The set rounded up to a common size, by shapes and points of weight 0.

        This is for eager calls. In a trace, the caller's own program depends on the size anyway.
        """
        size = self.plan.padded_size(self.points, work)
        if size is None or self.streams or not is_eager():
            return self
        if any(getattr(array, "committed", False) for array in [mean, *jax.tree.leaves(self)]):
            return self  # The user has named a device, and the work stays there.
        # A point of padding would pass for one that no shape has.
        size = size if with_points and not self.is_incomplete else (size[0], self.points.shape[1])
        if isinstance(self.points, jax.Array) and get_platform() != "cpu":
            pad = _compile_padding(self.points.shape, size, self.dtype)
            arrays = pad(self.points, self.shape_weights, self.point_weights)
            return type(self)(arrays[0], arrays[1], arrays[2], self.plan, ())
        points = checks.as_array("shapes", self.points)
        points, weights = np.asarray(points), [np.zeros(count, self.dtype) for count in size]
        given = self.shape_weights, self.shared_weights
        with np.errstate(over="ignore"):  # What overflows is reported as infinite.
            for new, old, count in zip(weights, given, points.shape, strict=False):
                new[:count] = 1 if old is None else old
            if self.is_incomplete:
                weights[1] = host.padded(np.asarray(self.point_weights), size, self.dtype)
            anchors = host.far_anchors(points, self.dtype, self.point_weights)
            points = host.padded(points, size, self.dtype, anchors)
        return type(self)(points, weights[0], weights[1], self.plan, ())

    def checked_mean(self, name: str, value: Any, dim: int, padded: "Inputs") -> Any:
        """A mean that the caller gave, checked against these shapes and padded like those."""
        mean = checks.as_mean(name, value, self.points.shape[1], dim)
        mean, length = host.narrowed(mean, self.dtype, self.shared_weights), padded.points.shape[1]
        return mean if length == len(mean) else host.padded(np.asarray(mean), (length,), self.dtype)

    def cameras(self, domain: Any, needs_rule: bool) -> Cameras:
        """The cameras of CPA over a domain, or of PA without one."""
        if domain is None:
            return Cameras.identity(self.dim, self.dtype)
        return Cameras.of(domain, self.dtype, needs_rule)

    def views(self, domain: Any, family: Family, is_model: bool = False) -> Any:
        """What a problem needs of a domain: its cameras, or in perspective their nodes."""
        needs_rule = is_model or not family.is_linear(self.dim if domain is None else 2)
        if not has_distance(domain):
            return self.cameras(domain, needs_rule)
        demands = smoothness_of_planes if family.scales else turning_smoothness
        return Perspective(self.cameras(domain, needs_rule=True), demands if needs_rule else None)

    def mapped(self, function: Callable[..., Array], *args: Any) -> Self:
        """The shapes after `function(points, their point weights, *args)`, which ignores shifts."""
        shared = self.shared_weights, Partial(function), args
        if not self.streams:
            return dataclasses.replace(self, points=self.source().map(_changed, *shared))

        def change(points: Any, rows: Any) -> Array:
            own = self.point_weights[rows] if self.is_incomplete else None
            points = host.narrowed(points, self.dtype, self.point_weights if own is None else own)
            return OnDevice(points, self.plan, own).map(_changed, *shared)

        return dataclasses.replace(self, points=Mapped(self.points, change, self.dtype))

    def loaded(self) -> Self:
        if isinstance(self.points, jax.Array):
            return self
        points = host.narrowed(self.points[:], self.dtype, self.point_weights)
        return dataclasses.replace(self, points=points)

    def source(self) -> Source:
        if self.streams:
            return Stream(self.points, self.plan, self.point_weights)
        points = self.loaded().points.astype(self.dtype, copy=False)
        if self.mesh_axes:
            return Shards(points, self.plan, self.mesh_axes, self.own_weights)
        return jax.tree.map(gathered, OnDevice(points, self.plan, self.own_weights))

    @property
    def is_incomplete(self) -> bool:
        """Whether each shape has weights of its own."""
        return self.point_weights is not None and self.point_weights.ndim == 2

    @property
    def own_weights(self) -> Any:
        return self.point_weights if self.is_incomplete else None

    @property
    def shared_weights(self) -> Any:
        return None if self.is_incomplete else self.point_weights

    @property
    def dim(self) -> int:
        return self.points.shape[-1]

    @property
    def dtype(self) -> np.dtype:
        return checks.float_type(self.points)

    @property
    def streams(self) -> bool:
        return self.plan.streams(self.points)

    def check_weights(self, least_points: int | None = None) -> None:
        """Incomplete shapes must also link up, if it takes that many points to align one."""
        checks.check_weights(shape_weights=self.shape_weights, point_weights=self.shared_weights)
        if self.is_incomplete:
            checks.check_own_weights(self.point_weights)
            if least_points and is_known(self.point_weights) and is_known(self.shape_weights):
                explaining.check_links(self.point_weights, self.shape_weights, least_points)

    def explain_failure(self, domain: Any, least_points: int | None = None, **means: Any) -> None:
        """Raise the cause of a result that is not finite."""
        self.check_weights(least_points)
        nearness = domain._nearness() if has_distance(domain) else None
        if domain is not None and checks.has_failed(domain.moment):
            raise ValueError(f"{domain} has a range that is reversed, too wide or not finite")
        if nearness is not None and checks.has_failed(nearness):
            raise ValueError(f"{domain} has a distance that is reversed or not positive")
        checks.check_finite(**means)
        checks.check_finite(self.own_weights, **{phrased("shapes", "the stack"): self.points})
        if nearness is not None and all(map(is_known, (nearness, self.points, self.point_weights))):
            explaining.check_distance(self.points, self.point_weights, nearness)
        raise ValueError(
            "the result is not finite: the shapes hold NaN, infinity or numbers whose squares "
            "overflow, or the weights are not valid"
        )


@lru_cache(4 * MOST_PROGRAMS)
def _compile_padding(shape: tuple[int, ...], size: tuple[int, int], dtype: np.dtype) -> Callable:
    """`Inputs.padded` as one small program, for shapes that would otherwise cross the bus twice."""
    widths = [(0, new - old) for old, new in zip(shape, size, strict=False)]

    def pad_weights(weights: Array | None, axis: int) -> Array:
        weights = jnp.ones(shape[axis], dtype) if weights is None else weights.astype(dtype)
        if weights.ndim == 2:
            return jnp.pad(weights, widths, "edge")
        return jnp.pad(weights, widths[axis])

    def pad_inputs(
        points: Array, shape_weights: Array | None, point_weights: Array | None
    ) -> tuple:
        points = jnp.pad(points.astype(dtype), [*widths, (0, 0)], "edge")
        return points, pad_weights(shape_weights, 0), pad_weights(point_weights, 1)

    return jax.jit(pad_inputs)


def _changed(part: OnDevice, shared_weights: Array | None, function: Partial, args: tuple) -> Array:
    return function(part.points, shared_weights if part.weights is None else part.weights, *args)


def centered_shapes(points: Array, weights: Array | None) -> Array:
    return centered(points, checks.shares_of(weights, points.shape[-2], points.dtype))


def _is_on_disk(points: Any) -> bool:
    while isinstance(points, np.ndarray | Mapped | Subset):
        points = points.base if isinstance(points, np.ndarray) else points.stack
    return isinstance(points, mmap.mmap)


def _on_set(inputs: Inputs, function: Callable[..., Any], *args: Any) -> Any:
    weights = inputs.shape_weights, inputs.shared_weights
    if not inputs.mesh_axes and not inputs.streams:
        weights = jax.tree.map(gathered, weights)
    return function(ShapeSet.of(inputs.source(), *weights), *args)


_compiled, _less_optimized = jit(_on_set), jit(_on_set, optimize_less=True)
