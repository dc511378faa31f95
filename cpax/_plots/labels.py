"""Text beside points, placed so that none of it overprints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.patheffects import withStroke
from matplotlib.text import Annotation, Text
from matplotlib.transforms import Bbox

_SIDES = (1, 0), (-1, 0), (0, 1), (0, -1), (1, 1), (-1, 1), (1, -1), (-1, -1)
_GAP = 3.5  # In typographic points.


class Labels(Artist):
    """Each text takes the first free side of its point, or is left out if there is none.

    That is decided while drawing, since only then is the scale of the axes known. There may be more
    points than texts, and on axes with a frame the texts stay inside it.
    """

    def __init__(self, ax: Axes, points: np.ndarray, texts: Sequence[str], has_lines: bool = False):
        super().__init__()
        style: Any = {"fontsize": "x-small", "color": "0.15", "parse_math": False}
        style["path_effects"] = [withStroke(linewidth=1.5, foreground="white")]
        if has_lines:  # A long text may end beside another point.
            style["arrowprops"] = {"arrowstyle": "-", "lw": 0.5, "color": "0.4", "shrinkA": 0}
        self._points, self._ax, self._gap = points, ax, _GAP * (2.5 if has_lines else 1)
        self._texts = [
            Annotation(text, tuple(point), (0, 0), textcoords="offset points", **style)
            for point, text in zip(points, texts, strict=False)
        ]
        for text in self._texts:
            text.axes = ax
            text.set_figure(ax.figure)
        self.set(zorder=5, in_layout=False)
        ax.add_artist(self)

    def placed(self, renderer: Any) -> list[Annotation]:
        radius = renderer.points_to_pixels(_GAP / 2)
        centers = self.get_transform().transform(self._points)
        fixed_texts = self._ax.title, *self._ax.texts  # The latter hold a scale bar's caption.
        taken: list[Bbox] = [
            text.get_window_extent(renderer) for text in fixed_texts if text.get_text()
        ]
        shown = []
        for text, center in zip(self._texts, centers, strict=False):
            # Outwards first, where an outline has room.
            for x, y in sorted(_SIDES, key=lambda s: s @ (centers.mean(0) - center) / np.hypot(*s)):
                text.set(ha=("center", "left", "right")[x], va=("center", "bottom", "top")[y])
                text.xyann = self._gap * x, self._gap * y
                text.update_positions(renderer)
                box = Text.get_window_extent(text, renderer)  # Without its line.
                is_inside = not self._ax.axison or self._ax.bbox.count_contains(box.corners()) == 4
                is_free = not box.count_overlaps(taken) + box.padded(radius).count_contains(centers)
                if is_inside and is_free:
                    taken.append(box.padded(radius / 2))
                    shown.append(text)
                    break
        return shown

    def draw(self, renderer: Any) -> None:
        for text in self.placed(renderer):
            text.draw(renderer)


def shortened(name: str, most: int) -> str:
    """Without its middle, since names tend to differ at one end or the other."""
    head = (most - 1) // 3
    return name if len(name) <= most else f"{name[:head]}…{name[head + 1 - most :]}"
