"""A text table as cells: its separator, its header and where its data starts."""

import csv
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import dropwhile, islice

import numpy as np

from ..errors import LineError, quote
from ..text import parse_number

Row = tuple[int, list[str]]

SEPARATORS = "\t;,| "
_SAMPLE = 15  # rows at the end of a table that show its layout
TOP = 50  # rows at its start that may hold the header
_NUMBER = re.compile(r"[-+−]?(\d+(\.\d*|,\d+)?|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
_UNSPLIT = re.compile(rf"{_NUMBER.pattern}([ \t;]+{_NUMBER.pattern})+", re.IGNORECASE)
_MISSING = re.compile(r"[-+]?(nan|inf\w*)|n/?a|null|none|missing|#\S+[!?a0]|[-?.]", re.IGNORECASE)
_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2},\d{3}")
_UNIT = re.compile(r"\W*([µμumc]?m|px|pixels?|in|inch(es)?|units?)?\W*", re.IGNORECASE)
_COMMENT = re.compile(r"(?:^|[ \t])#(?:[ \t].*)?$", re.MULTILINE)
SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


@dataclass(frozen=True)
class Table:
    header: list[str]  # empty if there is none
    rows: list[Row]
    numeric: list[int]  # the columns that hold numbers
    separator: str

    def column(self, index: int) -> list[str]:
        return [row[index] if index < len(row) else "" for _, row in self.rows]

    def values(self, columns: Sequence[int]) -> np.ndarray:
        """These columns as numbers with NaN for gaps, or an error that names the first bad cell."""
        cells = [(row[c] if c < len(row) else "", line) for line, row in self.rows for c in columns]
        commas = [(cell, line) for cell, line in cells if "," in cell]
        # Semicolons are what spreadsheets separate with where the comma is the decimal mark.
        if commas and (
            any("." in cell for cell, _ in cells)
            or (self.separator != ";" and all(_THOUSANDS.fullmatch(cell) for cell, _ in commas))
        ):
            cell, line = max(commas, key=lambda found: "." in found[0])
            raise LineError(
                line,
                f"the comma in {quote(cell)} may mark decimals or thousands; save the table with "
                "decimal points and no thousands separators",
            )
        numbers = [parse_number(*cell, allow_missing=True) for cell in cells]
        return np.reshape(numbers, (len(self.rows), len(columns)))


def words(cell: str) -> list[str]:
    """The words of a column's name: `posX (mm)` has pos and x."""
    cell = re.sub(r"[(\[].*", "", cell)
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", cell).lower())


def parse_table(text: str, allow_missing: bool = False) -> Table:
    """With `allow_missing`, a row of nothing but separators is a point."""
    bare = _COMMENT.sub("", text) if "#" in text else text
    lines = bare.split("\n")
    # Rows with gaps do not show the layout, and a table may end with many of them.
    size = None if allow_missing else _SAMPLE
    ending = dropwhile(_is_gap, reversed(lines))
    sample = list(islice((line for line in ending if re.search(r"\d", line)), size))
    separator = max(SEPARATORS, key=lambda separator: _score(sample, separator))
    rows = list(split_rows(lines, separator, allow_missing))
    filled = [row for row in rows if not allow_missing or sum(map(is_value, row[1])) > 1]
    counts = [sum(map(is_value, cells)) for _, cells in filled[-_SAMPLE:]]
    if not any(counts):
        raise ValueError("has no rows of numbers; save it as UTF-8 text with one point on each row")
    least = 2 if max(counts) > 1 else 1
    data = [cells for (_, cells), n in zip(filled[-_SAMPLE:], counts, strict=True) if n >= least]
    width = sorted(map(len, data))[len(data) // 2]
    numeric = [column for column in range(width) if _is_numeric(data, column)]

    start = _data_start(rows, numeric, width)
    while start and rows[start - 1][1] == [""]:
        start -= 1
    above, rows = rows[:start], rows[start:]
    if not above:  # numpy.savetxt writes its header as a comment
        comments = text.split("\n", rows[0][0])[: rows[0][0] - 1]
        above = list(split_rows([line.lstrip("# ") for line in comments], separator))
    header = _header(above, width, separator)
    if len(header) == width - 1 and _are_row_names([cells[0] for _, cells in rows]):
        header = ["", *header]  # R leaves the row names out of the header
    _check_rows(rows, len(header) or width, separator)
    return Table(header, rows, numeric, separator)


def split_rows(lines: list[str], separator: str, keep_gaps: bool = False) -> Iterator[Row]:
    """The rows that are not empty, with their line numbers and without empty cells at the end.

    With `keep_gaps`, a row of nothing but separators stays, as one empty cell.
    """
    if separator == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            least = 1 if keep_gaps and len(cells) > 1 else 0
            while len(cells) > least and not cells[-1]:
                cells.pop()
            if cells and not cells[0].startswith("```"):
                yield reader.line_num, cells
    except csv.Error:
        raise LineError(reader.line_num, "has an endless cell; is a quote left open?") from None


def _is_gap(line: str) -> bool:
    """Whether a line ends in the marks of missing coordinates, or is blank."""
    last = re.split(r"[\t;,| ]+", line.strip(' \r"'))[-2:]
    return all(not cell or _MISSING.fullmatch(cell.strip('"')) for cell in last)


def _score(sample: list[str], separator: str) -> tuple[int, int]:
    """How many lines this separator splits cleanly into several numbers, and into any."""
    counts = []
    for line in sample:
        cells = [cell.strip(' "') for cell in line.split(None if separator == " " else separator)]
        if not any(map(_UNSPLIT.fullmatch, cells)):
            counts.append(sum(1 for cell in cells if _NUMBER.fullmatch(cell)))
    return sum(count > 1 for count in counts), sum(count > 0 for count in counts)


def is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _MISSING.fullmatch(cell))


