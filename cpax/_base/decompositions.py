"""Every call to LAPACK or cuSOLVER. Each takes one matrix, and passes no derivative.

On the CPU, a batched LAPACK call hands its matrices to XLA's thread pool and waits for them. Two
such calls at once can occupy every thread, and then wait for good. So there, `vmap` makes a loop.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jax.scipy.linalg import solve_triangular
from jaxtyping import Array

from .matrices import divide, matmul

# `eigh` rounds all eigenpairs by the largest. Those within this factor of it lose little by that.
_RESOLVED = 1e-2


def _never_batched_on_cpu(function: Callable[[Array], Any]) -> Callable[[Array], Any]:
    looped = custom_vmap(function)

    @looped.def_vmap
    def _(size: int, is_batched: Any, matrices: Array) -> tuple[Any, Any]:
        results = lax.platform_dependent(
            matrices, cpu=partial(lax.map, looped), default=jax.vmap(function)
        )
        return results, jax.tree.map(lambda _: True, results)

    return wraps(function)(lambda matrix: looped(lax.stop_gradient(matrix)))


@_never_batched_on_cpu
def eigh(matrix: Array) -> tuple[Array, Array]:
    """The eigenvalues of a Hermitian matrix, largest first, and its eigenvectors as columns."""
    values, vectors = jnp.linalg.eigh(matrix)
    return values[::-1], vectors[:, ::-1]


@_never_batched_on_cpu
def orthonormal_columns(matrix: Array) -> Array:
    return jnp.linalg.qr(matrix)[0]


@_never_batched_on_cpu
def inverse(matrix: Array) -> Array:
    return jnp.linalg.inv(matrix)


@_never_batched_on_cpu
def solved(table: Array) -> Array:
    """A⁻¹B, for a table [A B] in which A is square."""
    return jnp.linalg.solve(table[:, : len(table)], table[:, len(table) :])


@_never_batched_on_cpu
def inverse_cholesky(matrix: Array) -> Array:
    """L⁻¹, where L Lᵀ is the matrix."""
    eye = jnp.eye(len(matrix), dtype=matrix.dtype)
    return solve_triangular(jnp.linalg.cholesky(matrix), eye, lower=True)


def graded_eigh(matrix: Array, count: int) -> tuple[Array, Array]:
    """`eigh` of a real semidefinite matrix, with `count` eigenpairs each accurate to its own size.

    Each round settles the largest of those that are left, and solves the rest again without them.
    """
    matrix, eye = (matrix + matrix.T) / 2, jnp.eye(len(matrix), dtype=matrix.dtype)
    most_rounds = jnp.finfo(matrix.dtype).precision

    def solve_rest(state: tuple) -> tuple:
        values, vectors, is_settled, rounds = state
        is_open = ~is_settled[:, None] & ~is_settled
        rest = jnp.where(is_open, matmul(vectors.T, matmul(matrix, vectors)), 0)
        scale = abs(rest).sum(0).max()
        # The rest now has eigenvalues under 1, so a diagonal of 2 keeps the settled ones in front.
        found, turn = eigh(divide(rest, scale) + 2 * eye * is_settled)
        values = jnp.where(is_settled, values, found * scale)
        is_settled |= values >= _RESOLVED * jnp.where(is_settled, 0, values).max()
        return values, matmul(vectors, jnp.where(is_open, turn, eye)), is_settled, rounds + 1

    start = jnp.zeros_like(eye[0]), eye, jnp.zeros(len(eye), bool), 0
    return lax.while_loop(lambda s: ~s[2][count - 1] & (s[3] < most_rounds), solve_rest, start)[:2]
