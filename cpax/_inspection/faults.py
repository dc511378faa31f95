"""Naming what is wrong with a shape.

A shape that is merely unusual has no fault. One is named only where it explains the misfit: where
the mirror image fits, or the shape without a few points, or with two of them exchanged.
"""

import numpy as np

from .consensus import Consensus, lengths, normalized, turned_onto

UNITS, MIRRORED, COLLAPSED = "other units", "mirrored", "collapsed"
WILD, SWAPPED, UNLIKE = "wild point", "swapped points", "unlike the rest"
PLACEHOLDER = "placeholder"

# A point is out of place if it is this far off, in sizes, and this many times its median gap.
_LEAST_GAP, _TIMES_MEDIAN = 0.4, 8
# That holds for shapes as alike as faces. Among trilobites, a long spine is no slip.
_FACES_APART = 0.065
# A jaw, a limb or a turn of the head takes many points along. So a wild point must be this many
# times as far off as all but a few of the others, and as that point is in nine shapes of ten.
_STANDS_OUT, _FEW = 2.5, 4
# Unless it is this far off.
_OUTSIDE = 4
# The distance at which a shape is unlike the rest. In 2D, two profiles of a face may be 1 apart.
_FAR = {2: 1.05, 3: 0.35}
# Sizes are in other units beyond a gap of this factor, and this many standard deviations.
_SIZE_GAP, _SIZE_DEVIATIONS = 2, 5
# In 2D the gap must be wider, up to this factor, or among a handful of shapes this one.
_PHOTO_GAP, _FEW_PHOTOS_GAP = 8, 20


def deserves_a_look(
    consensus: Consensus,
    distances: np.ndarray,
    gaps: np.ndarray,
    crowds: np.ndarray,
    volumes: np.ndarray,
) -> np.ndarray:
    """Which shapes could have a fault, by what one quick pass has measured.

    That is each one's distance, its worst point's, how many points are at least half as far off as
    that, and the determinant of its moment with the consensus.
    """
    points = consensus.points
    volume = np.linalg.det(points.T * consensus.shares @ points)
    is_flipped = (volumes < 0.01 * volume) & (_thinness(points, consensus.shares) > 0)
    has_outlier = (gaps > 0.75 * _LEAST_GAP) & (crowds <= _FEW) | (gaps > _OUTSIDE / 2)
    return is_flipped | has_outlier | (distances > max(0.3, 3 * consensus.distance))


def diagnosis(consensus: Consensus, shapes: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each shape's fault or "", its worst point, the point that this is swapped with or -1, and
    the mask of its wild or swapped points.
    """
    target, shares, usual = consensus.points, consensus.shares, consensus.distance
    fitted = _fitted_to_most_points(shapes, target, shares)
    shapes, sizes = normalized(shapes, shares)
    mirror = np.array([-1, 1, 1])[: target.shape[1]]
    own, mirrored = (
        np.sqrt(lengths(turned_onto(side, target, shares) - target) ** 2 @ shares)
        for side in (shapes, shapes * mirror)
    )
    gaps, rows = lengths(fitted - target), np.arange(len(shapes))
    few = min(_FEW, max(len(target) // 3, 1))
    others = np.partition(gaps, -few - 1, axis=1)[:, -few - 1, None]
    stands_out = gaps > _STANDS_OUT * np.maximum(others, consensus.high_gaps)
    is_off = gaps > np.maximum(
        _LEAST_GAP * max(usual / _FACES_APART, 1) ** 2, _TIMES_MEDIAN * consensus.median_gaps
    )
    is_off &= stands_out | (gaps > _OUTSIDE)
    worst = np.argmax(gaps + is_off * gaps.max(axis=1, keepdims=True), axis=1)
    gap, is_wild = (
        gaps[rows, worst],
        is_off.any(axis=1) & (np.median(gaps, axis=1) < 4 * usual + 0.1),
    )

    exchanged = lengths(target - fitted[rows, worst, None]) + lengths(fitted - target[worst, None])
    partner = exchanged.argmin(axis=1)
    is_swapped = is_wild & (exchanged[rows, partner] < 0.35 * (gap + gaps[rows, partner]))

    faults = {
        COLLAPSED: (sizes == 0)
        | (_thinness(shapes, shares) < 1e-3 * _thinness(target, shares)) & ~is_wild,
        MIRRORED: (own > 2 * usual + 0.02) & (mirrored < np.minimum(own / 2, 3 * usual + 0.1)),
        SWAPPED: is_swapped,
        WILD: is_wild,
        UNLIKE: own > max(_FAR[target.shape[1]], 5 * usual),
    }
    fault = np.select(list(faults.values()), list(faults), "")
    is_off[rows, partner] |= is_swapped
    is_off &= np.isin(fault, [WILD, SWAPPED])[:, None]
    return fault, worst, np.where(fault == SWAPPED, partner, -1), is_off


def in_other_units(sizes: np.ndarray, dim: int) -> np.ndarray:
    """Which of these positive sizes lie beyond a gap, far from the median.

    Photographs come at any size, so in 2D the gap must be wide beside the spread of the others.
    """
    logs = np.log(sizes)
    ordered, median = np.sort(logs), np.median(logs)
    deviation = 1.48 * np.median(abs(logs - median))
    if len(sizes) < 3:
        return np.zeros(len(sizes), bool)
    least_gap = np.log(_SIZE_GAP)
    if dim == 2:
        widest = np.log(_PHOTO_GAP if len(sizes) >= 8 else _FEW_PHOTOS_GAP)
        spread = 2 * _SIZE_DEVIATIONS * deviation if len(sizes) >= 8 else np.inf
        least_gap = np.clip(spread, least_gap, widest)
    edges = ordered[1:][np.diff(ordered) > least_gap]
    is_apart = np.searchsorted(edges, logs, "right") != np.searchsorted(edges, median, "right")
    return is_apart & (abs(logs - median) > _SIZE_DEVIATIONS * deviation)


def _fitted_to_most_points(
    shapes: np.ndarray, target: np.ndarray, shares: np.ndarray
) -> np.ndarray:
    """Shapes moved onto the target by a similarity that gives their worst points no say."""
    radii = [lengths(s - np.median(s, axis=-2, keepdims=True)) for s in (shapes, target)]
    scales = np.median(radii[0], axis=1, keepdims=True) / (np.median(radii[1]) or 1)
    gaps = abs(radii[0] - scales * radii[1])
    for _ in range(3):
        weights = (shares + 1e-9) * (gaps <= 3 * np.median(gaps, axis=1, keepdims=True) + 1e-12)
        weights /= weights.sum(axis=1, keepdims=True)
        centre = weights[:, None] @ target
        part, size = normalized(np.broadcast_to(target, shapes.shape), weights)
        fitted = turned_onto(normalized(shapes, weights)[0], part, weights)
        fitted = fitted * size[:, None, None] + centre
        gaps = lengths(fitted - target)
    return fitted


def _thinness(shapes: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """The least extent of shapes of size 1, or 0 if that is only rounding."""
    least = np.linalg.eigvalsh(shapes.swapaxes(-1, -2) @ (shares[:, None] * shapes))[..., 0]
    return np.sqrt(np.where(least > 1e-10, least, 0))
