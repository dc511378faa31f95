"""Landmarks on images: iBUG `.pts` and menpo `.ljson`.

In 2D both have y pointing down, so it is negated on the way in and out. Points with three
coordinates lie on a model, not on an image, and pass unchanged.
"""

import json
import math
import re
from decimal import Context, Decimal
from typing import Any

import numpy as np

from ..contents import Contents, File, upright
from ..errors import CUT_SHORT, LineError, quote
from ..point_sets import select_point_sets
from ..text import content_lines, parse_number, plain_number
from .documents import numbers, parsed_json

# Moving the origin by one pixel in floats would round; this holds any double plus one.
_EXACT = Context(prec=400)
_HIDDEN = re.compile(r"-1(\.0*)?\s+-1(\.0*)?")
_PTS = re.compile(r"n_points\s*:?\s*(\d+)\s*\{([^{}]*)\}\s*", re.IGNORECASE)


def read_pts(file: File) -> Contents:
    text = file.text
    match = _PTS.search(text)
    if not match:
        raise ValueError("lacks 'n_points:' and points between { and }; is it a whole iBUG file?")
    if "{" in text[match.end() :]:
        raise ValueError("holds several shapes; save each in a file of its own")
    lines = content_lines(match[2], text.count("\n", 0, match.start(2)) + 1)
    if not lines or len(lines) != int(match[1]):
        raise ValueError(f"its header promises {match[1]} points, not {len(lines)}: {CUT_SHORT}")
    width = 3 if len(lines[0][1].split()) == 3 else 2
    points = []
    for number, line in lines:
        cells = line.split()
        if len(cells) != width:
            raise LineError(number, f"{quote(line)} should be {width} numbers with spaces between")
        point = [parse_number(cell, number, allow_missing=True) for cell in cells]
        if any(map(math.isnan, point)) or _HIDDEN.fullmatch(plain_number(line)):
            point = [math.nan] * width
        elif width == 2:
            x, y = (Decimal(plain_number(cell)) for cell in cells)
            point = [float(_EXACT.subtract(x, 1)), float(_EXACT.subtract(1, y))]
        points.append(point)
    places = [number for number, _ in lines]
    return Contents(np.array(points), lines=places, axes="image" if width == 2 else "unknown")


def format_pts(points: np.ndarray) -> str:
    rows = [[Decimal(repr(value)) for value in point] for point in points.tolist()]
    if points.shape[1] == 2:
        rows = [[_EXACT.add(x, 1), _EXACT.subtract(1, y)] for x, y in rows]
    lines = "".join(" ".join(f"{value:f}" for value in row) + "\n" for row in rows)
    # A point that really is there must not read as the mark of a hidden one.
    lines = re.sub(f"(?m)^{_HIDDEN.pattern}$", "-1e0 -1e0", lines)
    return f"version: 1\nn_points: {len(points)}\n{{\n{lines}}}\n"


def read_ljson(file: File) -> Contents:
    with parsed_json(file.text, "LJSON") as document:
        groups = _get_ljson_groups(document)
        default = next(iter(groups)) if len(groups) == 1 else "LJSON" if "LJSON" in groups else None
        sizes = {name: len(points) for name, points in groups.items()}
        selected, notes = select_point_sets(sizes, default, file.point_set)
        rows = [row for name in selected for row in groups[name]]
        first = next(filter(None, rows), rows[0])
    width = 3 if isinstance(first, list) and len(first) == 3 else 2
    rows = [[None] * width if row is None else row for row in rows]
    points = np.array([numbers(row, width, f"point {i}") for i, row in enumerate(rows)])
    return Contents(
        upright(points[:, ::-1]) if width == 2 else points,
        axes="image" if width == 2 else "unknown",
        notes=notes,
        has_point_sets=True,
    )


def _get_ljson_groups(document: Any) -> dict[str, Any]:
    """The points of each group. Before version 3, a file has one group."""
    if "groups" not in document:  # version 2
        return {"LJSON": document["landmarks"]["points"]}
    groups = document["groups"]
    if isinstance(groups, list):  # version 1
        return {"LJSON": [mark["point"] for group in groups for mark in group["landmarks"]]}
    if not groups:
        raise ValueError("has no groups of landmarks")
    return {name: group.get("landmarks", {}).get("points", []) for name, group in groups.items()}


def format_ljson(points: np.ndarray) -> str:
    stored = (points * [1, -1])[:, ::-1] if points.shape[1] == 2 else points
    rows = np.where(np.isnan(stored), np.array(None), stored).tolist()
    group = {"labels": [], "landmarks": {"connectivity": [], "points": rows}}
    return json.dumps({"version": 3, "groups": {"LJSON": group}}, indent=2) + "\n"
