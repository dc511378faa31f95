"""The transform families: what may map a source onto a target.

With centred points, `cross` is Σ w target sourceᵀ and `gram` is Σ w source sourceᵀ. They are tiny
matrices, `(rows, columns, *batch)`. In a fit, the source is the mean M and `cross` is DᵢᵀM. All
shapes share one `gram`, unless they have weights of their own.
"""

import abc
from typing import ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._base.checks import check_choice
from .._base.decompositions import eigh
from .._base.matrices import (
    add_all,
    between,
    complex_matrix,
    diagonal,
    divide,
    einsum,
    epsilon,
    generalized_inverse,
    identity_like,
    inner,
    matmul,
    nearest_rotation,
    of_unit_size,
    phase,
    product,
    total,
    trace,
)
from .._kernels.plan import Plan
from .._views.cameras import Cameras
from .._views.quadrature import Nodes, Smoothness

FamilyName = Literal["affine", "similarity", "rigid"]
# The paper's Y⁽²⁾ᵢ = E[AᵢᵀAᵢ] and Y⁽³⁾ᵢ = E[(PR)ᵀAᵢ], at the best Aᵢ of each view.
Y2Y3 = tuple[Float[Array, "e e n"], Float[Array, "d e n"]]


class Family(abc.ABC):
    mirrors: ClassVar[bool] = False
    scales: ClassVar[bool] = True

    @abc.abstractmethod
    def best(self, cross: Array, gram: Array) -> Array:
        """The A of this family that minimises Σ w |target − A source|²."""

    def is_linear(self, dim: int) -> bool:
        """Whether `best` is linear in `cross`. Procrustes analysis is then an eigenproblem."""
        return False

    def least_points(self, dim: int) -> int:
        """The number of points that settle a transform."""
        return dim

    def gauge(self, gram: Array) -> Array:
        """The part of a mean that A can undo. It is zero for round means of unit size."""
        return jnp.zeros_like(gram)

    def rescaled(self, aligned: Array, y2: Array) -> Array:
        """Step 2, `aligned` Y⁽²⁾⁻¹, times the Y⁽²⁾^½ that makes the mean of AᵀA the identity."""
        return aligned * jnp.sqrt(divide(1.0, y2[0, 0]))

    def integrals(self, cameras: Cameras, plan: Plan, cross: Array, gram: Array) -> Y2Y3:
        """The paper's Step 1, integrated over the views."""
        return self.integrals_by_node(cameras, plan, cross, gram)

    def integrals_by_node(self, cameras: Cameras, plan: Plan, cross: Array, gram: Array) -> Y2Y3:
        """`integrals`, by finding Aᵢ at every node. The number of points plays no part."""

        def on_run(nodes: Nodes, cross: Array, gram: Array) -> Y2Y3:
            @jax.checkpoint
            def sums(cross: Array, own: Array | None) -> Y2Y3:
                return self._node_sums(nodes, cross, gram[..., None] if own is None else own)

            chunks = plan.chunks(cross.shape[2], nodes.cameras.nbytes)
            return chunks.map(sums, cross, gram if gram.ndim == 3 else None, axis=2)

        assert cameras.rule is not None
        smoothness = self.smoothness(cameras, cross)
        return cameras.rule.sum(on_run, plan, smoothness, cross, gram)

    def smoothness(self, cameras: Cameras, cross: Array) -> Smoothness | None:
        return None

    def _node_sums(self, nodes: Nodes, cross: Array, gram: Array) -> Y2Y3:
        # Arrays are (shapes, nodes), one for each entry of a matrix, and so never transposed.
        (cameras, weights, _), (dim, axes) = nodes, map(range, cross.shape[:2])
        seen = [
            [add_all(cross[d, b, :, None] * cameras[:, a, d] for d in dim) for b in axes]
            for a in axes
        ]
        matrices = self.best(jnp.array(seen), gram[..., None])
        weighted = cameras * weights[:, None, None]
        y3 = [add_all(matmul(matrices[a, b], weighted[:, a]) for a in axes) for b in axes]
        y2 = matmul(product(matrices.swapaxes(0, 1), matrices), weights)
        return y2, jnp.moveaxis(jnp.array(y3), 2, 0)


