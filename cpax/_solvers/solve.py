"""From a problem and a solver to a `Solution`."""

import enum
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.ad_checkpoint import checkpoint_name
from jaxtyping import Array, Bool, Float, Int

from .._base.matrices import epsilon
from .._base.programs import jit
from .._base.wording import array_summary, record
from .._problems.problem import Problem, Totals
from .implicit import Root, attached
from .solver import Run, Solver


class Status(enum.IntEnum):
    """How a fit ended. `Solution.status` holds one of these values.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> cpax.Status(int(cpax.fit(np.nan * faces, domain, throw=False).status)).name
        'NONFINITE'
    """

    SUCCESS = 0
    MAX_STEPS = 1
    NONFINITE = 2
    INVALID_WEIGHTS = 3
    INVALID_DOMAIN = 4


class Solution(NamedTuple):
    """The result of a fit.

    Attributes:
        mean: `(points, 2)`, or `(points, 3)` for 3D PA. It is centred, in the input's units and
            turned to match the central view. It is NaN if the input was invalid.
        energy: the squared error, summed over points and averaged over shapes and views.
        num_steps: how many steps the solver took.
        status: a `Status` value.
        ambiguity: λ₃/λ₂ for affine and λ₂/λ₁ for similarity. Near 1, a quite different mean fits
            nearly as well. Only `Spectral` finds it, and the other solvers leave None.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> solution = cpax.fit(faces, domain)
        >>> solution.mean.shape, bool(solution.ambiguity < 0.8)
        ((68, 2), True)
    """

    mean: Float[Array, "points e"]
    energy: Float[Array, ""]
    num_steps: Int[Array, ""]
    status: Int[Array, ""]
    ambiguity: Float[Array, ""] | None

    @property
    def converged(self) -> Bool[Array, ""]:
        return self.status == Status.SUCCESS

    def __repr__(self) -> str:
        fields = {name: array_summary(value) for name, value in self._asdict().items()}
        names = {str(status.value): status.name for status in Status}
        return record(self, fields | {"status": names.get(fields["status"], fields["status"])})


def solve(problem: Problem, solver: Solver, init: Array | None) -> tuple[Solution, Array]:
    """The solution, and whether its energy is only rough, and needs a pass of its own."""
    frozen, init = (problem, init) if problem.on_host else lax.stop_gradient((problem, init))
    is_settled = frozen.has_one_mean()
    frozen = frozen.void_unless(is_settled) if problem.is_incomplete else frozen
    run = _run(frozen, solver, None if init is None else frozen.shapes.in_units(init))
    handedness = frozen.compute_handedness(run.estimate.mean, run.estimate.totals.average)
    if not problem.on_host:
        # So that `jax.checkpoint` can be told to keep the result, and need not solve again.
        run, handedness = jax.tree.map(lambda a: checkpoint_name(a, "cpax"), (run, handedness))
    tol = solver._tolerance(problem.weights.dtype)
    return _finish(problem.without_source(), run, tol, is_settled, handedness)


def _run(problem: Problem, solver: Solver, init: Array | None) -> Run:
    if not solver._takes_shortcuts or (condensed := problem.condensed(init)) is None:
        return solver._run(problem, init)
    small, way_back = condensed
    found, num_steps, error = solver._run(small, way_back.mean)
    totals = found.totals._replace(average=way_back.expanded(found.totals.average))
    return Run(found._replace(mean=way_back.expanded(found.mean), totals=totals), num_steps, error)


@jit
def _finish(
    problem: Problem, run: Run, tol: float, is_settled: Array, handedness: Array
) -> tuple[Solution, Array]:
    (mean, totals, ambiguity), num_steps, error = run
    unit, weight = problem.shapes.unit, problem.shapes.total_weight
    status = jnp.where(error <= tol, jnp.int32(Status.SUCCESS), jnp.int32(Status.MAX_STEPS))
    for is_fine, failure in (
        (jnp.isfinite(totals.trace * weight + mean.sum()), Status.NONFINITE),
        (problem.has_valid_views, Status.INVALID_DOMAIN),
        (problem.has_valid_weights & is_settled, Status.INVALID_WEIGHTS),
    ):
        status = jnp.where(is_fine, status, jnp.int32(failure))
    # This energy is rough some way from the optimum, or where its two terms cancel.
    energy, half_precision = problem.least_energy(mean, totals), epsilon(mean) ** 0.5
    is_rough = (error > half_precision) | (energy < 8 * half_precision * totals.trace)

    root = Root(mean, totals.average, energy)
    root = attached(problem, root, status == Status.SUCCESS, ambiguity)
    unit = jnp.where(status <= Status.MAX_STEPS, unit, jnp.nan)
    mean = problem.frame(root.mean, Totals(totals.trace, root.average), handedness) * unit
    return Solution(mean, root.energy * (weight * unit**2), num_steps, status, ambiguity), is_rough
