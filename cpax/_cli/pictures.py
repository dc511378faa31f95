"""Each command's picture. Figures are made without pyplot, so no window or back end is needed."""

import re
from collections.abc import Sequence
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

import cpax
from cpax import plot

from .._files import atomic_write
from .._plots.drawing import STROKES, dot_size
from .._plots.labels import shortened
from .._plots.sides import extent, sides
from .sampling import EXACT, Result
from .specimens import Specimens

_MOST_SHAPES = 4
# A cloud of more shapes would be no denser, and one around more points would hide them.
_MOST_SCATTERED, _MOST_LANDMARKS = 300, 500
_GIVEN = "#d6604d"


def draw_fit(path: Path, specimens: Specimens) -> None:
    """The mean, and for a model its spectrum, its modes and, unless it is of views, its scores."""
    task, model, mean = specimens.task, specimens.model, specimens.mean
    width, height = extent(mean)
    aspect = float(np.clip(height / width, 0.4, 1.6)) if width else 1
    if model is None or not len(model.modes):
        figure = Figure((6 / max(aspect, 1), 6 * min(aspect, 1)), layout="constrained")
        _draw_mean(figure.subplots(), specimens)
        return _save(figure, path)
    count = min(len(model.modes), 3 if aspect < 0.8 else 5)
    stacked = 1 if task.shapes.triangles is None else 2
    heights = 4.0, min(12 / count * aspect, 3.2) * stacked + 0.6
    figure = Figure((12, sum(heights)), layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=heights, squeeze=False).flat
    has_scores = task.domain is None and len(model.modes) > 1
    panels = top.subplots(1, 2 + has_scores)
    _draw_mean(panels[0], specimens).set_title("Mean", fontsize="medium")
    plot.spectrum(model, ax=panels[1])
    if has_scores:
        names = _telling_parts([task.shapes.names[row] for row in task.screening.rows])
        plot.scores(model, np.asarray(specimens.measures.scores), names=names, ax=panels[2])
    plot.modes(model, axes=bottom.subplots(1, count), depth=task.depth())
    _save(figure, path)


