"""A z-buffer renderer for triangle meshes.

Matplotlib can only paint whole triangles in order, which fails where surfaces cross or lie close.
"""

import numpy as np

Extent = tuple[float, float, float, float]


def render(corners: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, Extent]:
    """View triangles from +z.

    Args:
        corners: `(t, 3, 3 + c)`: each corner's x, y and z, and then c values to interpolate.
        size: The number of pixels along the image's longer side.

    Returns:
        The values at each pixel `(h, w, c)`, bottom row first; whether a triangle covers the pixel
        `(h, w)`; and the image's left, right, bottom and top.
    """
    low, span = corners[..., :2].min((0, 1)), np.ptp(corners[..., :2], axis=(0, 1))
    pitch = (span.max() or 1.0) / size
    width, height = (span / pitch).astype(int) + 1
    xy = (corners[..., :2] - low) / pitch - 0.5

    row, ends = _scanlines(np.dstack([xy, corners[..., 2:]]))
    line, column = _integers_between(*np.sort(ends[..., 0], axis=0))
    start, change = ends[0], ends[1] - ends[0]
    along = (column - start[line, 0]) / change[line, 0]
    z = start[line, 2] + along * change[line, 2]

    pixel = row[line] * width + column
    nearest = np.full(height * width, -np.inf)
    np.maximum.at(nearest, pixel, z)
    seen = z == nearest[pixel]
    image = np.zeros((height * width, corners.shape[2] - 3))
    image[pixel[seen]] = start[line[seen], 3:] + along[seen, None] * change[line[seen], 3:]
    extent = (low[0], low[0] + width * pitch, low[1], low[1] + height * pitch)
    return image.reshape(height, width, -1), np.isfinite(nearest).reshape(height, width), extent


def _scanlines(corners: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut triangles at each integer y: the cuts' y `(s,)` and their two ends `(2, s, d)`."""
    corners = np.take_along_axis(corners, np.argsort(corners[..., 1:2], axis=1), axis=1)
    triangle, row = _integers_between(corners[:, 0, 1], corners[:, 2, 1])
    # One end is on the edge from the bottom corner to the top, the other on an edge of the middle.
    short_edge = (row >= corners[triangle, 1, 1]).astype(int)
    start = np.stack([corners[triangle, 0], corners[triangle, short_edge]])
    stop = np.stack([corners[triangle, 2], corners[triangle, short_edge + 1]])
    along = (row - start[..., 1]) / (stop[..., 1] - start[..., 1])
    return row, start + along[..., None] * (stop - start)


def _integers_between(low: np.ndarray, high: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Every pair of an index i and an integer in [low[i], high[i]), as two flat arrays."""
    first = np.ceil(low).astype(int)
    counts = np.ceil(high).astype(int) - first
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) + (first - np.cumsum(counts) + counts)[index]


def facing(points: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """1 for each triangle that runs counter-clockwise in the picture, else -1: `(t, 1, 1)`."""
    edges = points[triangles[:, 1:]] - points[triangles[:, :1]]
    return np.where(np.linalg.det(edges) < 0, -1, 1)[:, None, None]


def corner_normals(vertices: np.ndarray, triangles: np.ndarray) -> np.ndarray:
    """Smooth unit normals `(t, 3, 3)` of whichever side of each triangle faces the viewer."""
    a, b, c = vertices[triangles.T]
    normals = np.zeros_like(vertices)
    np.add.at(normals, triangles, np.cross(b - a, c - a)[:, None])
    return _unit(normals)[triangles] * facing(vertices[:, :2], triangles)


def brightness(normals: np.ndarray) -> np.ndarray:
    """The light `(..., 1)`, from 0 to 1, on a matt surface with normals `(..., 3)`."""
    lights = _unit(np.array([[-0.45, 0.55, 0.75], [0.6, 0.0, 0.8]]))
    return np.minimum(0.22 + np.maximum(_unit(normals) @ lights.T, 0) @ [[0.68], [0.22]], 1)


def _unit(vectors: np.ndarray) -> np.ndarray:
    lengths = np.sqrt(np.einsum("...i,...i", vectors, vectors))[..., None]
    return vectors / np.where(lengths > 0, lengths, 1)
