"""Filling in incomplete shapes, by a model that expectation maximisation learns from them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from .._base.decompositions import eigh, inverse, inverse_cholesky
from .._base.loops import iterate
from .._base.matrices import (
    add_all,
    definite_inverses,
    divide,
    einsum,
    epsilon,
    inner,
    matmul,
    symmetric_entries,
)
from .._base.noise import noise
from .._base.programs import jit
from .._kernels.plan import Plan
from .._problems import latent
from .._problems.incomplete import Incomplete
from .._problems.latent import Basis, Doubt, Expected, Latent, Posterior
from .._problems.planes import anchored_planes
from .alternating import Alternating

# The variances' mean relative change in a round. That is far below their sampling error.
_TOL, _MAX_ROUNDS = 1e-3, 500
# The estimated relative error of the mean: at the start, and at the end.
_START_TOL, _MEAN_TOL, _MAX_RATE = 2e-3, 1e-2, 0.99
# Of a point, as a share of the size. With none, shapes of low rank would give singular equations.
_LEAST_NOISE = 1e-4
# The coordinates that it takes for each unknown. Spreads beyond that would fit the noise.
_KNOWNS = 2
# Variances beyond the spreads are too low by about twice the share of the points that is missing.
_NEGLIGIBLE_MISSING = 0.1


class Filling(NamedTuple):
    """How to complete the shapes of a set, so that they vary as much as the whole shapes would.

    The likeliest points alone vary too little. So each shape is also moved by `restoring` times its
    scores, which gives the set the covariance along the model's spreads that EM expects.
    """

    basis: Basis
    center: Float[Array, " k"]  # Of the scores.
    restoring: Float[Array, "k d points"]
    unit: Float[Array, ""]
    total_weight: Float[Array, ""]
    # The variance of the missing points beyond those spreads, over the squared size of a shape.
    unexplained: Float[Array, ""]
    converged: Bool[Array, ""]
    # How many modes of the completed shapes have unbiased variances. This may be infinite.
    num_unbiased: Float[Array, ""]

    @property
    def point_weights(self) -> Float[Array, " points"]:
        """Those of the completed shapes."""
        return self.basis.model.typical * self.total_weight


def filled(points: Array, weights: Array, filling: Filling, plan: Plan) -> Array:
    """The completed shapes, each in its own turn and size."""
    basis, dim = filling.basis, points.shape[-1]

    def fill(points: Array, weights: Array) -> Array:
        planes, weights = anchored_planes(points, weights, 1 / filling.total_weight)
        found = Posterior.of([plane / filling.unit for plane in planes], weights, basis)
        scores = found.coefficients[basis.num_poses :].T - filling.center
        whole = [
            found.aligned[a]
            - (1 - found.trust) * found.misfits[a]
            + matmul(scores, filling.restoring[:, a])
            for a in range(dim)
        ]
        forth = found.alignment
        back = forth.swapaxes(0, 1) * divide(dim * filling.unit, inner(forth, forth))
        return jnp.stack(latent.turned(back, whole), axis=-1)

    return plan.shape_chunks(points, basis.work).map(fill, points, weights)


class _State(NamedTuple):
    model: Latent
    error: Any
    mean_change: Any


def learn_filling(problem: Incomplete, count: int) -> Filling:
    """By a model of `count` spreads. `problem` is the similarity PA of the shapes."""
    problem = problem.void_unless(problem.has_one_mean())
    shapes = problem.shapes

    def step(state: _State, _: Any) -> _State:
        basis = _basis(state.model)
        model = _maximized(basis, shapes.sum(latent.expected, basis), shapes.rows.shares)
        return _assess_round(state, model)

    # EM moves the mean far more slowly than Procrustes analysis does, at a higher cost per round.
    run = Alternating(tol=_START_TOL)._run(problem, None)
    start = _initial(run.estimate.mean, shapes.typical_weights(), shapes.total_weight, count)
    state, _ = iterate(step, start, _TOL, _MAX_ROUNDS, problem.on_host)
    basis = _basis(state.model)
    doubt = shapes.sum(latent.doubt, basis)
    return _filling(basis, doubt, shapes.unit, shapes.total_weight, state.error, run.error)


_basis = jit(Basis.of)


@jit
def _initial(mean: Array, typical: Array, total_weight: Array, count: int) -> _State:
    """The spreads are noise, of which the first rounds make the leading modes."""
    spreads = 0.01 * noise((count, *mean.T.shape), mean.dtype)
    variance = jnp.asarray(0.01 / len(mean), mean.dtype)
    model = Latent(mean.T, spreads, variance, typical / typical.sum(), typical / total_weight)
    return _State(_normalized(model), *jnp.full(2, jnp.inf, mean.dtype))


@jit
def _maximized(basis: Basis, found: Expected, shape_shares: Array) -> Latent:
    """EM's maximisation step, which is a regression for each point."""
    model, first = basis.model, basis.num_poses
    squares = found.squares[symmetric_entries(len(basis.vectors) + 1)[1]]
    squares, overall = squares[first:, :, :-1], squares[first:, first:, -1]
    sides = found.sides - add_all(squares[:, p, None] * basis.vectors[p] for p in range(first))
    normal, count, dim = squares[:, first:], jnp.sum(shape_shares > 0), len(model.mean)
    # A point is expected to move about as far as the others do. Without that prior, one that few
    # shapes have would be fitted exactly, and be flung far away in the rest.
    ridge = dim * model.noise / (model.variances.max() + model.noise) / (count * model.shares)
    ridge *= (jnp.arange(len(normal)) < len(model.spreads))[:, None]
    eye = jnp.eye(len(normal), dtype=normal.dtype)[..., None]
    inverses = definite_inverses(normal + eye * (ridge + 16 * epsilon(normal) * normal))
    solved = einsum("abj,bdj->adj", inverses, sides)
    # Each regression takes up the noise of as many shapes as it has coefficients in use.
    in_use = 1 + jnp.sum(model.variances / (model.variances + model.noise))
    settled = jnp.minimum(in_use * len(model.shares) / count, found.present / _KNOWNS)

    # The scores' own mean and covariance go into the model, which saves most of the rounds (PX-EM).
    center = overall[-1, :-1]
    covariance = overall[:-1, :-1] - jnp.outer(center, center)
    mean = model.mean + solved[-1] + _blended(center[None], solved[:-1])[0]
    spreads = _blended(matmul(inverse_cholesky(covariance), covariance), solved[:-1])
    variance = (found.misfit / dim + model.noise * settled) / found.present
    least = _LEAST_NOISE**2 / mean.shape[1]
    new = _normalized(
        model._replace(mean=mean, spreads=spreads, noise=jnp.maximum(variance, least))
    )
    # A spread has an unknown for each coordinate, and one for each shape until those are so many
    # that their scores average out.
    unknowns = mean.size + jnp.minimum(count, mean.size)
    most = count * (dim * found.present - first) / (_KNOWNS * unknowns)
    is_kept = jnp.arange(len(spreads)) < jnp.maximum(jnp.floor(most), 1)
    # The noise of the first rounds all but wipes out weak spreads. Left so, they would grow back
    # too slowly to be noticed.
    revival = jnp.sqrt(jnp.maximum(divide(0.2 * (variance - least), new.variances), 1))
    return new._replace(spreads=new.spreads * (is_kept * revival)[:, None, None])


