"""The global optimum, as an eigenproblem."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._base.loops import iterate
from .._base.matrices import divide, epsilon, matmul, real_rows
from .._base.programs import jit
from .._problems.problem import Problem, Totals
from .direct import leading_columns
from .lobpcg import Subspace, orthonormalize_start
from .probe import Probe
from .solver import Estimate, Run, Solver


class _State(NamedTuple):
    subspace: Subspace
    probe: Probe
    totals: Totals
    error: Array


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Spectral(Solver):
    """The global optimum of an affine or 2D similarity problem, usually in one pass.

    The affine mean is the top two eigenvectors of S = meanᵢ Dᵢ X Dᵢᵀ. The similarity mean is the
    top one of a Hermitian twin, with 2D points as complex numbers. S is formed only for a small
    set of few points, which is solved to rounding in one step.

    Args:
        tol: the bound on the mean's relative error to stop at. By default 8e-5 in float32 and
            1e-10 in float64.
        max_steps: the most passes over the shapes, after the start.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> int(cpax.fit(faces, domain, solver=cpax.Spectral()).num_steps)
        1
    """

    tol: float | None = None
    max_steps: int = 500

    _float32_tol = 8e-5

    def _run(self, problem: Problem, init: Array | None) -> Run:
        if not problem.is_dense:
            run = self._run_unrolled if problem.plan.loops_synchronize else super()._run
            return run(problem, init)
        matrix, totals = problem.matrix()
        # Seven squarings separate eigenvalues in a ratio of up to 0.87.
        unroll = 7 if problem.plan.loops_synchronize else 1
        columns, values = leading_columns(matrix, problem.weights, problem.rank + 1, unroll)
        if init is not None:  # It is not needed, but a NaN in it is still an error.
            columns += 0 * init.sum()
        return Run(_result(columns[:-1], values, totals), jnp.int32(1), 0 * totals.trace)

    def _run_unrolled(self, problem: Problem, init: Array | None) -> Run:
        """The first step, which usually converges, before the loop and with no host round trip."""
        directions, vectors = _prepare_first_step(problem.search_start(init), problem.weights)
        products = problem.sweep(vectors, jnp.bool(True))
        state, num_steps = iterate(
            lambda state, _: self._step(problem, state, None),
            _finish_first_step(problem.without_source(), directions, *products),
            self._tolerance(problem.weights.dtype),
            self.max_steps - 1,
            problem.on_host,
        )
        return Run(self._estimate(problem, state), num_steps + 1, state.error)

    def _init(self, problem: Problem, mean: Array | None) -> _State:
        return _initial(problem.without_source(), problem.search_start(mean))

    def _step(self, problem: Problem, state: _State, is_first: Array | None) -> _State:
        directions, vectors = _search(state, problem.weights)
        swept = problem.sweep(vectors, is_first)
        return _advance(problem.without_source(), state, directions, *swept)

    def _estimate(self, problem: Problem, state: _State) -> Estimate:
        return _nystrom(state, problem.rank)


@jit
def _initial(problem: Problem, vectors: Array) -> _State:
    subspace = Subspace.around(jnp.sqrt(problem.weights) * vectors)
    unknown = jnp.asarray(jnp.inf, problem.weights.dtype)
    return _State(subspace, Probe.idle(subspace), problem.no_totals(), unknown)


@jit
def _prepare_first_step(start: Array, weights: Array) -> tuple[Array, Array]:
    directions = orthonormalize_start(jnp.sqrt(weights) * start)
    return directions, jnp.sqrt(weights) * directions[:, -len(weights) :]


@jit
def _finish_first_step(
    problem: Problem, directions: Array, images: Array, totals: Totals
) -> _State:
    subspace = Subspace.from_first_products(directions, images, jnp.sqrt(problem.weights))
    return _assess_step(problem, subspace, Probe.idle(subspace), images, totals)


@jit
def _search(state: _State, weights: Array) -> tuple[Array, Array]:
    directions = state.probe.steering(state.subspace).directions()
    return directions, jnp.sqrt(weights) * directions[:, -len(weights) :]


@jit
def _advance(
    problem: Problem, state: _State, directions: Array, images: Array, totals: Totals
) -> _State:
    subspace = state.subspace.including(directions, images, jnp.sqrt(problem.weights))
    return _assess_step(problem, subspace, state.probe, images, state.totals.then(totals))


def _assess_step(
    problem: Problem, subspace: Subspace, probe: Probe, images: Array, totals: Totals
) -> _State:
    """The state after a Rayleigh–Ritz step on search directions with these `images`."""
    image = jnp.sqrt(problem.weights) * images[-1]
    probe = probe.after(subspace, image, totals.trace, problem.rank)
    return _State(subspace, probe, totals, _error(subspace, probe, totals.trace, problem.rank))


@jit
def _nystrom(state: _State, rank: int) -> Estimate:
    """The mean S V Λ^-½, which is one sweep better than V Λ^½."""
    values = state.subspace.values
    scales = jnp.sqrt(divide(1.0, values[:rank], 4 * epsilon(values) * values[0]))
    return _result(state.subspace.images[:rank] * scales[:, None], values, state.totals)


def _result(rows: Array, values: Array, totals: Totals) -> Estimate:
    least, beyond = values[len(rows) - 1 : len(rows) + 1]
    ambiguity = 1 - divide(least - beyond, least, 4 * epsilon(values) * values[0])
    return Estimate(real_rows(rows).T, totals, jnp.clip(ambiguity, 0, 1))


def _error(subspace: Subspace, probe: Probe, trace: Array, rank: int) -> Array:
    """How far the mean of `_nystrom` may be from the optimum, relative to its size.

    Its vectors are v + r/λ, with the residual S r/λ. The trace that the block leaves over bounds S
    outside the block, which bounds both that residual and the gap. On noisy sets that much is left
    over that the bound is useless, and the residual over the Ritz gap stands in, with a margin.
    """
    values, residuals = divide(subspace.values, trace), divide(subspace.residuals, trace)
    wanted, gaps = values[:rank], values[:rank] - values[rank]
    leftover = jnp.maximum(1 - values.sum(), 0)
    products = matmul(residuals.conj(), residuals[:rank].T)
    lengths, overlaps = jnp.sqrt(jnp.diag(products).real), jnp.linalg.norm(products[rank:], axis=0)
    bound = (leftover * lengths + overlaps) / (wanted * (gaps - leftover))
    errors = jnp.minimum(jnp.where(gaps > leftover, bound, jnp.inf), 4 * lengths / gaps)
    # At a tie any vector of the eigenspace is an optimum, and rounding is as good as it gets.
    errors = jnp.where(lengths <= 2 * epsilon(values) * values[0], 0, jnp.minimum(errors, 1))
    shares = jnp.maximum(divide(wanted, wanted.sum()), epsilon(values))
    error = jnp.where(probe.is_searching, jnp.inf, jnp.sqrt(jnp.sum(shares * errors**2)))
    return error + 0 * trace  # So that a NaN in the data reaches the error.