@jax.tree_util.register_static
class Affine(Family):
    mirrors = True

    def best(self, cross: Array, gram: Array) -> Array:
        # Each axis is brought to one size first, lest a source that is only thin pass for flat.
        scales = lax.stop_gradient(jnp.sqrt(divide(1.0, diagonal(gram) + 1e-4 * trace(gram))))
        scales = scales[:, None] * scales
        return product(cross, generalized_inverse(gram * scales) * scales)

    def is_linear(self, dim: int) -> bool:
        return True

    def least_points(self, dim: int) -> int:
        return dim + 1

    def gauge(self, gram: Array) -> Array:
        return gram - identity_like(gram) / len(gram)

    def rescaled(self, aligned: Array, y2: Array) -> Array:
        values, vectors = eigh(y2)
        scales = jnp.sqrt(divide(1.0, values, 4 * epsilon(values) * values[0]))
        return matmul(aligned, matmul(vectors * scales, vectors.T))

    def integrals(self, cameras: Cameras, plan: Plan, cross: Array, gram: Array) -> Y2Y3:
        inverse = generalized_inverse(gram)
        y3 = between(cameras.metric, cross, inverse)
        moment = product(cross.swapaxes(0, 1), y3)
        if gram.ndim == 3:
            return product(inverse, moment), y3
        return einsum("cd,den->cen", inverse, moment), y3


@jax.tree_util.register_static
class Similarity(Family):
    def best(self, cross: Array, gram: Array) -> Array:
        if len(cross) == 2:  # Linear in `cross`, and so smooth where the scale passes through zero.
            turn = complex_matrix(trace(cross), cross[1, 0] - cross[0, 1])
            return turn * divide(1.0, trace(gram))
        rotation = nearest_rotation(cross)
        return rotation * divide(inner(rotation, cross), trace(gram))

    def is_linear(self, dim: int) -> bool:
        return dim == 2

    def gauge(self, gram: Array) -> Array:
        return trace(gram) - 1

    def integrals(self, cameras: Cameras, plan: Plan, cross: Array, gram: Array) -> Y2Y3:
        if len(gram) == 3:
            return self.integrals_by_node(cameras, plan, cross, gram)
        scale = divide(1.0, trace(gram))
        y3 = cameras.conformal_part(cross) * scale
        return identity_like(y3[:2]) * (scale * inner(cross, y3)), y3


@jax.tree_util.register_static
class Rigid(Family):
    scales = False

    def best(self, cross: Array, gram: Array) -> Array:
        return nearest_rotation(cross)

    def smoothness(self, cameras: Cameras, cross: Array) -> Smoothness | None:
        """The best turn is not unique at views 90° + asin(σ₂/σ₁) from the normal of DᵢᵀM."""
        if cross.shape[:2] != (3, 2):
            return None
        cross = of_unit_size(lax.stop_gradient(cross))
        normal, squares = jnp.cross(cross[:, 0], cross[:, 1], axis=0), inner(cross, cross)
        area = jnp.sqrt(total(normal**2))
        facing = divide(total(normal * jnp.cross(*cameras.central)[:, None]), area)
        # The worst shape decides. One that has collapsed is the same from every view.
        facing, roundness = (
            jnp.where(squares > 0, value, 1).min() for value in (facing, divide(2 * area, squares))
        )
        ratio = roundness / (1 + jnp.sqrt(jnp.maximum(1 - roundness**2, 0)))
        distance = jnp.arcsin(ratio) + jnp.arcsin(jnp.clip(facing, -1, 1))
        return Smoothness(distance, 0.0, 9.0 if cross.dtype == np.float64 else 3.5)

    def _node_sums(self, nodes: Nodes, cross: Array, gram: Array) -> Y2Y3:
        if len(gram) == 3:
            y3 = super()._node_sums(nodes, cross, gram)[1]
        else:  # With each turn as one complex number, a node costs a third.
            entries, forms = of_unit_size(cross).reshape(-1, cross.shape[2]).T, nodes.forms
            cos, sin = phase(*(matmul(entries, form) for form in forms))
            straight, turned = ((form * nodes.weights).T for form in forms)
            y3 = (matmul(cos, straight) + matmul(sin, turned)).T.reshape(cross.shape)
        square = y3[: len(gram)]
        return jnp.broadcast_to(nodes.weights.sum() * identity_like(square), square.shape), y3


FAMILIES = {"affine": Affine(), "similarity": Similarity(), "rigid": Rigid()}


def family_named(name: str) -> Family:
    check_choice("transform", name, FAMILIES)
    return FAMILIES[name]
