"""Naming the cause of a failure, on the host, from the inputs of a call."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._base.masks import unmasked
from .._base.wording import option, phrased
from .._views.distances import AT_CAMERA

_LISTED = 5


def check_links(
    weights: Any, shape_weights: Any, least: int, name: Callable[[int], str] = str, advice: str = ""
) -> np.ndarray:
    """Raise unless incomplete shapes link up, by the rule of `_problems.coverage`.

    Returns a few shapes that link up and have all the points between them. `name` names a shape.
    `advice` replaces the default remedy for a point that no shape has.
    """
    has = np.asarray(weights) > 0
    counts = np.ones(len(has), bool) if shape_weights is None else np.asarray(shape_weights) > 0
    has &= counts[:, None]
    sizes = np.count_nonzero(has, axis=1)
    if len(unseen := np.flatnonzero(~has.any(axis=0))):
        leave = phrased("from the shapes and their weights", "with --landmarks")
        advice = advice or f"Leave such points out {leave}"
        raise ValueError(
            f"no shape has {_listing('point', unseen)}, so the mean has no place for "
            f"{'it' if len(unseen) == 1 else 'them'}. {advice}"
        )
    check_point_counts(np.where(counts, sizes, least), least, name)
    links = [np.array([sizes.argmax()])]
    is_placed = has[links[0][0]]
    while not is_placed.all():
        is_linked = np.count_nonzero(has & is_placed, axis=1) >= least
        rows = np.flatnonzero(is_linked)
        if not (is_new := has[rows].any(axis=0) & ~is_placed).any():
            apart = np.flatnonzero(counts & ~is_linked)
            shared = int(np.count_nonzero(has[apart] & is_placed, axis=1).max())
            raise ValueError(
                f"the shapes fall into groups with {f'at most {shared}' if shared else 'no'} "
                f"point{'s' * (shared != 1)} in common, and it takes {least} to align them: "
                f"{_group(rows, is_placed, name)}, and {_group(apart, ~is_placed, name)}. "
                "Fit the groups apart"
            )
        links.append(rows[has[rows][:, is_new].argmax(axis=0)])
        is_placed = is_placed | is_new
    return np.unique(np.concatenate(links))


def check_point_counts(point_counts: np.ndarray, least: int, name: Callable[[int], str]) -> None:
    """Raise if a shape has fewer than `least` points."""
    if len(short := np.flatnonzero(point_counts < least)):
        leave = phrased("in a fit give them shape_weights of 0", "add --suspects drop")
        raise ValueError(
            f"{_listing('shape', short, name)} {'has' if len(short) == 1 else 'have'} fewer than "
            f"the {least} points that it takes to align one. Leave such shapes out, or {leave}"
        )


def check_distance(points: Any, weights: Any, nearness: Any) -> None:
    """Raise if a point of finite shapes can reach the nearest camera, naming the outermost."""
    nearest, found = 1 / max(float(np.max(nearness)), 1e-300), (0.0, 0, 0)
    weights = np.ones(points.shape[1]) if weights is None else np.asarray(weights)
    step = max(1, 2**20 // points.shape[1])
    for start in range(0, points.shape[0], step):
        part = np.asarray(unmasked(points[start : start + step]), float)
        own = weights[start : start + step] if weights.ndim == 2 else weights[None]
        counts = (own > 0) | (weights.ndim == 1)
        part = np.where(counts[..., None], part, 0)
        centroids = own[:, None] @ part / np.maximum(own.sum(1), 1e-300)[:, None, None]
        radii = np.linalg.norm(part - centroids, axis=-1) * counts
        shape, point = np.unravel_index(radii.argmax(), radii.shape)
        found = max(found, (radii.max(), start + int(shape), int(point)))
    radius, shape, point = found
    if radius >= (1 - 1.01 * AT_CAMERA) * nearest:
        raise ValueError(
            f"a point is at or behind the camera: the nearest {option('distance')} is {nearest:g}, "
            f"but point {point} of shape {shape} lies {radius:.4g} from its centroid. Give the "
            "distance in the shapes' own units"
        )


def _group(rows: np.ndarray, has: np.ndarray, name: Callable[[int], str]) -> str:
    return f"{_listing('shape', rows, name)} with {_listing('point', np.flatnonzero(has))}"


def _listing(noun: str, indices: Sequence[int] | np.ndarray, name: Callable = str) -> str:
    names = [name(index) for index in indices[:_LISTED]]
    names += [f"{len(indices) - _LISTED:,} more"] * (len(indices) > _LISTED)
    if len(names) == 1:
        return f"{noun} {names[0]}"
    return f"{noun}s {', '.join(names[:-1])} and {names[-1]}"
