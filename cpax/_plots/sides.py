"""A 3D shape as a picture: from the front, and next to that from the side."""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from matplotlib.axes import Axes

# From the side a face looks to the right, and so away from its front view.
_QUARTER_TURN = np.array([[0, 0, -1], [0, 1, 0], [1, 0, 0]])
_GAP = 0.12
_CAPTION: Any = {"textcoords": "offset points", "ha": "center", "size": "x-small", "color": "0.45"}
_SHIFTS: WeakKeyDictionary[Axes, float] = WeakKeyDictionary()


class Side(NamedTuple):
    points: np.ndarray
    depth: np.ndarray | None


def sides(ax: Axes, points: np.ndarray, depth: np.ndarray | None = None) -> list[Side]:
    """Shapes `(..., ℓ, d)` on the page.

    The first on some axes sets the distance between the two views, so later ones lie over it.
    """
    if points.shape[-1] == 2:
        return [Side(points, depth)]
    turned = points @ _QUARTER_TURN
    if ax not in _SHIFTS:
        gap = _GAP * np.ptp(points.reshape(-1, 3), axis=0).max()
        _SHIFTS[ax] = points[..., 0].max() + gap - turned[..., 0].min()
        for name, x in ("front", points[..., 0]), ("side", turned[..., 0] + _SHIFTS[ax]):
            place = (x.min() + x.max()) / 2, points[..., 1].max()
            ax.annotate(name, place, (0, 5), **_CAPTION)
    turned[..., 0] += _SHIFTS[ax]
    return [Side(view[..., :2], view[..., 2]) for view in (points, turned)]


def extent(points: np.ndarray) -> tuple[float, float]:
    """About the width and the height of the picture of some shapes."""
    width, height, *depth = np.ptp(points.reshape(-1, points.shape[-1]), axis=0).tolist()
    return width + sum(depth) + _GAP * max(width, height) * len(depth), height
