"""Numbers that look random, and are the same in every call."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array


def noise(shape: tuple[int, ...], dtype: np.dtype, draw: Array | int = 0) -> Array:
    """Uniform in [-1, 1], and new for each `draw`. This compiles faster than `jax.random`."""
    size = math.prod(shape)
    bits = jnp.arange(1, size + 1, dtype=jnp.uint32).reshape(shape) + jnp.uint32(draw) * size
    return scrambled(bits).astype(dtype) / 2.0**31 - 1


def scrambled(bits: Array) -> Array:
    """A one-to-one map of 32-bit integers, under which neighbours look unrelated."""
    for _ in range(3):
        bits = (bits ^ (bits >> 15)) * np.uint32(0x9E3779B1)
    return bits
