"""A few huge meshes, condensed to as many shapes of a few points.

The energy sees the points only through the inner products of the shapes' coordinates. So r
coordinates in all can be swapped for any others with the same r×r Gram matrix. For few shapes that
pays, since a solver's own vectors would be larger than the data.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._base.centering import centered
from .._base.decompositions import eigh
from .._base.matrices import divide, matmul
from .._kernels.plan import Plan
from .._kernels.squares import gram
from .._sources.source import OnDevice
from .sets import ShapeSet


class Condensed(NamedTuple):
    """A small set, in the units of the one that it stands for, and a mean carried over to it."""

    shapes: ShapeSet
    mean: Float[Array, "few e"] | None
    planes: Float[Array, "r points"]
    sizes: Float[Array, " r"]

    @classmethod
    def of(cls, shapes: ShapeSet, mean: Float[Array, "points e"] | None) -> "Condensed":
        points, plan, shares = shapes.source.points, shapes.source.plan, shapes.point_shares
        count, length, dim = points.shape
        # A shape of weight 0 is flattened, since it may be large enough to round the others away.
        scales = (shapes.rows.shares > 0)[:, None, None] / shapes.unit
        planes = (centered(points, shares).swapaxes(1, 2) * scales).reshape(-1, length)
        planes = planes if mean is None else jnp.vstack([planes, centered(mean, shares).T])
        size = len(planes)
        factor = _gram_factor(planes, shares, plan) * size**0.5
        # Mirror images keep the small shapes centred. After them comes a point of weight 0 for each
        # coordinate, whose place in a mean tells how much of that coordinate went into it. It has
        # that coordinate's size, lest it be lost in the rounding of the others.
        sizes = abs(factor).max(0)
        columns = jnp.vstack([factor, -factor, jnp.diag(sizes)])
        shares = jnp.asarray(np.repeat([0.5, 0.5, 0], size) / size, factor.dtype)
        source = OnDevice(columns[:, : count * dim].reshape(-1, count, dim).swapaxes(0, 1), plan)
        reference, one = source.first(shapes.rows.shares)[0], jnp.ones_like(shapes.unit)
        small = ShapeSet(source, shapes.rows, shares, one, one, reference)
        return cls(small, None if mean is None else columns[:, count * dim :], planes, sizes)

    def expanded(self, blend: Float[Array, "few e"]) -> Float[Array, "points e"]:
        """A blend of the small shapes, such as their mean, as the same blend of the real ones."""
        amounts = divide(blend[-len(self.sizes) :].T, self.sizes)
        # Left alone, XLA folds the transpose into the product, which is then several times slower.
        return lax.optimization_barrier(matmul(amounts, self.planes)).T


def _gram_factor(planes: Array, shares: Array, plan: Plan) -> Float[Array, "r r"]:
    """R with RᵀR = F W Fᵀ, as accurate as F itself.

    A Gram matrix rounds thin directions by the square of the thick ones. So a first one only finds
    the axes, and a second measures along them, each to its own scale.
    """
    eye = jnp.eye(len(planes), dtype=planes.dtype)
    axes = eigh(gram(planes, shares, eye, plan))[1].T
    products = gram(planes, shares, axes, plan)
    sizes = jnp.sqrt(jnp.diag(products))
    values, vectors = eigh(divide(products, sizes[:, None] * sizes))
    return matmul(jnp.sqrt(jnp.maximum(values, 0))[:, None] * vectors.T * sizes, axes)
