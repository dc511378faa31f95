"""The faces that mesh formats have in common."""

from collections.abc import Sequence

import numpy as np

from .errors import CUT_SHORT, LineError, quote
from .text import Line

NO_TRIANGLES = np.empty((0, 3), np.int64)


def triangulate(corners: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Split polygons, given as their corners end to end, into fans about their first corners."""
    corners, sizes = corners.astype(np.int64, copy=False), sizes.astype(np.int64, copy=False)
    if (sizes == 3).all():
        return corners.reshape(-1, 3)
    fans = np.maximum(sizes - 2, 0)
    first = np.repeat(np.cumsum(sizes) - sizes, fans)
    second = first + 1 + np.arange(len(first)) - np.repeat(np.cumsum(fans) - fans, fans)
    return np.stack([corners[first], corners[second], corners[second + 1]], axis=1)


def parse_counted_faces(
    lines: Sequence[Line], num_points: int, leading_lists: Sequence[bool] = ()
) -> np.ndarray:
    """Triangles from lines such as `4 0 1 2 3`, after leading fields that may be counted lists."""
    corners, sizes = [], []
    for number, line in lines:
        cells = line.split()
        try:
            for is_list in leading_lists:
                cells = cells[1 + (int(cells[0]) if is_list else 0) :]
            size = int(cells[0])
            face = [int(cell) for cell in cells[1 : 1 + size]]
        except (ValueError, IndexError):
            size, face = -1, []
        if len(face) != size or not all(0 <= corner < num_points for corner in face):
            problem = f"{quote(line)} is not a face on {num_points} vertices"
            raise LineError(number, f"{problem}: {CUT_SHORT}")
        corners += face
        sizes.append(size)
    return triangulate(np.array(corners), np.array(sizes))


def vertex_areas(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """A third of the area of the triangles around each vertex."""
    points = np.pad(points.astype(np.float64), [(0, 0), (0, 3 - points.shape[1])])
    a, b, c = points[triangles.T]
    areas = np.linalg.norm(np.cross(b - a, c - a), axis=1) / 2
    return np.bincount(triangles.ravel(), np.repeat(areas / 3, 3), len(points))


def are_triangles(array: np.ndarray, num_points: int) -> bool:
    has_form = array.dtype.kind in "iu" and array.shape[1:] == (3,)
    return has_form and bool(((array >= 0) & (array < num_points)).all())
