"""Describing faulty shapes, as JSON entries and as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._files import Collection, Shapes
from .._files.contents import upright
from .._inspection import faults
from .._jobs.inspect import Diagnosis
from .files import counted

Finding = dict[str, Any]

_MAX_LISTED_SHAPES, _MAX_LISTED_POINTS = 20, 3


def list_findings(
    diagnosis: Diagnosis, shapes: Shapes, rows: np.ndarray, collection: Collection
) -> list[Finding]:
    """An entry for each suspect of `diagnosis`, which is about those `rows` of `shapes`."""
    inspection, findings = diagnosis.inspection, []
    is_suspect = inspection.is_suspect
    median_size = np.median(inspection.size[~is_suspect]) if not is_suspect.all() else 1
    parts = {part.path: part for part in collection.parts}
    for index in np.flatnonzero(is_suspect).tolist():
        fault, row = str(inspection.fault[index]), rows[index]
        points = np.asarray(diagnosis.faulty_points.get(index, [])).tolist()
        detail = _format_points(shapes, points)
        if fault == faults.UNITS:
            detail = f"{inspection.size[index] / median_size:.4g} times the usual size"
        elif fault == faults.PLACEHOLDER:  # The value is given as the file has it.
            part = parts[shapes.files[row]]
            value = collection.in_own_axes(np.asarray(shapes.points[row, points[0]], float), part)
            if part.axes == "image":
                value = upright(value) + (part.path.suffix.lower() == ".pts")
            detail = f"{' '.join(f'{coordinate + 0:g}' for coordinate in value)} at {detail}"
        findings.append(make_finding(shapes, row, fault, detail, points))
    return findings


def make_finding(
    shapes: Shapes, row: int, fault: str, detail: str, points: Sequence[int] = ()
) -> Finding:
    return identify_shape(shapes, row) | {"fault": fault, "points": list(points), "detail": detail}


def identify_shape(shapes: Shapes, row: int) -> Finding:
    return {"index": int(row), "name": shapes.names[row], "file": str(shapes.files[row])}


def format_location(finding: Finding) -> str:
    name, file = finding["name"], finding["file"].replace("\\", "/").rpartition("/")[2]
    return name if file in name else f"{name} in {file}"


def format_fault(finding: Finding) -> str:
    return finding["fault"] + f" ({finding['detail']})" * bool(finding["detail"])


def format_findings(findings: Sequence[Finding]) -> list[str]:
    return [f"{format_location(finding)}: {format_fault(finding)}" for finding in findings]


def format_section(title: str, items: Sequence[str]) -> list[str]:
    lines = truncate_items(items, "--json")
    return [f"{title * (not index):11}{line}" for index, line in enumerate(lines)]


def truncate_items(items: Sequence[str], options: str) -> list[str]:
    """The first of `items`, and a pointer to the `options` that list the others."""
    if (omitted_count := len(items) - _MAX_LISTED_SHAPES) <= 0:
        return list(items)
    remainder = f"and {counted(omitted_count, 'other')}, which {options} lists"
    return [*items[:_MAX_LISTED_SHAPES], remainder]


def _format_points(shapes: Shapes, points: Sequence[int]) -> str:
    names = []
    for point in points[:_MAX_LISTED_POINTS]:
        label = shapes.labels[point] if shapes.labels else str(point)
        names.append(f"point {point}" + f" labelled '{label}'" * (label != str(point)))
    if len(points) > _MAX_LISTED_POINTS:
        names.append(f"{len(points) - _MAX_LISTED_POINTS:,} more")
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))
