"""The leading eigenpairs of a small matrix, in a program that is quick to compile.

This is a Cholesky factorisation whose pivots are eigenvectors. For so few of them, repeated
squaring is faster than LAPACK or cuSOLVER, and it cannot miss the largest.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Inexact

from .._base.matrices import divide, epsilon, leading_projector, matmul


def leading_columns(
    matrix: Inexact[Array, "points points"],
    weights: Float[Array, " points"],
    count: int,
    unroll: int = 1,
) -> tuple[Inexact[Array, "count points"], Float[Array, " count"]]:
    """S W^½ v / √λ as rows, and λ, for the leading eigenpairs of the semidefinite W^½ S W^½.

    `unroll` is the number of squarings between two tests of convergence.
    """
    roots = jnp.sqrt(weights)
    trace = jnp.sum(weights * jnp.diag(matrix).real)

    def deflate(rest: Array, _: None) -> tuple[Array, tuple[Array, Array]]:
        vector = roots * _leading_vector(divide(roots[:, None] * rest * roots, trace), unroll)
        image = matmul(rest, vector)
        value = jnp.sum(vector.conj() * image).real
        column = image * jnp.sqrt(divide(1.0, value, 4 * epsilon(value) * trace))
        return rest - column[:, None] * column.conj(), (column, jnp.maximum(value, 0))

    return lax.scan(deflate, matrix, length=count)[1]


def _leading_vector(matrix: Array, unroll: int) -> Array:
    if not jnp.iscomplexobj(matrix):
        projector = leading_projector(matrix, lambda m: matmul(m, m), jnp.trace, unroll)
        vector = projector[:, jnp.argmax(jnp.diag(projector))]
    else:  # A Hermitian R + iK is held as the real R + K. Its transpose is then R − K.
        projector = leading_projector(
            matrix.real + matrix.imag, _hermitian_square, jnp.trace, unroll
        )
        index = jnp.argmax(jnp.diag(projector))
        column, row = projector[:, index], projector[index]
        vector = lax.complex(column + row, column - row)
    return divide(vector, jnp.linalg.norm(vector))


def _hermitian_square(packed: Array) -> Array:
    """The square of a matrix that is held in that form. A complex product is far slower."""
    parts = jnp.vstack([packed + packed.T, packed - packed.T]) / 2
    return matmul(jnp.hstack([packed, packed.T]), parts)
