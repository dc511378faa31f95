"""A linear solver for operators that cost a pass over the shapes."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from .._base.loops import iterate
from .._base.matrices import divide, einsum, epsilon

_MEMORY = 16
_MAX_STEPS = 1_000


class _State(NamedTuple):
    solution: Array
    residual: Array
    directions: Array
    images: Array
    steps: Array
    gain: Array
    error: Array


def solve(
    operator: Callable[[Array], Array],
    target: Array,
    precondition: Callable[[Array], Array],
    mismatch: Array | float = 1.0,
) -> Array:
    """x with operator(x) = target, for an operator near the identity. NaN if that is singular.

    These are generalised conjugate residuals. Unlike conjugate gradients they need no symmetry,
    which points of weight zero break. A last step by `precondition` alone costs no pass, and
    shrinks the error by `mismatch`, which is how far that is from the true inverse.
    """
    eps = epsilon(target)
    scale = jnp.max(abs(target))
    target = divide(target, scale)
    length = jnp.linalg.norm(target)

    def step(state: _State, _: Array) -> _State:
        direction = precondition(state.residual)
        image = operator(direction)
        overlaps = einsum("mje,je->m", state.images, image)
        direction -= einsum("m,mje->je", overlaps, state.directions)
        image -= einsum("m,mje->je", overlaps, state.images)
        direction, image = (divide(v, jnp.linalg.norm(image)) for v in (direction, image))
        amount = jnp.sum(image * state.residual)
        solution, residual = state.solution + amount * direction, state.residual - amount * image
        slot = state.steps % _MEMORY
        history = state.directions.at[slot].set(direction), state.images.at[slot].set(image)
        # The images have length 1, so a long direction shows how far a residual can be magnified.
        gain = jnp.maximum(jnp.linalg.norm(direction) / 2, state.gain)
        error = divide(jnp.linalg.norm(residual), length) * mismatch * gain
        return _State(solution, residual, *history, state.steps + 1, gain, error)

    tol = 1e-10 if target.dtype == jnp.float64 else 2e-4
    empty = jnp.zeros((_MEMORY, *target.shape), target.dtype)
    start = _State(
        jnp.zeros_like(target), target, empty, empty, jnp.int32(0), jnp.ones_like(length), length
    )
    state, _ = iterate(step, start, tol, _MAX_STEPS)
    solution = state.solution + precondition(state.residual)
    regular = (state.error <= tol) & (jnp.linalg.norm(solution) * eps**0.5 <= length)
    return jnp.where(regular, solution * scale, jnp.nan)
