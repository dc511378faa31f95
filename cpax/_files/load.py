"""Loading a collection into memory, or packing it into a stack on disk."""

import shutil
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from .._base.wording import option
from .collection import Collection, Options
from .formats.marks import is_guess
from .output import atomic_write, check_output, write_stack
from .selection import Option
from .shapes import Shapes
from .sources import PathLike, Source


def load_shapes(
    source: Source,
    *,
    landmarks: Option = None,
    point_weights: Option = None,
    up: str = "+y",
    front: str = "+z",
    y_down: bool = False,
    layout: str | None = None,
    dims: int | None = None,
    point_set: str | None = None,
    allow_missing: bool = False,
    progress: bool | None = None,
) -> Shapes:
    """Read shapes in correspondence, keeping every vertex, in file order or matched by label.

    Args:
        source: a folder, a glob, one file, or a list of those. Meshes, NumPy arrays, tables and
            the landmark files of the common tools are read. Folders and globs sort naturally.
        landmarks: the points to keep. Vertex numbers from 0, as an array or as text with inclusive
            ranges (`"0-9408,9500"`); rows of a triangle and three barycentric weights; or a file
            of either.
        point_weights: an array, a file, or `"area"` for each vertex's share of the surface.
        up: the axis that points up in the files, such as `"+z"`. It is rotated onto +y.
        front: the axis along which the faces look in the files. It is rotated onto +z.
        y_down: whether y points down, as in images, in the files whose format does not say. It is
            negated, in 2D and 3D, before `up` and `front` apply.
        layout: the order of an array's axes, with n for shapes, p for points and d for dimensions,
            such as `"pdn"` for R's. By default the data must show it.
        dims: 2 or 3, for a table of shapes that holds both kinds of point or does not say.
        point_set: the name of the points to read from files with several sets, such as `"face"` in
            COCO-WholeBody or `"curves"` in TPS, or `"all"`. By default, the format's main set.
        allow_missing: whether files may mark points as missing. Those load as NaN with a weight of
            0, and `ShapeModel.reconstruct` fills them in.
        progress: whether to show a progress bar. By default, only on a terminal.

    Returns:
        `Shapes`. NPY and NPZ points keep their float type, and all others are float64. One NPY
        file is memory-mapped, read-only and unchecked for NaN, unless points are chosen or turned.

    Raises:
        ValueError: naming the file that is damaged, ambiguous or out of correspondence.

    Example:
        >>> cpax.save_shapes("faces.npy", cpax.synthetic_faces(5).points)
        >>> cpax.load_shapes("faces.npy").points.shape
        (5, 68, 3)
    """
    options = Options(
        landmarks, point_weights, up, front, y_down, layout, dims, allow_missing, point_set
    )
    return load_collection(Collection(source, options), progress)


def load_collection(collection: Collection, progress: bool | None = None) -> Shapes:
    if (mapped := collection.mapped()) is not None:
        return collection.result(mapped)
    done = 0
    try:
        points = np.empty(collection.shape, collection.dtype)
        for block in collection.blocks(progress):
            if block.shape == collection.shape and block.flags.carray:
                points = block
                continue
            if len(points) < collection.count:
                points.resize(collection.shape, refcheck=False)
            points[done : done + len(block)] = block
            done += len(block)
        points = points[: collection.count]  # Skipped files reduce the count.
    except MemoryError:
        raise ValueError(
            f"the shapes need {collection.nbytes / 2**30:.1f} GiB, more than the memory there is; "
            f"choose {option('landmarks')}, or pack them into a stack"
        ) from None
    return collection.result(points)


def pack_shapes(
    source: Source,
    output: PathLike,
    *,
    landmarks: Option = None,
    point_weights: Option = None,
    up: str = "+y",
    front: str = "+z",
    y_down: bool = False,
    layout: str | None = None,
    dims: int | None = None,
    point_set: str | None = None,
    allow_missing: bool = False,
    progress: bool | None = None,
) -> Shapes:
    """Parse a collection once, in bounded memory, into an NPY stack that later runs map from disk.

    Takes the options of `load_shapes` and returns its result, with the points mapped from
    `output`. The file holds only the points, and all else is in the result. With `allow_missing`,
    a missing point is NaN, as is one with at most a tenth of the best confidence in its shape.

    Example:
        >>> cpax.save_shapes("faces.npy", cpax.synthetic_faces(5).points)
        >>> _ = cpax.pack_shapes("faces.npy", "jaws.npy", landmarks=range(17))
        >>> np.load("jaws.npy").shape
        (5, 17, 3)
    """
    output = Path(output).expanduser()
    if output.suffix.lower() != ".npy":
        raise ValueError(f"{output}: a stack is an NPY file; end its name in .npy")
    check_output(output)
    collection = Collection(
        source,
        Options(landmarks, point_weights, up, front, y_down, layout, dims, point_set=point_set),
        keep_missing=allow_missing,
    )
    check_output(output, collection.files + collection.option_files)
    if collection.nbytes > shutil.disk_usage(output.resolve().parent).free:
        raise OSError(
            f"{output}: the stack needs {collection.nbytes / 2**30:.1f} GiB, more than is free; "
            f"choose {option('landmarks')} or another disk"
        )
    with atomic_write(output) as file:
        blocks = collection.blocks(progress)
        write_stack(file, _mask_guesses(blocks, collection) if allow_missing else blocks)
        for part in () if allow_missing else collection.parts:
            if part.confidences is not None and (guesses := is_guess(part.confidences)).any():
                shape, point = np.argwhere(guesses)[0]
                raise ValueError(
                    f"{part.path}: point {point} of shape {shape} has next to no confidence, which "
                    f"a stack cannot hold; use the file itself, or other {option('landmarks')}"
                )
    return collection.result(np.load(output, mmap_mode="r"))


def _mask_guesses(blocks: Iterator[np.ndarray], collection: Collection) -> Iterator[np.ndarray]:
    """The collection's `blocks`, with NaN for the points of negligible confidence."""
    parts, remaining_count = iter(collection.parts), 0
    for block in blocks:
        if not remaining_count:
            part = next(part for part in parts if part.count)
            remaining_count = part.count
        remaining_count -= len(block)
        if part.confidences is not None:  # Such a file is always a single block.
            block = np.where(is_guess(part.confidences)[..., None], np.nan, block)
        yield block
