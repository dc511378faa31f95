"""Learning a whole shape model."""

import dataclasses
from typing import Any, get_args

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._base import checks, host
from .._base.matrices import divide, epsilon
from .._base.programs import jit, trimmed
from .._base.staging import is_traced, underivable
from .._base.wording import phrased
from .._files import Shapes
from .._geometry.families import FAMILIES
from .._model.shape_model import ModelFamily, ShapeModel, in_order_of, replace_unchecked
from .._model.units import check_units
from .._problems.aligned import Aligned
from .._problems.incomplete import Incomplete
from .._problems.sets import ShapeSet
from .._solvers.alternating import Alternating
from .._solvers.em import Filling, filled, learn_filling
from .._solvers.modes import Modes, principal_modes
from .._solvers.solve import Solution, Status, solve
from .._solvers.solver import Solver
from .._solvers.spectral import Spectral
from .._views.cameras import Cameras
from .._views.domain import Domain, has_distance
from .._views.views import Views
from . import pooling
from .energy import problem_of, set_energy
from .inputs import Inputs

_SIMILARITY = FAMILIES["similarity"]
PRIOR_WEIGHT = 30
# The modes of the model that fills in missing points: the least, and as many as a share gets.
_LEAST_FILLING, _SHARE_FILLING = 16, 32


@host.releases_inputs
def fit_model(
    shapes: Float[ArrayLike, "n points d"] | Shapes,
    domain: Domain | Views | None = None,
    *,
    num_modes: int | float,
    transform: ModelFamily | None = None,
    prior: ShapeModel | None = None,
    prior_weight: float = PRIOR_WEIGHT,
    point_weights: Float[ArrayLike, "*#n points"] | None = None,
    shape_weights: Float[ArrayLike, " n"] | None = None,
) -> ShapeModel:
    """The PCA of shapes, or of all their projections, each aligned onto their mean.

    Neither the aligned shapes nor, for meshes, the covariance are stored.

    Args:
        shapes: `(n, points, 2 or 3)`. Or `Shapes`, whose triangles and labels the model then keeps,
            and whose point weights are the default.
        domain: the views, for a 2D model of 3D shapes. A `Domain` stands for a Gauss–Legendre rule
            on it. Without one, the model is the classical one of Procrustes analysis and PCA, in
            the shapes' own dimension.
        num_modes: a count, such as 20. Or in an eager call a share of the variance, such as 0.95,
            which over a wide range of views keeps little but pose. Modes that the data do not hold
            or that EM cannot estimate are left out, or under `jit` are zero.
        transform: `"similarity"` takes size out of the model, and `"rigid"` keeps it in. The
            default is the prior's, or else the former.
        prior: a model to learn from as well. The result has its frame and its units.
        prior_weight: how many shapes of average weight the prior counts for.
        point_weights: `(points,)`. They weight the alignment and the PCA. Or `(n, points)`, where
            a point of weight 0 is missing and may be NaN. The model is then learned by EM.
        shape_weights: `(n,)`.

    Returns:
        The model. A traced call cannot raise, and for invalid input returns a model of NaN.

    Example:
        >>> faces = cpax.synthetic_faces(100)
        >>> model = cpax.fit_model(faces.points, cpax.Domain(yaw=(-1, 1)), num_modes=20)
        >>> model.modes.shape
        (20, 68, 2)
        >>> cpax.fit_model(faces, num_modes=5).modes.shape
        (5, 68, 3)
    """
    known: dict[str, Any] = {"triangles": None, "labels": None}
    if isinstance(shapes, Shapes):
        known = {"triangles": shapes.triangles, "labels": shapes.labels}
        point_weights = shapes.point_weights if point_weights is None else point_weights
        shapes = shapes.points
    inputs = Inputs.checked(shapes, shape_weights, point_weights, dims=(2, 3))
    family: str = transform or str(getattr(prior, "transform", "similarity"))
    if prior is None:
        return replace_unchecked(_fitted(inputs, domain, num_modes, family)[0], **known)
    shape = inputs.points.shape[1], inputs.dim if domain is None else 2
    pooling.check_prior(prior, prior_weight, family, shape)
    prior = in_order_of(known["labels"], prior)
    known = {name: getattr(prior, name) if own is None else own for name, own in known.items()}
    return replace_unchecked(_adapted(inputs, domain, num_modes, prior, prior_weight), **known)


