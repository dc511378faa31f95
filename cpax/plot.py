"""Pictures of shapes and shape models. Needs Matplotlib.

Each function takes NumPy or JAX arrays, draws on the given axes or on a new figure, and returns
the axes. A 3D shape is shown from the front and, to its right on the same axes, from the side.
A 2D mesh has no z of its own. Its `depth` is the z of each vertex from the central view, in the
points' units and larger where nearer: it lights the surface and hides the far side.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ._base.wording import phrased

try:
    import matplotlib.pyplot as plt
except ModuleNotFoundError as error:
    raise ImportError(
        f"{phrased('cpax.plot', '--plot')} needs Matplotlib: run `pip install matplotlib`."
    ) from error
from matplotlib.axes import Axes
from matplotlib.cbook import normalize_kwargs
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, MaxNLocator, NullFormatter, PercentFormatter

from ._plots import drawing
from ._plots.inputs import checked, checked_shape
from ._plots.labels import Labels, shortened
from ._plots.sides import extent, sides

__all__ = ["Model", "errors", "modes", "scatter", "scores", "shape", "spectrum"]

_BLUE, _RED = "#2166ac", "#d6604d"
_PALE = "#f3cdbf", "#c3d9ee"
_SIGMAS = 2
_PANELS_PER_ROW = 6
# More texts than these would crowd a picture, and so would a longer one.
_MOST_NUMBERS, _MOST_NAMES, _LONGEST_NAME = 100, 30, 18


class Model(Protocol):
    """What the pictures need of a linear shape model."""

    @property
    def mean(self) -> ArrayLike:
        """The mean shape, `(ℓ, d)`."""

    @property
    def modes(self) -> ArrayLike:
        """Orthonormal modes, `(k, ℓ, d)`."""

    @property
    def variances(self) -> ArrayLike:
        """The variance along each mode, `(k,)`."""

    @property
    def explained(self) -> ArrayLike:
        """Each mode's share of the total variance, `(k,)`."""


