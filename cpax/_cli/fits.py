"""What `cpax reconstruct` says about each shape."""

import dataclasses
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

import cpax

from .._files import Shapes
from .._model.outliers import distrusted
from .files import counted, describe
from .options import ANGLES
from .tables import write_columns

_LISTED, _LISTED_POINTS = 20, 8


@dataclasses.dataclass(frozen=True)
class Fits:
    """A shape with no point at all has NaN everywhere."""

    shapes: Shapes
    points: np.ndarray
    distances: np.ndarray  # (n, points), NaN where a point is missing
    sizes: np.ndarray  # root-mean-square radii
    coefficients: np.ndarray
    angles: dict[str, np.ndarray]  # in degrees, from a 3D model
    is_robust: bool

    @classmethod
    def of(
        cls, model: cpax.ShapeModel, shapes: Shapes, encoding: cpax.Encoding, is_robust: bool
    ) -> Self:
        blank = np.where(np.isnan(shapes.points).any(-1).all(-1), np.nan, 0)
        fitted = np.asarray(model.decode(*encoding))[..., : shapes.points.shape[2]]
        fitted = fitted + blank[:, None, None]
        distances = np.linalg.norm(fitted - shapes.points, axis=-1)
        sizes, scores = np.sqrt(fitted.var(axis=1).sum(-1)), np.asarray(encoding.coefficients)
        angles = {}
        if model.mean.shape[1] == 3:
            angles = dict(zip(ANGLES, np.degrees(encoding.pose.angles).T + blank, strict=True))
        return cls(shapes, fitted, distances, sizes, scores + blank[:, None], angles, is_robust)

    @cached_property
    def columns(self) -> dict[str, Any]:
        is_missing, weights = np.isnan(self.distances), self.shapes.point_weights
        trust = ~is_missing if weights is None else weights
        totals = np.where(is_missing.all(axis=1), np.nan, trust.sum(axis=1))
        errors = np.nansum(trust * self.distances, axis=1) / totals
        return {
            "name": self.shapes.names,
            "error": errors,
            "relative_error": errors / self.sizes,
            "missing": is_missing.sum(axis=1),
            "size": self.sizes,
            **self.angles,
        }

    @cached_property
    def is_distrusted(self) -> np.ndarray:
        return distrusted(self.distances / self.sizes[:, None]) & self.is_robust

    def write_table(self, path: Path) -> None:
        points = [" ".join(map(str, np.flatnonzero(row))) for row in self.is_distrusted]
        write_columns(path, self.columns | {"distrusted": points}, self.coefficients)

    def facts(self) -> dict[str, Any]:
        names, *numbers = self.columns.values()
        listed = (np.where(np.isnan(values), np.array(None), values).tolist() for values in numbers)
        points = (np.flatnonzero(row).tolist() for row in self.is_distrusted)
        keys, rows = [*self.columns, "distrusted"], zip(names, *listed, points, strict=True)
        shapes = [dict(zip(keys, row, strict=True)) for row in rows]
        return {"shapes": shapes, "mean_relative_error": np.nanmean(self.columns["relative_error"])}

    def lines(self) -> list[str]:
        names, errors, relative, missing, *_ = self.columns.values()
        is_seen = np.isfinite(relative)
        count = int(is_seen.sum())
        worst = np.argsort(-relative, kind="stable")[: min(count, _LISTED)].tolist()
        width = max(len(name) for name in ("Shape", *(names[row] for row in worst)))
        titles = "".join(f"{name.title():>7}" for name in self.angles)
        lines = [f"{'Shape':{width}}      Error  Of size  Missing{titles}"]
        lines[0] += "  Distrusted points" * self.is_robust
        for row in worst:
            points = list(map(str, np.flatnonzero(self.is_distrusted[row])))
            points[_LISTED_POINTS:] = [f"... {len(points):,} in all"] * (
                len(points) > _LISTED_POINTS
            )
            angles = "".join(f"{values[row]:7.1f}" for values in self.angles.values())
            numbers = f"{errors[row]:9.4g}  {relative[row]:7.2%}  {missing[row]:7}{angles}"
            lines.append(f"{names[row]:{width}}  {numbers}  {' '.join(points)}".rstrip())
        if count > _LISTED:
            lines.append(f"and {counted(count - _LISTED, 'better fit')}, which --table lists")
        fitted = describe(self.points[is_seen])
        lines.append(f"The mean error is {np.nanmean(relative):.2%} of the size, over {fitted}")
        if total := int(self.is_distrusted.sum()):
            shapes = counted(int(self.is_distrusted.any(axis=1).sum()), "shape")
            lines.append(f"Distrusted: {counted(total, 'point')} far from the fit, in {shapes}")
        if count < len(names):
            lines.append(f"Left empty: {counted(len(names) - count, 'shape')} with no point at all")
        return lines
