"""Turning many shapes at once: where to start, and each step from there.

A step moves the points to Σₚ rₚ Tₚ x, where T₀ is the identity and the others are the spins.
The sum of squares is then a quadratic form in r.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._base.matrices import (
    complex_matrix,
    einsum,
    epsilon,
    generalized_inverse,
    identity_like,
    nearest_rotation,
    product,
    total,
    trace,
)

TERMS = {
    2: np.array([np.eye(2), [[0, -1], [1, 0]]]),
    3: np.array([np.eye(3), *np.cross(np.eye(3)[:, None], np.eye(3))]),
}


def start(cross: Float[Array, "e d n"], gram: Float[Array, "d d n"]) -> Float[Array, "d d n"]:
    """The turn of a mean with that Gram matrix, from its products with the points.

    For a picture of it that is the turn nearest to the best affine camera, which tells left from
    right by how the mean's depth shows.
    """
    if len(cross) < len(gram):
        cross = jnp.pad(product(cross, generalized_inverse(gram)), ((0, 1), (0, 0), (0, 0)))
    return nearest_rotation(lax.stop_gradient(cross))


def exact_step(form: Float[Array, "2 2 n"]) -> tuple[Float[Array, "2 n"], Float[Array, "2 2 n"]]:
    """In 2D, r is (cos θ, sin θ), at best the form's lesser axis. Also gives its turn."""
    (xx, xy), (_, yy) = -form
    angle = jnp.arctan2(2 * xy, jnp.where((xx == yy) & (xy == 0), 1, xx - yy)) / 2
    factors = jnp.stack([jnp.cos(angle), jnp.sin(angle)])
    return factors, complex_matrix(*factors)


def newton_step(form: Float[Array, "p p n"], squares: Array) -> tuple[Array, Array]:
    """The best r that starts with 1, and its turn, for points with that sum of squares."""
    spins, costs = TERMS[2 if len(form) == 2 else 3][1:].astype(form.dtype), form[1:, 1:]
    # Where the points leave a turn open, it stays as it is.
    inverse = generalized_inverse(costs + 32 * epsilon(form) * squares * identity_like(costs))
    angles = -total(inverse * form[1:, :1])
    # Cayley's formula gives a rotation, and never one of over half a turn.
    half = einsum("sab,sn->abn", spins, angles) / 2
    square = product(half, half)
    turn = identity_like(half) + 2 * (half + square) / (1 - trace(square) / 2)
    return jnp.pad(angles, ((1, 0), (0, 0)), constant_values=1), turn
