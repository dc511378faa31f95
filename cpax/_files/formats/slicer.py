"""3D Slicer's markups, as JSON, FCSV and tables. All load as LPS, in millimetres."""

import csv
import re
from dataclasses import replace
from typing import Any

import numpy as np

from ..contents import Contents, File
from ..errors import CUT_SHORT, LineError, quote
from ..labels import matching_order
from ..text import decode, parse_number
from .cells import Table, words
from .documents import numbers, parsed_json

_TO_LPS = {"LPS": [1, 1, 1], "1": [1, 1, 1], "RAS": [-1, -1, 1], "0": [-1, -1, 1]}
_MILLIMETRES = {"mm": 1, "um": 1e-3}
_COLUMNS = "id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID"
# Slicer 5 adds two cells that its header does not name. The first is this for a placed point.
_DEFINED = "2"
# These table columns hold display state and free text. A point with visible=0 is still defined.
_DISPLAY_COLUMNS = (["selected"], ["visible"], ["locked"], ["description"])


def is_markups(file: File) -> bool:
    return '"controlPoints"' in file.text or file.path.name.lower().endswith(".mrk.json")


def read_markups(file: File) -> Contents:
    with parsed_json(file.text, "Slicer's JSON") as document:
        markups = [markup for markup in document["markups"] if markup.get("controlPoints")]
        names = [str(markup.get("name") or f"markup {i}") for i, markup in enumerate(markups)]
        shapes = [_control_points(markup) for markup in markups]
        points, labels = shapes[0]
    if len(shapes) == 1:
        return Contents(points, labels=labels, axes="fixed")
    block = []
    for name, (own, own_labels) in zip(names, shapes, strict=True):
        if len(own) != len(points):
            raise ValueError(
                f"{quote(name)} has {len(own)} points, but {quote(names[0])} has {len(points)}; "
                "each markup is one shape, so merge the parts of a specimen into one point list"
            )
        order = matching_order(own_labels, labels, names[0]) if labels and own_labels else None
        block.append(own if order is None else own[order])
    return Contents(np.array(block), labels=labels, names=names, axes="fixed")


def _control_points(markup: dict[str, Any]) -> tuple[np.ndarray, list[str] | None]:
    units = markup.get("coordinateUnits", "mm")
    units = units[0] if isinstance(units, list) else units  # a code, its scheme and its meaning
    if units not in _MILLIMETRES:
        raise ValueError(f"its coordinateUnits are {quote(str(units))}; save it in mm or um")
    points = np.full((len(markup["controlPoints"]), 3), np.nan)
    for index, point in enumerate(markup["controlPoints"]):
        if "position" in point and point.get("positionStatus", "defined") == "defined":
            points[index] = numbers(point["position"], 3, f"point {index}")
    labels = [str(point.get("label", "")) for point in markup["controlPoints"]]
    signs = _signs(str(markup.get("coordinateSystem", "LPS")))
    return points * signs * _MILLIMETRES[units], labels if any(labels) else None


def _signs(system: str) -> list[int]:
    if system.upper() not in _TO_LPS:
        raise ValueError(f"its coordinate system is {quote(system)}; save it as LPS or RAS")
    return _TO_LPS[system.upper()]


def read_fcsv(file: File) -> Contents:
    # Slicer can write a carriage return in the middle of a row.
    text = decode(file.data[:].replace(b"\r", b""))
    header = {k.lower(): v for k, v in re.findall(r'^"?# *(\w+) *= *(.*?)[,"\s]*$', text, re.M)}
    if "coordinatesystem" not in header:
        raise ValueError("does not say whether it is LPS or RAS; add '# CoordinateSystem = LPS'")
    signs = _signs(header["coordinatesystem"])
    columns = [name.strip() for name in header.get("columns", _COLUMNS).split(",")]
    if not {"x", "y", "z"} <= set(columns):
        raise ValueError("its '# columns' line does not name x, y and z; save it from Slicer again")
    points, labels, lines = [], [], []
    for number, line in enumerate(text.split("\n"), 1):
        if not line.strip(", \t") or line.lstrip('" ').startswith("#"):
            continue
        cells = [cell.strip() for cell in next(csv.reader([line[: csv.field_size_limit()]]))]
        if len(cells) <= max(map(columns.index, "xyz")):
            raise LineError(number, f"{quote(line)} lacks a coordinate: {CUT_SHORT}")
        row, extra = dict(zip(columns, cells, strict=False)), cells[len(columns) :]
        is_placed = len(extra) != 2 or not extra[0].isdecimal() or extra[0] == _DEFINED
        points.append([parse_number(row[a], number, True) if is_placed else np.nan for a in "xyz"])
        labels.append(row.get("label", ""))
        lines.append(number)
    if not points:
        raise ValueError("has no points; place some, or leave it out")
    placed = np.array(points) * signs
    return Contents(placed, labels=labels if any(labels) else None, lines=lines, axes="fixed")


def convert_control_point_table(table: Table, system: str) -> tuple[Table, list[int]]:
    """Return the table with x, y, z and no display columns, and the signs that convert it to LPS.

    `system` is "ras" or "lps", whose letters name the coordinate columns.
    """
    axes = dict(zip(system, "xyz", strict=True))
    kept = [c for c, cell in enumerate(table.header) if words(cell) not in _DISPLAY_COLUMNS]
    converted = replace(
        table,
        header=[axes.get(" ".join(words(table.header[c])), table.header[c]) for c in kept],
        rows=[(line, [cells[c] for c in kept if c < len(cells)]) for line, cells in table.rows],
        numeric=[index for index, column in enumerate(kept) if column in table.numeric],
    )
    return converted, _signs(system)
