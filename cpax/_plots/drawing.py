"""The ways to draw a 2D shape: an outline, dots, arrows, a wireframe and a lit surface."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import to_rgb

from .render import Extent, brightness, corner_normals, facing, render

_CLAY = "#e9dfd5"


def _loop(start: int, stop: int) -> list[int]:
    return [*range(start, stop), start]


_SHARED_STROKES = [
    [*range(17)],  # jaw
    [*range(17, 22)],  # brows
    [*range(22, 27)],
    [*range(27, 31)],  # nose
    [*range(31, 36)],
    _loop(36, 42),  # eyes
    _loop(42, 48),
    _loop(48, 60),  # outer lips
]
# With 66 landmarks the inner lips have no corners, and borrow those of the outer lips.
STROKES = {
    68: [*_SHARED_STROKES, _loop(60, 68)],
    66: [*_SHARED_STROKES, [48, 60, 61, 62, 54, 63, 64, 65, 48]],
}


def outline(ax: Axes, points: np.ndarray, **style: Any) -> None:
    """Join facial landmarks `(66 or 68, 2)`, as one line so that a legend has one entry."""
    ax.plot(*_with_gaps(points)[[i for s in STROKES[len(points)] for i in (*s, -1)]].T, **style)


def dots(ax: Axes, points: np.ndarray, **style: Any) -> None:
    """Mark points `(ℓ, 2)`, which no line style joins."""
    style.setdefault("marker", "o")
    style.setdefault("markersize", dot_size(len(points)))
    style["linestyle"] = "none"
    ax.plot(*points.T, **style)


def arrows(ax: Axes, points: np.ndarray, steps: np.ndarray, color: str) -> None:
    """An arrow from each point, as long as its step is on the page."""
    width = min(0.012, dot_size(len(points)) / 300)
    style: Any = {"angles": "xy", "scale_units": "xy", "scale": 1, "units": "inches", "zorder": 3}
    ax.quiver(*points.T, *steps.T, color=color, width=width, minlength=0, headwidth=4, **style)


def scale_bar(ax: Axes, points: np.ndarray) -> None:
    """A round length, under the lower left of some points."""
    low, span = points.min(0), np.ptp(points, axis=0).max() or 1.0
    length, y = round_below(span / 3), low[1] - 0.07 * span
    ax.plot([low[0], low[0] + length], [y, y], color="0.15", linewidth=2, solid_capstyle="butt")
    style: Any = {"textcoords": "offset points", "va": "center", "fontsize": "small"}
    ax.annotate(f"{length:g}", (low[0] + length, y), (4, 0), **style)


def round_below(value: float) -> float:
    """The largest 1, 2 or 5 times a power of ten that is not above a positive value."""
    power = 10.0 ** np.floor(np.log10(value))
    return float(max(step * power for step in (0.5, 1, 2, 5) if step * power <= value))


def dot_size(num_points: int) -> float:
    """A marker's diameter, in typographic points, that keeps dots apart."""
    return float(np.clip(55 / np.sqrt(num_points), 0.3, 5))


def wireframe(ax: Axes, points: np.ndarray, triangles: np.ndarray, **style: Any) -> None:
    """Draw each edge once, thin enough that the features show where edges crowd."""
    pairs = np.sort(triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2), axis=1)
    first, second = np.divmod(np.unique(pairs @ [len(points), 1]), len(points))
    path = np.column_stack([first, second, np.full_like(first, -1)]).ravel()
    style.setdefault("linewidth", min(3.6 * _side_in_inches(ax) / np.sqrt(len(points)), 0.8))
    ax.plot(*_with_gaps(points)[path].T, **style)


def surface(
    ax: Axes,
    points: np.ndarray,
    triangles: np.ndarray,
    depth: np.ndarray,
    *,
    color: Any = _CLAY,
    label: str | None = None,
    **style: Any,
) -> None:
    """Draw a lit mesh in one colour."""
    normals, covered, extent = _render(ax, _lit_corners(points, triangles, depth))
    _show(ax, brightness(normals) * to_rgb(color), covered, extent, **style)
    if label is not None:
        # Legends leave images out.
        ax.plot([], [], "s", color=color, label=label)


def painted_surface(
    ax: Axes,
    points: np.ndarray,
    triangles: np.ndarray,
    depth: np.ndarray | None,
    values: np.ndarray,
    colors: ScalarMappable,
) -> None:
    """Draw a mesh coloured by `values` `(ℓ,)`."""
    paint = values[triangles, None]
    if depth is None:
        # Winding is the only sign of what is in front. Within a side, the larger value shows.
        order = paint + facing(points, triangles) * np.ptp(values)
        image, covered, extent = _render(ax, np.dstack([points[triangles], order, paint]))
        shade = np.ones(1)
    else:
        corners = np.dstack([_lit_corners(points, triangles, depth), paint])
        image, covered, extent = _render(ax, corners)
        # The light is soft, so that a shadow does not read as another value.
        shade = 0.45 + 0.55 * brightness(image[..., :3])
    _show(ax, shade * colors.to_rgba(image[..., -1])[..., :3], covered, extent)


def _lit_corners(points: np.ndarray, triangles: np.ndarray, depth: np.ndarray) -> np.ndarray:
    vertices = np.column_stack([points, depth])
    return np.dstack([vertices[triangles], corner_normals(vertices, triangles)])


def _render(ax: Axes, corners: np.ndarray) -> tuple[np.ndarray, np.ndarray, Extent]:
    # More pixels than a print needs: shrinking the image is what smooths its edges.
    return render(corners, int(np.clip(400 * _side_in_inches(ax), 300, 1400)))


def _show(ax: Axes, rgb: np.ndarray, covered: np.ndarray, extent: Extent, **style: Any) -> None:
    rgba = np.dstack([rgb, covered])
    image = ax.imshow((255 * rgba).astype(np.uint8), extent=extent, origin="lower", **style)
    # An image claims the axes' limits, which would crop whatever else is drawn there.
    image.sticky_edges.x.clear()
    image.sticky_edges.y.clear()
    ax.autoscale_view()


def _with_gaps(points: np.ndarray) -> np.ndarray:
    """The points and then a NaN, so that the index -1 lifts the pen."""
    return np.vstack([points, [np.nan, np.nan]])


def _side_in_inches(ax: Axes) -> float:
    return float(max(ax.bbox.size) / ax.figure.dpi)
