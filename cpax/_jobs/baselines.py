"""Ordinary Procrustes analysis, on CPA's solvers and sweeps."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._base import checks, host
from .._base.centering import centered, centered_planes
from .._base.matrices import add_all, divide
from .._base.summation import sums
from .._geometry.families import FamilyName
from .._problems.planes import anchored_planes, centered_by_own
from .._problems.sets import ShapeSet
from .._solvers.solve import Solution
from .._views.domain import Domain, check_domain
from .._views.projectors import RandomViews
from .._views.views import Views
from .fit import AnySolver, fit_inputs
from .inputs import Inputs

MAX_PROJECTIONS = 2**31 - 1


@host.releases_inputs
def fit_pa(
    shapes: Float[ArrayLike, "m points d"],
    *,
    transform: FamilyName = "affine",
    normalize: bool = False,
    solver: AnySolver | None = None,
    init: Float[ArrayLike, "points d"] | None = None,
    point_weights: Float[ArrayLike, "*#n points"] | None = None,
    shape_weights: Float[ArrayLike, " m"] | None = None,
    throw: bool = True,
) -> Solution:
    """Procrustes analysis in 2D or 3D: the M that minimises meanᵢ |Dᵢ − Aᵢ M − tᵢ|² (Eq. 2.1).

    The mean has the handedness of most inputs, and is turned to lie nearest their average. The
    options and the result are those of `fit`.

    Args:
        shapes: `(m, points, 2 or 3)`.
        normalize: whether to scale each shape to unit centroid size first, as classical
            generalised Procrustes analysis does. An incomplete shape gets the size that its points
            have in a mean of unit size.

    Example:
        >>> faces = cpax.synthetic_faces(100).points
        >>> cpax.fit_pa(faces, transform="rigid").mean.shape
        (68, 3)
    """
    inputs = Inputs.checked(shapes, shape_weights, point_weights, dims=(2, 3))
    change = _normalizing(inputs, throw) if normalize else ()
    return fit_inputs(inputs, None, transform, solver, init, throw, change)


def _normalizing(inputs: Inputs, throw: bool) -> tuple:
    """A part of a shape is smaller than the whole, by as much as that part of the mean is."""
    if not inputs.is_incomplete:
        return (_unit_sized,)
    mean = fit_inputs(inputs, None, "similarity", throw=throw, change=(_sized_as, None)).mean
    return _sized_as, inputs.padded().run(_of_unit_size, mean)


def _of_unit_size(shapes: ShapeSet, mean: Array) -> Array:
    return _unit_sized(mean[None], shapes.typical_weights())[0]


def _sized_as(points: Array, weights: Array, whole: Array | None) -> Array:
    """Incomplete shapes at the size that their points have in `whole`, or else at size 1."""

    def measured(points: Array) -> tuple[list[Array], Array]:
        planes, shares = anchored_planes(points, weights)
        shares = divide(shares, shares.sum(1, keepdims=True))
        planes = centered_by_own(planes, shares)
        return planes, add_all(sums([shares * plane * plane for plane in planes]))

    planes, squares = measured(points)
    wanted = 1.0 if whole is None else measured(jnp.broadcast_to(whole, points.shape))[1]
    ratios = divide(wanted, squares)
    return jnp.stack(planes, -1) * jnp.sqrt(jnp.where(ratios == 0, 1, ratios))[:, None, None]


def _unit_sized(points: Array, weights: Array | None) -> Array:
    weights = (jnp.ones(points.shape[1]) if weights is None else weights).astype(points.dtype)
    # Plane by plane, so that the result is the only copy.
    planes, _ = centered_planes(points, checks.shares(weights))
    squares = add_all(sums([weights * plane * plane for plane in planes]))[:, None, None]
    # Dividing by an overflowed size would give a collapsed shape, which any mean fits exactly.
    squares = jnp.where(squares == 0, 1, jnp.where(jnp.isinf(squares), jnp.nan, squares))
    return centered(points, checks.shares(weights)) / jnp.sqrt(squares)


@host.releases_inputs
def fit_sampled_pa(
    key: PRNGKeyArray,
    shapes: Float[ArrayLike, "n points 3"],
    domain: Domain | Views,
    num_views: int,
    *,
    low_discrepancy: bool = False,
    transform: FamilyName = "affine",
    solver: AnySolver | None = None,
    init: Float[ArrayLike, "points 2"] | None = None,
    point_weights: Float[ArrayLike, "*#n points"] | None = None,
    shape_weights: Float[ArrayLike, " n"] | None = None,
    throw: bool = True,
) -> Solution:
    """The paper's baseline: `fit_pa` on `num_views` random projections of each shape.

    Each shape gets its own views. The projections are formed a chunk at a time, so memory does not
    grow with their number. The options are those of `fit`, and `energy` is the training energy.

    With `low_discrepancy`, the views are spread evenly over the domain, from a random start. The
    error then falls nearly as 1/N, where that of random views falls as 1/√N.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> sampled = cpax.fit_sampled_pa(jax.random.key(0), faces, domain, num_views=100)
        >>> bool(cpax.energy(sampled.mean, faces, domain) < 1.01 * cpax.fit(faces, domain).energy)
        True
    """
    inputs = Inputs.checked(shapes, shape_weights, point_weights)
    check_domain(domain)
    checks.check_key(key)
    checks.check_count("num_views", num_views, MAX_PROJECTIONS // inputs.points.shape[0])
    count = np.int32(inputs.points.shape[0])
    views = RandomViews(domain, key, count, int(num_views), bool(low_discrepancy))
    return fit_inputs(inputs, views, transform, solver, init, throw)
