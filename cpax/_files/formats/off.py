"""OFF, with or without colours and normals."""

import re

from ..contents import Contents, File
from ..errors import CUT_SHORT
from ..mesh import parse_counted_faces
from ..text import content_lines, parse_columns

_HEADER = re.compile(r"(?:(?:ST)?C?N?OFF\s*)?(\d+)\s+(\d+)(?:\s+\d+)?", re.IGNORECASE)


def read_off(file: File) -> Contents:
    lines = content_lines(file.text)
    start = 2 if lines and lines[0][1].isalpha() else 1
    header = _HEADER.fullmatch(" ".join(line for _, line in lines[:start]))
    if not header:
        raise ValueError("does not start with 'OFF' and its counts; save it as OFF in UTF-8 text")
    num_points, num_faces = map(int, header.groups())
    if not num_points or len(lines) != start + num_points + num_faces:
        raise ValueError(
            f"its header promises {num_points} vertices and {num_faces} faces, but "
            f"{len(lines) - start} lines follow: {CUT_SHORT}"
        )
    numbers, vertices = zip(*lines[start : start + num_points], strict=True)
    faces = lines[start + num_points :]
    points = parse_columns(list(vertices), numbers, (0, 1, 2))
    return Contents(points, lambda: parse_counted_faces(faces, num_points), faces)