def shape(
    points: ArrayLike,
    *,
    triangles: ArrayLike | None = None,
    depth: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Draw a shape, such as a mean.

    A mesh is a lit surface, or a wireframe if it is 2D and has no depth. Without triangles, 66 or
    68 points are outlined as facial landmarks, and any other number are dots.

    Args:
        points: `(ℓ, 2 or 3)`.
        triangles: Vertex indices, `(t, 3)`.
        depth: `(ℓ,)`. Only a 2D mesh uses it.
        ax: Where to draw. Draw twice on the same axes to compare two shapes.
        **style: Line properties, such as `color`, `linestyle` and `label`. A lit surface takes
            `color`, `label`, `alpha` and `zorder`, and ignores the others.
    """
    points, triangles, depth = checked_shape(points, triangles, depth)
    ax = _canvas(ax)
    style = normalize_kwargs(style, Line2D)
    for seen, depths in sides(ax, points, depth):
        if triangles is not None and depths is not None:
            taken = style.keys() & {"color", "label", "alpha", "zorder"}
            drawing.surface(ax, seen, triangles, depths, **{key: style[key] for key in taken})
        elif triangles is not None:
            drawing.wireframe(ax, seen, triangles, **style)
        else:
            (drawing.outline if len(seen) in drawing.STROKES else drawing.dots)(ax, seen, **style)
            style["color"] = ax.lines[-1].get_color()
        style.pop("label", None)
    return ax


def scatter(
    shapes: ArrayLike,
    *,
    mean: ArrayLike | None = None,
    labels: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw aligned shapes as a cloud around each point of their mean, with a scale bar.

    Up to 100 points are numbered, unless they are a face's, which are outlined.

    Args:
        shapes: `(n, ℓ, 2 or 3)`. A NaN is a missing point.
        mean: `(ℓ, 2 or 3)`, by default the shapes' average.
        labels: A short text for each point, by default its index from 0.
        ax: Where to draw.
    """
    dim = 3 if np.shape(shapes)[-1:] == (3,) else 2
    shapes = checked("shapes", shapes, ("n", "ℓ", dim), has_gaps=True)
    mean = checked("mean", np.nanmean(shapes, axis=0) if mean is None else mean, shapes.shape[1:])
    texts = _texts("labels", range(len(mean)) if labels is None else labels, len(mean))
    ax, size = _canvas(ax), drawing.dot_size(len(mean))
    everything = np.concatenate([mean[None], np.where(np.isnan(shapes), mean, shapes)])
    views = [side.points for side in sides(ax, everything)]
    is_known = ~np.isnan(shapes).any(axis=-1)
    cloud = np.vstack([view[1:][is_known] for view in views])
    alpha = float(np.clip(2.5 / np.sqrt(len(shapes)), 0.1, 0.7))
    drawing.dots(ax, cloud, color="0.5", markersize=0.55 * size, alpha=alpha, markeredgewidth=0)
    ax.lines[-1].set_rasterized(len(cloud) > 5_000)
    shape(mean, ax=ax, color=_BLUE, markersize=0.8 * size)
    if len(mean) <= _MOST_NUMBERS and len(mean) not in drawing.STROKES:
        Labels(ax, views[0][0], texts)
    drawing.scale_bar(ax, cloud)
    return ax


def modes(
    model: Model,
    *,
    num_modes: int | None = None,
    triangles: ArrayLike | None = None,
    depth: ArrayLike | None = None,
    axes: Sequence[Axes] | np.ndarray | None = None,
) -> np.ndarray:
    """Draw each mode at plus and minus two standard deviations, all to one scale.

    Faces are overlaid. Two meshes would hide each other, so they stand one above the other. Other
    landmarks get arrows from the mean, lengthened to more deviations if they would be too short.

    Args:
        model: Has `mean`, `modes`, `variances` and `explained`.
        num_modes: How many. By default one for each of `axes`, or else up to six.
        triangles: Vertex indices, `(t, 3)`. By default the model's, if it has any.
        depth: A 2D mean's, `(ℓ,)`.
        axes: One panel for each mode.

    Returns:
        The panels, `(num_modes,)`.
    """
    triangles = getattr(model, "triangles", None) if triangles is None else triangles
    mean, triangles, depth = checked_shape(model.mean, triangles, depth)
    directions = checked("model.modes", model.modes, ("k", *mean.shape))
    variances = checked("model.variances", model.variances, (len(directions),))
    explained = checked("model.explained", model.explained, (len(directions),))
    panels = None if axes is None else np.ravel(np.asarray(axes, dtype=object))
    if num_modes is None:
        num_modes = min(len(directions), _PANELS_PER_ROW if panels is None else len(panels))
    if not 1 <= num_modes <= len(directions):
        raise ValueError(f"num_modes must be from 1 to {len(directions)}, got {num_modes}.")
    if panels is not None and len(panels) < num_modes:
        raise ValueError(f"axes has {len(panels)} panels, too few for {num_modes} modes.")

    steps = (_SIGMAS * np.sqrt(np.maximum(variances, 0))[:, None, None] * directions)[:num_modes]
    has_arrows, gain = triangles is None and len(mean) not in drawing.STROKES, 1.0
    if has_arrows and steps.any():
        gain = drawing.round_below(max(0.2 * np.ptp(mean, axis=0).max() / abs(steps).max(), 1))
    pairs = mean + np.stack([gain * steps, 0 * steps if has_arrows else -steps], axis=1)
    if triangles is not None:
        pairs[:, 1, :, 1] -= 1.03 * np.ptp(pairs[..., 1])
    panels = (_new_panels(num_modes, *extent(pairs)) if panels is None else panels)[:num_modes]

    for index, (ax, pair) in enumerate(zip(panels, pairs, strict=True)):
        views = np.stack([side.points for side in sides(ax, pairs)])
        if has_arrows:
            _draw_arrows(ax, pair, f"+{_SIGMAS * gain:g}σ")
        else:
            _draw_pair(ax, pair, triangles, depth)
        ax.update_datalim([views.min((0, 1, 2, 3)), views.max((0, 1, 2, 3))])
        ax.margins(x=0.05 * (mean.shape[1] - 1))
        ax.set_title(f"Mode {index + 1}: {explained[index]:.1%}", fontsize="medium")
    legend = panels[0].legend(
        loc="upper left",
        bbox_to_anchor=(0, 0),
        ncols=2,
        frameon=False,
        columnspacing=1,
        handlelength=1.2,
        borderaxespad=0,
    )
    for line in legend.get_lines():
        line.set_linewidth(1.5)
    return panels


def _draw_pair(ax: Axes, pair: np.ndarray, triangles: Any, depth: Any) -> None:
    is_lit = triangles is not None and (depth is not None or pair.shape[2] == 3)
    style: Any = {"triangles": triangles, "depth": depth, "ax": ax}
    style |= {"linewidth": 1.0} if triangles is None else {}
    for points, color, sign in zip(pair, _PALE if is_lit else (_RED, _BLUE), "+−", strict=True):
        shape(points, color=color, label=f"{sign}{_SIGMAS}σ", **style)


def _draw_arrows(ax: Axes, pair: np.ndarray, label: str) -> None:
    size = 0.55 * drawing.dot_size(len(pair[1]))
    shape(pair[1], ax=ax, color=_BLUE, markersize=size, label="Mean")
    for (tips, tails), _ in sides(ax, pair):
        drawing.arrows(ax, tails, tips - tails, _RED)
    ax.plot([], [], color=_RED, label=label)


def spectrum(model: Model, *, ax: Axes | None = None) -> Axes:
    """Draw each mode's share of the variance as a bar, and their running total as a line.

    The bars have a logarithmic scale, so that small modes show. The line's scale is on the right.
    """
    explained = checked("model.explained", model.explained, ("k",))
    ax, numbers = _chart(ax), np.arange(1, len(explained) + 1)
    least = explained.min(where=explained > 0, initial=1)
    bars = ax.bar(numbers, explained, color=_BLUE, label="Each mode")
    ax.set(xlabel="Mode", ylabel="Share of variance", xlim=(0.4, len(numbers) + 0.6), yscale="log")
    ax.set_ylim(10 ** np.floor(np.log10(least / 1.5)), 1.1)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1, steps=[1, 2, 5, 10]))
    ax.yaxis.set_major_formatter(FuncFormatter(lambda share, _: f"{100 * share:g}%"))
    ax.yaxis.set_minor_formatter(NullFormatter())
    ax.set_axisbelow(True)
    ax.grid(axis="y", color="0.9")
    right = ax.twinx()
    (line,) = right.plot(numbers, np.cumsum(explained), ".-", color=_RED, label="Cumulative")
    right.set_ylim(0, 1.03)
    right.yaxis.set_major_formatter(PercentFormatter(1))
    right.tick_params(labelcolor=_RED)
    right.spines["top"].set_visible(False)
    place: Any = {"loc": "lower center", "bbox_to_anchor": (0.5, 1)}
    ax.legend(handles=[bars, line], ncols=2, frameon=False, **place)
    return ax


