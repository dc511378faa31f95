"""Lines and numbers, for every text format."""

import io
import math
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from .errors import LineError, quote

Line = tuple[int, str]

_GAPS = ("", "nan", "-nan", "na", "n/a", "null")


def decode(data: bytes | memoryview) -> str:
    # Only comments, names and labels go beyond ASCII, so no number is ever replaced.
    return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read()


def read_text(path: Path) -> str:
    return decode(path.read_bytes())


def content_lines(text: str, first: int = 1) -> list[Line]:
    """The lines that hold more than a comment, each with its number."""
    lines = (line.partition("#")[0].strip() for line in text.split("\n"))
    return [(number, line) for number, line in enumerate(lines, first) if line]


def plain_number(cell: str) -> str:
    """The number without a decimal comma or a typographic minus."""
    return cell.replace(",", ".").replace("−", "-")


def parse_number(cell: str, line: int, allow_missing: bool = False) -> float:
    if allow_missing and cell.lower() in _GAPS:
        return math.nan
    with suppress(ValueError):
        if math.isfinite(value := float(plain_number(cell))):
            return value
    found = f"{quote(cell)} is not a finite number" if cell else "a value is missing"
    raise LineError(line, f"{found}; write a plain number there, such as -1234.5")


def parse_columns(lines: list[str], numbers: Iterable[int], columns: Sequence[int]) -> np.ndarray:
    """Some columns of space-separated lines. Their `numbers` are used only for errors."""
    with suppress(ValueError):
        values = np.loadtxt(lines, usecols=columns, ndmin=2)
        if np.isfinite(values).all():
            return values
    rows = []
    for number, line in zip(numbers, lines, strict=True):
        cells = line.partition("#")[0].split()
        if len(cells) <= max(columns):
            raise LineError(number, f"{quote(line)} lacks a coordinate; is the file cut short?")
        rows.append([parse_number(cells[column], number) for column in columns])
    return np.array(rows)
