"""Detecting placeholders: constants such as (0, 0, 0) or (9999, 9999) in place of missing points.

A frequent placeholder contaminates the consensus and its quantiles, so the outlier tests miss it or
blame the intact shapes. Here the candidates are selected by exact repetition instead, and are then
tested against a consensus that is computed without them.
"""

from typing import NamedTuple

import numpy as np

from . import holes
from .consensus import lengths, median, normalized, turned_onto

# A value whose coordinates differ in magnitude is a candidate from this frequency per shape.
_MIN_FREQUENCY = 0.05
# A value with coordinates of equal magnitude is one if two shapes have it, or one has it so often.
_MIN_COUNT_IN_ONE_SHAPE = 5
# A shape with more distinct repeated values is a duplicate, or has a static region.
_MAX_REPEATED_VALUES = 8
# The lower bound of a point's expected residual, in units of the shape's RMS radius.
_MIN_RESIDUAL_SCALE = 0.05
# A nonzero point with coordinates of equal magnitude is a placeholder beyond this many RMS radii.
_MAX_RADIUS = 10


class Placeholders(NamedTuple):
    """The placeholders of a sample, in a form that applies to every shape of its set."""

    keys: np.ndarray  # (k,), from `_compute_keys`
    is_exempt: np.ndarray  # (k, points): where the value is valid, as a landmark at the origin is
    template: np.ndarray  # (points, d), the consensus without the placeholders

    def compute_mask(self, shapes: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
        """Which points of `shapes`, `(n, points, d)`, are placeholders."""
        keys, mask = _compute_keys(shapes), _find_distant_constants(shapes, is_observed)
        for key, is_exempt in zip(self.keys, self.is_exempt, strict=True):
            mask |= (keys == key) & is_observed & ~is_exempt
        return _keep_alignable(mask, is_observed, shapes.shape[2])


def detect_placeholders(
    sample: np.ndarray, confidences: np.ndarray, shares: np.ndarray, template: np.ndarray | None
) -> Placeholders | None:
    """The placeholders of `sample`, `(n, points, d)`, or None if it has none.

    A point of confidence 0 is missing. `shares` are the normalized point weights, and `template`
    is an optional initial consensus.
    """
    is_observed, keys = confidences > 0, _compute_keys(sample)
    is_distant = _find_distant_constants(sample, is_observed)
    if is_distant.sum() < 2:
        is_distant[:] = False
    first_keys = keys[is_observed.argmax(axis=0), np.arange(keys.shape[1])]
    is_constant = ((keys == first_keys) | ~is_observed).all(axis=0)
    is_repeated = _find_repeated_values(sample, keys, is_observed & ~is_constant)
    is_candidate = _keep_alignable(is_repeated | is_distant, is_observed, sample.shape[2])
    if not is_candidate.any():
        return None

    scores, template = _score_candidates(sample, confidences, is_candidate, shares, template)
    reference_counts = np.sum(is_observed & ~is_candidate, axis=0)
    placeholder_keys, exemptions = [], []
    rows, columns = np.nonzero(is_candidate & is_repeated)
    for key in np.unique(keys[rows, columns]):
        has_key = keys[rows, columns] == key
        key_rows, key_columns = rows[has_key], columns[has_key]
        # The threshold is higher where few intact points support the estimate, and where a value
        # other than the origin is in so few shapes that it may be a coincidence of rounding.
        shape_count = len(set(key_rows)) if key else len(sample)
        support = np.clip(reference_counts[key_columns], 1, shape_count)
        is_outlier = scores[key_rows, key_columns] > 1.5 + 4 / support
        counts = np.bincount(key_columns, minlength=len(shares))
        outlier_counts = np.bincount(key_columns, is_outlier, len(shares))
        is_exempt = is_constant | (counts > reference_counts) & (2 * outlier_counts <= counts)
        outlier_count = outlier_counts[~is_exempt].sum()
        if outlier_count >= 2 and 2 * outlier_count > counts[~is_exempt].sum():
            placeholder_keys.append(key)
            exemptions.append(is_exempt)
    if not placeholder_keys and not is_distant.any():
        return None
    return Placeholders(np.array(placeholder_keys), np.array(exemptions), template)


def _compute_keys(shapes: np.ndarray) -> np.ndarray:
    """A scalar for each point. The factors are irrational, so distinct points rarely collide."""
    keys = shapes[..., 0] * np.sqrt(2)
    for axis in range(1, shapes.shape[-1]):
        keys += shapes[..., axis] * np.sqrt(2 * axis + 1)
    return keys


def _has_equal_magnitudes(shapes: np.ndarray) -> np.ndarray:
    """Signs are ignored, because loading may negate an axis."""
    mask = abs(shapes[..., 0]) == abs(shapes[..., 1])
    matches = abs(shapes[mask])
    mask[mask.copy()] = matches[:, 0] == matches[:, -1]
    return mask


def _find_repeated_values(sample: np.ndarray, keys: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """The points in `mask` whose exact coordinates recur often enough to be a candidate."""
    is_repeated, sorted_keys = np.zeros_like(mask), keys[mask]
    sorted_keys.sort()
    if not (sorted_keys[1:] == sorted_keys[:-1]).any():
        return is_repeated
    _, inverse, counts = np.unique(keys[mask], return_inverse=True, return_counts=True)
    # Landmarks may coincide within a shape, so each value is counted once for each shape.
    pairs = np.sort(inverse * len(sample) + np.nonzero(mask)[0])
    shape_counts = np.bincount(pairs[np.diff(pairs, prepend=-1) > 0] // len(sample))
    is_repeated[mask] = (shape_counts >= max(2, _MIN_FREQUENCY * len(sample)))[inverse]
    for row in np.flatnonzero(is_repeated.sum(axis=1) > _MAX_REPEATED_VALUES):
        is_repeated[row] &= len(np.unique(keys[row, is_repeated[row]])) <= _MAX_REPEATED_VALUES
    is_recurring = (shape_counts >= 2) | (counts >= _MIN_COUNT_IN_ONE_SHAPE)
    is_repeated[mask] |= is_recurring[inverse] & _has_equal_magnitudes(sample)[mask]
    return is_repeated


def _find_distant_constants(shapes: np.ndarray, is_observed: np.ndarray) -> np.ndarray:
    """Points such as (9999, 9999) far outside their own shape.

    This needs no intact shape to compare with, and allows for a scale factor in each file.
    """
    has_equal_magnitudes = _has_equal_magnitudes(shapes)
    mask = has_equal_magnitudes & is_observed & (shapes[..., 0] != 0)
    is_regular = is_observed & ~has_equal_magnitudes
    mask[is_regular.sum(axis=1) < 3] = False
    if len(rows := np.flatnonzero(mask.any(axis=1))):
        weights = is_regular[rows] / is_regular[rows].sum(axis=1, keepdims=True)
        radii = lengths(shapes[rows] - weights[:, None] @ shapes[rows])
        sizes = np.sqrt(np.sum(weights * radii**2, axis=1, keepdims=True))
        mask[rows] &= radii > _MAX_RADIUS * sizes
    return mask


def _keep_alignable(mask: np.ndarray, is_observed: np.ndarray, dim: int) -> np.ndarray:
    """`mask` without the shapes that would keep fewer than `dim` points. Those are collapsed."""
    return mask & (np.sum(is_observed & ~mask, axis=1, keepdims=True) >= dim)


def _score_candidates(
    sample: np.ndarray,
    confidences: np.ndarray,
    is_candidate: np.ndarray,
    shares: np.ndarray,
    template: np.ndarray | None,
) -> tuple[np.ndarray, np.ndarray]:
    """Each point's distance from its imputed position over the expected one, and the consensus.

    The expected distance is the larger of that point's 90th percentile in the intact shapes and
    twice the median residual of the shape's other points.
    """
    confidences = confidences * ~is_candidate
    anchors = sample[np.arange(len(sample)), confidences.argmax(axis=1), None]
    masked = np.where(confidences[..., None] > 0, sample, anchors)
    consensus, imputed = holes.compute_consensus(masked, confidences, shares, template)
    unit_shapes, sizes = normalized(imputed, shares)
    residuals = lengths(turned_onto(unit_shapes, consensus.points, shares) - consensus.points)
    shape_scales = 2 * median(residuals.T, confidences.T > 0)
    scales = np.maximum(np.maximum(shape_scales[:, None], consensus.high_gaps), _MIN_RESIDUAL_SCALE)
    sizes = np.where(sizes > 0, sizes, np.inf)
    return lengths(sample - imputed) / (sizes[:, None] * scales), consensus.points
