"""The problem for shapes that have weights of their own, and so may lack points.

Each shape then has its own centroids and its own MᵀWM. Step 1 keeps its closed form over the views,
and Step 2 becomes a small solve for each point.
"""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base.loops import iterate
from .._base.matrices import divide, generalized_inverse, matmul, product, trace
from .._base.programs import jit
from . import coverage, passes, starts
from .by_nodes import ByNodes
from .passes import Totals
from .problem import Mean, Problem


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Incomplete(Problem):
    is_incomplete: ClassVar[bool] = True

    def update(self, mean: Mean, with_trace: Array | None = None) -> tuple[Mean, Totals]:
        sums = self._sum(passes.alternate_by_point, self.family, mean, with_trace)
        return _updated(self.without_source(), mean, *sums)

    def residual(self, mean: Mean) -> tuple[Mean, Float[Array, "points d"]]:
        """The energy's gradient over each point's weight, plus terms that fix place and scale."""
        centroid = matmul(self.weights, mean)
        mean -= centroid
        aligned, y2, totals = self._sum(passes.alternate_by_point, self.family, mean, None)
        slope = divide(_slope(mean, aligned, y2), self.weights).T
        excess = mean - matmul(mean, y2.sum(-1))
        return slope + excess / 2 + centroid, divide(totals.average, self.weights[:, None])

    def start(self, init: Mean | None) -> Mean:
        """By default, a mean that grows from the reference's points, as in `coverage`.

        Points that began at arbitrary places could fold the mean over, into a local optimum.
        """
        if init is not None:
            return super().start(init)
        mean, is_placed = starts.default(self.reference, self.cameras), self.shapes.reference_has
        if (sample := self._sample(1)) is not None:
            mean, is_placed = _grow_compiled(sample, mean, is_placed, starts.SAMPLE_STEPS)
        grow = _grow if self.on_host else _grow_compiled
        return _roughened(self.without_source(), grow(self, mean, is_placed, 0)[0])

    @property
    def looks_ahead(self) -> bool:
        return not self.cameras.is_identity and self.family.is_linear(2)

    def no_totals(self) -> Totals:
        totals = super().no_totals()
        return totals._replace(explained=totals.trace)

    def least_energy(self, mean: Mean, totals: Totals) -> Float[Array, ""]:
        assert totals.explained is not None
        return totals.trace - totals.explained

    def condensed(self, init: Mean | None) -> None:
        return None

    def has_one_mean(self) -> Bool[Array, ""]:
        least = self.family.least_points(len(self.cameras.central))
        shapes: Any = self.shapes
        return coverage.links_up(shapes.source, shapes.rows, shapes.reference_has, least)


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class IncompleteByNodes(Incomplete, ByNodes):
    """Each image has the weights of its shape."""


def _slope(mean: Mean, aligned: Array, y2: Array) -> Float[Array, "e points"]:
    return product(y2, mean.T[:, None])[:, 0] - aligned


@jit
def _updated(
    problem: Problem, mean: Mean, aligned: Array, y2: Array, totals: Totals
) -> tuple[Mean, Totals]:
    """Step 2 as a correction, so that a point which a sample lacks stays where it is."""
    mean -= product(generalized_inverse(y2), _slope(mean, aligned, y2)[:, None])[:, 0].T
    mean -= matmul(problem.weights, mean)
    y2, average = y2.sum(-1), divide(totals.average, problem.weights[:, None])
    return problem.family.rescaled(matmul(mean, y2), y2), totals._replace(average=average)


class _Growth(NamedTuple):
    mean: Mean
    is_placed: Bool[Array, " points"]
    error: Any  # Positive while steps are left to do, or another may place more points.


def _grow(problem: Problem, mean: Mean, is_placed: Any, least_steps: int) -> tuple[Mean, Array]:
    def step(state: _Growth, _: Any) -> _Growth:
        sums = problem._sum(
            passes.alternate_by_point, problem.family, state.mean, None, state.is_placed
        )
        is_placed = state.is_placed | (trace(sums[1]) > 0)
        goes_on = jnp.any(is_placed != state.is_placed) & ~is_placed.all()
        mean = _updated(problem.without_source(), state.mean, *sums)[0]
        return _Growth(mean, is_placed, jnp.maximum(state.error - 1, goes_on))

    first = _Growth(mean, is_placed, jnp.maximum(np.int32(least_steps), ~is_placed.all()))
    return iterate(step, first, 0, len(mean) + least_steps, problem.on_host)[0][:2]


_grow_compiled = jit(_grow)


@jit
def _roughened(problem: Problem, mean: Mean) -> Mean:
    return starts.roughened(mean, problem.norm(mean))
