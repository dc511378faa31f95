"""What a command reads and writes. Nothing here imports JAX."""

import importlib
import json
import os
import re
import sys
from argparse import Namespace
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from .._files import Collection, check_output, list_files, option_file
from .._files.formats import TABLES
from .._files.transaction import ACTIVE_TRANSACTION, Transaction
from .manifest import append_entries, check_replaceable, compute_new_entries
from .signals import defer_signals, writing

Writer = Callable[[Path], object]

_PICTURES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")


def source(args: Namespace) -> str | list[str]:
    """A lone path goes as a string, since a list vouches for every file in it."""
    return args.paths[0] if len(args.paths) == 1 else args.paths


def loading_options(args: Namespace) -> dict[str, Any]:
    names = ("landmarks", "point_weights", "up", "front", "y_down", "layout", "dims", "point_set")
    return {name: value for name, value in vars(args).items() if name in names}


def notes(collection: Collection, y_down: bool) -> list[str]:
    """What was left out of the files, and whether --y-down was of no use."""
    files: dict[str, list[str]] = {}
    for part in collection.parts:
        for note in part.notes:
            files.setdefault(note, []).append(part.path.name)
    found = [
        f"{names[0]}{' and others' * (len(names) > 1)}: {note}" for note, names in files.items()
    ]
    if y_down and all(part.axes != "unknown" for part in collection.parts):
        found.append("--y-down was not needed, since these formats say where y points")
    return found


def describe_column_choice(collection: Collection) -> list[str]:
    """Which columns were read from OpenFace tables that have both pixels and 3D points."""
    for part in collection.parts:
        is_table = part.is_set and part.path.suffix.lower() in TABLES
        if is_table and part.count and part.axes != "unknown":
            with part.path.open("rb") as file:
                header = set(re.findall(rb"\w+", file.readline(2**20)))
            if {b"x_0", b"X_0"} <= header:
                columns = "the pixel columns x_ and y_"
                if collection.shape[2] == 3:
                    columns = f"the 3D columns X_, Y_ and Z_; --dims 2 selects {columns}"
                return [f"{part.path.name}: read {columns}"]
    return []


def input_files(args: Namespace) -> list[Path]:
    options = (option_file(vars(args).get(name)) for name in ("landmarks", "point_weights"))
    prior = vars(args).get("prior") and Path(args.prior).expanduser()
    return [*list_files(source(args)), *filter(None, [*options, prior])]


def check_outputs(
    outputs: Iterable[str | Path | None], picture: str | None, inputs: Iterable[Path] = ()
) -> None:
    """Refuse, before the long work, whatever could not be written after it."""
    # Comparing each output with each input would take minutes for 10,000 files.
    by_inode = {path.stat().st_ino: path for path in inputs if path.exists()}
    seen = set()
    for name in (*outputs, picture):
        if name is None:
            continue
        path = Path(name).expanduser()
        twin = by_inode.get(path.stat().st_ino) if path.exists() else None
        check_output(name, [twin] if twin else [])
        if (target := os.path.realpath(path)) in seen:
            raise ValueError(f"{name}: is the name of two outputs; give each its own")
        seen.add(target)
    if picture is not None:
        if Path(picture).suffix.lower() not in _PICTURES:
            raise ValueError(f"{picture}: cannot draw in this format; use {', '.join(_PICTURES)}")
        importlib.import_module("cpax.plot")


def write_all(
    writers: Mapping[Any, Writer], derived_paths: Sequence[Path] = (), overwrite: bool = False
) -> None:
    """Call the writer of each path that is not None, and replace all the files or none.

    `derived_paths` are those that the user did not name, in an output directory. They are recorded
    in its manifest, and replace only recorded files unless `overwrite` is set.
    """
    transaction, created_paths = Transaction(), []
    with writing:
        token = ACTIVE_TRANSACTION.set(transaction)
        try:
            for name, write in writers.items():
                if name is not None:
                    path = Path(name).expanduser()
                    created_paths += absent_parts(path.parent)
                    path.parent.mkdir(parents=True, exist_ok=True)
                    write(path)
            derived_paths = [path for path in derived_paths if path in writers]
            if not overwrite:  # A file may have appeared or changed since the command started.
                check_replaceable(derived_paths)
            entries = compute_new_entries(
                {path: transaction.staged_paths[path.resolve()] for path in derived_paths}
            )
            with defer_signals():
                created_paths += [path for path in entries if not os.path.lexists(path)]
                append_entries(entries)  # First, so that a killed commit leaves no unlisted file.
                transaction.commit()
                created_paths.clear()
        finally:
            with defer_signals():
                ACTIVE_TRANSACTION.reset(token)
                transaction.discard()
                for path in reversed(created_paths):
                    _remove(path)


def absent_parts(path: Path) -> list[Path]:
    """The folders and the file that writing to `path` creates, outermost first."""
    return [part for part in (*reversed(path.parents), path) if not os.path.lexists(part)]


def _remove(path: Path) -> None:
    with suppress(OSError):
        path.rmdir() if path.is_dir() else path.unlink()


def report(args: Namespace, results: dict[str, Any], lines: Iterable[str]) -> None:
    """Print the results as JSON, or else the lines and what was written."""
    written = list(filter(None, map(vars(args).get, ("output", "aligned", "table", "plot"))))
    closing = [f"Wrote {' and '.join(written)}"] if written else []
    say(json.dumps(results, indent=2) if args.json else "\n".join([*lines, *closing]))


def say(text: str) -> None:
    """Print to standard output, or raise an error that names it."""
    try:
        encoding = sys.stdout.encoding or "utf-8"
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        # Python flushes again as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            raise OSError("the output pipe was closed") from None
        raise OSError(error.errno, error.strerror, "standard output") from None


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(shapes: Any) -> str:
    count, points, dim = shapes.shape
    return f"{counted(count, 'shape')} of {counted(points, 'point')} in {dim}D"
