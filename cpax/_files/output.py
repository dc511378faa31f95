"""Writing files without ever harming one."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike

from .._base.masks import unmasked
from .formats import IMAGE_FORMATS, MESH_WRITERS, TEXT_WRITERS
from .mesh import NO_TRIANGLES, are_triangles
from .sources import PathLike
from .transaction import ACTIVE_TRANSACTION, make_temporary_path


def save_shapes(path: PathLike, points: ArrayLike, triangles: ArrayLike | None = None) -> None:
    """Write one shape `(ℓ, 2 or 3)` or a set `(n, ℓ, 2 or 3)`, in the extension's format.

    A set needs `.npy`. `.obj` and `.ply` hold one 3D shape and any `triangles`. `.csv`, `.pts` and
    `.ljson` hold one shape, the last two in image coordinates. `load_shapes` gives back exactly the
    same numbers from each.

    Example:
        >>> head = cpax.synthetic_faces(1, 500)
        >>> cpax.save_shapes("head.ply", head.points[0], head.triangles)
    """
    points, suffix = np.asarray(unmasked(points)), Path(path).suffix.lower()
    has_axes = points.ndim in (2, 3) and points.shape[-1] in (2, 3) and points.size
    if not has_axes or points.dtype.kind not in "iuf":
        raise ValueError(
            f"{path}: cannot save {points.dtype} values of shape {points.shape}; give real "
            "numbers of shape (points, 2 or 3) or (shapes, points, 2 or 3)"
        )
    check_format(path, len(points) if points.ndim == 3 else 1)
    if suffix != ".npy" and not np.isfinite(points).all():
        raise ValueError(f"{path}: this format cannot hold NaN or infinite points; use .npy")
    if suffix in MESH_WRITERS and points.shape[-1] == 2:
        raise ValueError(f"{path}: a mesh is 3D, and these points are 2D; use .npy or .csv")
    if triangles is not None:
        triangles = np.asarray(triangles)
        if suffix not in MESH_WRITERS:
            raise ValueError(f"{path}: this format cannot hold triangles; use .obj or .ply")
        if not are_triangles(triangles, points.shape[-2]):
            raise ValueError(f"{path}: triangles must be rows of three indices of the points")
    write_shapes(path, points, triangles)


def write_shapes(path: PathLike, points: np.ndarray, triangles: np.ndarray | None) -> None:
    """`save_shapes` with no checks. A missing point is NaN, and only meshes take the triangles."""
    suffix, last = Path(path).suffix.lower(), points.reshape(-1, *points.shape[-2:])[-1]
    with atomic_write(path) as file:
        if suffix in MESH_WRITERS:
            triangles = NO_TRIANGLES if triangles is None else triangles.astype(np.int64)
            file.write(MESH_WRITERS[suffix](last, triangles))
        elif suffix in TEXT_WRITERS:
            file.write(TEXT_WRITERS[suffix](last.astype(np.float64)).encode())
        else:
            np.save(file, points)


def write_stack(file: BinaryIO, blocks: Iterable[np.ndarray]) -> None:
    """An NPY stack of all the shapes in some blocks, of which only one is in memory at a time."""
    count = 0
    for block in blocks:
        header = {"descr": block.dtype.str, "fortran_order": False}
        count += len(block)
        file.seek(0)  # NumPy's header has room for any count.
        npy.write_array_header_1_0(file, header | {"shape": (count, *block.shape[1:])})
        file.seek(0, os.SEEK_END)
        file.write(block.tobytes())


def check_format(path: PathLike, num_shapes: int = 1) -> None:
    """Refuse a path whose extension `save_shapes` cannot write this many shapes to."""
    suffix, formats = Path(path).suffix.lower(), (".npy", *TEXT_WRITERS, *MESH_WRITERS)
    if suffix not in formats:
        raise ValueError(f"{path}: cannot write this format; use {', '.join(formats)}")
    if suffix != ".npy" and num_shapes > 1:
        raise ValueError(f"{path}: a {suffix} file holds one shape, not {num_shapes}; use .npy")


def is_image_format(path: PathLike) -> bool:
    """Whether 2D points in this format are pixels, with y down until they are loaded."""
    return Path(path).suffix.lower() in IMAGE_FORMATS


def check_output(path: PathLike, inputs: Iterable[PathLike] = ()) -> None:
    """Refuse an output that cannot be written, or that is one of the inputs under any name."""
    target = _target(path)
    if not target.parent.is_dir():
        raise FileNotFoundError(f"{path}: the folder {target.parent} does not exist; create it")
    exists = target.exists()
    if exists and not target.is_file():
        raise ValueError(f"{path}: is a folder or a device; name a file to write")
    if not os.access(target.parent, os.W_OK) or (exists and not os.access(target, os.W_OK)):
        raise PermissionError(f"{path}: no permission to write there; choose another output")
    if exists and any(file.exists() and target.samefile(file) for file in map(_target, inputs)):
        raise ValueError(f"{path}: is one of the inputs; choose another name for the output")


@contextmanager
def atomic_write(path: PathLike) -> Iterator[BinaryIO]:
    """A binary file that appears at `path` once it is whole and any transaction commits."""
    check_output(path)
    target, transaction = _target(path), ACTIVE_TRANSACTION.get()
    partial = make_temporary_path(target, "partial")  # `tempfile` would make the file private.
    if transaction is not None:
        transaction.staged_paths[target] = partial
    try:
        with partial.open("xb") as file:
            if target.exists():
                shutil.copymode(target, partial)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if transaction is None:
            partial.replace(target)
    except OSError as error:
        if error.filename not in (None, str(partial)):  # It is about an input.
            raise
        cause = error.strerror or f"{error}; is the disk full?"
        raise OSError(error.errno, f"could not be written: {cause}", os.fspath(path)) from None
    finally:
        if transaction is None:
            partial.unlink(missing_ok=True)


def _target(path: PathLike) -> Path:
    return Path(os.path.realpath(os.path.expanduser(path)))
