"""The restart of a robust fit: the points that agree with the best similarity of a minimal sample.

This is RANSAC (Fischler and Bolles, 1981) with fixed samples and the Geman–McClure cost. Unlike
least squares, it does not follow a group of points that are wrong together.
"""

from operator import mul
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from .._base.matrices import add_all, heaviest_of_each, matmul, product
from . import outliers
from .equations import Basis

# This many of a shape's known points score the hypotheses. Each is also the origin of one sample.
_NUM_SCORED = 32
# The offsets, among those points, of the members of a sample. Distant indices give long baselines.
_SAMPLE_OFFSETS = 0, 11, 17
# In RMS radii of the mean: the residual at which a point costs half as much as a gross outlier, and
# the bandwidth of the estimate of the points' density.
_COST_SCALE, _BANDWIDTH = 0.08, 0.6
_MAX_DENSITY_POINTS = 128
# A profile is unlike the mean. So each sample is also tried at this score of the first mode, or at
# its negative.
_MODE_SCORE = 0.9
# Half of fewer points would not determine a fit, so only those beyond this residual are left out.
_MIN_POINTS_TO_HALVE, _GROSS_RESIDUAL = 20, 3.0


class _Hypotheses(NamedTuple):
    """Each says that matrix · (point − source) + target is the mean, moved by score × mode."""

    matrix: Float[Array, "e e n h"]
    source: Float[Array, "e n h"]
    target: Float[Array, "e #n h"]
    score: Float[Array, "#n h"]


def select_inliers(
    points: Float[Array, "n points e"], is_known: Bool[Array, "#n points"], basis: Basis
) -> Bool[Array, "n points"]:
    """The better half of each shape's known points, or of a few points all but gross outliers."""
    points, vectors = lax.stop_gradient((points, basis.vectors))
    dim = points.shape[2]
    first_mode = vectors[1 + vectors.shape[1] :][:1].sum(0)  # A model may have no modes.
    arrays = jnp.moveaxis(points, 2, 0), vectors[0, :dim, None], first_mode[:dim, None]
    indices = _sample_systematically(is_known * _compute_spacing(vectors[0, :dim]))
    scored = [jnp.take_along_axis(array, indices[None], 2, mode="clip") for array in arrays]

    hypotheses = lax.optimization_barrier(_make_hypotheses(*scored))
    support = 1 / (_compute_residuals(hypotheses, *scored) + _COST_SCALE**2)
    best = heaviest_of_each(matmul(support, np.ones(_NUM_SCORED, support.dtype)))
    is_best = best[:, None] == np.arange(2 * _NUM_SCORED)
    winner = jax.tree.map(lambda a: jnp.where(is_best, a, 0).sum(-1, keepdims=True), hypotheses)

    squares = _compute_residuals(winner, *arrays)[:, 0]
    median = outliers.estimate_median(squares, is_known)[:, None]
    is_sparse = is_known.sum(1, keepdims=True) < _MIN_POINTS_TO_HALVE
    limit = jnp.where(is_sparse, jnp.maximum(16 * median, _GROSS_RESIDUAL**2), median)
    return is_known & (squares <= limit)


def _make_hypotheses(points: Array, mean: Array, mode: Array) -> _Hypotheses:
    """Two for each of the scored points. The arguments have shape `(e, #n, scored)`."""
    signs = np.r_[np.zeros(_NUM_SCORED), np.resize([1, -1], _NUM_SCORED)]
    score = jnp.asarray(_MODE_SCORE * signs[None], points.dtype)
    members = [(np.arange(2 * _NUM_SCORED) + i) % _NUM_SCORED for i in _SAMPLE_OFFSETS[: len(mean)]]
    source, axes, length = _compute_frame([points[..., index] for index in members])
    target, model_axes, model_length = _compute_frame(
        [mean[..., index] + score * mode[..., index] for index in members]
    )
    matrix = product(model_axes.swapaxes(0, 1), axes) * (model_length / length)
    return _Hypotheses(matrix, source, target, score)


def _compute_residuals(
    hypotheses: _Hypotheses, points: Array, mean: Array, mode: Array
) -> Float[Array, "n h points"]:
    """Squared residuals in the mean's frame. The points have shape `(e, #n, points)`."""
    matrix, source, target, score = (array[..., None] for array in hypotheses)
    offsets = [plane[:, None] - origin for plane, origin in zip(points, source, strict=True)]
    squares = add_all(
        (add_all(map(mul, row, offsets)) + shift - m[:, None] - score * v[:, None]) ** 2
        for row, shift, m, v in zip(matrix, target, mean, mode, strict=True)
    )
    # A degenerate sample gives NaN or infinity, and so a hypothesis that no point agrees with.
    return jnp.fmin(squares, 1e12)


def _compute_spacing(mean: Float[Array, "d points"]) -> Float[Array, " points"]:
    """1/√density. A dense group of points, such as the lips, would otherwise outvote the rest."""
    references = mean[:, :: -(-mean.shape[1] // _MAX_DENSITY_POINTS)]
    squares = add_all((mean[:, :, None] - references[:, None]) ** 2)
    return lax.rsqrt(jnp.sum(1 / (1 + squares / _BANDWIDTH**2) ** 2, axis=1))


def _sample_systematically(weights: Float[Array, "n points"]) -> Int[Array, "n scored"]:
    """For each row, the indices at evenly spaced quantiles of its cumulative weight."""
    totals = jnp.cumsum(weights, axis=1)
    quantiles = totals[:, -1:] * ((np.arange(_NUM_SCORED, dtype=np.float32) + 0.5) / _NUM_SCORED)
    is_before = (totals[:, None] <= quantiles[..., None]).astype(np.float32)
    return matmul(is_before, np.ones(totals.shape[1], np.float32)).astype(np.int32)


def _compute_frame(sample: list[Array]) -> tuple[Array, Array, Array]:
    """The origin, the right-handed axes and the length that a sample's first edge defines."""
    origin, *others = sample
    scale = add_all(abs(others[0] - origin))  # Dividing by this keeps the squares within range.
    edges = [(point - origin) / scale for point in others]
    length = jnp.sqrt(add_all(edges[0] ** 2))
    first = edges[0] / length
    if len(sample) == 2:
        axes = [first, jnp.stack([-first[1], first[0]])]
    else:
        normal = jnp.cross(first, edges[1], axis=0)
        normal /= jnp.sqrt(add_all(normal**2))
        axes = [first, jnp.cross(normal, first, axis=0), normal]
    return origin, jnp.stack(axes), length * scale
