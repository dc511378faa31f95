"""From a folder, a glob, a list or one file to the files that hold shapes."""

import glob
import os
import re
from collections.abc import Iterable
from itertools import takewhile
from pathlib import Path

from .contents import File
from .formats import MAX_FILE_BYTES, READABLE, Readers
from .formats.foreign import COMPRESSED, LANDMARK_FORMATS, SHAPE_FORMATS, conversion
from .labels import natural_key

PathLike = str | os.PathLike[str]
Source = PathLike | Iterable[PathLike]

# Files of these kinds hold shapes only sometimes.
_DOCUMENTS = (".json", ".xml")
_COMPANIONS = {".mtl", ".png", ".jpg", ".jpeg", ".tif", ".tiff", ".bmp", ".tga", ".exr", ".md"}
_PROSE = re.compile(r"(read_?me|licen[cs]e)([\W_].*)?|copying|notice|notes|changelog", re.I)


def list_files(source: Source) -> list[Path]:
    """The files that `load_shapes` reads for this source, in its order."""
    is_one = isinstance(source, str | os.PathLike)
    entries = [source] if is_one else list(source)  # type: ignore[arg-type]
    files = []
    for entry in entries:
        if not isinstance(entry, str | os.PathLike) or not os.fspath(entry):
            raise ValueError(f"expected a folder, a glob or a file, not {entry!r:.40}")
        path = Path(os.path.expanduser(entry))
        if path.is_dir():
            files += _shapes_among(path, path.iterdir())
        elif not path.exists():
            files += _shapes_among(path, _matches(path))
        elif len(entries) == 1 or not _is_companion(path):  # a shell's `*` lists companions too
            files.append(path)
    if not files:
        raise ValueError("no shape files were given; name a folder, a glob or some files")
    for file in files:
        _check_format(file)
    return files


def _matches(pattern: Path) -> list[Path]:
    # The part that exists is taken literally, since folder names may hold brackets.
    root = next((parent for parent in pattern.parents if parent.is_dir()), Path())
    rest = str(pattern.relative_to(root)) if pattern.is_relative_to(root) else str(pattern)
    if not re.search(r"[*?[]", rest):
        raise FileNotFoundError(f"{pattern}: no such file or folder; check the path")
    rest = re.sub(r"(?<=\.)[A-Za-z]+$", lambda match: _in_any_case(match[0]), rest)
    for attempt in (rest, rest.replace("[", "[[]", pattern.name.count("["))):
        if matches := glob.glob(attempt, root_dir=root, recursive=True):
            return [root / match for match in matches]
    raise FileNotFoundError(f"{pattern}: no file matches; check the pattern")


def _in_any_case(letters: str) -> str:
    return "".join(f"[{letter.lower()}{letter.upper()}]" for letter in letters)


def _shapes_among(source: Path, paths: Iterable[Path]) -> list[Path]:
    shown = (path for path in paths if not path.name.startswith(".") and not path.is_dir())
    visible = [path for path in shown if not _is_companion(path)]
    files = [path for path in visible if _is_shape_format(path)]
    if any(file.suffix.lower() != ".txt" for file in files):
        files = [file for file in files if file.suffix.lower() != ".txt" or _has_numbers(file)]
    files += _further_shapes(set(visible) - set(files), files)
    if not files:
        raise ValueError(
            f"{source}: holds no shape files ({' '.join(READABLE)}); to search subfolders, "
            "use a glob such as 'scans/**/*.obj'"
        )
    return sorted(files, key=_natural_key)


def _is_shape_format(path: Path) -> bool:
    suffix = _unpacked(path).suffix.lower()
    return (suffix in READABLE and suffix not in _DOCUMENTS) or suffix in SHAPE_FORMATS


def _further_shapes(others: Iterable[Path], files: list[Path]) -> set[Path]:
    """Other files that hold shapes, by their content, their kind or a name in the same series.

    One that has the very name of a shape's file only goes with it.
    """
    stems, readers = {_stem(file) for file in files}, Readers()
    others = {path for path in others if _stem(path) not in stems and path.suffix.lower() != ".txt"}
    found = {path for path in others if path.suffix.lower() in LANDMARK_FORMATS}
    for path in others:
        is_document = path.suffix.lower() in _DOCUMENTS and path.stat().st_size <= MAX_FILE_BYTES
        if is_document and readers.find(File(path)):
            found.add(path)
    stems |= set(map(_stem, found))
    series = set(map(_series, stems))
    return found | {p for p in others if _stem(p) not in stems and _series(_stem(p)) in series}


def _stem(path: Path) -> str:
    return str(path.parent / _unpacked(path).stem.removesuffix(".mrk"))


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in COMPRESSED else path


def _series(stem: str) -> str:
    return re.sub(r"\d+", "0", stem)


def relative_names(files: list[Path]) -> list[str]:
    """File names, with as much of their folders as tells them apart, even across drives."""
    if len({file.parent for file in files}) == 1:
        return [file.name for file in files]
    paths = [Path(os.path.abspath(file)).parts for file in files]
    levels = zip(*(parts[:-1] for parts in paths), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return ["/".join(part.strip(":\\/") for part in parts[shared:]) for parts in paths]


def _is_companion(path: Path) -> bool:
    suffix = path.suffix.lower()
    is_prose = suffix in ("", ".txt") and _PROSE.fullmatch(path.stem) is not None
    is_metadata = path.name.startswith(("._", ".DS_Store", "~$"))
    is_metadata |= path.name.endswith("_of_details.txt")  # OpenFace writes one for each table.
    return is_prose or is_metadata or suffix in _COMPANIONS


def _has_numbers(path: Path) -> bool:
    with path.open("rb") as file:
        start = file.read(2**16).replace(b"\0", b"")
    return (
        not start or re.search(rb'\d"?[ \t,;|]+"?[-+.]?\d+[-+.,\deE]*\W*[\r\n]', start) is not None
    )


def _natural_key(path: Path) -> tuple[list[list[str | int]], str]:
    """Sorts 2 before 10, and in the same way on every system."""
    return [natural_key(part) for part in (*path.parent.parts, path.stem)], str(path)


def _check_format(path: Path) -> None:
    suffix = path.suffix.lower()
    if suffix == ".stl":
        raise ValueError(
            f"{path}: STL stores loose triangles with no vertex order, so points cannot "
            "correspond; export the original meshes as OBJ or PLY"
        )
    if advice := conversion(path):
        raise ValueError(f"{path}: {advice}")
    if suffix not in READABLE:
        fix = "unpack it" if suffix in COMPRESSED else f"use one of {' '.join(READABLE)}"
        raise ValueError(f"{path}: cannot read {suffix or 'files without an extension'}; {fix}")
