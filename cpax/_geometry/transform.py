"""Affine maps of points, one or a batch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._base import checks, host
from .._base.matrices import add_all, determinant, divide, inner, nearest_rotation
from .._base.programs import jit
from .._base.staging import is_traced
from .._base.tensors import on_tensors_too


class Transform(NamedTuple):
    """The map x ↦ matrix · x + translation, or a batch of them.

    Example:
        >>> double = cpax.Transform(2 * np.eye(2, dtype="f"), np.ones(2, "f"))
        >>> (double @ double).apply([[0, 1]]).tolist()
        [[3.0, 7.0]]
    """

    matrix: Float[Array, "*batch d d"]
    translation: Float[Array, "*batch d"]

    @on_tensors_too
    @host.releases_inputs
    def apply(
        self, points: Float[ArrayLike, "*#batch points d"]
    ) -> Float[Array, "*batch points d"]:
        """Move points, one per row."""
        rows = checks.as_points("points", points, (self.matrix.shape[-1],))
        if self.is_wide and not is_traced(rows):
            return np.asarray(rows) @ self.matrix.swapaxes(-1, -2) + self.translation[..., None, :]
        return moved(self, host.rounded(rows, checks.float_type(rows)))

    @on_tensors_too
    @host.releases_inputs
    def inverse(self) -> "Transform":
        """The transform that undoes this one. It is not finite if the matrix is singular."""
        xp: Any = np if self.is_wide else jnp
        # Cramer's rule fuses, and a batched LAPACK call does not.
        rows = xp.moveaxis(self.matrix / abs(self.matrix).max((-2, -1), keepdims=True), -2, 0)
        if len(rows) == 2:
            columns = [
                rows[1, ..., ::-1] * xp.array([1, -1]),
                rows[0, ..., ::-1] * xp.array([-1, 1]),
            ]
        else:
            columns = [xp.cross(rows[i - 2], rows[i - 1]) for i in range(3)]
        determinant = (columns[0] * self.matrix[..., 0, :]).sum(-1)
        inverse = xp.stack(columns, axis=-1) / determinant[..., None, None]
        return Transform(inverse, -(inverse * self.translation[..., None, :]).sum(-1))

    @on_tensors_too
    @host.releases_inputs
    def __matmul__(self, other: "Transform") -> "Transform":
        """The transform that applies `other` first, and then this one. Batches broadcast."""
        if not isinstance(other, Transform):
            raise TypeError("@ joins two transforms. To move points, use `apply`")
        if (mine := self.matrix.shape[-1]) != (its := other.matrix.shape[-1]):
            raise ValueError(f"a {mine}D transform cannot follow a {its}D one")
        if (self.is_wide or other.is_wide) and not is_traced((self, other)):
            return _joined(*jax.tree.map(lambda array: np.asarray(array, float), (self, other)))
        return _joined_by_jax(self, other)

    @property
    @on_tensors_too
    @host.releases_inputs
    def scale(self) -> Float[Array, "*batch"]:
        """The factor on lengths. For an affine map, the geometric mean of its stretches."""
        return _scale(self.matrix)

    @property
    @on_tensors_too
    @host.releases_inputs
    def rotation(self) -> Float[Array, "*batch d d"]:
        """The proper rotation that is nearest to the matrix."""
        return _rotation(self.matrix)

    @property
    @on_tensors_too
    @host.releases_inputs
    def angles(self) -> Float[Array, "*batch 3"] | Float[Array, "*batch"]:
        """`rotation` in radians: in 3D the yaw, pitch and roll of `Domain`, and in 2D the roll."""
        return _angles(self.matrix)

    @property
    def is_wide(self) -> bool:
        """Whether this holds float64 NumPy arrays that JAX, as it is set, would round."""
        shift = self.translation
        return isinstance(shift, np.ndarray) and host.loses_digits(shift, checks.float_type(shift))


def _joined(second: Transform, first: Transform) -> Transform:
    columns = [second.matrix[..., k] for k in range(second.matrix.shape[-1])]
    matrix = add_all(c[..., None] * first.matrix[..., None, k, :] for k, c in enumerate(columns))
    shift = add_all(c * first.translation[..., k, None] for k, c in enumerate(columns))
    return Transform(matrix, shift + second.translation)


_joined_by_jax = jit(_joined)


def _in_front(matrix: Array) -> Array:
    return jnp.moveaxis(matrix.astype(checks.float_type(matrix)), (-2, -1), (0, 1))


@jit
def _scale(matrix: Array) -> Array:
    matrix = _in_front(matrix)
    unit = lax.stop_gradient(inner(matrix, jnp.sign(matrix)))  # Lest the determinant overflow.
    volume = abs(determinant(divide(matrix, unit)))
    return jnp.where(volume == 0, 0, unit * jnp.where(volume == 0, 1, volume) ** (1 / len(matrix)))


@jit
def _rotation(matrix: Array) -> Array:
    return jnp.moveaxis(nearest_rotation(_in_front(matrix)), (0, 1), (-2, -1))


@jit
def _angles(matrix: Array) -> Array:
    turn = nearest_rotation(_in_front(matrix))
    if len(turn) == 2:
        return jnp.arctan2(turn[1, 0], turn[0, 0])
    # Undoing the yaw before reading the others keeps the three consistent at a pitch of ±90°.
    yaw = jnp.arctan2(-turn[2, 0], turn[2, 2])
    cos, sin = jnp.cos(yaw), jnp.sin(yaw)
    across = cos * turn[:, 0] + sin * turn[:, 2]
    pitch = jnp.arctan2(turn[2, 1], cos * turn[2, 2] - sin * turn[2, 0])
    return jnp.stack([yaw, pitch, jnp.arctan2(across[1], across[0])], axis=-1)


@jit
def moved(transform: Transform, points: Array) -> Array:
    columns = range(points.shape[-1])
    terms = (points[..., k, None] * transform.matrix[..., None, :, k] for k in columns)
    return add_all(terms) + transform.translation[..., None, :]
