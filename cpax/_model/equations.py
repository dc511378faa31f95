"""The normal equations of a model's basis, for many shapes at once. Shapes are the last axis."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._base.decompositions import eigh, inverse_cholesky
from .._base.elimination import solve_definite
from .._base.matrices import add_all, einsum, epsilon, matmul, symmetric_entries

Solver = Callable[[Float[Array, " n"], Float[Array, "k r n"]], Float[Array, "k r n"]]


class Basis(NamedTuple):
    """The mean, a shift along each axis, and then the spreads."""

    vectors: Float[Array, "k d points"]
    # For each pair of vectors, their products at each point. Many masks then take one matrix
    # product. For pictures of a 3D model, there are products for each pair of axes.
    table: Float[Array, "pairs columns"] | None = None

    def tabled(self, is_projected: bool) -> "Basis":
        left, right = (self.vectors[rows].swapaxes(0, 1) for rows in np.triu_indices(len(self[0])))
        if not is_projected:
            return self._replace(table=add_all(left * right))
        pairs = symmetric_entries(3)[0]
        parts = [left[a] * right[b] + (a != b) * left[b] * right[a] for a, b in pairs]
        return self._replace(table=jnp.hstack(parts))

    def normal(self, weights: Array, axis: Float[Array, "3 n"] | None) -> Float[Array, "k k n"]:
        """Σⱼ wⱼ ⟨aⱼ, bⱼ⟩, without the parts along a camera's `axis`. Weights may be one row."""
        vectors = self.vectors
        count, dim = vectors.shape[:2]
        if axis is None:
            normal = self._of_whole(weights)
        else:
            metric = np.eye(3, dtype=axis.dtype)[..., None] - axis[:, None] * axis
            # No picture shows a shift along the axis, so that is held at 0.
            held = axis[:, None] * axis * weights.sum(axis=1)
            normal = self._of_seen(weights, metric).at[1 : 1 + dim, 1 : 1 + dim].add(held)
        eps, eye = epsilon(normal), np.eye(count, dtype=bool)[..., None]
        return jnp.where(eye, normal * (1 + 4 * eps) + eps**2, normal)

    def _of_whole(self, weights: Array) -> Array:
        if self.table is None:
            return einsum("nkdj,ldj->kln", self.vectors * weights[:, None, None], self.vectors)
        return self._from_table(weights)

    def _of_seen(self, weights: Array, metric: Array) -> Array:
        if self.table is not None:
            entries = (metric[a, b, :, None] for a, b in symmetric_entries(3)[0])
            return self._from_table(jnp.hstack([entry * weights for entry in entries]))
        if len(weights) < metric.shape[2]:
            parts = einsum("kaj,lbj->abkl", self.vectors * weights, self.vectors)[..., None]
            return add_all(
                (parts[a, b] + (a != b) * parts[b, a]) * metric[a, b]
                for a, b in symmetric_entries(3)[0]
            )
        seen = add_all(metric[b].T[:, None, :, None] * self.vectors[:, b, None] for b in range(3))
        seen *= weights[:, None, None]
        return einsum("nkdj,ldj->kln", seen, self.vectors)

    def _from_table(self, factors: Array) -> Array:
        assert self.table is not None
        return over_points(self.table, factors)[symmetric_entries(len(self.vectors))[1]]


def over_points(vectors: Float[Array, "*k j"], rows: Float[Array, "n j"]) -> Float[Array, "*k n"]:
    """Each vector's product with each row. XLA is slower if it may fold the transpose into that."""
    products = matmul(vectors.reshape(-1, rows.shape[1]), lax.optimization_barrier(rows.T))
    return products.reshape(*vectors.shape[:-1], len(rows))


def ridge_solver(normal: Float[Array, "k k #n"], num_poses: int, is_shared: bool) -> Solver:
    """A function of each shape's σ² and right sides. σ² adds to the diagonal at the spreads."""
    prior = (np.arange(len(normal)) >= num_poses).astype(normal.dtype)
    if not is_shared:
        ridge = np.diag(prior)[..., None]
        return lambda variances, sides: solve_definite(normal + ridge * variances, sides)

    # One basis makes both terms diagonal, so that a σ² of its own costs a shape next to nothing.
    typical, normal = 1e-3, normal[..., 0]
    inverse = inverse_cholesky(normal + jnp.diag(typical * prior))
    shares, vectors = eigh(matmul(inverse * (typical * prior), inverse.T))
    shares = jnp.clip(shares, 0, 1 - 4 * epsilon(shares))[:, None, None]
    vectors = matmul(inverse.T, vectors)

    def solve(variances: Array, sides: Array) -> Array:
        def divided(_: object, sides: Array) -> Array:
            scaled = _times(vectors.T, sides) / (1 - shares + shares * variances / typical)
            return _times(vectors, scaled)

        def times(x: Array) -> Array:
            return _times(normal, x) + variances * prior[:, None, None] * x

        return lax.custom_linear_solve(times, sides, divided, symmetric=True)

    return solve


def _times(matrix: Array, columns: Array) -> Array:
    return einsum("kl,lrn->krn", matrix, columns)
