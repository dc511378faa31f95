"""What the rest of cpax knows of PyTorch, without importing it."""

import importlib
import os
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import jax

F = TypeVar("F", bound=Callable[..., Any])


def share_the_card() -> None:
    """Beside PyTorch, keep JAX from taking three quarters of a GPU's memory when it starts."""
    if "torch" in sys.modules:
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def tensors_in(tree: Any) -> list:
    if (torch := sys.modules.get("torch")) is None:
        return []
    return [leaf for leaf in jax.tree.leaves(tree) if isinstance(leaf, torch.Tensor)]


def needs_bridge(tree: Any) -> bool:
    """Whether there is a tensor that NumPy cannot stand in for."""
    return any(
        t.requires_grad or not t.is_cpu or t.dtype == sys.modules["torch"].bfloat16
        for t in tensors_in(tree)
    )


def _bridge() -> Any:
    return importlib.import_module("cpax._torch.bridge")


def outside_torch_compile(function: Callable[..., Any]) -> Any:
    """`torch.compile` would try to trace its way through JAX."""
    disabled: list[Callable[..., Any]] = []

    @wraps(function)
    def run(*args: Any, **kwargs: Any) -> Any:
        if not disabled and "torch._dynamo" in sys.modules:
            disabled.append(sys.modules["torch._dynamo"].disable(function))
        return (disabled[0] if disabled else function)(*args, **kwargs)

    return run


def on_tensors_too(method: F) -> F:
    """Let a method of a pytree work, and give tensors, if the pytree holds tensors."""

    @wraps(method)
    def either(self: Any, *args: Any, **kwargs: Any) -> Any:
        if tensors_in(self):
            return _bridge().call(method, self, *args, **kwargs)
        return method(self, *args, **kwargs)

    return cast(F, outside_torch_compile(either))


def from_tensors_too(initialize: F) -> F:
    """Let a pytree be made from tensors. It then holds tensors, which pass gradients back."""

    def made(kind: type, *args: Any, **kwargs: Any) -> Any:
        result: Any = object.__new__(kind)
        initialize(result, *args, **kwargs)
        return result

    @wraps(initialize)
    def either(self: Any, *args: Any, **kwargs: Any) -> None:
        if not needs_bridge((args, kwargs)):
            return initialize(self, *args, **kwargs)
        vars(self).update(vars(_bridge().checked_call(made, type(self), *args, **kwargs)))

    return cast(F, outside_torch_compile(either))


share_the_card()
