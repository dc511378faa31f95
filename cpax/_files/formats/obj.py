"""Wavefront OBJ: every `v` line in file order, whatever the UVs, materials and objects."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from ..contents import Contents, File
from ..errors import CUT_SHORT, LineError, quote
from ..mesh import NO_TRIANGLES, triangulate
from ..text import decode, parse_columns

# A run of tidy lines is one match, which is several times faster than a match for each line.
_RUN = re.compile(
    r"""\n [^\S\n]*+ (?:
        ( [vV] (?!\S) .* (?:\nv[ ].*+)*+ )
      | ( [fF] (?!\S) .* (?:\nf[ ].*+)*+ )
      | v[tn] .* (?:\nv[tn].*+)*+
    )""",
    re.VERBOSE,
)
_CONTINUED = re.compile(r"\n[^\S\n]*[vVfF](?:[^\S\n][^#\n]*)?\\[^\S\n]*\n(?:.*\\[^\S\n]*\n)*.*")


class ObjReader:
    """Scans the UVs and faces once for as long as files repeat them, as registered meshes do."""

    def __init__(self) -> None:
        self._tail = b""
        self._tail_runs: list[tuple[str, str]] = []

    def __call__(self, file: File) -> Contents:
        path = file.path
        data = path.read_bytes()
        if not (self._tail and data.endswith(self._tail)):
            found = re.search(rb"\n(?:vt|f) ", data)
            self._tail = data[found.start() :] if found else b""
            self._tail_runs = _RUN.findall(_text(self._tail))
        lines: list[str] = []
        faces: list[tuple[int, str]] = []
        head = data[: len(data) - len(self._tail)]
        for vertex_run, face_run in _RUN.findall(_text(head)) + self._tail_runs:
            if vertex_run:
                lines += vertex_run.split("\n")
            elif face_run:
                faces.append((len(lines), face_run))
        if not lines:
            raise ValueError("has no vertices ('v x y z' lines); save it as an OBJ in UTF-8 text")
        points = parse_columns(lines, (number for number, _ in _lines(path, 1)), (1, 2, 3))
        is_cloud = not faces and not self._tail and data.endswith((b"\n", b"\r"))
        return Contents(points, lambda: _triangles(faces, len(points), path), faces, not is_cloud)


def _text(data: bytes) -> str:
    """The text with a line break before every line, and with continued lines joined."""
    text = "\n" + decode(data)
    return _CONTINUED.sub(_join_lines, text) if "\\" in text else text


def _join_lines(match: re.Match[str]) -> str:
    joined, count = re.subn(r"\\[^\S\n]*\n", " ", match[0])
    return joined + "\n" * count


def _lines(path: Path, group: int) -> Iterator[tuple[int, str]]:
    """The vertex lines (group 1) or face lines (group 2), with their numbers."""
    text = _text(path.read_bytes())
    number, position = 0, 0
    for run in _RUN.finditer(text):
        if run[group]:
            number += text.count("\n", position, run.start(group))
            position = run.start(group)
            yield from enumerate(run[group].split("\n"), number)


def _triangles(faces: list[tuple[int, str]], num_points: int, path: Path) -> np.ndarray:
    if not faces:
        return NO_TRIANGLES
    corners, sizes = _parse_faces("\n".join(run for _, run in faces))
    if (corners < 0).any():
        run_lengths = [run.count("\n") + 1 for _, run in faces]
        vertices_above = np.repeat(np.repeat([count for count, _ in faces], run_lengths), sizes)
        corners = np.where(corners < 0, corners + vertices_above + 1, corners)
    wrong = (corners < 1) | (corners > num_points)
    if wrong.any() or sizes[-1] < 3:
        face = np.searchsorted(np.cumsum(sizes), wrong.argmax(), "right") if wrong.any() else -1
        number, line = list(_lines(path, 2))[face]
        problem = f"{quote(line)} is not a face on vertices 1 to {num_points}"
        raise LineError(number, f"{problem}: {CUT_SHORT}")
    return triangulate(corners - 1, sizes)


def _parse_faces(text: str) -> tuple[np.ndarray, np.ndarray]:
    """The vertex number of each corner, 0 where it is malformed, and the size of each face.

    Works on all the bytes at once: a loop over faces would take longer than the rest of a load.
    """
    text = re.sub("#.*", "", text) if "#" in text else text
    chars = np.frombuffer(text.encode() + b"\n", np.uint8)
    blank = chars <= ord(" ")
    words = np.flatnonzero(blank[:-1] > blank[1:]) + 1
    is_keyword = chars[words - 1] == ord("\n")
    sizes = np.diff(np.flatnonzero(is_keyword), prepend=-1, append=len(words)) - 1
    cursor = words[~is_keyword]
    negative = chars[cursor] == ord("-")
    cursor += negative
    corners = np.zeros(len(cursor), np.int64)
    for _ in range(12):
        digit = chars[cursor] - np.uint8(ord("0"))
        if not (more := digit < 10).any():
            break
        np.multiply(corners, 10, out=corners, where=more)
        corners += digit * more
        cursor += more
    corners *= blank[cursor] | (chars[cursor] == ord("/"))
    return np.where(negative, -corners, corners), sizes


def format_obj(points: np.ndarray, triangles: np.ndarray) -> bytes:
    vertices = "v %r %r %r\n" * len(points) % tuple(points.ravel().tolist())
    faces = "f %d %d %d\n" * len(triangles) % tuple((triangles + 1).ravel().tolist())
    return (vertices + faces).encode()
