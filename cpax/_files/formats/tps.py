"""TPS, as tpsDig and geomorph write it: many specimens, each after `LM=` or `LM3=`, with y up."""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import chain

import numpy as np

from ..contents import Contents, File
from ..errors import CUT_SHORT, LineError, quote
from ..point_sets import select_point_sets
from ..text import Line, parse_number
from .cells import is_value

# Each of these is followed by as many rows as it says.
_COUNTS = ("LM", "LM3", "POINTS")


@dataclass
class _Specimen:
    line: int
    # The rows below each count line, for the point sets "landmarks" and "curves".
    blocks: dict[str, list[list[Line]]] = field(default_factory=lambda: defaultdict(list))
    fields: dict[str, Line] = field(default_factory=dict)

    def value(self, key: str) -> str:
        return self.fields.get(key, (0, ""))[1]


def read_tps(file: File) -> Contents:
    specimens = _specimens(file.text)
    names = [s.value("ID") or s.value("IMAGE") or f"specimen {i}" for i, s in enumerate(specimens)]
    # tpsDig numbers the IDs itself, and the image then says more.
    images = [specimen.value("IMAGE") for specimen in specimens]
    if all(map(str.isdecimal, names)) and all(images) and len(set(images)) == len(images):
        names = images
    sizes = {
        key: size
        for key in ("landmarks", "curves")
        if (size := max(sum(map(len, specimen.blocks[key])) for specimen in specimens))
    } or {"landmarks": 0}
    selected, notes = select_point_sets(sizes, next(iter(sizes)), file.point_set)
    blocks = [[rows for key in selected for rows in s.blocks[key] if rows] for s in specimens]
    if "curves" in selected:
        _check_block_sizes(blocks, specimens, names)
    shapes = [_points(list(chain(*b)), s) for b, s in zip(blocks, specimens, strict=True)]
    for specimen, name, shape in zip(specimens, names, shapes, strict=True):
        if shape.shape != shapes[0].shape:
            raise LineError(
                specimen.line,
                f"{quote(name)} has {len(shape)} points in {shape.shape[1]}D, but "
                f"{quote(names[0])} has {len(shapes[0])} in {shapes[0].shape[1]}D; "
                "mark a missing point as -1 -1",
            )
    points = np.array(shapes)
    points[(points == -1).all(axis=-1)] = np.nan
    scales = [
        _scale(*specimen.fields["SCALE"]) for specimen in specimens if specimen.value("SCALE")
    ]
    if is_scaled := len(scales) == len(specimens):
        points *= np.array(scales)[:, None, None]
    elif scales:
        notes.append(f"no SCALE is applied, since only {len(scales)} of {len(points)} have one")
    lines = [specimen.line for specimen in specimens]
    return Contents(
        points,
        names=names,
        lines=lines,
        axes="fixed",
        is_scaled=is_scaled,
        notes=notes,
        has_point_sets=True,
    )


def _check_block_sizes(
    blocks: list[list[list[Line]]], specimens: list[_Specimen], names: list[str]
) -> None:
    """Curve points correspond only if each curve has the same size in every specimen."""
    sizes = [" + ".join(str(len(rows)) for rows in block) or "0" for block in blocks]
    for specimen, name, size in zip(specimens, names, sizes, strict=True):
        if size != sizes[0]:
            raise LineError(
                specimen.line,
                f"{quote(name)} has {size} points, but {quote(names[0])} has {sizes[0]}; "
                "resample each curve to the same number of points in every specimen",
            )


def _specimens(text: str) -> list[_Specimen]:
    specimens: list[_Specimen] = []
    rows: list[Line] = []
    due = 0
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        key, equals, value = (part.strip() for part in line.partition("="))
        key = key.upper()
        is_title = not specimens and key not in ("LM", "LM3")
        if is_title and line and all(map(is_value, line.split())):
            raise LineError(number, "has numbers, but no line such as LM=12 comes before it")
        if not line or is_title:
            continue
        if bool(equals) == bool(due):
            problem = f"{due} more points are due before" if due else "no more points are due at"
            raise LineError(number, f"{problem} {quote(line)}; check the count above it")
        if not equals:
            rows.append((number, line))
            due -= 1
            continue
        if key in ("LM", "LM3"):
            specimens.append(_Specimen(number))
        specimens[-1].fields[key] = number, value
        if key in _COUNTS:
            if not value.isdecimal():
                raise LineError(number, f"{quote(line)} should give a number of points")
            due, rows = int(value), []
            specimens[-1].blocks["curves" if key == "POINTS" else "landmarks"].append(rows)
    if due:
        raise LineError(specimens[-1].line, f"this specimen lacks {due} points: {CUT_SHORT}")
    if not specimens:
        raise ValueError("has no line such as LM=12; save it as a TPS file in UTF-8 text")
    return specimens


def _points(rows: list[Line], specimen: _Specimen) -> np.ndarray:
    if not rows:
        raise LineError(specimen.line, "this specimen has no points; digitise it or remove it")
    width = 3 if "LM3" in specimen.fields or len(rows[0][1].split()) == 3 else 2
    points = []
    for number, line in rows:
        if len(cells := line.split()) != width:
            raise LineError(number, f"{quote(line)} should be {width} numbers with spaces between")
        points.append([parse_number(cell, number, allow_missing=True) for cell in cells])
    return np.array(points)


def _scale(line: int, text: str) -> float:
    if (scale := parse_number(text, line)) <= 0:
        raise LineError(line, f"the scale {quote(text)} is not positive; correct it or remove it")
    return scale
