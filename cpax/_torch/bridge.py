"""A JAX function as one operation of PyTorch's autograd, compiled in both directions."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
from jaxtyping import Array

from .._base.masks import unmasked
from .._base.programs import jit
from .._base.staging import is_traced
from .._base.suspicions import watched
from .._base.tensors import outside_torch_compile
from .._kernels.fused import PRIMITIVE_NAMES
from .._views.domain import Domain
from .exchange import at_least_float32, device_of, is_wide, on_host, running_on, to_jax, to_torch

_SUMS: tuple[str, ...] = (
    "dot_general",
    "reduce_sum",
    "reduce",
    "custom_jvp_call",
    "custom_linear_solve",
)
_SUMS += PRIMITIVE_NAMES


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Signature:
    """A function of a flat list of leaves, and the indices of those that need a gradient."""

    function: Callable[..., Any]
    tree: Any
    varied: tuple[int, ...]

    def __call__(self, leaves: Any) -> Any:
        args, kwargs = self.tree.unflatten(leaves)
        return self.function(*args, **kwargs)

    def linearized(self, leaves: list) -> tuple[Any, Callable[..., list], Array]:
        """The result, the derivative of its leaves, and whether an eager call might raise."""

        def of_varied(*values: Array) -> tuple[list, tuple]:
            changed = dict(zip(self.varied, values, strict=True))
            result, is_suspect = watched(lambda: self([changed.get(*x) for x in enumerate(leaves)]))
            result = jax.tree.map(jnp.asarray, result)
            return jax.tree.leaves(result), (result, is_suspect)

        policy = partial(_is_worth_keeping, max(map(np.size, leaves), default=0) // 4)
        _, derivative, (result, is_suspect) = jax.linearize(
            jax.checkpoint(of_varied, prevent_cse=False, policy=policy),
            *(leaves[index] for index in self.varied),
            has_aux=True,
        )
        return result, derivative, is_suspect


def _is_worth_keeping(large: int, primitive: Any, *inputs: Any, **_: Any) -> bool:
    """What a solver found, or a pass over the data.

    The rest is computed again on the way back. It is either hundreds of tiny arrays or the data
    itself, centred or reshaped, and to write out either costs more than the call.
    """
    is_pass = primitive.name in _SUMS and any(getattr(a, "size", 0) > large for a in inputs)
    return is_pass or primitive.name == "name"


@jit
def _forward(signature: Signature, leaves: list) -> tuple[Any, Array, list]:
    """Also the residuals, with None for the inputs and constants, which need no copy."""
    result, derivative, is_suspect = signature.linearized(leaves)
    given = set(map(id, leaves))
    kept = [r if is_traced(r) and id(r) not in given else None for r in jax.tree.leaves(derivative)]
    return result, is_suspect, kept


def _pulled_back(signature: Signature, leaves: list, cotangents: list, kept: list | None) -> list:
    """The gradients. Results with a cotangent of None take no part, and cost nothing."""
    _, derivative, _ = signature.linearized(leaves)
    if kept is not None:  # The work that would find these again is then dead code.
        tree: Any
        residuals, tree = jax.tree.flatten(derivative)
        derivative = tree.unflatten(
            r if k is None else k for r, k in zip(residuals, kept, strict=True)
        )
    used = {index: value.conj() for index, value in enumerate(cotangents) if value is not None}

    def of_used(*tangents: Array) -> dict:
        changes = derivative(*tangents)
        return {index: changes[index] for index in used}

    gradients = jax.linear_transpose(of_used, *(leaves[i] for i in signature.varied))(used)
    return [gradient.conj() for gradient in gradients]  # PyTorch's convention is JAX's conjugate.


_backward: Any = jit(_pulled_back)


@dataclasses.dataclass
class _Call:
    signature: Signature
    device: torch.device
    x64: bool
    result_tree: Any = None


class _Operation(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, state: _Call, *leaves: Any) -> tuple[torch.Tensor, ...]:
        with running_on(state.device, state.x64):
            arrays = [to_jax(leaf) for leaf in leaves]
            result, is_suspect, kept = _forward(state.signature, arrays)
            if np.asarray(is_suspect):  # An eager call then raises, with the cause.
                state.signature(
                    [jnp.asarray(a) if isinstance(a, np.ndarray) else a for a in arrays]
                )
            outputs, state.result_tree = jax.tree.flatten(result)
            tensors = to_torch(outputs, state.device)
        # The residuals ride on a saved tensor, so that they are freed when the others are.
        carrier: Any = torch.empty(0)
        carrier.kept = kept
        # JAX reads the tensors in place. PyTorch refuses to go back if a saved one has changed.
        ctx.save_for_backward(
            carrier, *(t if isinstance(t, torch.Tensor) else None for t in leaves)
        )
        ctx.state, ctx.others = state, [None if isinstance(t, torch.Tensor) else t for t in leaves]
        ctx.set_materialize_grads(False)
        return tuple(tensors)

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple:
        carrier, *saved = ctx.saved_tensors
        leaves = [o if t is None else t for t, o in zip(saved, ctx.others, strict=True)]
        # A hook may have swapped the carrier for a copy. The residuals are then found again.
        signature, kept = ctx.state.signature, getattr(carrier, "kept", None)
        with running_on(ctx.state.device, ctx.state.x64):
            if torch.is_grad_enabled():  # A second derivative needs the residuals' own as well.
                gradients = call(_pulled_back, signature, leaves, list(cotangents), None)
            else:
                arrays, seeds = (list(map(to_jax, part)) for part in (leaves, cotangents))
                gradients = to_torch(_backward(signature, arrays, seeds, kept), ctx.state.device)
        by_index = dict(zip(signature.varied, gradients, strict=True))
        return None, *map(by_index.get, range(len(leaves)))


@outside_torch_compile
def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`function(*args, **kwargs)`, with tensors in place of arrays in both."""
    leaves, tree = jax.tree.flatten((args, kwargs))
    # A domain holds its bounds in float64 whatever it was given.
    data = jax.tree.leaves((args, kwargs), is_leaf=lambda node: isinstance(node, Domain))
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    x64 = jax.enable_x64.value or any(map(is_wide, data + tensors))
    device = device_of(tensors)
    wanted = [torch.is_grad_enabled() and getattr(t, "requires_grad", False) for t in leaves]
    varied = tuple(index for index, is_wanted in enumerate(wanted) if is_wanted)
    state = _Call(Signature(function, tree, varied), device, x64)
    outputs = _Operation.apply(state, *(_held(leaf, device) for leaf in leaves))
    return state.result_tree.unflatten(outputs)


def _held(leaf: Any, device: torch.device) -> Any:
    """NumPy's arrays are copied, since nothing would notice a change before the backward pass."""
    if isinstance(leaf, torch.Tensor):
        return at_least_float32(leaf if leaf.device == device else leaf.to(device))
    if isinstance(leaf, np.integer):
        return int(leaf)
    return np.array(unmasked(leaf)) if isinstance(leaf, np.ndarray) else leaf


def checked_call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """`call`, after an eager call on the host. This is for small arguments with many checks."""
    plain: Any = jax.tree.map(on_host, (args, kwargs))
    function(*plain[0], **plain[1])
    return call(function, *args, **kwargs)