@jit
def _assess_round(state: _State, model: Latent) -> _State:
    """The error is within `_TOL` once both the variances and the mean have converged."""
    before, after = (jnp.append(m.variances, 0) + m.noise for m in (state.model, model))
    step = _without_poses(model, (model.mean - state.model.mean)[None])
    change = jnp.sqrt(model.overlaps(step, step)[0, 0])
    # The remaining steps of the mean sum as a geometric series.
    remaining = change / (1 - jnp.minimum(divide(change, state.mean_change), _MAX_RATE))
    error = jnp.maximum(jnp.mean(abs(after - before) / after), remaining * _TOL / _MEAN_TOL)
    return _State(model, error, change)


def _normalized(model: Latent) -> Latent:
    mean = model.mean - matmul(model.mean, model.shares)[:, None]
    size = jnp.sqrt(jnp.sum(mean**2 * model.shares))
    model = model._replace(mean=mean / size)
    spreads = _without_poses(model, model.spreads)
    return model._replace(spreads=_blended(eigh(model.overlaps(spreads, spreads))[1].T, spreads))


def _without_poses(model: Latent, vectors: Array) -> Array:
    poses = model.poses
    gram = model.overlaps(poses, poses) + epsilon(poses) * jnp.eye(len(poses), dtype=poses.dtype)
    return vectors - _blended(matmul(model.overlaps(vectors, poses), inverse(gram)), poses)


def _blended(matrix: Array, vectors: Array) -> Array:
    return einsum("ab,bdj->adj", matrix, vectors)


@jit
def _filling(
    basis: Basis, doubt: Doubt, unit: Array, total_weight: Array, error: Array, start_error: Array
) -> Filling:
    """`docs/mathematics.md` derives this."""
    model, variances = basis.model, basis.model.variances
    eye = jnp.eye(len(variances), dtype=variances.dtype)
    # The scores' covariance as it is, and what it lacks. It is near I, but for unused spreads.
    has = doubt.squares - jnp.outer(doubt.scores, doubt.scores) + 1e-4 * eye
    along = model.overlaps(doubt.lost, model.spreads)
    lacks = along / (variances + model.noise)
    whitening = inverse_cholesky(has)
    values, axes = eigh(matmul(whitening, matmul((lacks + lacks.T) / 2, whitening.T)))
    growth = matmul(axes * (jnp.sqrt(1 + jnp.maximum(values, 0)) - 1), axes.T)
    stretch = matmul(whitening.T, matmul(growth, matmul(whitening, has)))

    within = _blended(stretch * (1 + divide(model.noise, variances)), model.spreads)
    across = _without_poses(model, doubt.lost) - _blended(divide(along, variances), model.spreads)
    restoring = within + _blended(matmul(whitening.T, whitening), across)
    unexplained = model.noise * len(model.mean) * doubt.missing
    converged = (error <= _TOL) & (start_error <= _START_TOL)
    is_biased = doubt.missing > _NEGLIGIBLE_MISSING * len(model.shares)
    num_unbiased = jnp.where(is_biased, jnp.count_nonzero(variances), jnp.inf)
    rest = unit, total_weight, unexplained, converged, num_unbiased
    return Filling(basis, doubt.scores, restoring, *rest)