def _draw_mean(ax: Axes, specimens: Specimens) -> Axes:
    task, mean = specimens.task, specimens.mean
    triangles, labels = task.shapes.triangles, task.shapes.labels
    # A mean over views is narrower than any one view, so the shapes would not scatter around it.
    is_of_faces = task.domain is not None and len(mean) in STROKES
    if triangles is not None or len(mean) > _MOST_LANDMARKS or is_of_faces:
        return plot.shape(mean, ax=ax, triangles=triangles, depth=task.depth())
    count = task.points.shape[0]
    shapes = specimens.on_mean(slice(0, count, -(-count // _MOST_SCATTERED)))
    return plot.scatter(shapes, mean=mean, labels=select_point_labels(labels), ax=ax)


def select_point_labels(labels: Sequence[str] | None) -> Sequence[str] | None:
    """The files' labels if they are short names, or else None, which draws the indices from 0.

    A number in a label would compete with the indices that messages and --landmarks use.
    """
    are_names = labels and all(re.fullmatch(r"\D{1,5}", label) for label in labels)
    return labels if labels and are_names and len(set(labels)) == len(labels) else None


def _telling_parts(names: Sequence[str]) -> list[str]:
    """Names without the words at either end that they all share, such as a folder or a format."""
    words = [re.split(r"([][/_. -])", name) for name in names]
    head = _shared(words)
    tail = _shared([parts[head:][::-1] for parts in words])
    short = ["".join(parts[head : len(parts) - tail]) for parts in words]
    return short if all(short) else list(names)


def _shared(lists: list[list[str]]) -> int:
    """How many items the lists start with alike."""
    return len([*takewhile(lambda items: len(set(items)) == 1, zip(*lists, strict=False))])


def draw_reconstruction(
    path: Path,
    names: Sequence[str],
    given: np.ndarray,
    fitted: np.ndarray,
    errors: np.ndarray,
    mean: Any,
    triangles: np.ndarray | None,
) -> None:
    """The worst fits, and each point's relative error over all shapes.

    Landmarks lie over their fits. A 3D mesh is coloured by its error, which is 0 in a hole.
    """
    shape_errors, is_3d = np.nanmean(errors, axis=1), given.shape[2] == 3
    worst, names = np.argsort(-shape_errors)[:_MOST_SHAPES], _telling_parts(names)
    triangles, width = triangles if is_3d else None, 3.6 if is_3d else 2.8
    figure = Figure((width * (len(worst) + 1) + 1, 3.6), layout="constrained")
    *panels, last = figure.subplots(
        1, len(worst) + 1, subplot_kw={"anchor": "N"}, width_ratios=[1] * len(worst) + [1.1]
    )
    top = 100 * np.nanquantile(errors[worst], 0.99) or None
    for ax, row in zip(panels, worst, strict=True):
        pair = np.stack([fitted[row], given[row]])
        if is_3d:  # A scan may lie in any pose.
            pair = np.asarray(cpax.align(pair[0], mean, transform="rigid").apply(pair))
        if triangles is None:
            _draw_over(ax, *pair)
        else:
            values = 100 * np.nan_to_num(errors[row])
            plot.errors(pair[0], values, triangles=triangles, ax=ax, vmax=top, label="% of size")
        title = f"{shortened(names[row], 24)}\n{shape_errors[row]:.1%}"
        ax.set_title(title, fontsize="medium", parse_math=False)
    if triangles is None:
        handles = panels[0].get_legend_handles_labels()
        figure.legend(*handles, loc="outside lower left", ncols=2, frameon=False)
    values = 100 * np.ma.masked_invalid(errors).mean(axis=0).filled(0)
    plot.errors(mean, values, triangles=triangles, ax=last, label="% of size")
    last.set_title("Mean error\n", fontsize="medium")
    _save(figure, path)


def _draw_over(ax: Axes, fit: np.ndarray, given: np.ndarray) -> None:
    plot.shape(fit, ax=ax, label="Model")
    seen = np.vstack([side.points for side in sides(ax, given)])
    ax.plot(*seen.T, ".", color=_GIVEN, markersize=min(4, dot_size(len(fit))), label="Given")


def draw_comparison(path: Path, results: dict[str, Result]) -> None:
    figure = Figure((9.5, 4.2), layout="constrained")
    by_time, by_memory = figure.subplots(1, 2, sharey=True)
    for (name, (runs, costs)), marker in zip(results.items(), "*sDo^v", strict=False):
        errors = [100 * run.error for run in runs]
        style = {"marker": marker, "markersize": 13 if marker == "*" else 5}
        (line,) = by_time.loglog([run.seconds for run in runs], errors, label=name, **style)
        by_memory.loglog([run.extra_bytes / 1e6 for run in runs], errors, **style)
        beyond = [(c.seconds, 100 * target) for target, c in costs.items() if c and c.extrapolated]
        by_time.plot(
            *np.transpose([(runs[-1].seconds, errors[-1]), *beyond]), ":", c=line.get_color()
        )
    if any(c and c.extrapolated for _, costs in results.values() for c in costs.values()):
        by_time.plot([], [], ":", color="0.4", label="extrapolated")
    by_time.set(xlabel="Time (s)", ylabel="Error of the mean (%)")
    by_memory.set(xlabel="Memory beyond the shapes (MB)")
    for ax in (by_time, by_memory):
        ax.spines[["top", "right"]].set_visible(False)
        for target in results[EXACT].costs:
            ax.axhline(100 * target, color="0.88", linewidth=0.8, zorder=0)
    figure.legend(loc="outside upper center", ncols=6, frameon=False)
    _save(figure, path)


def draw_demo(path: Path, mean: Any, model: cpax.ShapeModel) -> None:
    poses = np.radians([(-45, 0), (-22, -10), (0, 0), (22, 4), (45, -5)])
    surfaces = cpax.synthetic_faces(len(poses), 5_000)
    figure = Figure((10, 5), layout="constrained")
    top, bottom = figure.subfigures(2, squeeze=False).flat
    top.suptitle("From 3D faces, over a continuous range of views", fontweight="bold")
    bottom.suptitle("to a 2D mean and its modes of variation", fontweight="bold")
    panels = top.subplots(1, len(poses), sharey=True)
    for ax, surface, (yaw, pitch) in zip(panels, surfaces.points, poses, strict=True):
        seen = _turned(_turned(surface, [2, 0], yaw), [1, 2], pitch)
        plot.shape(seen[:, :2], triangles=surfaces.triangles, depth=seen[:, 2], ax=ax)
    first, *others = bottom.subplots(1, 4, sharex=True, sharey=True)
    plot.shape(mean, ax=first).set_title("Mean", fontsize="medium")
    plot.modes(model, axes=others)
    _save(figure, path, dpi=100)


def _turned(points: np.ndarray, plane: list[int], angle: float) -> np.ndarray:
    """In NumPy, since every JAX call would cost the demo a compilation."""
    rotation = np.eye(3)
    rotation[np.ix_(plane, plane)] = [
        [np.cos(angle), -np.sin(angle)],
        [np.sin(angle), np.cos(angle)],
    ]
    return points @ rotation.T


def _save(figure: Figure, path: Path, dpi: int = 150) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=dpi, bbox_inches="tight")
