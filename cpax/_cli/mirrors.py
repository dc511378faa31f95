"""Telling shapes from their mirror images, which a forgotten --y-down makes of them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

import cpax

from .._files import Part
from .._files.contents import upright

# The scatter of a landmark, as a share of the shape's size, at which the two mirror images are
# weighed. It is generous, so that the modes cannot buy a small error with an absurd shape.
_NOISE = 0.3
# Mirror evidence is scaled so that it is 0 at the first threshold, which suffices for the median of
# many shapes, and 1 at the second, which suffices for a single shape. An exact profile is its own
# mirror image, and valid faces of AFLW2000 near profile reach a cost ratio of 0.3.
_COST_RATIO_THRESHOLDS = 2 / 3, 1 / 5
_VIEW_ANGLE_THRESHOLDS = np.radians([105, 120])


def mirror_evidence(
    model: cpax.ShapeModel, points: np.ndarray, weights: np.ndarray | None
) -> np.ndarray:
    """Positive for the shapes whose mirror images are far more probable than they are."""
    is_known = ~np.isnan(points).any(-1) & (np.asarray(model.point_weights) > 0)
    is_known = is_known if weights is None else is_known & (weights > 0)
    # Two points are their own mirror image, and have no `log_prob`.
    rows, ratios = is_known.sum(1) > 2, np.ones(len(points))
    if rows.any():
        weights = weights if weights is None or weights.ndim == 1 else weights[rows]
        own, mirrored = (
            1 - 2 * np.asarray(model.log_prob(shapes, weights, noise=_NOISE), float)
            for shapes in (points[rows], upright(points[rows]))
        )
        ratios[rows] = mirrored / own
    low, high = np.log(_COST_RATIO_THRESHOLDS)
    return (np.log(ratios) - low) / (high - low)


def facing_away(pose: cpax.Transform) -> np.ndarray:
    """The like for pictures of a 3D model, which explains a mirror image as a view from behind."""
    low, high = np.cos(_VIEW_ANGLE_THRESHOLDS)
    return (np.asarray(pose.rotation)[:, 2, 2] - low) / (high - low)


def is_mirrored(evidence: np.ndarray) -> bool:
    return bool(len(evidence) and np.median(evidence) > 0)


def find_mirrored_file(parts: Sequence[Part], evidence: Sequence[np.ndarray]) -> Part | None:
    """The most clearly mirrored file in the first group of files that is mirrored as a whole.

    `evidence` has an array for each of `parts`. The groups are those that may share an axis
    convention: all files, the files of one format in one directory, and each file. A group of n
    shapes needs a median evidence above 1 / n, so one ambiguous shape does not stop a batch.
    """
    indices = [index for index, values in enumerate(evidence) if len(values)]
    directories = defaultdict(list)
    for index in indices:
        directories[parts[index].path.parent, parts[index].path.suffix.lower()].append(index)
    # If no format states its y axis, a missing --y-down is likelier than an ambiguous shape.
    has_unknown_axes = all(part.axes == "unknown" for part in parts)
    for group in (indices, *directories.values(), *([index] for index in indices)):
        values = np.concatenate([evidence[index] for index in group])
        threshold = 0 if has_unknown_axes and len(group) == len(indices) else 1 / len(values)
        if np.median(values) > threshold:
            return parts[max(group, key=lambda index: np.median(evidence[index]))]
    return None
