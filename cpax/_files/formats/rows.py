"""The body of a table that has a shape on each row, and may have a great many."""

import csv
import mmap
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from ..contents import File
from ..errors import LineError, NoShapesError
from ..text import decode, parse_number
from .cells import SEPARATORS, SUMMARY, TOP, Row, Table, is_units, is_value, split_rows
from .decimals import MARGIN, parse_decimals
from .marks import as_number

# A batch's arrays stay in the cache.
_BATCH_BYTES = 2**19
# Three points in 2D are the smallest shape.
LEAST_CELLS = 6


class Body(NamedTuple):
    values: np.ndarray  # (rows, columns), with NaN for the gaps
    names: list[list[str]]  # the cells of each column in `Columns.names`
    lines: list[int]


class Columns(NamedTuple):
    separator: str
    width: int
    numbers: Sequence[int]
    names: Sequence[int]  # The columns to return as text.
    marks: Mapping[int, str]  # The columns of numbers that may hold words, with their kind.


def top_rows(file: File) -> tuple[str, list[Row]]:
    """The separator of a wide table, and its first rows. A narrow table has none."""
    return _top_rows(file.data[: _after_lines(file.data, TOP)])


@lru_cache(maxsize=1)  # Each reader of tables asks in turn.
def _top_rows(head: bytes) -> tuple[str, list[Row]]:
    lines = decode(head).split("\n")
    lines = [line.removeprefix("# ") for line in lines]  # numpy.savetxt's header is a comment
    longest = max(lines, key=len)
    marks = [mark for mark in SEPARATORS if longest.count(mark) >= LEAST_CELLS - 1]

    def score(mark: str) -> tuple[int, bool]:
        numbers = sum(sum(map(is_value, _cells(line, mark))) for line in (*lines[-3:], longest))
        return numbers, mark != " "  # Spaces may follow any separator, and pass for a tab.

    if not marks:
        return "", []
    separator = max(marks, key=score)
    return separator, list(split_rows(lines, separator))


def read_body(file: File, after: int, columns: Columns) -> Body:
    """The rows below a line. NumPy leaves the interpreter free, so batches run side by side."""
    data, start = file.data, _after_lines(file.data, after)
    edges = [start, _after_lines(data, 1, start)]  # The first row may hold units.
    while edges[-1] < len(data):
        edges.append(_after_lines(data, 1, edges[-1] + _BATCH_BYTES))

    # Where rows have no names, one of nothing but separators is a lost frame.
    keeps_blank = file.allow_missing and not columns.names

    def read(index: int) -> Body:
        batch = data[edges[index] : edges[index + 1]]
        body = _regular(batch, columns) if index else None
        return body or _by_lines(batch, columns, firsts[index], not index, keeps_blank)

    chars = np.frombuffer(data, np.uint8)
    counts = (int(np.count_nonzero(chars[a:b] == ord("\n"))) for a, b in pairwise(edges))
    firsts = list(accumulate(counts, initial=after + 1))
    values, lines = np.empty((firsts[-1] - after, len(columns.numbers))), list[int]()
    names: list[list[str]] = [[] for _ in columns.names]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        for first, body in zip(firsts, pool.map(read, range(len(edges) - 1)), strict=False):
            values[len(lines) : len(lines) + len(body.lines)] = body.values
            for column, cells in zip(names, body.names, strict=True):
                column += cells
            lines += [first + line for line in body.lines]
    if not lines:
        raise NoShapesError("has a header but no rows")
    for line, *cells in zip(lines[-9:], *(column[-9:] for column in names), strict=True):
        if any(map(SUMMARY.fullmatch, cells[:1] + cells[-1:])):  # Those between are directories.
            raise LineError(line, "is a row of totals, not a shape; delete it")
    return Body(values[: len(lines)], names, lines)


def _after_lines(data: bytes | mmap.mmap, count: int, start: int = 0) -> int:
    for _ in range(count):
        start = data.find(b"\n", start) + 1 or len(data)
    return start


