"""One Euler angle: its rotations, and integration and sampling over its range.

The rotations and the rules take NumPy arrays too, so that known bounds need no compiling.
"""

from collections.abc import Sequence
from functools import cache, reduce
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .._base.matrices import add_all, divide, epsilon
from .._base.staging import namespace

# A range of up to a full turn meets at most two kinks of the weight |cos|.
MAX_PIECES = 3


def euler_rotation(axes: str, angles: Sequence[Any]) -> Array:
    """Right-handed turns about fixed axes such as "yx", one after the other (Rodrigues)."""

    def turn(axis: str, angle: Array) -> Array:
        unit = np.eye(3, dtype=angle.dtype)["xyz".index(axis)]
        along, across = np.outer(unit, unit), np.cross(np.eye(3, dtype=angle.dtype), unit)
        xp = namespace(angle)
        waves = xp.cos(angle), xp.sin(angle)
        # JAX 0.12 would otherwise take them anew for each entry, and for each point of an image.
        cos, sin = waves if xp is np else lax.optimization_barrier(waves)
        return along - (across @ across) * cos[..., None, None] + across * sin[..., None, None]

    def times(a: Array, b: Array) -> Array:  # Elementwise, so that the whole is one kernel.
        return add_all(a[..., :, k, None] * b[..., None, k, :] for k in range(3))

    return reduce(times, map(turn, axes[::-1], angles[::-1]))


def count_pieces(low: float, high: float) -> int:
    """The number of smooth stretches of |cos| in a range."""
    first, last = np.floor(low / np.pi + 0.5 + 1e-12), np.ceil(high / np.pi - 0.5 - 1e-12)
    return int(np.clip(last - first + 1, 1, MAX_PIECES))


@cache
def legendre(order: int) -> np.ndarray:
    """Two rows: the Gauss–Legendre nodes in [-1, 1], and weights that sum to 1."""
    return np.array(np.polynomial.legendre.leggauss(order)) * np.array([[1], [0.5]])


def flat_rule(low: Any, high: Any, standard: Any) -> tuple[Array, Array]:
    """A rule such as `legendre` gives, moved to a range."""
    nodes, weights = standard.astype(low.dtype)
    return (low + high) / 2 + (high - low) / 2 * nodes, weights


def cosine_rule(low: Any, high: Any, standard: Any, pieces: int) -> tuple[Array, Array]:
    """Nodes and weights for the mean of |cos θ| f(θ), with a copy of a rule between any two kinks.

    Pieces that the range does not need come last, and have no weight.
    """
    width, xp = high - low, namespace(low)
    turns = xp.floor(low / np.pi + 0.5 + 8 * epsilon(low))
    kinks = (turns + 0.5 + xp.arange(pieces - 1, dtype=low.dtype)) * np.pi
    # Cuts are fractions of the range, so that one of width zero still has all of its weight.
    cuts = xp.where(kinks < high, divide(kinks - low, width), 1)
    cuts = xp.concatenate([xp.zeros(1, low.dtype), cuts, xp.ones(1, low.dtype)])[:, None]
    places, weights = flat_rule(cuts[:-1], cuts[1:], standard)
    nodes, weights = (low + width * places).ravel(), (xp.diff(cuts, axis=0) * weights).ravel()
    density = abs(xp.cos(nodes))
    at_pole = density.max() < 8 * epsilon(low)
    return nodes, weights * xp.where(at_pole, epsilon(low) ** 2, density)


def cosine_quantile(low: Array, high: Array, fraction: Array) -> Array:
    """The angle below which lies the given fraction of a range's weight |cos θ|."""

    def integral(angle: Array) -> Array:
        turns = jnp.round(angle / np.pi)
        return 2 * turns + jnp.sin(angle - turns * np.pi)

    value = integral(low) + fraction * (integral(high) - integral(low))
    turns = jnp.round(value / 2)
    # The arcsine has no derivative at a pole, and cannot resolve a range that is all but a point.
    sine = value - 2 * turns
    flat = (abs(sine) >= 1) | (integral(high) - integral(low) < 64 * epsilon(low))
    angle = turns * np.pi + jnp.arcsin(jnp.where(flat, 0, sine))
    pole = turns * np.pi + jnp.sign(sine) * np.pi / 2
    narrow = high - low < 1
    return jnp.where(flat, jnp.where(narrow, low + fraction * (high - low), pole), angle)
