"""The views of a problem that really projects, and the projection itself."""

import dataclasses
import math
from collections.abc import Callable
from operator import mul
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from .._base.matrices import add_all
from .._base.noise import scrambled
from .._base.summation import compensated_sum
from .._kernels.plan import Plan
from .cameras import Cameras
from .distances import AT_CAMERA
from .domain import Domain, has_distance
from .quadrature import Nodes, Smoothness
from .views import Views

# However far the camera is, an image's squares vary with the view as if a pole were this near.
_FARTHEST_POLE = 1.2


def images(
    planes: list[Float[Array, "n points"]], nodes: Nodes, unit: Any = 1, counts: Any = True
) -> list[Array]:
    """x and y `(n, q, points)` of shapes that are centred and in `unit`s.

    Behind a camera they are NaN, in the images that `counts` `(n, q)` marks. The nodes may have a
    leading axis, with views of its own for each shape.
    """

    def along(row: Array) -> Array:
        return add_all(plane[:, None] * row[..., a, None] for a, plane in enumerate(planes))

    seen = [along(nodes.cameras[..., axis, :]) for axis in range(2)]
    if nodes.depths is None:
        return seen
    left = 1 - along(nodes.depths * unit)
    behind = jnp.where(counts, jnp.nan, 0).astype(left.dtype)[..., None]
    return [jnp.where(left > AT_CAMERA, plane / left, behind) for plane in seen]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class RandomViews:
    """`count` views of its own for each shape. Every pass draws the same ones."""

    domain: Domain | Views
    key: PRNGKeyArray
    num_shapes: Int[ArrayLike, ""]
    count: int = dataclasses.field(metadata={"static": True})
    # Whether each shape takes a stretch of one low-discrepancy sequence.
    is_even: bool = dataclasses.field(default=False, metadata={"static": True})

    def work(self, length: int) -> int:
        """As `Cameras.work`."""
        return 2 * length * self.count

    def sum(self, function: Callable[..., Any], run: "Run", *args: Any) -> Any:
        """The sum of `function(nodes, *args)` over runs of the views of some shapes."""
        runs = run.plan.chunks(self.count, 2 * run.planes[0][0].nbytes)

        @jax.checkpoint
        def term(index: Array) -> Any:
            numbers = runs.start(index) + jnp.arange(runs.size)
            nodes = self.nodes(run.places, numbers, run.unit.dtype)
            return function(nodes._replace(weights=nodes.weights * runs.is_new(index)), *args)

        return compensated_sum(term, runs.number)

    def run_length(self, plan: Plan, image_bytes: int) -> int:
        return plan.chunks(self.count, image_bytes).size

    def nodes(self, places: Array, numbers: Array, dtype: np.dtype) -> Nodes:
        """The views with those numbers, for each of the shapes at those places."""
        axes = 3 + has_distance(self.domain)
        offsets, salts = jax.random.bits(self.key, (2, axes, 1, 1), np.uint32)
        if self.is_even:
            # Integers wrap around exactly, where floats would lose a large multiple's fraction.
            index = (places[:, None] * self.count + numbers).astype(np.uint32)
            cells = index * _even_steps(self.domain)[:, None, None] + offsets
        else:  # A key for each view would take longer than its image does.
            index = (places[:, None] + numbers * self.num_shapes).astype(np.uint32)
            cells = scrambled(scrambled(index + offsets) ^ salts)
        # In float32 whatever the shapes are, so that a key means the same views in both types.
        draws = jnp.moveaxis((cells >> 8).astype(np.float32) / 2**24, 0, -1)
        rotations, nearness = self.domain._drawn(draws.astype(dtype))
        return Nodes.of(rotations, jnp.full(len(numbers), 1 / self.count), nearness).astype(dtype)


