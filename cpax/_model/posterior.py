"""The pose and the coefficients that best explain some points, under a model's prior.

With a turn R, a scale s, β = s b and a camera P that may drop z, the posterior's exponent is

    Σⱼ wⱼ |xⱼ − P R (s μⱼ + Φⱼ β + t)|² + σ² Σₖ βₖ² / λₖ.

For a given R that is linear least squares. Each round solves it for the points and for their small
turns together, which leaves a quadratic form from which `turns` takes a step. In 2D with a free
scale one step is exact. Between rounds, σ², the trust in each point and a picture's depth are
estimated anew.
"""

import dataclasses
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._base.matrices import (
    add_all,
    determinant,
    divide,
    epsilon,
    heaviest_of_each,
    identity_like,
    inner,
    matmul,
    product,
    symmetric_entries,
    total,
    trace,
)
from .._geometry.transform import Transform
from . import inliers, outliers, turns
from .equations import Basis, Solver, over_points, ridge_solver

# Misfits of neighbouring landmarks go together, so they say less than as many independent ones.
_CORRELATION = 3
# In a picture of a 3D model, a stiff prior would put a difference in shape down to the pose.
_CORRELATION_IN_PICTURE = 1 / 3
# How many coordinates' worth the guess at the noise counts for, when a shape has no misfit to show.
_GUESS_VOTES = 4
# A round of search moves the fit and σ². A probe only sets σ², from a fit with no prior, whose
# misfit is not swollen by the prior's own pull. A finishing round only moves the fit.
_SEARCH, _PROBE, _FINISH = range(3)
# Coordinates are clipped at this many times a shape's size, so that their squares stay finite.
_MAX_COORDINATE = 1e12
# A shape is penalised as degenerate if it is less isotropic than this share of the mean's isotropy.
_MIN_ISOTROPY = 0.8


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Method:
    is_guess: bool  # Whether σ² is only where the estimate for each shape starts.
    is_robust: bool = False
    has_log_prob: bool = False


class Prior(NamedTuple):
    """A model whose mean has an RMS radius of 1, and whose spreads have standard normal scores."""

    basis: Basis
    scale: Float[Array, ""] | None  # Of every pose, unless that is free.
    variance: Float[Array, ""]  # σ²


class Found(NamedTuple):
    scores: Float[Array, "n k"]
    pose: Transform
    known: Array  # How many points each shape has, or NaN if one of them is infinite.
    log_prob: Float[Array, " n"] | None


class _Fit(NamedTuple):
    turn: Float[Array, "d d n"]
    solution: Float[Array, "k n"]  # s, t and β, in the points' units.
    centroid: Float[Array, "d n"]
    unit: Float[Array, " n"]
    variances: Float[Array, " n"]


class _Sums(NamedTuple):
    """Of some shapes about their weighted centroids, each over its RMS radius."""

    weights: Float[Array, "#n points"]  # These sum to the number of known points.
    centroid: Float[Array, "d n"]
    unit: Float[Array, " n"]
    gram: Float[Array, "d d n"]
    products: Float[Array, "d d k n"]  # Of each of their axes with each of the basis's.


