"""Continuous Procrustes Analysis."""

from typing import Any

from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._base import checks, host
from .._base.devices import prefetch_to_host
from .._base.programs import trimmed
from .._base.staging import is_traced, updated_if
from .._base.suspicions import is_found
from .._base.wording import phrased
from .._geometry.families import Family, FamilyName, family_named
from .._problems.sets import ShapeSet
from .._solvers.alternating import Alternating
from .._solvers.gradient import Gradient
from .._solvers.solve import Solution, Status, solve
from .._solvers.spectral import Spectral
from .._views.domain import Domain, check_domain
from .._views.projectors import RandomViews
from .._views.views import Views
from .energy import problem_of, set_energy
from .inputs import Inputs, centered_shapes

AnySolver = Alternating | Gradient | Spectral


@host.releases_inputs
def fit(
    shapes: Float[ArrayLike, "n points 3"],
    domain: Domain | Views,
    *,
    transform: FamilyName = "affine",
    solver: AnySolver | None = None,
    init: Float[ArrayLike, "points 2"] | None = None,
    point_weights: Float[ArrayLike, "*#n points"] | None = None,
    shape_weights: Float[ArrayLike, " n"] | None = None,
    throw: bool = True,
) -> Solution:
    """The 2D mean shape that minimises `energy` over a range of views (the paper's Eq. 3.2).

    The mean and the energy are differentiable in the shapes, the weights and the domain.

    Args:
        shapes: `(n, points, 3)`, or one shape `(points, 3)`. A large NumPy array or memory-mapped
            stack is read in chunks, and a sharded array is fitted where it lies.
        domain: the views. For rigid and with a distance, a `Domain` stands for a Gauss–Legendre
            rule on it.
        transform: what may map the mean onto each projection: `"affine"`, `"similarity"` or
            `"rigid"`.
        solver: `Spectral()`, `Alternating()` or `Gradient()`. By default the fastest that applies.
        init: `(points, 2)`, a mean to start from.
        point_weights: `(points,)`. A point of weight 0 is placed in the mean, but has no say in it.
            Or `(n, points)`, for each shape its own. There a point of weight 0 is missing, and may
            be NaN.
        shape_weights: `(n,)`. A weight of 2 equals a repeated shape.
        throw: whether to raise if the status is not success. A traced call never can.

    Raises:
        ValueError: for a wrong shape or option, a NaN, invalid weights, incomplete shapes that
            settle no mean, or a point behind the camera.
        RuntimeError: if the solver runs out of steps.

    Example:
        >>> faces = cpax.synthetic_faces(100)
        >>> solution = cpax.fit(faces.points, cpax.Domain(yaw=(-60, 60), degrees=True))
        >>> solution.mean.shape, bool(solution.converged)
        ((68, 2), True)
    """
    inputs = Inputs.checked(shapes, shape_weights, point_weights)
    check_domain(domain)
    return fit_inputs(inputs, domain, transform, solver, init, throw)


def fit_inputs(
    given: Inputs,
    domain: Domain | Views | RandomViews | None,
    transform: str,
    solver: Any = None,
    init: Any = None,
    throw: bool = True,
    change: tuple = (),
) -> Solution:
    """CPA over a domain, or PA without one, of the shapes as `mapped(*change)` leaves them."""
    family, dim = family_named(transform), given.dim if domain is None else 2
    solver = _checked_solver(solver, transform, dim, given.is_incomplete)
    descends = isinstance(solver, Gradient)
    views: Any = domain if isinstance(domain, RandomViews) else given.views(domain, family)
    inputs = given.padded(views.work(given.points.shape[1]), init, with_points=not descends)
    start = None if init is None else given.checked_mean("init", init, dim, inputs)
    inputs = inputs.mapped(*change) if change else inputs
    # Derivatives of the passes do not centre, and far from the origin descent would stall on them.
    prepared = inputs.mapped(centered_shapes) if descends and not given.is_incomplete else inputs
    solution, is_rough = prepared.run(_solve, views, family, solver, start, stream=not descends)
    prefetch_to_host(solution.status, is_rough)
    (mean,) = trimmed([solution.mean], [given.points.shape[1:2]])

    def careful_energy() -> Array:
        arguments = inputs, views, solution.mean
        frozen, seen, mean = lax.stop_gradient(arguments) if is_traced(arguments) else arguments
        return frozen.run(set_energy, seen, family, mean)

    if throw and is_found(lambda status: status != Status.SUCCESS, solution.status):
        if int(solution.status) != Status.MAX_STEPS:
            init = None if init is None else checks.as_array("init", init)
            seen = domain.domain if isinstance(domain, RandomViews) else domain
            given.explain_failure(seen, family.least_points(dim), init=init)
        advice = phrased(
            "Raise its max_steps or its tol, or pass throw=False to get the last mean",
            "Try another --solver, or --float64",
        )
        raise RuntimeError(
            f"{type(solver).__name__} did not converge in {solver.max_steps} steps. {advice}"
        )
    return solution._replace(
        mean=mean, energy=updated_if(is_rough, careful_energy, solution.energy)
    )


def _checked_solver(solver: Any, transform: str, dim: int, is_incomplete: bool) -> AnySolver:
    is_linear = family_named(transform).is_linear(dim)
    if solver is None:
        return Spectral() if is_linear and not is_incomplete else Alternating()
    if not isinstance(solver, AnySolver):
        raise ValueError(
            f"solver must be cpax.Spectral(), cpax.Alternating() or cpax.Gradient(), not {solver!r}"
        )
    if isinstance(solver, Spectral) and (is_incomplete or not is_linear):
        kind = "fit with point weights for each shape" if is_linear else f"{dim}D {transform} fit"
        advice = phrased(
            "Use Alternating() or Gradient(), or leave solver out", "Leave out --solver"
        )
        raise ValueError(
            f"Spectral does not apply, since a {kind} is not an eigenproblem. {advice}"
        )
    return solver


def _solve(
    shapes: ShapeSet, views: Any, family: Family, solver: AnySolver, init: Array | None
) -> tuple[Solution, Array]:
    return solve(problem_of(shapes, views, family), solver, init)
