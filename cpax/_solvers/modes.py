"""The principal components of a problem's aligned projections."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from .._base.decompositions import graded_eigh, inverse
from .._base.loops import iterate
from .._base.matrices import divide, epsilon, matmul
from .._base.noise import noise
from .._base.programs import jit
from .._problems.covariance import Moments
from .._problems.formed import Formed
from .._problems.problem import Problem
from .lobpcg import Subspace

_MAX_STEPS = 300
# The whole covariance is rounded by its largest variance, and so locates only this many modes well.
_LARGE_MODES = 20
# A covariance that is formed in parts needs no second pass if it rounds no variance by this share.
_FORMED_ROUNDING = 3e-5


class Modes(NamedTuple):
    """A shape model in a set's units, with point weights that sum to 1."""

    mean: Float[Array, "points e"]
    modes: Float[Array, "k points e"]
    variances: Float[Array, " k"]
    total_variance: Float[Array, ""]
    converged: Bool[Array, ""]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Space:
    """Shapes as vectors, axis after axis. Unless size is kept, the mean's direction is left out."""

    shares: Float[Array, " length"]
    mean: Float[Array, " length"]
    dim: int = dataclasses.field(metadata={"static": True})
    keeps_size: bool = dataclasses.field(metadata={"static": True})
    is_about_mean: bool = dataclasses.field(metadata={"static": True})

    def across(self, vectors: Array) -> Array:
        return self._less(vectors, self.mean, self.shares * self.mean)

    @jit
    def query(self, directions: Array) -> Array:
        """W^½ times the part of each direction that lies across W^½ m."""
        vectors = jnp.sqrt(self.shares) * directions[:, -len(self.mean) :]
        return self._less(vectors, self.shares * self.mean, self.mean)

    @jit
    def covariance(self, sums: Moments, query: Array) -> Array:
        return self.across(sums.images - matmul(query, sums.average)[:, None] * sums.average)

    def _less(self, vectors: Array, axis: Array, dual: Array) -> Array:
        if self.keeps_size:
            return vectors
        return vectors - divide(matmul(vectors, dual), matmul(axis, dual))[..., None] * axis

    @property
    def squares(self) -> Array:
        return jnp.sum(self.shares * self.mean**2)

    def floor(self, values: Array) -> Array:
        """The variance that rounding could make in any direction."""
        eps = epsilon(values)
        return 3e-4 * eps * values.max() + (16 * eps) ** 2 * self.squares

    def bias(self, sums: Moments) -> Array:
        return jnp.sum(self.shares * self.across(sums.average) ** 2)


class _State(NamedTuple):
    subspace: Subspace
    steps: Array
    error: Array