def most_probable(
    points: Float[Array, "n points e"],
    weights: Float[Array, "#n points"],
    prior: Prior,
    method: Method,
) -> Found:
    """The weights are one row for all, or a row for each. A point of weight 0 may be NaN."""
    (count, _, seen), (size, dim, _) = points.shape, prior.basis.vectors.shape
    is_projected, is_known = seen < dim, weights != 0
    is_exact = dim == 2 and prior.scale is None
    known = _sum(is_known.astype(points.dtype))
    # Only the ratios of weights count, and a mask of zeros and ones stays as it is.
    weights = divide(weights, weights.max(axis=1, keepdims=True))
    start_weights = weights
    if method.is_robust:
        start_weights *= inliers.select_inliers(points, is_known, prior.basis)
    planes, anchors, length_scale = _normalize_shapes(points, is_known, start_weights)
    if prior.scale is not None:
        prior = prior._replace(scale=prior.scale / length_scale)

    def equations(sums: _Sums, turn: Array) -> tuple[Array, Solver]:
        normal = prior.basis.normal(sums.weights, turn[2] if is_projected else None)
        first, is_shared = int(prior.scale is not None), normal.shape[2] < count
        return normal, ridge_solver(normal[first:, first:], 1 + dim - first, is_shared)

    flat = [jnp.zeros_like(planes[0])] * (dim - seen)
    sums = _sums([*planes, *flat], start_weights, known, prior.basis, seen)
    # The first fit is a point, so the depth of a projection starts at 0.
    zeros = jnp.zeros_like(sums.unit)
    turn, solution = identity_like(sums.gram) + zeros, jnp.zeros((size, count), zeros.dtype)
    fit = _Fit(turn, solution, sums.centroid, sums.unit, zeros + prior.variance)
    if not is_exact:
        spread = _mean_gram(sums.weights, prior.basis)
        fit = fit._replace(turn=turns.start(sums.products[:seen, :, 0], spread + zeros))
    fixed = None if method.is_robust or is_projected else equations(sums, fit.turn)

    restart = outliers.Candidate(fit, start_weights.T, zeros)

    def one_round(fit: _Fit, trusted: Array, role: Array | np.ndarray) -> _Fit:
        own = sums
        if not fixed:
            depth = _placed(fit, prior.basis)[seen:]
            own = _sums([*planes, *depth], trusted, known, prior.basis, seen)
        tried = fit._replace(variances=jnp.where(role == _PROBE, 0, fit.variances))
        stepped, misfit = _stepped(tried, own, *(fixed or equations(own, fit.turn)), prior, seen)
        if not method.is_guess:
            return stepped
        unknowns = size - (prior.scale is not None) - (dim - seen)
        freedom = seen * known - unknowns - dim * (dim - 1) // 2
        misfit *= _extent(own.weights, prior.basis, stepped.turn[:seen])
        misfit *= _CORRELATION_IN_PICTURE if is_projected else _CORRELATION
        variances = _noise(misfit, freedom, unknowns, prior.variance)
        variances = jnp.where(role == _FINISH, fit.variances, variances)
        fit = jax.tree.map(partial(jnp.where, role == _PROBE), fit, stepped)
        return fit._replace(variances=variances)

    def run_robust_round(state: tuple, schedule: tuple) -> tuple[tuple, None]:
        (fit, saved), (role, index) = state, schedule
        squares = _gaps(planes, _placed(fit, prior.basis), fit.unit)
        chosen, saved = outliers.select_candidate(fit, squares, weights, restart, saved, index)
        return (one_round(chosen.fit, chosen.weights.T, role), saved), None

    roles = _roles(method, is_exact, is_projected)
    if method.is_robust:
        schedule = roles, np.arange(len(roles), dtype=np.int32)
        fit = lax.scan(run_robust_round, (fit, restart), schedule)[0][0]
    else:
        fit = lax.scan(lambda fit, role: (one_round(fit, weights, role), None), fit, roles)[0]

    scale, shifts, spreads = fit.solution[0], fit.solution[1 : 1 + dim], fit.solution[1 + dim :]
    place = fit.centroid + total((fit.turn * shifts).swapaxes(0, 1))
    place = (place[:seen] * length_scale).T + anchors[:, 0]
    place = jnp.pad(place, ((0, 0), (0, dim - seen)))
    # A picture is the same for a negative scale, but its depth would come out mirrored.
    scales = jnp.stack([scale] * seen + [abs(scale)] * (dim - seen)) * length_scale
    pose = Transform(jnp.moveaxis(fit.turn * scales[:, None], -1, 0), place)
    scores = (divide(spreads, abs(scale)) * jnp.sign(scale)).T
    log_prob = -_cost(fit, planes, sums, prior) / 2 if method.has_log_prob else None
    return Found(scores, pose, jnp.where(jnp.isfinite(length_scale), known, jnp.nan), log_prob)


def _normalize_shapes(
    points: Float[Array, "n points e"], is_known: Array, weights: Float[Array, "#n points"]
) -> tuple[list[Array], Float[Array, "n 1 e"], Float[Array, " n"]]:
    """(points − anchor) / length scale, as one array for each axis, and those two.

    The anchor is the point of highest weight, and the length scale the mean offset from it.
    That is not finite if any known point is infinite, even one of weight 0.
    """
    count, _, dim = points.shape
    indices = jnp.broadcast_to(heaviest_of_each(weights)[:, None, None], (count, 1, 1))
    anchors = lax.stop_gradient(jnp.take_along_axis(points, indices, 1, mode="clip"))
    anchors = jnp.where(jnp.isfinite(anchors), anchors, 0)  # A shape may have no point at all.
    planes = [jnp.where(is_known, points[..., a] - anchors[..., a], 0) for a in range(dim)]
    shares = divide(weights, _sum(weights)[:, None])
    scale = lax.stop_gradient(_sum(add_all(shares * abs(plane) for plane in planes)))
    scale = jnp.where(scale == 0, 1, scale)
    planes = [jnp.clip(p / scale[:, None], -_MAX_COORDINATE, _MAX_COORDINATE) for p in planes]
    return planes, anchors, scale


