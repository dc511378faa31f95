"""A triangulation of the face's outline with any number of vertices."""

from itertools import pairwise

import numpy as np

from . import anatomy
from .anatomy import CHIN_Y, CROWN_Y, EYE_Y, MOUTH_Y, NOSE_Y, bell, step

MIN_POINTS = 16


def triangulate(num_points: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The vertices' x and y, each `(num_points,)`, and counter-clockwise triangles `(t, 3)`.

    Vertices lie in rows from the chin to the crown. The upper rows share the remainder.
    """
    num_rows = round(np.sqrt(1.5 * num_points))
    counts = (num_points + np.arange(num_rows)) // num_rows
    y = np.repeat(_row_heights(num_rows), counts)
    across = np.concatenate([np.linspace(-1, 1, count) for count in counts])
    # Columns crowd at the nose, and at the rim, where the surface is seen edge-on.
    x = anatomy.half_width(y) * np.sin(np.pi / 2 * (0.55 * across + 0.45 * across**3))

    rows = np.split(np.arange(num_points, dtype=np.int32), np.cumsum(counts)[:-1])
    triangles = np.concatenate([_strip(lower, upper, across) for lower, upper in pairwise(rows)])
    return x, _follow_features(x, y), triangles


def _row_heights(num_rows: int) -> np.ndarray:
    """Heights that crowd at the lips, the nostrils and the eyes, and where the surface turns."""
    y = np.linspace(CHIN_Y + 0.005, CROWN_Y - 0.02, 4096)
    density = (
        0.3
        + 0.6 * bell(y, -1, 7)
        + 0.6 / np.sqrt(y - CHIN_Y)
        + 0.7 / np.sqrt(CROWN_Y - y)
        + 1.8 * bell(y, MOUTH_Y, 1.1)
        + 1.0 * bell(y, NOSE_Y + 0.3, 0.8)
        + 1.8 * bell(y, EYE_Y + 0.15, 1.2)
    )
    mass = np.cumsum(density)
    return np.interp(np.linspace(mass[0], mass[-1], num_rows), mass, y)


def _follow_features(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Gather the rows along the features' edges, to resolve them and show them in a wireframe."""
    eyes = step(anatomy.EYE_HALF_WIDTH + 0.1 - np.abs(np.abs(x) - anatomy.EYE_X), 0.25)
    mouth = step(anatomy.MOUTH_HALF_WIDTH + 0.1 - np.abs(x), 0.25)
    edges: list[tuple[np.ndarray | float, float, np.ndarray]] = [
        (anatomy.brow(x), 0.7, anatomy.brow_span(x)),
        (anatomy.nose_base(x), 0.6, step(1.8 - np.abs(x), 0.25)),
        *((lid, 0.45, eyes) for lid in anatomy.lids(x)),
        *((lip, 0.45, 0.8 * mouth) for lip in anatomy.lips(x)),
        (MOUTH_Y, 0.45, mouth),
    ]
    # Each pull keeps the order of the rows, so no triangle folds over.
    for edge, reach, strength in edges:
        y = y - 0.75 * strength * (y - edge) * bell(y, edge, reach)
    return y


def _strip(lower: np.ndarray, upper: np.ndarray, across: np.ndarray) -> np.ndarray:
    """Join two rows of vertex indices: each edge of either row is the base of one triangle."""
    low, high = ((across[row[:-1]] + across[row[1:]]) / 2 for row in (lower, upper))
    # Breaking ties away from the midline mirrors the diagonals, so both halves shade alike.
    high = high * (1 + 1e-9) + 1e-12
    return np.concatenate(
        [
            np.column_stack([lower[:-1], lower[1:], upper[np.searchsorted(high, low)]]),
            np.column_stack([upper[1:], upper[:-1], lower[np.searchsorted(low, high)]]),
        ]
    )
