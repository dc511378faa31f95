"""Tables with a shape on each row, as MorphoJ, geomorph, pandas and OpenFace write them."""

import re
from collections import defaultdict
from itertools import chain, pairwise

import numpy as np

from ..._base.wording import option
from ..contents import Contents, File
from ..errors import LineError, quote
from .cells import Row, is_units, is_value, words
from .marks import MARKS, weights_from
from .rows import LEAST_CELLS, Columns, read_body, top_rows

Points = dict[str, dict[str, int]]  # For each label, the column of each axis or mark.
LabelColumns = dict[str, list[tuple[str, int]]]  # The same as pairs, in which a kind may repeat.

_KIND = "|".join(["[xyzv]", *sorted(MARKS)])
# x1 and x_1; then nose_x, 1.X, LM1X and noseX; then x_nose. The first that fits a header is used.
_SPELLINGS = [
    re.compile(rf"(?i)(?P<kind>{_KIND})[-_. ]?(?P<label>\d+)"),
    re.compile(rf"(?P<label>.+?)(?:[-_.: ]+|(?<=\d)|(?<=[a-z])(?=[A-Z]))(?P<kind>(?i:{_KIND}))"),
    re.compile(rf"(?i)(?P<kind>{_KIND})[-_.: ]+(?P<label>.+)"),
]
# Xnas, then nasx. Ordinary words such as Year and sex match these too, so they are tried last.
_JOINED_SPELLINGS = [
    re.compile(r"(?i)(?P<kind>[xyz])(?P<label>[^\W_].*)"),
    re.compile(r"(?i)(?P<label>.*[^\W_])(?P<kind>[xyz])"),
]
_BOX = re.compile(r"(?i)(face)?[_ ]?(b?box|rect|roi)")
_NAMES = {"id", "name", "specimen", "subject", "shape", "file", "image", "frame", "face"}
# OpenFace's columns other than the face's landmarks. Gaze vectors resemble points.
_OPENFACE_FEATURE = re.compile(
    r"(gaze|eye_lmk)_\w+|pose_[TR][xyz]|AU\d+_[rc]|p_(\d+|scale|[rt][xyz])"
)
# OpenFace's and SLEAP's columns for the instances within a frame.
_INSTANCE_COLUMNS = ("face_id", "track")
_TRACKER_COLUMNS = {"frame", "face", "timestamp", "confidence", "success", *_INSTANCE_COLUMNS}


def is_wide(file: File) -> bool:
    return _header(file)[1] is not None


def read_wide(file: File) -> Contents:
    separator, header, first = _header(file)
    assert header is not None
    line, cells = header
    if cells and len(first) == len(cells) + 1 and (first[0] == "1" or not is_value(first[0])):
        cells = ["", *cells]  # R leaves the row names out of the header
    is_openface = _is_openface(cells)
    points = _openface(cells, file.dims) if is_openface else _named(cells)
    labels = list(points) or None
    points = points or _unnamed(cells, first, file.dims)
    axes = "xyz" if any("z" in point for point in points.values()) else "xy"
    for label, point in points.items():
        for axis in set(axes) - point.keys():
            raise LineError(
                line,
                f"the point {quote(label)} has no column for {axis}; add it, or rename the others",
            )

    columns = [point[axis] for point in points.values() for axis in axes]
    marks = {c: kind for point in points.values() for kind, c in point.items() if kind not in axes}
    success = [cells.index("success")] if is_openface and "success" in cells else []
    names = _name_column(cells, first, {*columns, *marks})
    if names:
        names += [c for c, cell in enumerate(cells) if cell in _INSTANCE_COLUMNS and c != names[0]]
    wanted = [*columns, *marks, *success]
    body = read_body(file, line, Columns(separator, len(cells or first), wanted, names, marks))
    block = body.values[:, : len(columns)].reshape(len(body.lines), -1, len(axes))
    if is_openface:
        block *= [1, -1, -1][: len(axes)]  # In 3D, Y is down and Z points away from the camera.
    if success:
        block[body.values[:, -1] == 0] = np.nan
    return Contents(
        block,
        labels=labels,
        names=_build_names(body.names),
        confidences=_confidences(points, marks, body.values[:, len(columns) :]),
        lines=body.lines,
        axes="unknown" if not is_openface else "image" if axes == "xy" else "fixed",
    )


