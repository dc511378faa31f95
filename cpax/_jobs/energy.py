"""The energy of a given mean, and the paper's integrals."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._base import checks, host
from .._base.programs import trimmed
from .._geometry.families import Family, FamilyName, family_named
from .._problems.by_nodes import ByNodes
from .._problems.incomplete import Incomplete, IncompleteByNodes
from .._problems.problem import Problem
from .._problems.sets import ShapeSet
from .._views.cameras import Cameras
from .._views.domain import Domain, check_domain
from .._views.views import Views
from .inputs import Inputs


def problem_of(shapes: ShapeSet, views: Any, family: Family, is_solved: bool = True) -> Problem:
    is_complete = shapes.reference_has is None
    if isinstance(views, Cameras):
        return (Problem if is_complete else Incomplete)(shapes, views, family)
    return (ByNodes if is_complete else IncompleteByNodes).of(shapes, views, family, is_solved)


@host.releases_inputs
def energy(
    mean: Float[ArrayLike, "points 2"],
    shapes: Float[ArrayLike, "n points 3"],
    domain: Domain | Views,
    *,
    transform: FamilyName = "affine",
    point_weights: Float[ArrayLike, "*#n points"] | None = None,
    shape_weights: Float[ArrayLike, " n"] | None = None,
) -> Float[Array, ""]:
    """The mean over shapes i and views R of  min over A, t of  Σⱼ wⱼ |PR dᵢⱼ − A mⱼ − t|².

    That is the paper's E₂ (Eq. 3.1) over `n * domain.volume`. On a `Domain` it is the exact
    integral, or for rigid and in perspective a quadrature of it. On `Views` it is summed node by
    node. The weights are those of `fit`, but here incomplete shapes need not link up.

    Example:
        >>> face = cpax.synthetic_faces(1).points[0]
        >>> frontal, turning = cpax.Domain(), cpax.Domain(yaw=(-1, 1))
        >>> [bool(cpax.energy(face[:, :2], face, d) < 1e-3) for d in (frontal, turning)]
        [True, False]
    """
    given = Inputs.checked(shapes, shape_weights, point_weights)
    return _on_mean(set_energy, given, mean, domain, transform)


def _on_mean(function: Any, given: Inputs, mean: Any, domain: Any, transform: str) -> Any:
    family = family_named(transform)
    check_domain(domain)
    views = given.views(domain, family)
    inputs = given.padded(views.work(given.points.shape[1]), mean)
    result = inputs.run(function, views, family, given.checked_mean("mean", mean, 2, inputs))
    if checks.has_failed(jax.tree.leaves(result)[-1]):
        given.explain_failure(domain, mean=checks.as_array("mean", mean))
    return result


def set_energy(shapes: ShapeSet, views: Any, family: Family, mean: Array) -> Array:
    value = problem_of(shapes, views, family, is_solved=False).energy(shapes.in_units(mean))
    # Rounding can leave it just under zero. Clamping the derivative too would lose the curvature.
    value -= lax.stop_gradient(jnp.minimum(value, 0))
    return value * (shapes.total_weight * shapes.unit**2)


class Integrals(NamedTuple):
    """The paper's Y⁽¹⁾, Y⁽²⁾ and Y⁽³⁾, as means over the views.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> found = cpax.integrals(faces[0, :, :2], faces, domain)
        >>> np.allclose(found.y1, domain.projection_moment, atol=1e-6)
        True
    """

    y1: Float[Array, "3 3"]
    y2: Float[Array, "n 2 2"]
    y3: Float[Array, "n 3 2"]


@host.releases_inputs
def integrals(
    mean: Float[ArrayLike, "points 2"],
    shapes: Float[ArrayLike, "n points 3"],
    domain: Domain | Views,
    *,
    transform: FamilyName = "affine",
    point_weights: Float[ArrayLike, "*#n points"] | None = None,
) -> Integrals:
    """The means over the views of (PR)ᵀPR, AᵢᵀAᵢ and (PR)ᵀAᵢ, with Aᵢ(ω) the best for `mean`.

    Step 2 of the paper's Algorithm 1 is then M = (Σᵢ Dᵢ Y⁽³⁾ᵢ)(Σᵢ Y⁽²⁾ᵢ)⁻¹, for centred shapes Dᵢ.
    That takes an orthographic camera and shared weights. With a distance or with weights for each
    shape, these are still the same means, of the Aᵢ(ω) that are best there.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> found = cpax.integrals(faces[0, :, :2], faces, domain)
        >>> found.y2.shape, found.y3.shape
        ((100, 2, 2), (100, 3, 2))
    """
    given = Inputs.checked(shapes, None, point_weights)
    y1, *rest = _on_mean(_integrals, given, mean, domain, transform)
    return Integrals(y1, *map(jnp.asarray, trimmed(rest, [given.points.shape[:1]] * 2)))


def _integrals(shapes: ShapeSet, views: Any, family: Family, mean: Array) -> list[Array]:
    y2, y3 = problem_of(shapes, views, family, is_solved=False).integrals(shapes.in_units(mean))
    return [jnp.asarray(getattr(views, "cameras", views).metric), y2, y3]