def _is_numeric(data: list[list[str]], column: int) -> bool:
    """Spoiled numbers such as `3mm` count too, lest a whole axis be taken for labels."""
    cells = [row[column] for row in data if column < len(row) and row[column]]
    spoiled = re.compile(r"[-+−(]?\d+[.,]\d" if column == 0 else r"[-+−(]?\d")
    return 2 * sum(bool(is_value(cell) or spoiled.match(cell)) for cell in cells) > len(cells)


def find_anatomical_system(header: list[str]) -> str | None:
    """Return "ras" or "lps" if the header has these columns, as Slicer's does, and no x and y."""
    names = [words(cell) for cell in header]
    if {"x", "y"} <= {word for name in names for word in name}:
        return None
    systems = (system for system in ("ras", "lps") if all([axis] in names for axis in system))
    return next(systems, None)


def _names_axes(cells: list[str]) -> bool:
    if len(cells) < 2 or any(map(_NUMBER.fullmatch, cells)):
        return False
    has_x_and_y = {"x", "y"} <= {word for cell in cells for word in words(cell)}
    return has_x_and_y or find_anatomical_system(cells) is not None


def is_units(cells: list[str]) -> bool:
    """Whether a row gives the columns' units, or a dash for each. The first cell may be a title."""
    if {cell.strip("[]()") for cell in cells} - {""} == {"-"}:
        return True
    return any(map(str.isalpha, "".join(cells[1:]))) and all(map(_UNIT.fullmatch, cells[1:]))


def _data_start(rows: list[Row], numeric: list[int], width: int) -> int:
    """Past titles, the header and units, but never past what may be a damaged point."""
    for index, (_, cells) in enumerate(rows[: min(TOP, len(rows) - 1)]):
        if len(cells) == width and all(is_value(cells[column]) for column in numeric):
            break
        if _names_axes(cells) and not _names_axes(rows[index + 1][1]) and len(cells) >= width - 1:
            return index + 1 + (is_units(rows[index + 1][1]) and index + 2 < len(rows))
    for index, (_, cells) in enumerate(rows):
        values = sum(map(is_value, cells))
        misplaced = any(not is_value(cells[c]) for c in numeric if c < len(cells))
        is_title = not values or (misplaced and len(cells) != width and values < len(numeric))
        is_count = width > 1 and _is_count(rows, index, len(numeric))
        is_pandas = cells == ["", *map(str, range(width - 1))]
        if not (is_title or is_count or is_pandas):
            return index
    raise ValueError("has no rows of numbers; give each point a row of its own")


def _is_count(rows: list[Row], index: int, dimension: int) -> bool:
    """Whether a row gives the number of those below it, and perhaps their dimension."""
    (line, cells), count = rows[index], str(len(rows) - index - 1)
    if cells == [count, str(dimension)] and dimension == 2:
        below = (cell for _, row in rows[index + 1 :] for cell in row)
        if all(cell.lstrip("-").isdecimal() for cell in below):
            raise LineError(line, "may be a point, or count the others; delete it or add a header")
    return cells in ([count], [count, str(dimension)])


def _header(above: list[Row], width: int, separator: str) -> list[str]:
    """The row that names the axes, or else the last one above the data if it fits."""
    for _, cells in reversed(above):
        if _names_axes(cells) and (separator != " " or len(cells) in (width, width - 1)):
            return cells
    return above[-1][1] if above and len(above[-1][1]) == width else []


def _check_rows(rows: list[Row], width: int, separator: str) -> None:
    for line, cells in rows:
        if len(cells) > width or (separator == " " and len(cells) < width):
            raise LineError(
                line,
                f"has {len(cells)} cells where {width} are expected; look for a missing value, "
                "or for a separator inside a name or a number",
            )
    line, cells = rows[-1]
    if any(map(SUMMARY.fullmatch, cells)):
        raise LineError(line, "is a row of totals, not a point; delete it")


def _are_row_names(cells: list[str]) -> bool:
    counted = [str(number) for number in range(len(cells) + 1)]
    return cells in (counted[:-1], counted[1:]) or not any(map(is_value, cells))
