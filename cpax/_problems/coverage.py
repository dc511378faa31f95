"""Which points the shapes of an incomplete set have, and whether they settle one mean.

They do if they link up. The fullest shape places its points. Any shape that has enough placed
points to be aligned by them then places its others, until all are placed.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float

from .._base.loops import iterate
from .._base.matrices import divide, heaviest_of_each, matmul
from .._base.programs import jit
from .._sources.source import OnDevice, Rows, Source


def survey(source: Source, shape_weights: Array | None) -> tuple[Bool[Array, " n"], Array]:
    """Which of the shapes of positive weight have the most points, and each one's heaviest."""
    counts, anchors = source.only_weights().map(_counts_and_anchors)
    return _is_fullest(counts, shape_weights), anchors


def mean_weights(source: Source, rows: Rows) -> Float[Array, " points"]:
    """Each point's mean weight. An invalid one gives NaN."""
    return source.only_weights().sum(_mean_weights, rows, None)


def typical_weights(source: Source, rows: Rows, means: Array) -> Float[Array, " points"]:
    """Each point's weight where it is present, which for a mask is 1: mean w² / mean w."""
    return source.only_weights().sum(_mean_weights, rows, means)


class _Links(NamedTuple):
    is_placed: Bool[Array, " points"]
    is_sound: Any  # Whether every shape has enough points.
    error: Any  # 1 while another round may place more.


def links_up(source: Source, rows: Rows, start: Array, least: int) -> Bool[Array, ""]:
    """Whether all shapes have `least` points, and all points get placed from those of `start`."""
    if not source.on_host:
        source, rows = lax.stop_gradient((source, rows))

    def step(state: _Links, _: Any) -> _Links:
        counts = source.only_weights().sum(_placements, rows, state.is_placed, least)
        return _advanced(state, *counts)

    first = _Links(start, np.True_, np.int32(1))
    return _verdict(iterate(step, first, 0, len(start), source.on_host)[0])


def _counts_and_anchors(part: OnDevice) -> tuple[Array, Array]:
    has = (part.weights > 0).astype(jnp.float32)
    return matmul(has, jnp.ones_like(has[0])), heaviest_of_each(part.weights)


@jit
def _is_fullest(counts: Array, shape_weights: Array | None) -> Array:
    counts = counts if shape_weights is None else jnp.where(shape_weights > 0, counts, -1)
    return counts == counts.max()


def _mean_weights(part: OnDevice, rows: Rows, means: Array | None) -> Array:
    weights = part.weights.astype(rows.shares.dtype)
    weights = jnp.where(weights > 0, weights, jnp.where(weights == 0, 0, jnp.nan))
    return matmul(rows.shares, weights if means is None else weights * divide(weights, means))


def _placements(part: OnDevice, rows: Rows, is_placed: Array, least: int) -> tuple[Array, Array]:
    """For each point, the number of shapes that place it. And how many have too few points."""
    has, counts = (part.weights > 0).astype(jnp.float32), rows.shares > 0
    is_linked = counts & (matmul(has, is_placed.astype(has.dtype)) >= least)
    is_short = counts & (matmul(has, jnp.ones_like(has[0])) < least)
    return matmul(is_linked.astype(has.dtype), has), is_short.sum(dtype=has.dtype)


@jit
def _advanced(state: _Links, placements: Array, short: Array) -> _Links:
    is_placed = state.is_placed | (placements > 0)
    goes_on = jnp.any(is_placed != state.is_placed) & ~is_placed.all()
    return _Links(is_placed, short == 0, goes_on.astype(jnp.int32))


@jit
def _verdict(state: _Links) -> Array:
    return state.is_sound & state.is_placed.all()
