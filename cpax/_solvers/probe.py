"""Making sure that the eigenvectors which LOBPCG has found are the leading ones.

Small residuals show only that they are eigenvectors: a start can lack the leading ones altogether.
Usually the trace that is left over is too small to hide a larger eigenvalue. Where it is not, the
last search direction becomes a power iteration from a random vector, outside the search space.

That vector's part along a larger eigenvector begins near 1/√length. At each step it grows by at
least λ / growth, where λ is the least wanted eigenvalue and growth is that of the whole vector.
Since it cannot pass 1, a few steps of little growth show that there is no such eigenvector.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Inexact, Int

from .._base.matrices import divide, epsilon, matmul
from .._base.noise import noise
from .lobpcg import Subspace

# The chance of missing a larger eigenvector at which the search ends.
_RISK = 1e-3
# Among many ties the vector grows as fast as the wanted ones. This cap ends the search there too.
_MOST_GROWTH = 0.7
# If the wanted eigenvalues rise by this factor, the vector has been spent on what raised them.
_RISE = 1.01


class Probe(NamedTuple):
    vector: Inexact[Array, " length"]
    risk: Float[Array, ""]  # Zero where the trace rules out a larger eigenvalue.
    wanted: Float[Array, ""]  # The sum of the wanted eigenvalues at the last step.
    steps: Int[Array, ""]

    @classmethod
    def idle(cls, subspace: Subspace) -> "Probe":
        zero = jnp.zeros_like(subspace.values[0])
        return cls(jnp.zeros_like(subspace.images[0]), zero, zero, jnp.int32(0))

    @property
    def is_searching(self) -> Bool[Array, ""]:
        return self.risk > _RISK

    def steering(self, subspace: Subspace) -> Subspace:
        """The subspace, set to look along the probe in place of its last residual."""
        last = jnp.pad(self.vector, (subspace.basis.shape[1] - len(self.vector), 0))
        last = jnp.where(self.is_searching, last, subspace.residuals[-1])
        return subspace._replace(residuals=subspace.residuals.at[-1].set(last))

    def after(self, subspace: Subspace, image: Array, trace: Array, rank: int) -> "Probe":
        """The probe after a step, in which the last search direction had this image."""
        values, length = divide(subspace.values, trace), len(image)
        image, basis = divide(image, trace), subspace.basis[:, -length:]
        image -= matmul(matmul(basis.conj(), image), basis)
        growth = jnp.fmin(jnp.linalg.norm(image) / values[rank - 1], _MOST_GROWTH)

        wanted = values[:rank].sum()
        is_spent = (self.steps == 0) | (wanted > _RISE * self.wanted)
        vector = jnp.where(is_spent, noise((length,), values.dtype, self.steps + 1), image)
        risk = jnp.where(is_spent, length**0.5, self.risk * growth)
        has_room = _most_unwanted(subspace, trace, rank) > values[rank - 1] + 64 * epsilon(values)
        return Probe(vector, jnp.where(has_room & (trace > 0), risk, 0), wanted, self.steps + 1)


def _most_unwanted(subspace: Subspace, trace: Array, rank: int) -> Array:
    """A bound on the operator outside the wanted vectors, as a share of its trace.

    A large eigenvector may lie partly in the block's other vectors and partly in what the trace
    leaves over. Their residuals couple the two, as in a 2×2 matrix.
    """
    values = divide(subspace.values, trace)
    inside, leftover = values[rank], 1 - values.sum()
    coupling = jnp.linalg.norm(divide(subspace.residuals[rank:], trace))
    return (inside + leftover) / 2 + jnp.hypot((inside - leftover) / 2, coupling)
