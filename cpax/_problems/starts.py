"""Means and vectors to start a solver on. `reference` is any one of the shapes."""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._base.centering import centered
from .._base.matrices import add_all, divide, generalized_inverse, inner, matmul
from .._base.noise import noise
from .._base.programs import jit
from .._views.cameras import Cameras

# Aligned shapes are close to rank 3, so with four real vectors a sweep gains about two digits.
_VECTORS = 4
# The alternations that a start is improved by, where a sample makes them cheap.
SAMPLE_STEPS = 4


@jit
def default(reference: Array, cameras: Cameras) -> Array:
    """The reference from the central view, sheared and roughened.

    The plain view would not do. A symmetric head has a saddle there, on which solvers stay.
    """
    return matmul(reference, cameras.central.T) + 0.3 * _blends(reference, len(cameras.central)).T


@jit
def usable(init: Array, reference: Array, shares: Array, cameras: Cameras) -> Array:
    """A user's start, unless it lacks a dimension, which no step would restore."""
    init = centered(init, shares)
    gram = matmul(init.T, shares[:, None] * init)
    rank = inner(generalized_inverse(gram), gram)
    return jnp.where(rank < len(gram) - 0.5, default(reference, cameras), init)


def roughened(mean: Array, size: Array) -> Array:
    """No step regains a direction that a sample lacks altogether, so each gets a little noise."""
    return mean + jnp.where(size > 0, size, 1) * 3e-3 * noise(mean.shape, mean.dtype)


@jit
def around(mean: Array, reference: Array, is_complex: bool) -> Array:
    """Vectors that nearly span a mean. One that is exactly a saddle would pass for converged."""
    rows = jnp.pad(divide(mean, abs(mean).mean()).T, ((0, _VECTORS - mean.shape[1]), (0, 0)))
    rows += 0.01 * _blends(reference, _VECTORS)
    return lax.complex(rows[::2], rows[1::2]) if is_complex else rows


@jit
def of_shape(
    shape: Array, reference: Array, shares: Array, cameras: Cameras, is_complex: bool
) -> Array:
    """The span of one shape's top eigenvectors. The last vector also strays outside the shape."""
    rows = shape.T - matmul(shares, shape)[:, None]
    if not is_complex:
        return jnp.vstack([rows, _blends(reference, _VECTORS - len(rows))])
    # On the shape's coordinates S is a 3×3 matrix, whose high powers project on the top vector.
    top = matrix = _of_unit_trace(matmul(cameras.hermitian, matmul(rows * shares, rows.T)))
    for _ in range(3):
        top = _of_unit_trace(matmul(top, top))
    mixes = noise((2, len(rows)), rows.dtype)
    second = matmul(matrix - matmul(top, matrix), mixes[1])
    vectors = matmul(jnp.stack([matmul(top, mixes[0]), second]), rows)
    return vectors + np.array([[0], [1e-3]], rows.dtype) * _blends(reference, 1)


def _of_unit_trace(matrix: Array) -> Array:
    return divide(matrix, jnp.trace(matrix).real)


def _blends(shape: Float[Array, "points d"], count: int) -> Float[Array, "count points"]:
    """Arbitrary blends of a shape's coordinates, with a little of every other direction."""
    length, dim = shape.shape
    numbers = noise((count, dim + length), shape.dtype)
    return add_all(numbers[:, a, None] * shape[:, a] for a in range(dim)) + 0.03 * numbers[:, dim:]
