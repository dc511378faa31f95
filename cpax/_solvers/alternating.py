"""The paper's Algorithm 1."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._base.matrices import divide, epsilon
from .._base.programs import jit
from .._kernels.plan import Plan
from .._problems.lookahead import extrapolated
from .._problems.problem import Problem, Totals
from .solver import Estimate, Solver


class _State(NamedTuple):
    mean: Array
    totals: Totals
    change: Array
    error: Array
    extrapolates: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Alternating(Solver):
    """The paper's Algorithm 1: the best transforms for the mean, then the best mean for those.

    It applies to every family. For affine CPA it converges at the rate λ₃/λ₂. It is the default
    for rigid fits and with point weights for each shape. There it may extrapolate its steps.

    Args:
        tol: the mean's estimated relative error to stop at. By default 2e-5 in float32 and 1e-10
            in float64.
        max_steps: the most passes over the shapes.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> bool(cpax.fit(faces, domain, solver=cpax.Alternating(tol=1e-3)).converged)
        True
    """

    tol: float | None = None
    max_steps: int = 5_000

    _float32_tol = 2e-5

    def _init(self, problem: Problem, mean: Array | None) -> _State:
        return _initial(problem.without_source(), problem.start(mean))

    def _step(self, problem: Problem, state: _State, is_first: Array) -> _State:
        updated = problem.update(state.mean, is_first)
        return _advance(
            problem.without_source(), state, *updated, problem.plan, problem.looks_ahead
        )

    def _estimate(self, problem: Problem, state: _State) -> Estimate:
        return Estimate(state.mean, state.totals)


@jit
def _initial(problem: Problem, mean: Array) -> _State:
    unknown = jnp.asarray(jnp.inf, mean.dtype)
    return _State(mean, problem.no_totals(), unknown, unknown, jnp.bool(True))


@jit
def _advance(
    problem: Problem, state: _State, mean: Array, totals: Totals, plan: Plan, looks_ahead: bool
) -> _State:
    if looks_ahead:
        ahead = extrapolated(problem, plan, state.mean, mean, totals.average)
        mean = jnp.where(state.extrapolates, ahead, mean)
    change = divide(problem.norm(mean - state.mean), problem.norm(mean))
    # The steps to come sum as a geometric series. Steps at the level of rounding say nothing of it.
    rate = divide(change, state.change)
    error = jnp.where(rate >= 1, jnp.inf, change / (1 - rate))
    error = jnp.where(change < 4 * epsilon(mean), 0, error)
    # Only plain steps are sure to descend, so guessing ends for good once it does not pay.
    return _State(mean, state.totals.then(totals), change, error, state.extrapolates & (rate < 0.5))