def scores(
    model: Model,
    coefficients: ArrayLike,
    *,
    names: Sequence[str] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw each shape at its first two scores, on equal scales.

    Args:
        model: Has `explained`, for the captions.
        coefficients: `(n, k)`, such as `encode` gives.
        names: One for each shape. Of more than 30 shapes, the eight furthest out are named, as far
            as there is room.
        ax: Where to draw.
    """
    explained = checked("model.explained", model.explained, ("k",))
    if len(explained) < 2:
        raise ValueError("a plot of scores needs a model of at least two modes.")
    points = checked("coefficients", coefficients, ("n", len(explained)))[:, :2]
    ax = _chart(ax)
    for line in ax.axhline, ax.axvline:
        line(0, color="0.85", linewidth=0.8, zorder=0)
    drawing.dots(ax, points, color=_BLUE, markeredgewidth=0, rasterized=len(points) > 5_000)
    ax.set(xlabel=f"Mode 1 ({explained[0]:.1%})", ylabel=f"Mode 2 ({explained[1]:.1%})")
    ax.margins(0.2)
    ax.set_aspect("equal", adjustable="datalim")
    if names is not None:
        texts, outermost = _texts("names", names, len(points)), np.argsort(-np.hypot(*points.T))
        named = outermost[: len(points) if len(points) <= _MOST_NAMES else 8]
        Labels(ax, points[outermost], [texts[row] for row in named], has_lines=True)
    return ax


def errors(
    points: ArrayLike,
    errors: ArrayLike,
    *,
    triangles: ArrayLike | None = None,
    depth: ArrayLike | None = None,
    ax: Axes | None = None,
    vmax: float | None = None,
    label: str = "Error",
) -> Axes:
    """Colour each point of a shape by its error, with a colour bar.

    Args:
        points: `(ℓ, 2 or 3)`.
        errors: Non-negative, `(ℓ,)`.
        triangles: Vertex indices, `(t, 3)`.
        depth: `(ℓ,)`. Without it, counter-clockwise triangles cover the others, and larger
            errors cover smaller ones.
        ax: Where to draw.
        vmax: The top of the colour scale, by default the largest error. Give two maps the same
            value to compare them.
        label: The colour bar's caption.
    """
    points, triangles, depth = checked_shape(points, triangles, depth)
    values = checked("errors", errors, (len(points),))
    if values.min() < 0:
        raise ValueError("errors must not be negative: pass distances, not signed residuals.")
    if vmax is not None and not 0 < vmax < np.inf:
        raise ValueError(f"vmax must be positive and finite, got {vmax}.")
    top = float(vmax or values.max() or 1)
    colors = ScalarMappable(Normalize(0, top), "viridis")

    ax = _canvas(ax)
    for seen, depths in sides(ax, points, depth):
        if triangles is not None:
            drawing.painted_surface(ax, seen, triangles, depths, values, colors)
            if depths is None:
                drawing.wireframe(ax, seen, triangles, color="black", alpha=0.15)
            continue
        if len(seen) in drawing.STROKES:
            drawing.outline(ax, seen, color="0.75", linewidth=1, zorder=1)
        order = np.argsort(values if depths is None else depths)
        area = (1.5 * drawing.dot_size(len(seen))) ** 2
        x, y = seen[order].T
        ax.scatter(x, y, s=area, c=colors.to_rgba(values[order]), linewidths=0, zorder=2)
    extend = "max" if values.max() > top else "neither"
    ax.figure.colorbar(colors, ax=ax, label=label, extend=extend, shrink=0.7)
    return ax


def _texts(name: str, items: Sequence[Any], count: int) -> list[str]:
    if len(items) != count:
        raise ValueError(f"{name} must have {count} items, got {len(items)}.")
    return [shortened(str(item), _LONGEST_NAME) for item in items]


def _chart(ax: Axes | None) -> Axes:
    if ax is None:
        _, ax = plt.subplots(figsize=(4.8, 3.2), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def _canvas(ax: Axes | None) -> Axes:
    """Axes for a shape: undistorted and bare."""
    if ax is None:
        _, ax = plt.subplots(figsize=(4, 4), layout="constrained")
    ax.set_aspect("equal")
    ax.set_axis_off()
    return ax


def _new_panels(count: int, width: float, height: float) -> np.ndarray:
    """At least `count` bare panels, shaped for contents of the given size."""
    columns, rows = min(count, _PANELS_PER_ROW), -(-count // _PANELS_PER_ROW)
    aspect = np.clip(height / width, 0.5, 3.5) if width else 1
    size = (1.9 * columns, (1.8 * aspect + 0.35) * rows + 0.35)
    _, grid = plt.subplots(rows, columns, figsize=size, layout="constrained", squeeze=False)
    return np.array([_canvas(ax) for ax in grid.flat])
