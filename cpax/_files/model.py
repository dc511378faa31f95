"""The file of a shape model: an NPZ archive that NumPy alone can read."""

from pathlib import Path
from typing import Any

import numpy as np

from .._base.wording import phrased
from .errors import blaming
from .formats.arrays import stored_arrays
from .mesh import are_triangles
from .output import atomic_write
from .sources import PathLike

FORMAT, VERSION = "cpax shape model", 2


_OPTIONAL = {
    "transform": (lambda a, _: a.tolist() in ("similarity", "rigid"), "'similarity' or 'rigid'"),
    "triangles": (are_triangles, "rows of three indices of its points"),
    "labels": (lambda a, n: a.dtype.kind == "U" and a.shape == (n,), "a string for each point"),
}


def check_model_path(path: PathLike) -> None:
    if Path(path).suffix.lower() != ".npz":
        raise ValueError(f"{path}: a model is an NPZ file; end its name in .npz")


def write_model(path: PathLike, arrays: dict[str, np.ndarray]) -> None:
    check_model_path(path)
    with blaming(Path(path)):
        _check(arrays)
    with atomic_write(path) as file:
        np.savez(file, format=FORMAT, version=VERSION, allow_pickle=False, **arrays)


def read_model(path: PathLike) -> dict[str, Any]:
    """The fields of a model. A file of version 1 is one without the optional arrays."""
    path = Path(path).expanduser()
    with blaming(path):
        stored = stored_arrays(path)
        if not {"format", "version"} <= stored.keys() or stored["format"].read().tolist() != FORMAT:
            maker = phrased("`ShapeModel.save`", "`cpax fit --modes`")
            raise ValueError(f"is not a cpax shape model; make one with {maker}")
        if (version := stored["version"].read().tolist()) not in range(1, VERSION + 1):
            raise ValueError(
                f"has format version {version}, and this cpax reads up to {VERSION}; upgrade cpax"
            )
        names = stored.keys() & {*_layout(0, 0, 0), *(_OPTIONAL if version > 1 else ())}
        arrays = _check({name: stored[name].read() for name in names})
    return {name: a.tolist() if a.dtype.kind == "U" else a for name, a in arrays.items()}


def _layout(count: int, points: int, dim: int) -> dict[str, tuple[int, ...]]:
    return {
        "mean": (points, dim),
        "modes": (count, points, dim),
        "variances": (count,),
        "total_variance": (),
        "point_weights": (points,),
    }


def _check(arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    for name in sorted(_layout(0, 0, 0).keys() - arrays.keys()):
        raise ValueError(f"the model lacks its array {name!r}")
    dim = 3 if arrays["mean"].shape[-1:] == (3,) else 2
    points = arrays["mean"].size // dim
    for name, shape in _layout(arrays["variances"].size, points, dim).items():
        array = arrays[name]
        if array.shape != shape or array.dtype.kind != "f":
            raise ValueError(
                f"the model's {name} must be floats of shape {shape}, "
                f"not {array.dtype} {array.shape}"
            )
        if not np.isfinite(array).all() or (array.ndim < 2 and (array < 0).any()):
            raise ValueError(
                f"the model's {name} holds a NaN, an infinity or a negative weight or variance"
            )
    for name in arrays.keys() & _OPTIONAL:
        is_right, wanted = _OPTIONAL[name]
        if not is_right(arrays[name], points):
            raise ValueError(f"the model's {name} must be {wanted}")
    return {name: array.astype(array.dtype.newbyteorder("=")) for name, array in arrays.items()}
