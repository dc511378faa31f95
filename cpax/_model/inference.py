"""A model's compiled work, and the route that a batch of shapes takes through it."""

import math
from functools import reduce
from operator import and_
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._base import checks
from .._base.matrices import matmul
from .._base.programs import jit
from .._geometry.transform import Transform
from .._kernels.plan import Plan
from .equations import Basis
from .posterior import Found, Method, Prior, most_probable

# What landmarks on photographs scatter by, beyond a model's own residual, relative to its size.
_ANNOTATION_NOISE = 0.02


def deviations_of(variances: Array) -> Array:
    """Standard deviations, with a finite derivative for modes that are empty."""
    return jnp.where(variances > 0, jnp.sqrt(jnp.where(variances > 0, variances, 1)), 0)


@jit
def infer(
    model: Any,
    points: Array,
    weights: Array | None,
    noise: Any,
    method: Method,
    is_finite: bool | None,
    plan: Plan,
) -> Found:
    """For a `ShapeModel`, in its units and for any batch. `is_finite` is None if it is unknown."""
    dtype, (count, dim) = checks.float_type(points, model.mean), model.mean.shape
    model, points = jax.tree.map(lambda array: array.astype(dtype), (model, points))
    squares, seen = jnp.sum(model.point_weights[:, None] * model.mean**2), points.shape[-1]
    size, deviations = jnp.sqrt(squares / model.point_weights.sum()), deviations_of(model.variances)
    residual = jnp.maximum(model.total_variance - model.variances.sum(), 0) / (dim * squares)
    variance = residual + _ANNOTATION_NOISE**2
    if noise is not None:
        variance = jnp.where(is_valid_noise(noise), jnp.asarray(noise, dtype) ** 2, jnp.nan)
    shifts = jnp.eye(dim, dtype=dtype)[:, None] + 0 * model.mean
    spreads = model.modes * (deviations / size)[:, None, None]
    basis = Basis(jnp.concatenate([model.mean[None] / size, shifts, spreads]).swapaxes(1, 2))
    is_sized = model.transform == "rigid" and seen == dim and not method.has_log_prob

    trust = jnp.ones(count, dtype) if weights is None else weights.astype(dtype)
    trust = model.point_weights * jnp.where(trust >= 0, trust, jnp.nan)
    batch = jnp.broadcast_shapes(points.shape[:-2], trust.shape[:-1])
    points = jnp.broadcast_to(points, (*batch, count, seen)).reshape(-1, count, seen)
    if trust.ndim > 1:
        trust = jnp.broadcast_to(trust, (*batch, count)).reshape(-1, count)
    prior = Prior(basis, size if is_sized else None, variance)
    found = _routed(points, trust, prior, method, is_finite, plan)
    pose = found.pose._replace(matrix=found.pose.matrix / size)
    found = found._replace(scores=found.scores * deviations, pose=pose)
    # Only `log_prob` is NaN for too few points. The other results are then the collapsed mean.
    is_valid = found.known >= (get_min_points(dim, seen, method) if method.has_log_prob else 0)
    masked = jax.tree.map(lambda array: jnp.where(is_valid, array.T, jnp.nan).T, found)
    found = masked._replace(known=found.known)
    return jax.tree.map(lambda array: array.reshape(batch + array.shape[1:]), found)


def is_valid_noise(noise: Any) -> Any:
    return (noise >= 0) & (noise < np.inf)


def get_min_points(model_dim: int, input_dim: int, method: Method) -> int:
    """The points that fix a pose. `log_prob` needs more than a pose alone can fit exactly."""
    return model_dim + (method.has_log_prob and input_dim == 2)


def _routed(
    points: Float[Array, "n points e"],
    weights: Float[Array, "*n points"],
    prior: Prior,
    method: Method,
    is_finite: bool | None,
    plan: Plan,
) -> Found:
    """Finite shapes of the same weights share most of the work."""
    (count, _, seen), (size, dim, length) = points.shape, prior.basis.vectors.shape
    is_projected = seen < dim
    # The numbers that a shape needs while it is solved, besides its points.
    work = 2 * dim * length + 6 * dim**2 * size
    own_work = work + 2 * size**2

    def separately() -> Found:
        table_bytes = size**2 // 2 * length * (6 if is_projected else 1) * points.itemsize
        if count > 1 and table_bytes <= 16 * plan.chunk_bytes:
            own, numbers = prior._replace(basis=prior.basis.tabled(is_projected)), own_work
        else:
            own, numbers = prior, own_work + prior.basis.vectors.size
        chunks = plan.chunks(count, numbers * points.itemsize)
        if weights.ndim > 1:
            return chunks.map_values(_masked, (points, weights), own, method)
        return chunks.map_values(_masked, (points,), weights, own, method)

    def together() -> Found:
        chunks = plan.shape_chunks(points, own_work if is_projected else work)
        return chunks.map_values(most_probable, (points,), weights[None], prior, method)

    if weights.ndim > 1 or count == 1 or method.is_robust or is_finite is False:
        return separately()
    return together() if is_finite else lax.cond(jnp.isfinite(points.sum()), together, separately)


def _masked(points: Array, weights: Array, prior: Prior, method: Method) -> Found:
    is_known = reduce(and_, (~jnp.isnan(points[..., a]) for a in range(points.shape[2])))
    return most_probable(points, weights * is_known, prior, method)


@jit
def decode(model: Any, coefficients: Array, pose: Transform | None, axes: int, plan: Plan) -> Array:
    """With a pose, only its first `axes` coordinates."""
    basis = jnp.vstack([model.mean[None], model.modes])
    if pose is None:
        return _blend(_after_one(coefficients), basis)
    dim = model.mean.shape[1]
    entries = pose.matrix[..., :axes, :].reshape(*pose.matrix.shape[:-2], axes * dim)
    parts = coefficients, entries, pose.translation[..., :axes]
    batch = jnp.broadcast_shapes(*(part.shape[:-1] for part in parts))
    count = math.prod(batch)
    rows = [jnp.broadcast_to(p, (*batch, p.shape[-1])).reshape(count, p.shape[-1]) for p in parts]
    # The pose goes into the factors, so that one product writes the result with no buffer.
    eye = np.eye(axes, dtype=basis.dtype)
    shifts = jnp.broadcast_to(eye[:, None], (axes, len(model.mean), axes))
    basis = jnp.vstack([*(basis[..., b, None] * eye[a] for a, b in np.ndindex(axes, dim)), shifts])
    chunks = plan.chunks(count, len(basis) * basis.itemsize)
    return chunks.map_values(_posed, tuple(rows), basis).reshape(*batch, *basis.shape[1:])


def _posed(coefficients: Array, entries: Array, translations: Array, basis: Array) -> Array:
    factors = [_after_one(coefficients) * entries[:, e, None] for e in range(entries.shape[1])]
    return _blend(jnp.hstack([*factors, translations]), basis)


def _after_one(coefficients: Array) -> Array:
    """The coefficients, after the mean's own."""
    return jnp.pad(coefficients, [(0, 0)] * (coefficients.ndim - 1) + [(1, 0)], constant_values=1)


def _blend(factors: Array, basis: Array) -> Array:
    points = matmul(factors, basis.reshape(len(basis), -1))
    return points.reshape(*factors.shape[:-1], *basis.shape[1:])
