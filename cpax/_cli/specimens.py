"""Each shape of a fit, set against the mean."""

import dataclasses
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import cpax

from .._base.matrices import divide
from .._files import Part, atomic_write
from .._files.output import write_stack
from .._kernels.plan import Plan
from .results import save_result
from .tables import write_columns
from .task import Task


class Measures(NamedTuple):
    distances: np.ndarray  # From the mean, as shares of its size.
    scores: np.ndarray | None


@dataclasses.dataclass(frozen=True)
class Specimens:
    """A row here is one of the shapes that were fitted, which are read a block at a time."""

    task: Task
    mean: np.ndarray
    model: cpax.ShapeModel | None
    target: np.ndarray  # What the shapes are fitted to. A 2D model's mean is their average then.

    def on_mean(self, rows: slice) -> np.ndarray:
        """The shapes as the fit aligns them. For a 2D mean of 3D shapes, their central views."""
        return self._growth * self._on_target(rows)

    @cached_property
    def _growth(self) -> float:
        """Fitting by similarity shrinks the shapes, and a model scales them all back."""
        is_own = self.task.scales_first and self.task.args.prior is None
        if self.model is None or self.model.transform == "rigid" or is_own:
            return 1.0
        sums: Any = sum(map(self._sum_weighted_points, self._blocks()))
        point_sums, weight_sums = sums
        # A point that only the prior has takes no part.
        weights = np.asarray(self.model.point_weights)[:, None] * self.mean * (weight_sums > 0)
        average = divide(point_sums, weight_sums)
        return float(np.sum(weights * self.mean) / np.sum(weights * average))

    def _sum_weighted_points(self, rows: slice) -> np.ndarray:
        """For each coordinate, the weighted sum over those aligned shapes, and the total weight."""
        points, weights = self._on_target(rows), self._weights(rows)
        weights = ~np.isnan(points) * (1.0 if weights is None else weights[..., None])
        return np.stack([np.nansum(weights * points, axis=0), weights.sum(axis=0)])

    def _on_target(self, rows: slice) -> np.ndarray:
        task, points, weights = self.task, self._read(rows), self._weights(rows)
        transform = task.options["transform"]
        if task.domain is not None:
            known = np.where(np.isnan(points), np.nanmean(points, axis=1, keepdims=True), points)
            seen = np.asarray(cpax.project(known, task.domain.gauss_legendre(1)))[:, 0]
            points = np.where(np.isnan(points[..., :2]), np.nan, seen)
        elif task.scales_first:
            sizes = task.screening.sizes[rows, None, None]
            points = points * (task.screening.mean_size / np.where(sizes > 0, sizes, np.inf))
            transform = "rigid"
        moves = cpax.align(points, self.target, transform=transform, point_weights=weights)
        return points @ np.asarray(moves.matrix).mT + np.asarray(moves.translation)[:, None]

    def aligned(self, rows: slice) -> np.ndarray:
        """The shapes in one pose, and in their own dimension."""
        points = self.on_mean(rows) if self.task.domain is None else self._read(rows)
        return points.astype(self.task.precision)

    @cached_property
    def measures(self) -> Measures:
        distances, scores = zip(*map(self._measured, self._blocks()), strict=True)
        return Measures(np.concatenate(distances), np.concatenate(scores) if self.model else None)

    def write_table(self, path: Path) -> None:
        screening, count = self.task.screening, len(self.task.shapes.names)
        found, weights = screening.found, screening.all_weights

        def spread(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
            column = np.full((count, *values.shape[1:]), np.nan)
            column[rows] = values
            return column

        faults, is_kept = screening.faults(), np.isin(np.arange(count), screening.rows)
        is_own = weights is not None and weights.ndim == 2
        distances, scores = self.measures
        columns = {
            "name": self.task.shapes.names,
            "size": spread(found.size, screening.usable),
            "centroid_size": spread(found.size * len(self.mean) ** 0.5, screening.usable),
            "turn": spread(np.degrees(found.turn), screening.usable),
            "distance": spread(distances, screening.rows),
            "missing": np.sum(weights == 0, axis=1) if is_own else [0] * count,
            "fault": [faults.get(row, "") for row in range(count)],
            "dropped": np.where(is_kept, "no", "yes"),
        }
        write_columns(path, columns, None if scores is None else spread(scores, screening.rows))

    def write_stack(self, path: Path) -> None:
        with atomic_write(path) as file:
            write_stack(file, (self.task.in_files_axes(self.aligned(r)) for r in self._blocks()))

    def files(self) -> Iterator[tuple[Part, slice]]:
        """Each file that has shapes in the fit, with those alone, and their rows."""
        kept, start = self.task.screening.rows, 0
        for part in self.task.collection.parts:
            first, last = np.searchsorted(kept, [start, start + part.count]).tolist()
            own = (kept[first:last] - start).tolist()
            names: Any = [str(row if part.names is None else part.names[row]) for row in own]
            order = part.order if self.task.has_all_points else None
            start += part.count
            if own:
                yield dataclasses.replace(part, names=names, order=order), slice(first, last)

    def write_file(self, part: Part, rows: slice, path: Path) -> None:
        shapes = self.task.shapes
        points = np.concatenate([self.aligned(block) for block in self._blocks(rows)])
        save_result(self.task.collection, shapes.labels, shapes.triangles, True, part, points, path)

    def _measured(self, rows: slice) -> Measures:
        points, weights = self.on_mean(rows), self._weights(rows)
        trust = np.broadcast_to(1.0 if weights is None else weights, points.shape[:2])
        gaps = np.nansum(trust * np.sum((points - self.mean) ** 2, axis=-1), axis=1)
        sizes = trust @ np.sum(self.mean**2, axis=-1)
        distances = np.sqrt(gaps / np.where(sizes > 0, sizes, np.inf))
        if (model := self.model) is None:
            return Measures(distances, None)
        if np.isnan(points).any():
            points = np.where(np.isnan(points), model.reconstruct(points, trust > 0), points)
        duals = np.asarray(model.modes, float) * np.asarray(model.point_weights)[:, None]
        return Measures(distances, np.tensordot(points - self.mean, duals, ([1, 2], [1, 2])))

    def _blocks(self, rows: slice = slice(None)) -> list[slice]:
        # A block is held several times over, in float64.
        step = max(Plan.current().host_rows(self.task.points) // 4, 1)
        start, stop, _ = rows.indices(self.task.points.shape[0])
        return [slice(first, min(first + step, stop)) for first in range(start, stop, step)]

    def _read(self, rows: slice) -> np.ndarray:
        points, weights = np.array(self._points[rows], float), self._weights(rows)
        if weights is not None and weights.ndim == 2:
            points[weights == 0] = np.nan
        return points

    @cached_property
    def _points(self) -> Any:
        """Slicing a JAX array would compile a program for each file."""
        points = self.task.points
        return np.asarray(points) if hasattr(points, "__array__") else points

    def _weights(self, rows: slice) -> np.ndarray | None:
        weights = self.task.options["point_weights"]
        return weights[rows] if np.ndim(weights) == 2 else weights