def _roles(method: Method, is_exact: bool, is_projected: bool) -> np.ndarray:
    """A turn gains about as many digits in a round as the model fits the shape to."""
    if is_projected:  # Without the prior, a picture would leave the depth open.
        return np.full(10 if method.is_robust else 7, _SEARCH, np.int8)
    searches = 6 if method.is_robust else 0 if is_exact else 3
    probes, finishes = int(method.is_guess), 1 if is_exact else 3
    return np.repeat(np.array([_SEARCH, _PROBE, _FINISH], np.int8), [searches, probes, finishes])


def _sum(rows: Array) -> Array:
    return matmul(rows, jnp.ones(rows.shape[1], rows.dtype))


def _sum_of_first(array: Array) -> Array:
    """As a product, like `_sum`, which XLA makes several times faster than a reduction."""
    return matmul(jnp.ones(len(array), array.dtype), array)


def _sums(planes: list[Array], weights: Array, known: Array, basis: Basis, seen: int) -> _Sums:
    weights = weights * divide(known, _sum(weights))[:, None]
    centroid = jnp.stack([divide(_sum(weights * plane), known) for plane in planes])
    planes = [plane - middle[:, None] for plane, middle in zip(planes, centroid, strict=True)]
    weighted, (pairs, places) = (
        [weights * plane for plane in planes],
        symmetric_entries(len(planes)),
    )
    gram = jnp.stack([_sum(weighted[a] * planes[b]) for a, b in pairs])[places]
    squares = divide(trace(gram[:seen, :seen]), known)
    unit = jnp.sqrt(jnp.where(squares > 0, squares, 1))
    products = jnp.stack([over_points(basis.vectors.swapaxes(0, 1), plane) for plane in weighted])
    return _Sums(weights, centroid, unit, gram / unit**2, products / unit)


def _stepped(
    fit: _Fit, sums: _Sums, normal: Array, solve: Solver, prior: Prior, seen: int
) -> tuple[_Fit, Array]:
    """The next fit, and its misfit over the shape's own sum of squares."""
    dim = len(fit.turn)
    # With uₚ = P Tₚ x, `form` starts as Σ w uₚ · u_q, and side p is the basis times Σ w Rᵀ Pᵀ uₚ.
    terms = turns.TERMS[dim][:, :seen].astype(normal.dtype)
    form = _mapped(np.einsum("sia,tib->stab", terms, terms), sums.gram)
    pulls = _mapped(
        np.einsum("sia,bc->absic", terms, np.eye(dim, dtype=terms.dtype)), fit.turn[:seen]
    )
    sides = add_all(pulls[a, b] * sums.products[a, b, :, None] for a, b in np.ndindex(dim, dim))
    squares = form[0, 0]
    if prior.scale is not None:  # s μ is known, so it comes off u₀ and leaves the basis.
        scale, is_first = prior.scale / sums.unit, (np.arange(len(terms)) == 0)[:, None]
        edge = scale * (sides[0] - is_first * scale * normal[0, 0] / 2)
        form -= is_first[:, None] * edge + is_first * edge[:, None]
        sides = sides[1:] - is_first * scale * normal[1:, :1]
    solutions = solve(fit.variances, sides)
    pairs, places = symmetric_entries(len(terms))
    form -= jnp.stack([_sum_of_first(sides[:, p] * solutions[:, q]) for p, q in pairs])[places]
    if dim == 2 and prior.scale is None:
        factors, step = turns.exact_step(form)
    else:
        factors, step = turns.newton_step(form, squares)
    solution = total((solutions * factors).swapaxes(0, 1))
    if prior.scale is not None:
        solution = jnp.vstack([scale, solution])
    pull = fit.variances * _sum_of_first(solution[1 + dim :] ** 2)
    misfit = inner(form, factors[:, None] * factors) - pull
    rounding = 16 * epsilon(squares)
    turn = product(step.swapaxes(0, 1), fit.turn)
    fit = _Fit(turn, solution * sums.unit, sums.centroid, sums.unit, fit.variances)
    return fit, divide(misfit - rounding * squares, squares, 4 * rounding)


