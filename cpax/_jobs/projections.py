"""What is seen of each shape from each view."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._base import checks, host
from .._base.centering import centered, centered_planes
from .._base.matrices import einsum
from .._base.programs import jit
from .._geometry.align import best_transform, or_even
from .._geometry.families import Family, FamilyName, family_named
from .._views.domain import Domain
from .._views.projectors import images
from .._views.quadrature import Nodes
from .._views.views import Views, as_rotations
from .inputs import Inputs


@host.releases_inputs
def project(
    shapes: Float[ArrayLike, "n points 3"], views: Views | Float[ArrayLike, "q 3 3"]
) -> Float[Array, "n q points 2"]:
    """Every shape as seen from every view: PR dᵢⱼ.

    Views with distances look at each shape's centroid, whose image stays where it is without them.

    Example:
        >>> views = cpax.Domain(yaw=(-1, 1)).gauss_legendre(5)
        >>> cpax.project(cpax.synthetic_faces(10).points, views).shape
        (10, 5, 68, 2)
    """
    given, views = Inputs.checked(checks.as_shapes(shapes), None, None), _as_views(views)
    result = _project(host.rounded(given.points, given.dtype), views)
    if checks.has_failed(result):
        given.explain_failure(views)
    return result


@host.releases_inputs
def residuals(
    mean: Float[ArrayLike, "points 2"],
    shapes: Float[ArrayLike, "n points 3"],
    views: Views | Float[ArrayLike, "q 3 3"],
    *,
    transform: FamilyName = "affine",
    point_weights: Float[ArrayLike, "*#n points"] | None = None,
) -> Float[Array, "n q points 2"]:
    """Each projection minus the mean as fitted to it: PR dᵢⱼ − A mⱼ − t.

    `point_weights` weight the fit, and do not scale the result. With weights for each shape, it is
    0 at the missing points.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> cpax.residuals(faces[0, :, :2], faces, domain.gauss_legendre(3)).shape
        (100, 3, 68, 2)
    """
    family, views = family_named(transform), _as_views(views)
    given = Inputs.checked(checks.as_shapes(shapes), None, point_weights)
    template = checks.as_mean("mean", mean, given.points.shape[1], 2)
    given.check_weights()
    dtype = checks.float_type(template, given.points)
    near = host.narrowed(template, dtype, given.shared_weights)
    points = host.narrowed(given.points, dtype, given.point_weights)
    result = _residuals(near, points, views, given.point_weights, family)
    if checks.has_failed(result):
        given.explain_failure(views, mean=template)
    return result


def _as_views(views: Any) -> Views:
    if isinstance(views, Domain):
        raise ValueError(
            "a Domain holds infinitely many views: pass domain.gauss_legendre(order) or "
            "domain.monte_carlo(key, num_views)"
        )
    if isinstance(views, Views):
        return views
    return Views(as_rotations("views", views), center=np.eye(3))


def _seen(planes: list[Array], views: Views) -> Float[Array, "n q points 2"]:
    nodes = Nodes.of(views.rotations, views.weights, views._nearness()).astype(planes[0].dtype)
    return jnp.stack(images(planes, nodes), axis=-1)


@jit
def _project(shapes: Array, views: Views) -> Array:
    shapes = shapes.astype(checks.float_type(shapes))
    if views.distances is None:
        return _seen(list(jnp.moveaxis(shapes, -1, 0)), views)
    shares = checks.shares_of(None, shapes.shape[1], shapes.dtype)
    planes, centroids = centered_planes(shapes, shares)
    places = einsum("qed,nd->nqe", views.rotations[:, :2].astype(shapes.dtype), centroids)
    return _seen(planes, views) + places[:, :, None]


@jit
def _residuals(
    mean: Array, shapes: Array, views: Views, weights: Array | None, family: Family
) -> Array:
    dtype, has = checks.float_type(mean, shapes), jnp.ones((1, 1), bool)
    if weights is not None and weights.ndim == 2:
        has, weights = weights != 0, or_even(weights)
    shares = checks.shares_of(weights, len(mean), dtype)
    shapes = jnp.where(has[..., None], shapes.astype(dtype), 0)
    seen = _seen([plane * has for plane in centered_planes(shapes, shares)[0]], views)
    mean = centered(mean.astype(dtype), shares if shares.ndim == 1 else shares.mean(axis=0))
    fitted = best_transform(mean, seen, None if weights is None else weights[..., None, :], family)
    return (seen - fitted.apply(mean)) * has[:, None, :, None]
