"""The tables that commands write."""

import csv
import io
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._files import atomic_write

SEPARATORS = {".csv": ",", ".tsv": "\t", ".txt": " ", ".xyz": " "}


def check_table_path(path: str | None) -> None:
    if path is not None and Path(path).suffix.lower() not in (".csv", ".tsv"):
        raise ValueError(f"{path}: cannot write a table in this format; use .csv or .tsv")


def write_columns(path: Path, columns: Mapping[str, Any], scores: np.ndarray | None) -> None:
    """A row for each shape, with any scores last. What is not known is left blank."""
    if scores is not None:
        columns = {**columns, **{f"score_{k}": score for k, score in enumerate(scores.T, 1)}}

    def cell(value: Any) -> Any:
        if not isinstance(value, float | np.floating):
            return value
        return "" if np.isnan(value) else float(f"{value:.8g}")

    rows = (map(cell, row) for row in zip(*columns.values(), strict=True))
    write_rows(path, list(columns), rows)


def write_rows(path: Path, header: Sequence[str], rows: Iterable[Iterable[Any]]) -> None:
    text = io.StringIO()
    # With any other line ending, `csv` would not quote a name that holds a carriage return.
    table = csv.writer(text, delimiter=SEPARATORS[path.suffix.lower()], lineterminator="\r\n")
    table.writerow(map(_inert, header))
    table.writerows(map(_inert, row) for row in rows)
    with atomic_write(path) as file:
        file.write(text.getvalue().encode(errors="backslashreplace"))


def _inert(cell: Any) -> Any:
    """A cell that a spreadsheet will not run as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell
