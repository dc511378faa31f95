"""The eigendecomposition of a tiny Hermitian matrix in a fixed number of steps.

On a GPU this is one kernel for each sweep, and avoids the latency of cuSOLVER.
"""

from itertools import combinations

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Inexact

from .matrices import divide


def jacobi_eigh(matrix: Inexact[Array, "k k"]) -> tuple[Float[Array, " k"], Inexact[Array, "k k"]]:
    """The eigenvalues, largest first, and the eigenvectors as columns, for k of at most 4.

    This is the cyclic Jacobi method with a fixed number of sweeps. It converges quadratically.
    """
    size = len(matrix)
    num_sweeps = 1 if size == 2 else 5 if jnp.finfo(matrix.dtype).bits == 32 else 7
    state = jnp.vstack([(matrix + matrix.conj().T) / 2, jnp.eye(size, dtype=matrix.dtype)])
    state = lax.scan(lambda s, _: (_run_sweep(s), None), state, length=num_sweeps)[0]
    values, vectors = jnp.diag(state[:size]).real, state[size:]
    # A stable sort by counting, which fuses with its neighbours.
    is_earlier = np.tri(size, k=-1, dtype=bool)
    ranks = jnp.where(is_earlier, values >= values[:, None], values > values[:, None]).sum(1)
    permutation = ranks == np.arange(size)[:, None]
    return (permutation * values).sum(1), (vectors[:, None] * permutation).sum(2)


def _run_sweep(state: Inexact[Array, "2k k"]) -> Inexact[Array, "2k k"]:
    """One rotation for each off-diagonal pair of a matrix that is stacked on its eigenvectors."""
    size = state.shape[1]
    entries = [list(row) for row in lax.optimization_barrier(state)]
    for p, q in combinations(range(size), 2):
        coupling, gap = entries[p][q], (entries[q][q] - entries[p][p]).real / 2
        denominator = abs(gap) + jnp.hypot(gap, abs(coupling))
        tangent = divide(jnp.where(gap < 0, -coupling, coupling), denominator)
        cos = lax.rsqrt(1 + abs(tangent) ** 2)
        sin, shift = cos * tangent, (tangent.conj() * coupling).real
        half_tangent = sin / (1 + cos)  # Rutishauser's update rounds less than one by the cosine.
        for index, row in enumerate(entries):
            if index not in (p, q):
                row[p], row[q] = (
                    row[p] - sin.conj() * (row[q] + half_tangent * row[p]),
                    row[q] + sin * (row[p] - half_tangent.conj() * row[q]),
                )
                if index < size:
                    entries[p][index], entries[q][index] = row[p].conj(), row[q].conj()
        entries[p][p], entries[q][q] = entries[p][p] - shift, entries[q][q] + shift
        entries[p][q] = entries[q][p] = jnp.zeros_like(coupling)
    return jnp.stack([entry for row in entries for entry in row]).reshape(state.shape)
