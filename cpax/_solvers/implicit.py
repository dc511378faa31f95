"""The derivative of a solution, from the equation that it solves rather than the steps to it.

The mean of every family and solver is a root of the problem's residual G. So dM solves
∂G/∂M · dM = −dG, up to a turn of M. The turn is left out here, and the frame rule supplies it.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._base.autodiff import sparse_jvp
from .._base.decompositions import inverse
from .._base.matrices import divide, epsilon, generalized_inverse, matmul, trace
from .._base.noise import noise
from .._problems.problem import Problem
from . import krylov

Operator = Callable[[Array], Array]


class Root(NamedTuple):
    mean: Array
    average: Array
    energy: Array


@jax.custom_jvp
def attached(problem: Problem, root: Root, converged: Array, ambiguity: Array | None) -> Root:
    """`root`, which was found without derivatives, as a differentiable function of `problem`."""
    # Under `vmap` each result must be batched if its tangent is, and that depends on the mean.
    return root._replace(average=root.average + 0 * root.mean[0, 0])


@partial(attached.defjvp, symbolic_zeros=True)
def _(primals: tuple, tangents: tuple) -> tuple[Root, Root]:
    problem, _, converged, ambiguity = primals
    root = attached(*primals)  # Not `primals[1]`, or second derivatives would miss that it moves.

    def explicit(problem: Problem) -> Root:
        residual, average = problem.residual(root.mean)
        # The energy is stationary in the mean, so it needs no solve.
        return Root(residual, average, problem.energy(root.mean))

    change = sparse_jvp(explicit, (problem,), (tangents[0],))[1]
    jacobian = _jacobian(problem, root.mean)
    precondition, mismatch = _preconditioner(*lax.stop_gradient((problem, root)))
    if ambiguity is None:
        probe = noise(root.mean.shape, root.mean.dtype)
        frozen = _jacobian(*lax.stop_gradient((problem, root.mean)))
        unique = jnp.isfinite(krylov.solve(frozen, probe, precondition)).all()
    else:
        unique = ambiguity < 1 - epsilon(ambiguity) ** 0.5

    def transposed(vector: Array) -> Array:
        return jax.linear_transpose(precondition, vector)(vector)[0]

    step = lax.custom_linear_solve(
        jacobian,
        -change.mean,
        partial(krylov.solve, precondition=precondition, mismatch=mismatch),
        partial(krylov.solve, precondition=transposed, mismatch=mismatch),
    )
    # Where there is no derivative, there must be no number that looks like one.
    exists = jnp.where(converged & unique, 1, jnp.nan).astype(step.dtype)
    return root, Root(step * exists, change.average, change.energy * exists)


def _jacobian(problem: Problem, mean: Array) -> Operator:
    """∂G/∂M, which is zero along the turns of M, plus a term that is zero across them."""
    linear = jax.linearize(lambda mean: problem.residual(mean)[0], mean)[1]
    weighted = problem.weights[:, None] * mean
    weighted = divide(weighted, jnp.sum(weighted * mean))

    def apply(vector: Array) -> Array:
        overlap = matmul(weighted.T, vector)
        return linear(vector) + matmul(mean, overlap - overlap.T)

    return apply


def _preconditioner(problem: Problem, root: Root) -> tuple[Operator, Array]:
    """The inverse Jacobian for a set that is only its average shape, and its relative error.

    Aligned shapes differ little from their average, so this is right to about a percent. It differs
    from the identity only on the span of the average's coordinates, so it is a 6×6 matrix.
    """
    if problem.is_incomplete:  # An average says nothing of how the gaps lie.
        return lambda vector: vector, jnp.ones_like(root.energy)
    average = root.average
    alone, own_trace = problem.of_average(average)
    jacobian, weighted = _jacobian(alone, root.mean), problem.weights[:, None] * average
    dual = matmul(generalized_inverse(matmul(average.T, weighted)), weighted.T)
    eye = jnp.eye(average.shape[1] * root.mean.shape[1], dtype=average.dtype)

    def lifted(coefficients: Array) -> Array:
        return matmul(average, coefficients.reshape(len(dual), -1))

    def excess(coefficients: Array) -> Array:
        return matmul(dual, jacobian(lifted(coefficients)) - lifted(coefficients)).ravel()

    correction = inverse(eye + jax.vmap(excess, out_axes=1)(eye)) - eye
    size = jnp.linalg.norm(correction)

    # What was left out is the shapes' variance about their average, over the mean's least extent.
    gram = matmul(root.mean.T, problem.weights[:, None] * root.mean)
    variance = root.energy + trace(gram) - own_trace
    mismatch = abs(variance) * trace(generalized_inverse(gram)) * (1 + size)
    # Shapes that are unlike their average can make it indefinite, on which the solve would stall.
    helps = (mismatch < 1) & (size < 100)
    correction = jnp.where(helps, correction, 0)

    def precondition(vector: Array) -> Array:
        return vector + lifted(matmul(correction, matmul(dual, vector).ravel()))

    return precondition, jnp.where(helps, jnp.maximum(mismatch, 0.01), 1)
