"""The leading eigenvectors of a Hermitian operator, by Knyazev's LOBPCG, one product at a time.

The caller applies the operator, so that the loop can be JAX's or Python's. With W the point
weights, the operator is W^½ S W^½. Vectors are rows. Products are stored as S W^½ U, which has
entries for the points of weight zero too.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Inexact

from .._base.decompositions import eigh, graded_eigh, inverse_cholesky, orthonormal_columns
from .._base.jacobi import jacobi_eigh
from .._base.matrices import divide, epsilon, matmul
from .._base.noise import noise

# Two or three rounds are usual. A row of zeros takes five.
_MOST_ROUNDS = 16


class Subspace(NamedTuple):
    """The k best vectors so far, then the k directions in which they last moved.

    The operator is extended by 3k dimensions on which it is zero. The search starts there, so the
    first step is like any other, and a basis has room however few the points are.
    """

    basis: Inexact[Array, "2k extended"]
    images: Inexact[Array, "2k length"]
    values: Float[Array, " k"]
    residuals: Inexact[Array, "k extended"]

    @classmethod
    def around(cls, start: Inexact[Array, "k length"]) -> "Subspace":
        count, length = start.shape
        basis = jnp.eye(2 * count, 3 * count + length, dtype=start.dtype)
        images = jnp.zeros((2 * count, length), start.dtype)
        return cls(basis, images, jnp.zeros(count, start.real.dtype), _extended(start))

    @classmethod
    def from_first_products(cls, directions: Array, images: Array, roots: Array) -> "Subspace":
        """The first Rayleigh–Ritz step, for `orthonormalize_start`'s directions and k of 2 or 4.

        This equals `including` on an empty basis, with no data-dependent loop or LAPACK call.
        """
        count = len(directions)
        values, vectors = jacobi_eigh(_project_operator(directions, images, roots))
        basis, images = (matmul(vectors.T, a) for a in (directions, images))
        basis = jnp.vstack([basis, jnp.eye(count, basis.shape[1], dtype=basis.dtype)])
        return cls._with_residuals(basis, jnp.pad(images, ((0, count), (0, 0))), values, roots)

    @classmethod
    def _with_residuals(
        cls, basis: Array, images: Array, values: Array, roots: Array
    ) -> "Subspace":
        count = len(values)
        residuals = _extended(roots * images[:count]) - basis[:count] * values[:, None]
        # What lies within the basis is rounding, and no further step could remove it.
        residuals -= matmul(matmul(residuals, basis.conj().T), basis)
        return cls(basis, images, jnp.maximum(values, 0), residuals)

    def best(self) -> Inexact[Array, "k length"]:
        return self.basis[: len(self.values), -self.images.shape[1] :]

    def directions(self) -> Inexact[Array, "k extended"]:
        """Where to look next: the residuals, made orthonormal to the basis and to one another.

        Each round is a Cholesky QR, shifted as in Fukaya et al. (2020) while the rows are far from
        orthonormal. `qr` is slower, and OpenBLAS keeps a core spinning for 0.1 s after it.
        """
        count, eps = len(self.values), epsilon(self.values)
        eye = jnp.eye(count, dtype=self.values.dtype)

        def one_round(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            rows, _, rounds = state
            # Where a row is nothing but rounding, the added dimensions are sure to have room.
            spare = eps * noise((count, 3 * count), eye.dtype, rounds)
            rows = rows.at[:, : 3 * count].add(spare)
            rows -= matmul(matmul(rows, self.basis.conj().T), self.basis)
            gram = matmul(rows, rows.conj().T)
            gap = jnp.linalg.norm(gram - eye)
            shift = 16 * eps * count * jnp.minimum(gap, 1) ** 2
            return matmul(inverse_cholesky(gram + shift * eye), rows), gap, rounds + 1

        start = _unit(self.residuals), jnp.ones_like(self.values[0]), jnp.int32(0)
        return lax.while_loop(lambda s: (s[1] > 0.1) & (s[2] < _MOST_ROUNDS), one_round, start)[0]

    def including(
        self, directions: Array, images: Array, roots: Array, graded: bool = False
    ) -> "Subspace":
        """The Rayleigh–Ritz step, given S W^½ times the directions, and W^½.

        `graded` is for real eigenvalues that span many powers of ten.
        """
        count = len(self.values)
        basis, images = jnp.vstack([self.basis, directions]), jnp.vstack([self.images, images])
        matrix = _project_operator(basis, images, roots)
        values, vectors = graded_eigh(matrix, count) if graded else eigh(matrix)
        values, best = values[:count], vectors[:, :count]
        previous = jnp.eye(3 * count, count, dtype=best.dtype)
        moves = orthonormal_columns(jnp.hstack([best, previous]))[:, count:]
        basis, images = (matmul(jnp.hstack([best, moves]).T, a) for a in (basis, images))
        return self._with_residuals(basis, images, values, roots)


def orthonormalize_start(start: Inexact[Array, "k length"]) -> Inexact[Array, "k extended"]:
    """The first search directions, by classical Gram–Schmidt with reorthogonalisation (CGS2).

    Each row gets a small entry in an added dimension of its own, so the rows have full numerical
    rank, and two projections suffice.
    """
    count = len(start)
    rows = _extended(_unit(start))
    rows += 8 * epsilon(start) * jnp.eye(count, rows.shape[1], k=2 * count, dtype=rows.dtype)
    basis = rows[:0]
    for row in rows:
        for _ in range(2 if len(basis) else 0):
            row -= matmul(matmul(basis.conj(), row), basis)
        basis = jnp.vstack([basis, row / jnp.linalg.norm(row)])
    return basis


def _project_operator(basis: Array, images: Array, roots: Array) -> Array:
    """The Rayleigh quotient matrix of the rows of `basis`."""
    return matmul(basis[:, -len(roots) :].conj(), (roots * images).T)


def _unit(rows: Array) -> Array:
    rows = divide(rows, abs(rows).max(1, keepdims=True))  # Their squares could overflow.
    return divide(rows, jnp.linalg.norm(rows, axis=1, keepdims=True))


def _extended(vectors: Array) -> Array:
    return jnp.pad(vectors, ((0, 0), (3 * len(vectors), 0)))