def principal_modes(problem: Problem, mean: Float[Array, "points e"], count: int) -> Modes:
    """The `count` leading modes about a problem's solution. Those of mere rounding are zero."""
    problem, mean = problem.around(mean)
    space = _space(problem.weights, mean, problem.keeps_size, problem.is_about_mean)
    rows = mean.size

    def apply(directions: Array) -> tuple[Array, Moments]:
        query = space.query(directions)
        sums = problem.covariance(mean, query)
        return space.covariance(sums, query), sums

    def step(state: _State, is_first: Array) -> _State:
        directions = _directions(state.subspace)
        return _advance(space, state, directions, apply(directions)[0], is_first, count)

    block, converged = min(count + max(8, count // 2), rows), jnp.bool(True)
    is_formed = rows <= max(problem.plan.dense_coordinates, 3 * block)
    block = rows if is_formed and count > _LARGE_MODES else block
    if is_formed and problem.is_dense:
        return _finish(space, *_two_passes(apply, space, block), converged, count)
    if is_formed and (formed := problem.formed(mean)) is not None:
        basis, found, is_rough = _of_formed(space, *formed, block, count)

        def refined() -> Modes:
            return _finish(space, basis, *apply(basis), converged, count)

        if problem.on_host:
            return refined() if is_rough else found
        return lax.cond(is_rough, refined, lambda: found)
    if is_formed:
        basis = _leading(space, apply(_identity(space))[0], accurate=block, count=block)
    else:
        tol = 1e-10 if mean.dtype == jnp.float64 else 2e-5
        state, _ = iterate(step, _initial(space, block), tol, _MAX_STEPS, problem.on_host)
        basis, converged = _best(state.subspace), state.error <= tol
    # A product with a mode is accurate to that mode's own size, so a last one gains some digits.
    return _finish(space, basis, *apply(basis), converged, count)


@jit
def _of_formed(
    space: _Space, formed: Formed, axes: Array, block: int, count: int
) -> tuple[Array, Modes, Array]:
    """The leading vectors, the modes, and whether rounding leaves those in need of another pass."""
    space = dataclasses.replace(space, is_about_mean=True)

    def apply(directions: Array) -> tuple[Array, Moments]:
        query = space.query(directions)
        sums = formed.moments(axes, space.shares, space.mean * (not space.keeps_size), query)
        return space.covariance(sums, query), sums

    basis = _leading(space, apply(_identity(space))[0], accurate=block, count=block)
    images, sums = apply(basis)
    values = jnp.sum(basis * jnp.sqrt(space.shares) * images, axis=1)
    is_sure = epsilon(values) * jnp.diag(sums.magnitude) < _FORMED_ROUNDING * values
    return basis, _finish(space, basis, images, sums, jnp.bool(True), count), ~is_sure[:count].all()


def _two_passes(apply: Callable, space: _Space, block: int) -> tuple[Array, Array, Moments]:
    """The pass that forms the covariance, and the last one, which takes its leading vectors.

    Both take a whole basis, so that they are two steps of a loop and are compiled only once.
    """

    def one_pass(basis: Array, is_first: Array) -> tuple[Array, tuple]:
        images, sums = apply(basis)
        sums = sums._replace(magnitude=sums.magnitude[:block, :block])
        leading = partial(_leading, space, images, accurate=block, count=len(basis))
        return lax.cond(is_first, leading, lambda: basis), (basis[:block], images[:block], sums)

    both = lax.scan(one_pass, _identity(space), jnp.array([True, False]))[1]
    return jax.tree.map(lambda steps: steps[1], both)


_directions = jit(Subspace.directions)
_best = jit(Subspace.best)


@jit
def _space(weights: Array, mean: Array, *flags: bool) -> _Space:
    return _Space(jnp.tile(weights, mean.shape[1]), mean.T.ravel(), mean.shape[1], *flags)


@jit
def _identity(space: _Space) -> Array:
    return jnp.eye(len(space.mean), dtype=space.mean.dtype)


@jit
def _initial(space: _Space, block: int) -> _State:
    start = noise((block, len(space.mean)), space.mean.dtype)
    return _State(Subspace.around(start), jnp.int32(0), jnp.asarray(jnp.inf, start.dtype))


@jit
def _advance(
    space: _Space, state: _State, directions: Array, images: Array, is_first: Array, count: int
) -> _State:
    roots = jnp.sqrt(space.shares)

    # The images of noise are rounded by the largest variance, and would spoil the small modes for
    # good. So they only serve as the start. Adding 0 · images lets a NaN reach the error.
    def start() -> tuple[Subspace, Array]:
        return Subspace.around(roots * images), jnp.inf + 0 * images.sum()

    def proceed() -> tuple[Subspace, Array]:
        subspace = state.subspace.including(directions, images, roots, graded=True)
        return subspace, _error(space, subspace, state.steps, count)

    subspace, error = lax.cond(is_first, start, proceed)
    return _State(subspace, state.steps + 1, error)


def _error(space: _Space, subspace: Subspace, steps: Array, count: int) -> Array:
    """How far the worst mode leans out of the block, unless its residual is down to rounding."""
    values, floor = subspace.values[:count], space.floor(subspace.values)
    lengths = jnp.linalg.norm(subspace.residuals[:count], axis=1)
    # Each step adds to the rounding in the stored images, which no later one takes out.
    rounding = (
        (steps / 8) ** 1.5 * 2 * (epsilon(values) * jnp.sqrt(subspace.values[0] * values) + floor)
    )
    errors = lengths / (values - subspace.values[-1])
    return jnp.max(jnp.where(lengths <= rounding, 0, errors))


@jit
def _leading(space: _Space, covariance: Array, accurate: int, count: int) -> Array:
    return graded_eigh(jnp.sqrt(space.shares) * covariance, accurate)[1].T[:count]


def _eigenpairs(space: _Space, basis: Array, images: Array) -> tuple[Array, Array]:
    """The Rayleigh–Ritz step: the variances within a basis, and the turn of it onto their modes.

    Jacobi's rotations, taken all at once, then part the modes whose variances are close.
    """
    matrix = matmul(basis, (jnp.sqrt(space.shares) * images).T)
    matrix, eye = (matrix + matrix.T) / 2, jnp.eye(len(matrix), dtype=matrix.dtype)

    def rotate(_: Array, vectors: Array) -> Array:
        rest = matmul(vectors.T, matmul(matrix, vectors))
        gaps = jnp.diag(rest) - jnp.diag(rest)[:, None]
        angles = jnp.triu(jnp.arctan(divide(2 * rest, abs(gaps))) * jnp.sign(gaps), 1) / 2
        half = (angles - angles.T) / 2
        return vectors + 2 * matmul(vectors, matmul(inverse(eye - half), half))

    vectors = lax.fori_loop(0, 2, rotate, graded_eigh(matrix, len(matrix))[1])
    return jnp.sum(vectors * matmul(matrix, vectors), axis=0), vectors


@jit
def _finish(
    space: _Space, basis: Array, images: Array, sums: Moments, converged: Array, count: int
) -> Modes:
    values, turn = _eigenpairs(space, basis, images)
    converged &= jnp.isfinite(values).all()
    rounding = 16 * epsilon(values) * jnp.sum(turn * matmul(sums.magnitude, turn), axis=0)
    is_real = values > space.floor(values) + rounding
    # What is only rounding may be larger than some true modes, and goes behind them.
    values, kept = lax.top_k(abs(values) * is_real, count)
    is_real, turn = values > 0, turn.T[kept]
    vectors, images = matmul(turn, basis), matmul(turn, images)
    # The vectors are W^½ times the modes. Points of next to no weight are placed by the images.
    counts = space.shares > 1e-6 * space.shares.max()
    modes = jnp.where(
        counts, divide(vectors, jnp.sqrt(space.shares)), divide(images, values[:, None])
    )
    # The largest coordinate is positive. On a symmetric face several tie, and the first decides.
    lead = jnp.argmax(abs(modes) >= 0.99 * abs(modes).max(1, keepdims=True), axis=1)
    modes *= (jnp.sign(modes[jnp.arange(count), lead]) * is_real)[:, None]

    average = sums.average + space.mean if space.is_about_mean else sums.average
    growth = divide(space.squares, jnp.sum(space.shares * average**2))
    total = jnp.maximum(sums.squares - space.bias(sums), values.sum())
    modes = modes.reshape(count, space.dim, -1).swapaxes(1, 2)
    mean = average.reshape(space.dim, -1).T
    return Modes(mean * jnp.sqrt(growth), modes, values * growth, total * growth, converged)
