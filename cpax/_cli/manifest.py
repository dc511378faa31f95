"""Recognizing the files that cpax wrote into an output directory.

Each directory has a manifest with a line for each file: the SHA-256 of its content, and its name.
The manifest is append-only, so that concurrent commands do not lose each other's entries.
"""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import quote

MANIFEST_NAME = ".cpax-outputs"


def check_replaceable(paths: Iterable[Path]) -> None:
    """Raise if one of `paths` exists with content that its directory's manifest does not list."""
    existing = [path for path in paths if path.is_file()]
    manifests = {parent: _read_entries(parent) for parent in {path.parent for path in existing}}
    foreign = [
        path
        for path in existing
        if not manifests[path.parent] or _make_entry(path, path) not in manifests[path.parent]
    ]
    if foreign:
        others = f", like {len(foreign) - 1:,} more in the output directory" * (len(foreign) > 1)
        raise ValueError(
            f"{foreign[0]}: exists and is not an unmodified output of cpax{others}; choose "
            "another directory, or add --overwrite to replace such files"
        )


def compute_new_entries(staged_paths: Mapping[Path, Path]) -> dict[Path, bytes]:
    """The lines that each manifest lacks, given the temporary file of each output path."""
    entries: dict[Path, set[bytes]] = defaultdict(set)
    for path, staged_path in staged_paths.items():
        entries[path.parent].add(_make_entry(path, staged_path))
    return {
        parent / MANIFEST_NAME: b"".join(sorted(lines - _read_entries(parent)))
        for parent, lines in entries.items()
    }


def append_entries(entries: Mapping[Path, bytes]) -> None:
    for manifest_path, lines in entries.items():
        if lines:
            with manifest_path.open("ab") as file:
                # The leading newline ends a line that an earlier failed write left incomplete.
                file.write(b"\n" * bool(file.tell()) + lines)


def _make_entry(path: Path, content_path: Path) -> bytes:
    with content_path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return f"{digest}  {quote(os.fsencode(path.name))}\n".encode()


def _read_entries(directory: Path) -> set[bytes]:
    try:
        return {line + b"\n" for line in (directory / MANIFEST_NAME).read_bytes().splitlines()}
    except FileNotFoundError:
        return set()
