"""Keeping faulty shapes from spoiling a command's result."""

import dataclasses
from functools import cached_property
from typing import Any

import numpy as np

import cpax

from .._files import Collection, Shapes
from .._jobs.explaining import check_links, check_point_counts
from .._jobs.inspect import diagnose_shapes, influence_of_suspects, mask_point_weights
from .._sources.stacks import Subset
from .files import counted
from .findings import (
    Finding,
    format_fault,
    format_findings,
    format_location,
    format_section,
    identify_shape,
    list_findings,
    make_finding,
    truncate_items,
)
from .prior_screening import clear_explained_suspects

# Suspects stop a command if they change the mean or a leading variance by more than this.
_MOST_CHANGE = 0.01
# Masking a shape's worst points can reveal others, so the inspection is repeated up to this often.
_MAX_MASK_ITERATIONS = 4


@dataclasses.dataclass(frozen=True)
class Screening:
    """The shapes to fit, and what was found out about all that have enough points."""

    shapes: Shapes
    all_weights: np.ndarray | None  # Of the points: shared, or a row for each of `shapes`.
    usable: np.ndarray  # The rows of `shapes` that `found` is about.
    found: cpax.Inspection
    is_kept: np.ndarray  # For each of those.
    suspects: list[Finding]  # Including the shapes that have too few points.
    masked: list[Finding]  # The points that now have a weight of 0 in `all_weights`.

    @property
    def rows(self) -> np.ndarray:
        return self.usable[self.is_kept]

    @property
    def points(self) -> Any:
        return _subset(self.shapes.points, self.rows)

    @property
    def weights(self) -> np.ndarray | None:
        return _weights_of(self.all_weights, self.rows)

    @property
    def is_majority(self) -> np.ndarray:
        """Which of the kept shapes set the pose."""
        is_odd = (self.found.is_suspect | self.found.is_turned)[self.is_kept]
        return ~is_odd | is_odd.all()

    @cached_property
    def sizes(self) -> np.ndarray:
        return self.found.size[self.is_kept]

    @cached_property
    def mean_size(self) -> float:
        """The average of `sizes`, in which a shape counts by its largest point weight."""
        weights = self.weights
        shape_weights = weights.max(axis=1) if weights is not None and weights.ndim == 2 else None
        return float(np.average(self.sizes, weights=shape_weights))

    def faults(self) -> dict[int, str]:
        """What seems wrong with a shape, by its row in `shapes`."""
        texts: dict[int, list[str]] = {}
        for finding in self.masked + self.suspects:
            texts.setdefault(finding["index"], []).append(format_fault(finding))
        return {row: "; ".join(row_texts) for row, row_texts in texts.items()}

    def turns(self) -> np.ndarray:
        return np.degrees(self.found.turn[self.is_kept], dtype=float)

    def summary(self) -> tuple[dict[str, Any], list[str]]:
        is_dropped = len(self.rows) < len(self.shapes.names)
        # In 2D a turn is only the roll of a photograph, and no sign of other axes.
        is_turned = self.found.is_turned & (self.shapes.points.shape[-1] == 3)
        turned = [
            identify_shape(self.shapes, self.usable[index])
            | {"turn": float(np.degrees(self.found.turn[index]))}
            for index in np.flatnonzero(is_turned)
        ]
        missing, lines = self._missing()
        lines += format_section("Masked", format_findings(self.masked))
        lines += format_section(
            "Turned", [f"{t['name']} by {t['turn']:.0f} degrees" for t in turned]
        )
        lines += format_section(
            "Dropped" if is_dropped else "Suspects", format_findings(self.suspects)
        )
        facts = {"suspects": self.suspects, "dropped": is_dropped, "masked": self.masked}
        return facts | {"turned": turned, **missing}, lines

    def _missing(self) -> tuple[dict[str, Any], list[str]]:
        weights, own = self.weights, None
        if weights is not None and weights.ndim == 2:
            own = weights
        gaps = np.zeros((0, 0), bool) if own is None else own == 0
        points, shapes = int(gaps.sum()), int(gaps.any(axis=1).sum())
        # A mask, times any shared weights, gives each point one value besides 0.
        is_graded = own is not None and not (gaps | (own == own.max(axis=0))).all()
        lines = format_section("Weights", ["the files' confidences weight the points"] * is_graded)
        if points:
            count = f"{points:,} of {gaps.size:,} points ({points / gaps.size:.1%})"
            lines[:0] = format_section("Missing", [f"{count}, in {counted(shapes, 'shape')}"])
        return {"missing": {"points": points, "shapes": shapes}, "confidences": is_graded}, lines


