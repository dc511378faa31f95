"""CSV, TSV, TXT and XYZ: which columns of a table hold the coordinates."""

from dataclasses import replace

import numpy as np

from ..._base.wording import option
from ..contents import Contents, File
from ..errors import LineError, quote
from .cells import Table, find_anatomical_system, parse_table, words
from .marks import MARKS, STATUS, as_number, weights_from
from .rows import LEAST_CELLS
from .slicer import convert_control_point_table
from .wide import find_numbered_columns

_POINT_NAMES = {"id", "idx", "index", "number", "no", "name", "label", "point", "landmark"}
_POINT_NAMES |= {"lm", "keypoint", "bodypart", "part", "joint", "marker", "vertex"}
_SHAPE_NAMES = {"id", "shape", "subject", "specimen", "frame", "file", "image", "face", "scan"}
_SHAPE_NAMES |= {"individual"}
_NAME_THEM = "add a header that names the coordinates x, y and z"
_NO_LABELS = {"time", "timestamp", "date", "comment", "comments", "note", "notes", "uuid", "guid"}


def read_table(file: File) -> Contents:
    table = parse_table(file.text, file.allow_missing)
    if system := find_anatomical_system(table.header):
        table, signs = convert_control_point_table(table, system)
        contents = _read_points(table, file)
        return replace(contents, points=contents.points * signs, axes="fixed")
    return _read_points(table, file)


def _read_points(table: Table, file: File) -> Contents:
    filled = replace(table, rows=[row for row in table.rows if any(row[1])])
    if len(filled.rows) < len(table.rows) and filled.rows and _labels(filled, set(table.numeric)):
        table = filled  # Where points have names, a missing one keeps its name.
    columns = _named_axes(table.header)
    # Beside x and y alone, an unknown column of numbers is either z or a key of a long table.
    unknown = [c for c in _possible_axes(table) if c not in columns] if len(columns) == 2 else []
    _reject_long_table(table, unknown)
    if unknown:
        raise ValueError(f"column {unknown[0] + 1} may be depth; name it z, or delete it")
    if columns:
        points = table.values(columns)
    else:
        points, columns = _unnamed_axes(table, file)
    names = [set(words(cell)) for cell in table.header]
    marks = [c for c, name in enumerate(names) if c not in columns and _is_mark(name)]
    weights = [_weights(table, column, names[column]) for column in marks]
    return Contents(
        points,
        labels=_labels(table, {*columns, *marks}),
        confidences=np.prod(weights, axis=0) if weights else None,
        lines=[line for line, _ in table.rows],
    )


def _is_mark(name: set[str]) -> bool:
    return bool(name & MARKS) and name <= MARKS | _POINT_NAMES | {"is", "position"}


def _weights(table: Table, column: int, name: set[str]) -> np.ndarray:
    cells = table.column(column)
    if name & STATUS and len(set(cells)) == 1 and as_number(name, cells[0]) != "-1":
        return np.ones(len(cells))  # Whatever it says, it sets no point apart.
    rows = [
        (line, [as_number(name, cell)]) for (line, _), cell in zip(table.rows, cells, strict=True)
    ]
    return weights_from(name, replace(table, rows=rows).values([0])[:, 0])


def _labels(table: Table, taken: set[int]) -> list[str] | None:
    """The column that tells the points apart: of text if there is one, or else of numbers."""
    found = {}
    for column in set(range(len(table.header) or len(table.rows[0][1]))) - taken:
        title = set(words(table.header[column])) if table.header else set()
        is_text, is_named = column not in table.numeric, bool(title & _POINT_NAMES)
        if (is_text and not title & _NO_LABELS) or is_named or not (title or column):
            cells = table.column(column)
            # A slip may repeat a label or leave it out. A column of regions repeats most.
            if len(set(cells) - {""}) > 0.7 * len(cells):
                found[is_text, is_named, -column] = cells
    return found[max(found)] if found else None


def format_csv(points: np.ndarray) -> str:
    rows = ["xyz"[: points.shape[1]], *(map(repr, point) for point in points.tolist())]
    return "".join(",".join(row) + "\n" for row in rows)


def read_numbers(text: str, *names: str) -> np.ndarray:
    """The column with one of these names, or else all numbers but a running count of the rows."""
    table = parse_table(text)
    named = [column for column, cell in enumerate(table.header) if set(words(cell)) & set(names)]
    values = table.values(named if len(named) == 1 else table.numeric)
    for row in np.flatnonzero(np.isnan(values).any(axis=1))[:1]:
        raise LineError(table.rows[row][0], "a value is missing; write a plain number there")
    is_counted = values.shape[1] in (2, 5) and len(values) > 2 and values[0, 0] in (0, 1)
    return values[:, 1:] if is_counted and (np.diff(values[:, 0]) == 1).all() else values


