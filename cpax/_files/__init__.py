"""Reading and writing shapes. Nothing here imports JAX."""

from .collection import Collection, Options, Part
from .load import load_collection, load_shapes, pack_shapes
from .model import check_model_path, read_model, write_model
from .output import atomic_write, check_format, check_output, is_image_format, save_shapes
from .selection import option_file
from .shapes import Shapes
from .sources import list_files, relative_names

__all__ = [
    "Collection",
    "Options",
    "Part",
    "Shapes",
    "atomic_write",
    "check_format",
    "check_model_path",
    "check_output",
    "is_image_format",
    "list_files",
    "load_collection",
    "load_shapes",
    "option_file",
    "pack_shapes",
    "read_model",
    "relative_names",
    "save_shapes",
    "write_model",
]
