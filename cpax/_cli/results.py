"""Writing a result for each input file, in that file's format and axes."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .._files import Collection, Part, atomic_write, is_image_format, relative_names
from .._files.contents import upright
from .._files.formats import IMAGE_FORMATS, MESH_WRITERS, READABLE, STACKS, TABLES
from .._files.output import write_shapes
from .files import absent_parts
from .tables import SEPARATORS, write_rows


def result_paths(files: list[Path], output: Path) -> dict[Path, Path]:
    """Subfolders keep files of one name apart."""
    endings = [_added_ending(file.suffix.lower()) for file in files]
    if (suffix := output.suffix.lower()) in READABLE and not output.is_dir():
        if len(files) > 1 or suffix != (wanted := endings[0] or files[0].suffix.lower()):
            also = f", or a {wanted} file" if len(files) == 1 else ""
            raise ValueError(
                f"{output}: each input keeps its own file and format; name a folder{also}"
            )
        return {files[0]: output}
    if output.exists() and not output.is_dir():
        raise ValueError(f"{output}: is a file; name a folder for the results")
    names = zip(files, relative_names(files), endings, strict=True)
    paths = {file: output / f"{name}{ending}" for file, name, ending in names}
    if len(set(paths.values())) < len(paths):
        raise ValueError("a file and its copy would give results of one name; leave one out")
    return paths


def list_derived_paths(targets: Mapping[Path, Path], output: str | None) -> list[Path]:
    """The result paths that come from the inputs' names, as opposed to `output` itself."""
    output_path = Path(output or "").expanduser()
    return [path for path in targets.values() if path != output_path]


def _added_ending(suffix: str) -> str:
    """For a format that cpax cannot write."""
    if suffix in (*TABLES, *STACKS, *IMAGE_FORMATS, *MESH_WRITERS):
        return ""
    return ".ply" if suffix in (".off", ".glb") else ".csv"


def places_to_check(targets: Mapping[Path, Path]) -> Iterable[Path]:
    """Of a folder that is yet to be made, it is enough that its outermost part can be."""
    return {[*absent_parts(path), path][0] for path in targets.values()}


def save_result(
    collection: Collection,
    labels: Sequence[str] | None,
    triangles: np.ndarray | None,
    is_labelled: bool,
    part: Part,
    points: np.ndarray,
    path: Path,
) -> None:
    """Write a file's shapes in its own axes and its own order of the points.

    `is_labelled` puts any labels before the rows of a single shape.
    """
    suffix, order = path.suffix.lower(), np.arange(points.shape[1])
    order = order if part.order is None else np.argsort(part.order)
    points = collection.in_own_axes(points, part)[:, order]
    if part.axes == "image" and not is_image_format(path):
        points = upright(points)
    if part.is_set and not part.stack:
        stems = [labels[i] if labels else str(i + 1) for i in order.tolist()]
        header = [f"{stem}_{axis}" for stem in stems for axis in "xyz"[: points.shape[2]]]
        names = range(len(points)) if part.names is None else part.names
        rows = ([name, *row.ravel().tolist()] for name, row in zip(names, points, strict=True))
        write_rows(path, ["name", *header], rows)
        return
    points = points[0] if len(points) == 1 else points
    if suffix == ".npz":
        arrays: Any = {"points": points, "triangles": triangles, "names": part.names}
        with atomic_write(path) as file:
            np.savez(file, **{key: value for key, value in arrays.items() if value is not None})
    elif suffix in TABLES and labels and is_labelled:
        named = (
            [labels[j], *point] for j, point in zip(order.tolist(), points.tolist(), strict=True)
        )
        write_rows(path, ["label", *"xyz"[: points.shape[1]]], named)
    elif suffix in TABLES and suffix != ".csv":
        with atomic_write(path) as file:
            np.savetxt(file, points, "%s", SEPARATORS[suffix])
    else:
        write_shapes(path, points, triangles)