def screen(
    collection: Collection,
    shapes: Shapes,
    weights: np.ndarray | None,
    least: int,
    policy: str,
    prior: cpax.ShapeModel | None = None,
    link_advice: str = "",
) -> Screening:
    """Inspect the shapes, and by `policy` stop at the suspects, or mask, drop or keep them.

    It takes `least` points to align a shape. With a `prior` of the shapes' own points and
    dimension, they need not be connected. `link_advice` is the `advice` of `check_links`.
    """
    usable, too_sparse, masked = np.arange(len(shapes.names)), [], []
    if policy == "drop" and weights is not None and weights.ndim == 2:
        counts = np.count_nonzero(weights, axis=1)
        if counts.max() >= least:
            usable = np.flatnonzero(counts >= least)
            too_sparse = [
                make_finding(shapes, row, "too few points", str(counts[row]))
                for row in np.flatnonzero(counts < least).tolist()
            ]

    def name_shape(index: int) -> str:
        return format_location(identify_shape(shapes, usable[index]))

    points = _subset(shapes.points, usable)
    template = None if prior is None else np.asarray(prior.mean, float)
    for iteration in range(_MAX_MASK_ITERATIONS + 1):
        own = _weights_of(weights, usable)
        if own is not None and own.ndim == 2:
            if prior is None:
                check_links(own, None, least, name_shape, link_advice)
            check_point_counts(np.count_nonzero(own, axis=1), least, name_shape)
        diagnosis = diagnose_shapes(points, own, template)
        if prior is not None:
            diagnosis = clear_explained_suspects(diagnosis, prior, points, own)
        suspects = list_findings(diagnosis, shapes, usable, collection)
        if policy != "mask" or not diagnosis.faulty_points or iteration == _MAX_MASK_ITERATIONS:
            break
        mask = np.zeros(shapes.points.shape[:2], bool)
        for finding in suspects:
            mask[finding["index"], finding["points"]] = True
        masked += [finding for finding in suspects if finding["points"]]
        weights = mask_point_weights(weights, mask)

    found = diagnosis.inspection
    is_kept = ~found.is_suspect if policy == "drop" else np.ones(len(usable), bool)
    can_mask = policy != "mask" and bool(diagnosis.faulty_points)
    mask_advice = "treat the faulty points as missing with --suspects mask, " * can_mask
    if not is_kept.any():
        raise ValueError(
            f"every shape seems faulty, so none would be left; {mask_advice}{'or ' * can_mask}use "
            "--suspects keep"
        )
    if policy in ("stop", "mask") and suspects:
        mean, variances = influence_of_suspects(points, own, found, template)
        if max(mean, variances) > _MOST_CHANGE:
            effect = (
                f"{counted(len(suspects), 'shape')} of {len(usable):,} would change the mean by "
                f"about {mean:,.1%} and the leading variances by {variances:,.1%}"
            )
            listing = "; ".join(truncate_items(format_findings(suspects), "--suspects keep --json"))
            raise ValueError(
                f"{'every shape seems faulty' if found.is_suspect.all() else effect}: {listing}. "
                f"Repair the files, {mask_advice}leave the shapes out with --suspects drop, or go "
                "on with --suspects keep"
            )
    return Screening(shapes, weights, usable, found, is_kept, too_sparse + suspects, masked)


def _weights_of(weights: np.ndarray | None, rows: np.ndarray) -> np.ndarray | None:
    """Those shapes' weights: one row if all are the same, which makes the fit far faster."""
    if weights is None or weights.ndim == 1:
        return weights
    weights = _subset(weights, rows)
    return weights[0] if weights[0].all() and (weights == weights[0]).all() else weights


def _subset(points: np.ndarray, rows: np.ndarray) -> Any:
    if len(rows) == len(points):
        return points
    return Subset(points, rows) if isinstance(points, np.memmap) else points[rows]