def _build_names(columns: list[list[str]]) -> list[str] | None:
    """The cells of the name column, as `name#instance` if names repeat and instances are given."""
    if not columns or not all(names := columns[0]):
        return None
    if len(columns) == 1 or len(set(names)) == len(names):
        return names
    return ["#".join(filter(None, row)) for row in zip(*columns, strict=True)]


def _confidences(points: Points, marks: dict[int, str], values: np.ndarray) -> np.ndarray | None:
    """A weight for each point of each shape, from the values of the columns in `marks`."""
    if not marks:
        return None
    weights = np.ones((len(values), len(points)))
    for kind in set(marks.values()):
        is_marked = [kind in point for point in points.values()]
        own = [place for place, other in enumerate(marks.values()) if other == kind]
        weights[:, is_marked] *= weights_from({kind}, values[:, own])
    return weights


def _header(file: File) -> tuple[str, Row | None, list[str]]:
    """The separator, the header if this is a wide table, and the cells of the row below it."""
    separator, rows = top_rows(file)
    filled, widest_above = (row for row in rows if not is_units(row[1])), 0
    for (line, cells), (_, below) in pairwise(chain(filled, [(0, [])])):
        has_header, widest_above = widest_above >= len(cells) - 1, max(widest_above, len(cells))
        if len(cells) < LEAST_CELLS:
            continue
        cells = list(map(_normalize_tracker_column, cells))
        bare = {" ".join(words(cell)) for cell in cells if not re.search(r"\d", cell)}
        if {"x", "y"} <= bare and not _by_label(cells, _SPELLINGS[0]):
            break  # A point on each row.
        is_counted = len(run := find_numbered_columns(cells)) >= LEAST_CELLS
        is_counted = is_counted and bool(file.dims or "coord" in cells[run[0]].lower())
        if is_counted or _group_point_columns(cells) or _is_openface(cells):
            return separator, (line, cells), below
        if sum(map(is_value, cells)) >= LEAST_CELLS:
            is_bare = file.dims and not has_header and file.path.suffix.lower() != ".xyz"
            return separator, (line - 1, []) if is_bare else None, cells
    return separator, None, []


def _normalize_tracker_column(cell: str) -> str:
    """Map `Face ID` to `face_id`, and `X 0` to `X_0`. Axes keep their case: x_0 is not X_0."""
    title = cell.lower().replace(" ", "_")
    return title if title in _TRACKER_COLUMNS else re.sub(r"(?i)^([xyz]) (?=\d+$)", r"\1_", cell)


def _by_label(cells: list[str], spelling: re.Pattern[str]) -> LabelColumns:
    """The columns of each label that has an x or a y, if at least three have both."""
    found = defaultdict(list)
    for column, cell in enumerate(cells):
        if match := spelling.fullmatch(re.sub(r"\s*[(\[].*", "", cell)):
            found[match["label"]].append((match["kind"].lower(), column))
    axes = {label: {"x", "y"} & dict(kinds).keys() for label, kinds in found.items()}
    is_enough = sum(len(both) == 2 for both in axes.values()) >= 3
    return {k: v for k, v in found.items() if is_enough and axes[k] and not _BOX.fullmatch(k)}


def _group_joined_columns(cells: list[str], spelling: re.Pattern[str]) -> LabelColumns:
    """`_by_label` for a spelling with no separator, without columns that only resemble an axis."""
    groups = _by_label(cells, spelling)
    columns = {column for kinds in groups.values() if len(kinds) > 1 for _, column in kinds}
    other_words = {word for c, cell in enumerate(cells) if c not in columns for word in words(cell)}
    if not groups or {"x", "y"} <= other_words:  # The coordinates are in other columns.
        return {}
    span = range(min(columns), max(columns) + 1)
    outside = {label: kinds for label, kinds in groups.items() if kinds[0][1] not in span}
    if {kinds[0][0] for kinds in outside.values()} == {"x", "y"}:
        return groups  # They may be one point with a misspelled label, which the caller reports.
    return {label: kinds for label, kinds in groups.items() if label not in outside}


