"""How far to trust each point, given its distance from a fit."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base.matrices import divide, matmul
from .._base.staging import namespace

# No point loses its say for lying within a few times this share of the shape's size.
_LEAST_DISTANCE = 0.02
# A least-squares fit whose RMS residual exceeds this share of the shape's size may have followed
# outliers, and restarts.
_MAX_RMS_RESIDUAL = 0.07
# The first rounds keep every point within this share of the size, and give the rest no weight. A
# smooth weight would let a group of outliers pull the fit towards itself, round by round.
_MAX_INLIER_RESIDUAL, _LAST_TRIMMED_ROUND = 0.5, 3
# A restart is undone if it multiplies the median residual by more than this, as on clean profiles.
_MAX_MEDIAN_RATIO = 1.03


class Candidate(NamedTuple):
    """A fit, and the weights for its next round. Shapes are on the last axis of every array."""

    fit: Any
    weights: Float[Array, "points n"]
    median: Float[Array, " n"]  # Of the squared residuals.


def select_candidate(
    fit: Any, squares: Array, weights: Array, restart: Candidate, saved: Candidate, index: Array
) -> tuple[Candidate, Candidate]:
    """What round `index` of IRLS continues from, and the least-squares candidate to keep.

    Round 0 is least squares. If its residuals are large, round 1 takes `restart`. After the trimmed
    rounds, that is undone if it has raised the median residual. `squares` are the squared
    residuals of `fit`, `(n, points)`, in its `unit`, which is the RMS radius.
    """

    def select(condition: Array, chosen: Candidate, other: Candidate) -> Candidate:
        return jax.tree.map(partial(jnp.where, condition), chosen, other)

    median = estimate_median(squares, weights != 0)
    is_kept = squares < jnp.maximum(4 * median[:, None], _MAX_INLIER_RESIDUAL**2)
    is_trimmed = (index > 1) & (index <= _LAST_TRIMMED_ROUND)
    factors = jnp.where(is_trimmed, is_kept, _compute_weights(squares, median))
    median *= fit.unit**2  # Outliers inflate a fit's unit, so candidates compare without it.
    current = Candidate(fit, (weights * jnp.where(index == 0, 1, factors)).T, median)
    excess = matmul(weights * (squares - _MAX_RMS_RESIDUAL**2), jnp.ones_like(squares[0]))
    restarts = (index == 1) & (excess > 0)
    saved = select(index == 1, current._replace(median=jnp.where(restarts, median, jnp.inf)), saved)
    reverts = (index == _LAST_TRIMMED_ROUND + 1) & (median > _MAX_MEDIAN_RATIO**2 * saved.median)
    return select(restarts, restart, select(reverts, saved, current)), saved


def _compute_weights(squares: Any, median: Any) -> Any:
    """1 / (1 + (d / 4m)⁶) for the squared residuals d² and their median m².

    This stays near 1 up to 3m. The largest residuals are often those of good points at the edge,
    which say the most about a missing part.
    """
    near = 1 / (1 + squares / (16 * median[:, None]))  # So that no power overflows.
    return near**3 / (near**3 + (1 - near) ** 3)


def estimate_median(squares: Any, is_known: Any) -> Any:
    """For each row, the m² at which d² / (d² + m²) averages a half over the known points.

    Unlike the median, that is smooth and needs no sorting.
    """
    xp, least = namespace(squares), _LEAST_DISTANCE**2
    ones = xp.ones(squares.shape[1], squares.dtype)
    shares = divide(is_known * ones, matmul(is_known * ones, ones)[..., None])
    padded = squares + least
    middle = xp.exp(matmul(shares * xp.log(padded), ones))
    for _ in range(2):  # For Gaussian noise the odds go as about m^(-4/3), which this undoes.
        above = matmul(shares * padded / (padded + middle[:, None]), ones)
        middle = middle * (above / (1 - above)) ** 1.5
    return xp.maximum(middle, least)  # A shape may have no point at all.


def distrusted(distances: np.ndarray) -> np.ndarray:
    """Which points lose most of their say. A NaN is a missing point."""
    squares = np.nan_to_num(distances) ** 2
    return _compute_weights(squares, estimate_median(squares, ~np.isnan(distances))) < 0.5