def _adapted(
    inputs: Inputs, domain: Any, num_modes: int | float, prior: ShapeModel, weight: Any
) -> ShapeModel:
    inputs.check_weights()
    share = pooling.prior_share(weight * 1.0, inputs.shape_weights, inputs.points.shape[0])
    unexplained: Any = 0.0
    if domain is not None or inputs.streams or inputs.mesh_axes:
        # Stand-ins cannot join such a set, so a generous model stands in for the set too.
        if inputs.point_weights is None:
            inputs = dataclasses.replace(inputs, point_weights=prior.point_weights)
        count = 2 * max(len(prior.modes), int(num_modes), _SHARE_FILLING // 2)
        own = _fitted(inputs, domain, count, prior.transform)[0]
        points, unexplained = pooling.summarized(own)
        inputs = Inputs.checked(points, None, own.point_weights, dims=(2, 3))
    inputs = inputs.loaded()
    check_units(prior, inputs.points, inputs.point_weights)
    inputs, unexplained = pooling.pooled(inputs, unexplained, prior, share)
    model = _fitted(inputs, None, num_modes, prior.transform, unexplained, has_prior=True)[0]
    return pooling.sized_as(prior, model)


def fit_with_model(
    shapes: Any, domain: Any, num_modes: int | float, transform: str, point_weights: Any
) -> tuple[Solution | None, ShapeModel]:
    """The fit that `fit_model` starts from, if it is that of these very shapes, and the model."""
    inputs = Inputs.checked(shapes, None, point_weights, dims=(2, 3))
    model, solution, is_rough = _fitted(inputs, domain, num_modes, transform)
    is_scaled = domain is None and inputs.dim == 3 and transform == "similarity"
    if inputs.is_incomplete or is_scaled:
        return None, model
    if not is_rough:
        return solution, model
    family = FAMILIES[transform]
    energy = inputs.run(set_energy, inputs.views(domain, family), family, solution.mean)
    return solution._replace(energy=energy), model


def _fitted(
    inputs: Inputs,
    domain: Any,
    num_modes: int | float,
    transform: str,
    unexplained: Any = 0.0,
    has_prior: bool = False,
) -> tuple[ShapeModel, Solution, Array]:
    """`unexplained` is variance that the shapes do not show, over the squared size of the mean."""
    checks.check_choice("transform", transform, get_args(ModelFamily))
    if domain is not None and inputs.dim == 2:
        raise ValueError("a domain of views is for 3D shapes, and 2D shapes take none")
    is_share = isinstance(num_modes, float | np.floating)
    if not is_share:
        checks.check_count("num_modes", num_modes)
    elif not 0 < num_modes <= 1:
        raise ValueError(f"num_modes must be a whole number, or a share in (0, 1], not {num_modes}")
    inputs, domain = underivable((inputs, domain), "fit_model")
    views = inputs.views(domain, FAMILIES[transform], is_model=True)
    length = inputs.points.shape[1]
    rank = length * (inputs.dim if domain is None else 2)
    # A model makes few passes, so a domain's few nodes do not count unless they are projected.
    work = views.work(length) if isinstance(domain, Views) or has_distance(domain) else 0
    padded, widen = inputs.padded(work), phrased("compute in float64", "add --float64")
    count, is_tiny = int(num_modes), inputs.plan.optimizes_less(padded.points, work)
    filling = None
    if inputs.is_incomplete:
        size = _filling_size(padded, _SHARE_FILLING if is_share else count)
        padded, filling = _completed(padded, size)
        if has_prior:  # The prior supplies the modes that the shapes are too few to estimate.
            filling = filling._replace(num_unbiased=jnp.full_like(filling.num_unbiased, np.inf))
    if is_share:  # Where the covariance is formed, all its modes cost no more than a few.
        count = rank if rank <= inputs.plan.dense_coordinates else 16
    while True:
        model, converged, solution, is_rough = padded.run(
            _learn, views, transform, min(count, rank), filling, unexplained, optimize_less=is_tiny
        )
        if is_traced(model):
            if is_share:
                raise ValueError(
                    "a share of the variance needs an eager call. Pass a count of modes"
                )
            return model, solution, is_rough
        if int(solution.status) > Status.MAX_STEPS:
            inputs.explain_failure(domain, _SIMILARITY.least_points(inputs.dim))
        if int(solution.status) == Status.MAX_STEPS:
            cause = "Look for shapes unlike the rest" if domain is None else "Narrow the views"
            raise RuntimeError(f"the mean did not converge. {cause}, or {widen}")
        if filling is not None and not filling.converged:
            raise RuntimeError(
                "EM did not converge: the shapes have too few points, or too few in common, to "
                f"tell how they vary. Leave out the sparsest shapes or points, or {widen}"
            )
        if not converged:
            raise RuntimeError(f"the modes did not converge. Ask for fewer, or {widen}")
        variances = np.asarray(model.variances, float)
        kept = int(np.count_nonzero(variances))
        is_enough = np.cumsum(variances) >= num_modes * float(model.total_variance)
        if is_share and is_enough.any():
            kept = min(kept, int(is_enough.argmax()) + 1)
        elif is_share and kept == count < rank:
            count *= 3
            continue
        parts = [solution.mean, model.mean, model.point_weights, model.modes, model.variances]
        mean, own, weights, *modes = trimmed(parts, [(length,)] * 3 + [(kept, length), (kept,)])
        model = replace_unchecked(
            model, mean=own, modes=modes[0], variances=modes[1], point_weights=weights
        )
        return model, solution._replace(mean=mean), is_rough


def _filling_size(inputs: Inputs, wanted: int) -> int:
    """The most spreads that EM may use. It keeps fewer if the points are too few for them."""
    count, length, dim = inputs.points.shape
    wanted += wanted // 2 * (dim == 3)  # The last modes of the views draw on later ones in 3D.
    freedom = dim * length - 1 - dim * (dim + 1) // 2  # Of which one is left to the noise.
    return max(min(max(wanted, _LEAST_FILLING), count // 2, freedom - 1), 1)


def _completed(inputs: Inputs, count: int) -> tuple[Inputs, Filling]:
    """Complete shapes that stand for incomplete ones."""
    *weights, scale = _factored(inputs.shape_weights, inputs.point_weights, inputs.dtype)
    given = Inputs(
        inputs.points, weights[0], weights[1], inputs.plan.for_tables(), inputs.mesh_axes
    )
    filling = given.run(_learn_filling, count)
    completed = given.mapped(filled, filling, given.plan)
    shared = filling.point_weights * scale
    return dataclasses.replace(completed, point_weights=shared, plan=inputs.plan), filling


@jit
def _factored(shape_weights: Any, weights: Array, dtype: np.dtype) -> tuple[Array, Array, Array]:
    """A row's typical weight says how much its shape counts, and the rest how sure each point is.

    Returns both, and the mean of the former.
    """
    shares = checks.shares_of(shape_weights, len(weights), dtype)
    if weights.dtype == bool:
        return shares, weights, jnp.ones((), dtype)
    weights = weights.astype(dtype)
    largest = weights.max(axis=1, keepdims=True)
    typical = largest[:, 0] * divide(*(jnp.sum(divide(weights, largest) ** k, 1) for k in (2, 1)))
    typical = jnp.where(typical > 0, typical, 1)
    scale = jnp.sum(shares * typical)
    return shares * (typical / scale), weights / typical[:, None], scale


def _learn_filling(shapes: ShapeSet, count: int) -> Filling:
    camera = Cameras.identity(shapes.reference.shape[1], shapes.unit.dtype)
    return learn_filling(Incomplete(shapes, jax.tree.map(jnp.asarray, camera), _SIMILARITY), count)


def _learn(
    shapes: ShapeSet,
    views: Any,
    transform: ModelFamily,
    count: int,
    filling: Filling | None,
    unexplained: Array,
) -> tuple[ShapeModel, Array, Solution, Array]:
    family = FAMILIES[transform]
    problem = problem_of(shapes, views, family)
    if family.is_linear(len(problem.cameras.central)):
        # Small modes feel an error in the mean many times over, so it is found down to rounding.
        solver: Solver = Spectral(tol=10 * epsilon(shapes.unit))
    else:
        solver = Alternating()
        if isinstance(views, Cameras) and views.is_identity:
            problem = Aligned.of(shapes, views, family.scales)
    solution, is_rough = solve(problem, solver, None)
    found = principal_modes(problem, shapes.in_units(solution.mean), count)
    if filling is not None:
        # EM's model has no modes for the size or for the four that a change of view gives.
        is_projected = len(problem.cameras.central) < shapes.reference.shape[1]
        num_modes = filling.num_unbiased + (transform == "rigid") + 4 * is_projected
        is_kept = jnp.arange(len(found.variances)) < num_modes
        found = found._replace(
            modes=found.modes * is_kept[:, None, None], variances=found.variances * is_kept
        )
    model, converged = _as_model(
        problem.without_source().shapes, solution, found, filling, unexplained
    )
    return dataclasses.replace(model, transform=transform), converged, solution, is_rough


@jit
def _as_model(
    shapes: ShapeSet, solution: Solution, found: Modes, filling: Filling | None, unexplained: Array
) -> tuple[ShapeModel, Array]:
    converged, total = solution.converged & found.converged, shapes.total_weight
    if filling is not None:
        converged &= filling.converged
        unexplained += filling.unexplained
    variance = found.total_variance + unexplained * jnp.sum(shapes.point_shares * found.mean.T**2)
    model = ShapeModel(
        found.mean * shapes.unit,
        found.modes / jnp.sqrt(total),
        found.variances * total * shapes.unit**2,
        variance * total * shapes.unit**2,
        shapes.point_shares * total,
    )
    return jax.tree.map(lambda array: jnp.where(converged, array, jnp.nan), model), converged