def _mapped(constants: np.ndarray, matrices: Float[Array, "a b n"]) -> Array:
    """Σ constants[..., a, b] matrices[a, b], as one product along the shapes."""
    flat = matrices.reshape(-1, matrices.shape[2])
    return matmul(constants.reshape(-1, len(flat)), flat).reshape(*constants.shape[:-2], -1)


def _placed(fit: _Fit, basis: Basis) -> list[Array]:
    """The fitted shapes, an array for each axis."""
    dim = len(fit.turn)
    flat = basis.vectors.swapaxes(0, 1).reshape(dim * len(fit.solution), -1)
    factors = ((row[:, None] * fit.solution).reshape(len(flat), -1) for row in fit.turn)
    planes = (matmul(lax.optimization_barrier(part.T), flat) for part in factors)
    return [plane + middle[:, None] for plane, middle in zip(planes, fit.centroid, strict=True)]


def _gaps(planes: list[Array], fitted: list[Array], unit: Array) -> Array:
    """The squared distances in the picture, or in space if the points are there."""
    return add_all(((p - f) / unit[:, None]) ** 2 for p, f in zip(planes, fitted, strict=False))


def _mean_gram(weights: Array, basis: Basis) -> Float[Array, "d d #n"]:
    """The mean's Gram matrix about its centroid."""
    mean = basis.vectors[0]
    rows = jnp.vstack([mean, jnp.ones_like(mean[0])])
    sums = over_points(rows[:, None] * rows, weights)
    return sums[:-1, :-1] - divide(sums[:-1, -1:] * sums[-1:, :-1], sums[-1, -1])


def _extent(weights: Array, basis: Basis, camera: Array) -> Array:
    """The mean's sum of squares, as it is seen."""
    gram = _mean_gram(weights, basis)
    if len(camera) == len(gram):
        return trace(gram)
    return add_all(inner(gram, row[:, None] * row) for row in camera)


def _noise(misfits: Array, freedom: Array, unknowns: int, guess: Array) -> Array:
    """σ² for each shape. Its own misfit outvotes the guess as far as it has degrees of freedom.

    So clean shapes come back as they are, and doubtful ones lean on the prior.
    """
    freedom = jnp.maximum(freedom, 0)
    votes = _GUESS_VOTES * (unknowns / (unknowns + freedom)) ** 4
    return (jnp.maximum(misfits, 0) + votes * guess) / (freedom + votes)


def _cost(fit: _Fit, planes: list[Array], sums: _Sums, prior: Prior) -> Array:
    """The least of Σ w |a x − μ − Φ b|² / σ² + Σ b² / λ, over the shape's scale a too.

    With v the least exponent and E the mean's extent, that is E v / (v + s² E) over σ². It is
    largest at s = 0, where nothing of the mean is in the shape. A collapsed shape gets that too.

    Flattening a shape also shrinks its residuals. So v grows with any loss of isotropy, and a shape
    on a line, or in 3D on a plane, approaches that largest value.
    """
    weights, camera = sums.weights, fit.turn[: len(planes)]
    scale, spreads = fit.solution[0] / fit.unit, fit.solution[1 + len(fit.turn) :] / fit.unit
    least = _sum(weights * _gaps(planes, _placed(fit, prior.basis), fit.unit))
    least += prior.variance * _sum_of_first(spreads**2)
    mean_gram = _mean_gram(weights, prior.basis) + jnp.zeros_like(least)
    mean_gram = product(product(camera, mean_gram), camera.swapaxes(0, 1))
    actual = _compute_isotropy(sums.gram[: len(planes), : len(planes)])
    least *= jnp.maximum(_MIN_ISOTROPY * _compute_isotropy(mean_gram) / actual, 1)
    extent = trace(mean_gram)
    whole = least + scale**2 * extent
    return extent / prior.variance * jnp.where(whole <= epsilon(whole), 1, divide(least, whole))


def _compute_isotropy(gram: Float[Array, "d d n"]) -> Float[Array, " n"]:
    """The product of the eigenvalues over that of their mean: 1 for a circle, near 0 for a line."""
    return jnp.maximum(determinant(divide(len(gram) * gram, trace(gram))), 0) + 1e-5
