"""Clearing the suspects that a prior model explains.

The consensus of a set is a single shape, so among profiles the opposite profile can seem mirrored,
and the far side of the jaw wild. A prior that covers those poses shows that they are valid.
"""

from typing import Any

import numpy as np

import cpax

from .._inspection import faults
from .._jobs.inspect import Diagnosis
from .._sources.stacks import take
from .mirrors import mirror_evidence

# Limits on the residuals of the prior's robust fit, in units of the fitted shape's RMS radius.
_MAX_POINT_RESIDUAL, _MAX_MEDIAN_RESIDUAL = 0.4, 0.15
_POSE_DEPENDENT_FAULTS = faults.MIRRORED, faults.UNLIKE, faults.WILD, faults.SWAPPED


def clear_explained_suspects(
    diagnosis: Diagnosis, prior: cpax.ShapeModel, points: Any, weights: np.ndarray | None
) -> Diagnosis:
    """`diagnosis` without the pose-dependent faults of the shapes that `prior` fits well."""
    inspection, faulty_points = diagnosis
    rows = np.flatnonzero(np.isin(inspection.fault, _POSE_DEPENDENT_FAULTS))
    if not len(rows):
        return diagnosis
    shapes = np.array(take(points, rows), float)
    if weights is not None and weights.ndim == 2:
        shapes[weights[rows] == 0] = np.nan
    fitted = np.asarray(prior.reconstruct(shapes, robust=True), float)
    sizes = np.sqrt(fitted.var(axis=1).sum(axis=-1))
    residuals = np.linalg.norm(fitted - shapes, axis=-1)
    is_explained = np.ma.median(np.ma.masked_invalid(residuals), axis=1).filled(np.inf) < (
        _MAX_MEDIAN_RESIDUAL * sizes
    )
    is_explained &= mirror_evidence(prior, shapes, None) < 1
    for index, row in enumerate(rows.tolist()):
        point_residuals = residuals[index, faulty_points.get(row, [])]
        is_explained[index] &= not (point_residuals > _MAX_POINT_RESIDUAL * sizes[index]).any()
    fault = inspection.fault.copy()
    fault[rows[is_explained]] = ""
    faulty_points = {row: indices for row, indices in faulty_points.items() if fault[row]}
    return Diagnosis(inspection._replace(fault=fault), faulty_points)
