"""The table of readers. A format is one file with a reader, and one row here."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..contents import Contents, File
from .coco import is_coco, read_coco
from .deeplabcut import is_deeplabcut, read_deeplabcut
from .dlib import is_dlib, read_dlib
from .glb import read_glb
from .image import format_ljson, format_pts, read_ljson, read_pts
from .obj import ObjReader, format_obj
from .off import read_off
from .ply import format_ply, read_ply
from .slicer import is_markups, read_fcsv, read_markups
from .table import format_csv, read_table
from .tps import read_tps
from .wide import is_wide, read_wide

MAX_FILE_BYTES = 2**30
TABLES = (".csv", ".tsv", ".txt", ".xyz")
STACKS = (".npy", ".npz")
IMAGE_FORMATS = (".pts", ".ljson")
TEXT_WRITERS: dict[str, Callable[[np.ndarray], str]] = {
    ".csv": format_csv,
    ".pts": format_pts,
    ".ljson": format_ljson,
}
MESH_WRITERS = {".obj": format_obj, ".ply": format_ply}


class Format(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    read: Callable[[File], Contents]
    recognises: Callable[[File], bool] = lambda _: True


class Readers:
    """The readers for one pass over a collection. A file goes to the first that takes it."""

    def __init__(self) -> None:
        self.formats = [
            Format("OBJ", (".obj",), ObjReader()),
            Format("PLY", (".ply",), read_ply),
            Format("OFF", (".off",), read_off),
            Format("GLB", (".glb",), read_glb),
            Format("DeepLabCut", TABLES, read_deeplabcut, is_deeplabcut),
            Format("a table of shapes", TABLES, read_wide, is_wide),
            Format("a table of points", TABLES, read_table),
            Format("PTS", (".pts",), read_pts),
            Format("LJSON", (".ljson",), read_ljson),
            Format("TPS", (".tps",), read_tps),
            Format("Slicer's FCSV", (".fcsv",), read_fcsv),
            Format("Slicer's markups", (".json",), read_markups, is_markups),
            Format("COCO keypoints", (".json",), read_coco, is_coco),
            Format("dlib's parts", (".xml",), read_dlib, is_dlib),
        ]

    def for_suffix(self, path: Path) -> list[Format]:
        return [format for format in self.formats if path.suffix.lower() in format.suffixes]

    def find(self, file: File) -> Format | None:
        return next((f for f in self.for_suffix(file.path) if f.recognises(file)), None)

    def read(self, file: File) -> Contents:
        if (format := self.find(file)) is None:
            expected = " or ".join(format.name for format in self.for_suffix(file.path))
            raise ValueError(
                f"does not hold {expected}; export that as UTF-8 text, or leave it out"
            )
        return format.read(file)


READABLE = (*dict.fromkeys(s for format in Readers().formats for s in format.suffixes), *STACKS)


def check_size(path: Path) -> None:
    """Refuse an empty file, and one that is too large to parse in one piece."""
    size = path.stat().st_size
    if not size:
        raise ValueError("is empty; export it again or leave it out")
    if size > MAX_FILE_BYTES and path.suffix.lower() not in STACKS:
        raise ValueError(f"is over the limit of {MAX_FILE_BYTES >> 30} GiB; convert it to NPY")
