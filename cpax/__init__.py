"""Continuous Procrustes Analysis in JAX: 2D shape models from 3D shapes."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._api import *  # noqa: F403


# The names load on first use, so that `cpax --help` does not wait for JAX.
def __getattr__(name: str) -> Any:
    if name in ("plot", "torch"):
        return importlib.import_module(f"cpax.{name}")
    if name == "__all__" or not name.startswith("_"):
        api = importlib.import_module("cpax._api")
        globals().update({key: getattr(api, key) for key in ("__all__", *api.__all__)})
    if name not in globals():
        raise AttributeError(f"module 'cpax' has no attribute {name!r}")
    return globals()[name]


def __dir__() -> list[str]:
    return __getattr__("__all__")
