"""Which shapes of a set share the pose and the scale of most of them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._base.centering import centered_planes
from .._base.matrices import add_all, divide, matmul
from .._base.staging import namespace
from .._base.summation import sums

# A shape may be this many times as far from the typical one, or as large, as the median shape.
_TIMES_MEDIAN = 3
# It may always be this far, at unit size. That is a turn of about 20°.
_NEAR = 0.3


class Majority(NamedTuple):
    """A typical shape, centred and of unit size, and how far others may be from it as they lie.

    A distance at unit size, with no turn allowed, is large for a turned, a mirrored and a broken
    shape alike. Where poses are scattered it is large for all, and so none is left out.
    """

    typical: Float[Array, "points d"]
    most_distance: Float[Array, ""]
    most_size: Float[Array, ""]

    @classmethod
    def of(cls, shapes: Any, shares: Any, point_shares: Any) -> "Majority":
        """From a sample of centred shapes, in JAX or in NumPy."""
        xp = namespace(shapes)
        rows = (shapes * xp.sqrt(point_shares)[:, None]).reshape(len(shapes), -1)
        sizes = xp.linalg.norm(rows, axis=1)
        rows = divide(rows, sizes[:, None])
        distances, shares = _distance(matmul(rows, rows.T)), shares * (sizes > 0)
        medoid = xp.argmin(xp.where(shares > 0, matmul(distances, shares), np.inf))
        most_distance = xp.maximum(_TIMES_MEDIAN * _median(distances[medoid], shares), _NEAR)
        typical = divide(shapes[medoid], sizes[medoid])
        return cls(typical, most_distance, _TIMES_MEDIAN * _median(sizes, shares))

    def includes(
        self, points: Float[Array, "n points d"], point_shares: Array
    ) -> Bool[Array, " n"]:
        """A shape that is not finite is included, so that it is not passed over in silence."""
        planes, _ = centered_planes(points, point_shares)
        squares = add_all(plane * plane for plane in planes)
        products = add_all(plane * axis for plane, axis in zip(planes, self.typical.T, strict=True))
        squares, products = sums([point_shares * squares, point_shares * products])
        return self.admits(jnp.sqrt(squares), products)

    def admits(self, sizes: Any, products: Any) -> Any:
        """`includes`, given each centred shape's size and its inner product with `typical`."""
        is_far = _distance(divide(products, sizes)) > self.most_distance
        return ~(is_far | (sizes > self.most_size)) | (self.most_size == 0)


def _distance(cosine: Array) -> Array:
    return namespace(cosine).maximum(2 - 2 * cosine, 0) ** 0.5


def _median(values: Array, shares: Array) -> Array:
    """The least value with half of the weight at or under it. Comparing all pairs needs no sort."""
    below = matmul((values[:, None] >= values).astype(shares.dtype), shares)
    return namespace(values).where(below >= 0.4999 * shares.sum(), values, np.inf).min()