def _named_axes(header: list[str]) -> list[int]:
    names = [words(cell) for cell in header]
    columns = []
    for axis in "xyz":
        found = [column for column, name in enumerate(names) if name == [axis]]
        found = found or [
            c for c, name in enumerate(names) if axis in name and "normal" not in name
        ]
        if len(found) > 1:
            raise ValueError(
                f"both {header[found[0]]!r} and {header[found[1]]!r} may be {axis}; give one shape "
                "a column for each axis, or give each shape a row, under x1, y1, x2, y2 and so on"
            )
        columns.append(found)
    if columns[2] and not (columns[0] and columns[1]):
        raise ValueError(f"its header names z but not both x and y; {_NAME_THEM}")
    return [found[0] for found in columns if found] if columns[0] and columns[1] else []


def _possible_axes(table: Table) -> list[int]:
    """The columns of numbers, but for those that the header shows to be something else."""
    others = _POINT_NAMES | _SHAPE_NAMES | MARKS | {"is"}
    known = [
        column
        for column, cell in enumerate(table.header)
        if set(words(cell)) <= others and not cell[-1:].isdigit()
    ]
    return [column for column in table.numeric if column not in known]


def _unnamed_axes(table: Table, file: File) -> tuple[np.ndarray, list[int]]:
    """The points, and the columns that they are from."""
    columns, is_xyz = _possible_axes(table), file.path.suffix.lower() == ".xyz"
    values = table.values(columns)
    count, width = values.shape
    whole = (values == values.round()).all(axis=0)
    line, first = table.rows[0]
    if first == [str(column) for column in range(width)] and not whole.all():
        raise LineError(line, f"may be a point or pandas' column numbers; {_NAME_THEM}")

    steps = np.diff(values, axis=0)
    counts_up = whole & ((steps == 1).all(axis=0) | ((steps > 0).all(axis=0) & (whole.sum() == 1)))
    if width and whole[0] and len(set(values[:, 0])) == count:  # ids, in any order
        counts_up[0] |= whole.sum() == 1 or np.ptp(values[:, 0]) == count - 1
    counters = np.flatnonzero(counts_up & (count > 2)).tolist()
    if counters and width == 3 and not is_xyz:
        raise ValueError(f"one of its three columns may be an index or an axis; {_NAME_THEM}")
    if counters == [0] and width > 3:
        values, columns, width = values[:, 1:], columns[1:], width - 1
    may_be_decimals = table.separator == "," and whole.all()
    if width in (2, 3) or (width > 3 and is_xyz and not may_be_decimals):
        return values[:, :3], columns[:3]
    hint = ", and separate with semicolons if commas mark decimals" if may_be_decimals else ""
    if width >= LEAST_CELLS:
        fix = "name the columns x1, y1, x2, ... or nose_x, nose_y, ..."
        is_unnamed = not table.header or len(find_numbered_columns(table.header)) >= LEAST_CELLS
        if is_unnamed and not file.dims:
            fix = f"give {option('dims', 2)} or {option('dims', 3)}"
        hint += f"; for a shape on each row, {fix}"
    raise ValueError(f"has {width} columns of numbers, not 2 or 3; {_NAME_THEM}{hint}")


def _reject_long_table(table: Table, unknown_columns: list[int]) -> None:
    """Raise `LineError` if key columns show several shapes, which would be read as one.

    Keys are the columns of text, those named as points or shapes, and `unknown_columns`.
    """
    titles = [set(words(cell)) for cell in table.header] or [set()] * len(table.rows[0][1])
    columns = [column for column, name in enumerate(titles) if not name & {"x", "y", "z"}]
    for column in columns:
        name = titles[column]
        is_key = column not in table.numeric or name & (_POINT_NAMES | _SHAPE_NAMES)
        if not is_key and column not in unknown_columns:
            continue
        cells = table.column(column)
        size = len(set(cells))
        repeats = len(cells) // size
        row = None
        if size > 2 and repeats > 1 and cells == cells[:size] * repeats:
            row = size  # The column lists the same points again.
        elif size > 1 and repeats > 1 and (name & _SHAPE_NAMES or column in unknown_columns):
            in_blocks = cells == [cell for cell in dict.fromkeys(cells) for _ in range(repeats)]
            # `curve_id` and `point` are the keys of one shape, whose curves may differ in size.
            names_shapes = name & (_SHAPE_NAMES - {"id"}) or name == {"id"}
            if (name & _SHAPE_NAMES and in_blocks and repeats > 2) or (
                (names_shapes or column in unknown_columns)
                and any(_is_composite_key(cells, table.column(other)) for other in columns)
            ):
                row = next(index for index, cell in enumerate(cells) if cell != cells[0])
        if row is not None:
            title = quote(table.header[column]) if name else column + 1
            raise LineError(
                table.rows[row][0],
                f"a second shape starts here, according to column {title}; long tables are not "
                "supported, so save each shape in its own file or on its own row",
            )


def _is_composite_key(shape_ids: list[str], point_ids: list[str]) -> bool:
    """Whether the point ids recur across the shapes, but never within one."""
    pairs = set(zip(shape_ids, point_ids, strict=True))
    return len(pairs) == len(point_ids) and 2 < len(set(point_ids)) <= 0.7 * len(point_ids)
