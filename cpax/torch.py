"""cpax for PyTorch: tensors in and out, with gradients. The mathematics runs in JAX."""

from collections.abc import Callable
from functools import partial, update_wrapper
from typing import Any

from . import _api
from ._torch.bridge import call
from ._torch.model import ShapeModel

__all__ = ["ShapeModel", "align", "align_shapes", "energy", "fit", "fit_pa", "wrap"]


def wrap(function: Callable[..., Any]) -> Callable[..., Any]:
    """A JAX function as one that takes and returns tensors, and that autograd differentiates.

    Arguments and results may be any pytrees. The function is compiled as by `jax.jit`, for each
    size of its arrays and each value of its integers, booleans and strings. So wrap it once,
    outside the loop, and pass whatever changes as an argument.

    Example:
        >>> project = cpax.torch.wrap(cpax.project)
        >>> face = torch.tensor(cpax.synthetic_faces(1).points, requires_grad=True)
        >>> project(face, cpax.Domain(yaw=(-1, 1)).gauss_legendre(5)).sum().backward()
        >>> face.grad.shape
        torch.Size([1, 68, 3])
    """
    return update_wrapper(partial(call, function), function, updated=())


fit = wrap(_api.fit)
fit_pa = wrap(_api.fit_pa)
energy = wrap(_api.energy)
align = wrap(_api.align)
align_shapes = wrap(_api.align_shapes)