def _even_steps(domain: Domain | Views) -> np.ndarray:
    """Steps, out of 2³², whose multiples fill the d axes that matter evenly.

    They are the powers of 1/φ, where φᵈ⁺¹ = φ + 1. For one axis that is the golden ratio.
    """
    axes = range(3 + has_distance(domain))
    matters = [i for i in axes if (domain._has_nodes(i) if isinstance(domain, Domain) else i == 0)]
    steps = np.full(len(axes), np.sqrt(2) - 1)
    if matters:
        ratio = np.roots([1, *[0] * (len(matters) - 1), -1, -1]).real.max()
        steps[matters] = ratio ** -np.arange(1.0, len(matters) + 1)
    return (steps * 2**32).astype(np.uint32)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Perspective:
    """The nodes of pinhole cameras, which all shapes share."""

    cameras: Cameras  # Their orthographic twins, with a rule that has the distances.
    # What the integrand asks of a domain's rule besides, as a function of the centred shapes.
    demands: Callable[[list[Array]], Smoothness] | None = dataclasses.field(
        default=None, metadata={"static": True}
    )

    @property
    def rule(self) -> Any:
        return self.cameras.rule

    @property
    def count(self) -> int:
        """The number of views, or for a domain about the least that it takes."""
        return len(self.rule.weights) if isinstance(self.rule, Nodes) else 16

    @property
    def is_valid(self) -> Bool[Array, ""]:
        near: Any = (
            self.rule.depths if isinstance(self.rule, Nodes) else self.rule.domain._nearness()
        )
        return jnp.isfinite(self.cameras.moment.sum() + near.sum())

    def work(self, length: int) -> int:
        return 2 * length * self.count

    def sum(self, function: Callable[..., Any], run: "Run", *args: Any) -> Any:
        size = self.run_length(run.plan, 2 * run.planes[0][0].nbytes)
        if isinstance(self.rule, Nodes):
            plan = dataclasses.replace(run.plan, most_views=size)
            return self.rule.sum(function, plan, None, *args)
        # Reverse mode steps through the runs of the largest rule, so there they are longer.
        plan = dataclasses.replace(run.plan, node_runs=(size, size), most_views=6 * size)
        planes = lax.stop_gradient(run.planes)
        demands = [self._smoothness([plane * run.unit for plane in planes])]
        if self.demands is not None:
            own, other = demands[0], self.demands(planes)
            demands = [own._replace(digits=max(own.digits, other.digits)), other]
        return self.rule.sum(function, plan, demands, *args)

    def run_length(self, plan: Plan, image_bytes: int) -> int:
        most = min(self.count, plan.most_views) if isinstance(self.rule, Nodes) else plan.image_run
        return plan.chunks(most, image_bytes).size

    def _smoothness(self, planes: list[Array]) -> Smoothness:
        """An image has a pole where z reaches the distance, at a complex angle if it never does."""
        domain, radii = self.rule.domain, jnp.sqrt(add_all(plane**2 for plane in planes))
        (low, high), nearest = lax.stop_gradient((domain._towards(), domain._nearness()[1]))
        sides = (jnp.maximum(low[a] * plane, high[a] * plane) for a, plane in enumerate(planes))
        reach = jnp.minimum(add_all(sides), radii).max()
        # So far out, the units are wrong and every view fails. A few nodes show that as well.
        depths = add_all(map(mul, planes, jnp.cross(*self.cameras.central)))
        reach = jnp.where(depths.max() * nearest > 10, 0, reach)
        pole = jnp.minimum(jnp.arccosh(jnp.maximum(1 / (reach * nearest), 1)), _FARTHEST_POLE)
        return Smoothness(0.0, pole, 10.0 if reach.dtype == np.float64 else 3.5, 1 / reach)


def turning_smoothness(planes: list[Array]) -> Smoothness:
    """For rigid fits. At worst, the best turn is not unique a quarter turn from the centre."""
    return Smoothness(math.pi / 2, 0.0, 9.0 if planes[0].dtype == np.float64 else 3.5)


class Run(NamedTuple):
    """The shapes that a sum over views is for."""

    planes: list[Float[Array, "n points"]]
    places: Any
    unit: Array
    plan: Plan