def _group_point_columns(cells: list[str]) -> LabelColumns:
    """The columns of each point, by the first spelling that matches the header."""
    candidates = chain(
        (_by_label(cells, spelling) for spelling in _SPELLINGS),
        (_group_joined_columns(cells, spelling) for spelling in _JOINED_SPELLINGS),
    )
    return next(filter(None, candidates), {})


def _named(cells: list[str]) -> Points:
    found = _group_point_columns(cells)
    for label, kinds in found.items():
        if len(dict(kinds)) < len(kinds):
            listing = ", ".join(cells[column] for _, column in kinds)
            raise ValueError(f"point {quote(label)} has too many columns ({listing}); delete some")
    # Sorting the columns by name puts x10 before x2.
    labels = sorted(found, key=int) if all(map(str.isdecimal, found)) else found
    return {label: dict(found[label]) for label in labels}


def _is_openface(cells: list[str]) -> bool:
    """Whether this is OpenFace's header, with landmarks or with only its other features."""
    if "confidence" not in cells or not {"success", "face"} & set(cells):
        return False
    if {"x_0", "X_0"} & set(cells):
        return True
    others = {cell for cell in cells if not _OPENFACE_FEATURE.fullmatch(cell)}
    return others <= {"", *_TRACKER_COLUMNS}


def _openface(cells: list[str], dims: int | None) -> Points:
    """Its lower-case columns are pixels, and its upper-case ones are millimetres in 3D."""
    if not {"x_0", "X_0"} & set(cells):
        raise ValueError(
            "is OpenFace output without landmark columns (x_0 or X_0); run OpenFace with -2Dfp "
            "or -3Dfp, or record 2D or 3D landmarks in its GUI"
        )
    is_3d = "X_0" in cells and (dims != 2 or "x_0" not in cells)
    pattern = r"[XYZ]_\d+" if is_3d else r"[xyz]_\d+"  # z_0 occurs in a lower-cased header.
    return _named([cell if re.fullmatch(pattern, cell) else "" for cell in cells])


def find_numbered_columns(cells: list[str]) -> list[int]:
    """The longest run of columns such as RawCoord1, RawCoord2 or pandas' 0, 1, 2."""
    runs: dict[tuple[str, int], list[int]] = defaultdict(list)
    for column, cell in enumerate(cells):
        if match := re.fullmatch(r"(\D*)(\d{1,9})", cell):
            runs[match[1], column - int(match[2])].append(column)
    return max(runs.values(), key=len, default=[])


def _unnamed(cells: list[str], first: list[str], dims: int | None) -> Points:
    """Columns that run x, y, z, x, y, z without saying so."""
    columns = find_numbered_columns(cells)
    if not cells:
        columns = list(range(next(c for c, cell in enumerate(first) if is_value(cell)), len(first)))
        is_numbered = dims and len(columns) % dims == 1 and first[columns[0]].isdecimal()
        columns = columns[1:] if is_numbered else columns
    possible = [d for d in (2, 3) if len(columns) % d == 0 and dims in (None, d)]
    if len(possible) != 1:
        choice = f"say which with {option('dims', 2)} or {option('dims', 3)}"
        raise ValueError(
            f"its {len(columns)} coordinates may be points in 2D or in 3D; {choice}"
            if possible
            else f"its {len(columns)} coordinates make no whole points; name them x1, y1, x2, ..."
        )
    rows = np.reshape(columns, (-1, possible[0])).tolist()
    return {str(i): dict(zip("xyz", row, strict=False)) for i, row in enumerate(rows)}


def _name_column(cells: list[str], first: list[str], taken: set[int]) -> list[int]:
    """The column that names the shapes best, if any does."""
    scores = {}
    for column in sorted(set(range(len(first))) - taken):
        title = words(cells[column]) if column < len(cells) else []
        is_text = bool(first[column]) and not is_value(first[column])
        scores[column] = (
            2 * is_text + 3 * bool(_NAMES.intersection(title)) + (not column and not title)
        )
    best = max(scores, key=scores.__getitem__, default=None)
    return [] if best is None or not scores[best] else [best]