def _regular(batch: bytes, columns: Columns) -> Body | None:
    """Rows that all have the header's cells, mostly as plain decimals. None for any others."""
    batch = b"0" * MARGIN + batch + b"\n" * (not batch.endswith(b"\n"))
    chars = np.frombuffer(batch, np.uint8)
    is_break = chars == ord("\n")
    ends: np.ndarray = np.flatnonzero(is_break | (chars == ord(columns.separator)))
    count = int(np.count_nonzero(is_break))
    if (
        len(ends) != count * columns.width
        or not is_break[ends[columns.width - 1 :: columns.width]].all()
    ):
        return None
    starts, ends = np.r_[MARGIN, ends[:-1] + 1].reshape(count, -1), ends.reshape(count, -1)
    ends[:, -1] -= chars[ends[:, -1] - 1] == ord("\r")
    has_blank_row = (ends[:, -1] - starts[:, 0] < 2 * columns.width - 1).any()
    if has_blank_row or (columns.separator == " " and (starts == ends).any()):
        return None
    spans = [array.take(columns.numbers, axis=1).ravel() for array in (starts, ends)]
    values, is_odd = parse_decimals(chars, *spans)
    odd = np.flatnonzero(is_odd)
    if len(odd) > len(values) / 4:
        return None
    cells = [
        batch[a:b].decode("ascii", "replace")
        for a, b in zip(*(s[odd].tolist() for s in spans), strict=True)
    ]
    if any("," in cell for cell in cells):
        return None
    try:
        values[odd] = [parse_number(cell.strip(), 0, allow_missing=True) for cell in cells]
    except LineError:
        return None
    names = []
    for column in columns.names:
        edges = starts[:, column].tolist(), ends[:, column].tolist()
        cells = [batch[a:b].decode("utf-8", "replace").strip() for a, b in zip(*edges, strict=True)]
        if b'"' in batch:
            cells = ["".join(_cells(cell, columns.separator)) for cell in cells]
        names.append(cells)
    return Body(values.reshape(count, -1), names, list(range(count)))


def _by_lines(
    batch: bytes, columns: Columns, first_line: int, may_hold_units: bool, keeps_blank: bool
) -> Body:
    separator, width, numbers, name_columns, marks = columns
    rows = _rows(batch, separator, first_line)
    rows = [row for row in rows if any(row[1]) or (keeps_blank and len(row[1]) == width)]
    rows = [] if may_hold_units and rows and is_units(rows[0][1]) else rows
    for line, cells in rows:
        if len(cells) < (width if separator == " " else max(numbers) + 1) or any(cells[width:]):
            raise LineError(
                line,
                f"has {len(cells)} cells where {width} are expected; is the file cut short, or is "
                "there a separator inside a name or a number?",
            )
        for column, kind in marks.items():
            cells[column] = as_number({kind}, cells[column])
    names = [[cells[c] if c < len(cells) else "" for _, cells in rows] for c in name_columns]
    lines = [line - first_line for line, _ in rows]
    with suppress(ValueError):
        values = np.array([cells[c] for _, cells in rows for c in numbers], np.float64)
        if not np.isinf(values).any():
            return Body(values.reshape(len(rows), len(numbers)), names, lines)
    return Body(Table([], rows, [], separator).values(numbers), names, lines)


def _rows(batch: bytes, separator: str, first_line: int) -> list[Row]:
    lines = enumerate(batch.decode("utf-8-sig", "replace").split("\n"), first_line)
    return [
        (n, _cells(line.rstrip("\r"), separator))
        for n, line in lines
        if line[:2] not in ("# ", "``")
    ]


def _cells(line: str, separator: str) -> list[str]:
    line = " ".join(line.split()) if separator == " " else line
    try:
        (cells,) = csv.reader([line], delimiter=separator, skipinitialspace=True)
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]
