"""PLY in ASCII or either byte order, with polygons of mixed sizes and elements in any order."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..contents import Contents, File
from ..errors import CUT_SHORT, LineError, quote
from ..mesh import NO_TRIANGLES, parse_counted_faces, triangulate
from ..text import content_lines, decode, parse_columns

_BYTE_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
_TYPES = {
    **{"char": "i1", "short": "i2", "int": "i4", "uchar": "u1", "ushort": "u2", "uint": "u4"},
    **{"float": "f4", "float32": "f4", "double": "f8", "float64": "f8"},
    **{f"{kind}{8 * n}": f"{kind[0]}{n}" for kind in ("int", "uint") for n in (1, 2, 4, 8)},
}


class _Property(NamedTuple):
    name: str
    dtype: np.dtype
    size_dtype: np.dtype | None = None  # set for a list


class _Element(NamedTuple):
    rows: int
    properties: list[_Property]

    def find(self, *names: str) -> list[int]:
        """The positions of those of the named properties that exist."""
        own = [field.name for field in self.properties]
        return [own.index(name) for name in names if name in own]


def read_ply(file: File) -> Contents:
    data = file.path.read_bytes()
    end = re.search(rb"[\r\n][ \t]*end_header[ \t]*(\r?\n|\r)", data)
    if not end:
        raise ValueError(f"has no whole PLY header: {CUT_SHORT}")
    header = decode(data[: end.end()]).lower().splitlines()
    order, elements = _parse_header(header)
    vertex = elements.get("vertex", _Element(0, []))
    axes = vertex.find("x", "y", "z")
    if not vertex.rows or len(vertex.find("x", "y")) < 2:
        raise ValueError("has no vertices with x and y; export the mesh again")
    if any(field.size_dtype for field in vertex.properties[: None if order else max(axes)]):
        raise ValueError("its vertices hold lists; export the mesh without them")
    body = memoryview(data)[end.end() :]
    if order:
        return _read_binary(body, elements, axes)
    return _read_ascii(decode(body), len(header), elements, axes)


def _parse_header(lines: list[str]) -> tuple[str, dict[str, _Element]]:
    order, elements = "", {}
    properties: list[_Property] = []
    for number, line in enumerate(lines, 1):
        match line.split():
            case ["format", name, _] if name in _BYTE_ORDERS:
                order = _BYTE_ORDERS[name]
            case ["element", name, rows] if rows.isdecimal() and name not in elements:
                properties = []
                elements[name] = _Element(int(rows), properties)
            case ["property", kind, name] if kind in _TYPES:
                properties.append(_Property(name, np.dtype(order + _TYPES[kind])))
            case ["property", "list", size, kind, name] if {size, kind} <= _TYPES.keys():
                dtypes = (np.dtype(order + _TYPES[key]) for key in (kind, size))
                properties.append(_Property(name, *dtypes))
            case ["format" | "element" | "property", *_]:
                raise LineError(number, f"{quote(line)} is not valid PLY; export the mesh again")
    return order, elements


def _corner_column(elements: dict[str, _Element]) -> int | None:
    face = elements.get("face", _Element(0, []))
    found = face.find("vertex_indices", "vertex_index") if face.rows else []
    return found[0] if found and face.properties[found[0]].size_dtype else None


def _read_ascii(
    text: str, skipped: int, elements: dict[str, _Element], axes: list[int]
) -> Contents:
    lines = content_lines(text, skipped + 1)
    promised = sum(element.rows for element in elements.values())
    if len(lines) != promised:
        raise ValueError(f"its header promises {promised} rows, not {len(lines)}: {CUT_SHORT}")
    rows = {}
    for name, element in elements.items():
        rows[name], lines = lines[: element.rows], lines[element.rows :]
    numbers, vertices = zip(*rows["vertex"], strict=True)
    points = parse_columns(list(vertices), numbers, axes)
    if (column := _corner_column(elements)) is None:
        return Contents(points)
    leading = [field.size_dtype is not None for field in elements["face"].properties[:column]]
    faces = rows["face"]
    return Contents(points, lambda: parse_counted_faces(faces, len(points), leading), faces)


def _read_binary(body: memoryview, elements: dict[str, _Element], axes: list[int]) -> Contents:
    runs: dict[str, list[np.ndarray]] = {}

    def read_through(last: str) -> int:
        """Read the elements up to this one, and return where it ends."""
        end = 0
        for name, element in elements.items():
            if name not in runs:
                runs[name] = list(_runs(body[end:], element))
            end += sum(run.nbytes for run in runs[name])
            if name == last:
                break
        return end

    def read_triangles() -> np.ndarray:
        if bytes(body[read_through(list(elements)[-1]) :]).strip(b"\0\r\n "):
            raise ValueError(f"holds more data than its header promises: {CUT_SHORT}")
        if (column := _corner_column(elements)) is None:
            return NO_TRIANGLES
        faces = [run[f"value{column}"] for run in runs["face"]]
        sizes = np.repeat([face.shape[1] for face in faces], [len(face) for face in faces])
        return triangulate(np.concatenate(faces, axis=None), sizes)

    end = read_through("vertex")
    (vertices,) = runs["vertex"]
    points = np.stack([vertices[f"value{axis}"] for axis in axes], axis=1)
    others = (elements, bytes(body[: end - vertices.nbytes]), bytes(body[end:]))
    return Contents(points, read_triangles, others)


def _runs(data: memoryview, element: _Element) -> Iterator[np.ndarray]:
    """An element's rows, as one record array for each run of rows whose lists are equally long."""
    short = ValueError(f"its header promises more data than there is: {CUT_SHORT}")
    least = sum((field.size_dtype or field.dtype).itemsize for field in element.properties)
    if element.rows * least > len(data):
        raise short
    left = window = element.rows if least else 0
    while left:
        dtype = _first_row_dtype(data, element.properties)
        if dtype is None:
            raise short
        run = np.frombuffer(data, dtype, min(left, window, len(data) // dtype.itemsize))
        for name in dtype.names or ():
            if name.startswith("size"):
                run = run[: (run[name] != run[name][0]).argmax() or None]
        yield run
        # Looking ahead in step with the runs keeps the time linear, however often sizes change.
        data, left, window = data[run.nbytes :], left - len(run), 4 * len(run) + 16


def _first_row_dtype(data: memoryview, properties: list[_Property]) -> np.dtype | None:
    """The layout of the row that the data starts with, or None if it is not all there."""
    fields: list[tuple] = []
    end = 0
    for index, (_, dtype, size_dtype) in enumerate(properties):
        size = 1
        if size_dtype:
            if end + size_dtype.itemsize > len(data):
                return None
            size = abs(int(np.frombuffer(data, size_dtype, 1, end)[0]))
            fields.append((f"size{index}", size_dtype))
            end += size_dtype.itemsize
        fields.append((f"value{index}", dtype, (size,) if size_dtype else ()))
        end += size * dtype.itemsize
    return np.dtype(fields) if end <= len(data) else None


def format_ply(points: np.ndarray, triangles: np.ndarray) -> bytes:
    kind = "float" if points.dtype == np.float32 else "double"
    header = [
        "ply",
        "format binary_little_endian 1.0",
        f"element vertex {len(points)}",
        *(f"property {kind} {axis}" for axis in "xyz"[: points.shape[1]]),
        f"element face {len(triangles)}",
        "property list uchar int vertex_indices",
        "end_header\n",
    ]
    faces = np.empty(len(triangles), [("size", "u1"), ("corners", "<i4", 3)])
    faces["size"], faces["corners"] = 3, triangles
    vertices = points.astype(f"<{_TYPES[kind]}")
    return "\n".join(header).encode() + vertices.tobytes() + faces.tobytes()
