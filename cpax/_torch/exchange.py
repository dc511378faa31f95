"""Tensors as JAX's arrays, in place and on their own device."""

import contextlib
from collections.abc import Iterator
from functools import cache
from typing import Any

import jax
import numpy as np
import torch

from .._base.devices import explain_out_of_memory
from .._base.forking import check_not_forked

_WIDE = {torch.float64, torch.complex128, torch.uint64, *map(np.dtype, ("f8", "c16", "u8"))}
_LONG = {torch.int64, np.dtype(np.int64)}
# XLA refuses a buffer on a GPU whose address is not a multiple of this many bytes.
_GPU_ALIGNMENT = 16


def to_jax(leaf: Any) -> Any:
    """What JAX can read a tensor as. Anything else stays as it is."""
    if not isinstance(leaf, torch.Tensor):
        return leaf
    tensor = leaf.detach().resolve_conj().resolve_neg().contiguous()
    # A compiled program reads NumPy's memory in place too, and that takes a tenth of the time.
    if tensor.is_cpu and tensor.dtype != torch.bfloat16:
        return np.from_dlpack(tensor)
    # A slice can be misaligned, and so can one part of the gradient of `torch.cat`.
    return jax.dlpack.from_dlpack(tensor.clone() if tensor.data_ptr() % _GPU_ALIGNMENT else tensor)


def to_torch(arrays: list[jax.Array], device: torch.device) -> list[torch.Tensor]:
    """Results on `device` as tensors: in place on the CPU, and as copies on a GPU.

    XLA reuses a buffer as soon as its last reference is dropped, even if kernels that PyTorch has
    queued have yet to read it. A copy belongs to PyTorch's allocator, which respects its streams.
    """
    views = [torch.from_dlpack(array) for array in arrays]
    if device.type == "cpu":
        return views
    copies = [view.clone() for view in views]
    torch.cuda.current_stream(device).synchronize()
    return copies


def at_least_float32(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.float() if tensor.dtype in (torch.float16, torch.bfloat16) else tensor


def on_host(leaf: Any) -> Any:
    """A tensor's values in NumPy. Anything else stays as it is."""
    return at_least_float32(leaf).numpy(force=True) if isinstance(leaf, torch.Tensor) else leaf


def device_of(tensors: list[torch.Tensor]) -> torch.device:
    """Where a call runs. Tensors on the CPU follow the others to their card."""
    cards = {t.device for t in tensors if not t.is_cpu}
    if len(cards) > 1:
        raise ValueError(f"the tensors must be on one card, not on {sorted(map(str, cards))}")
    return cards.pop() if cards else torch.device("cpu")


@cache
def jax_device(device: torch.device) -> Any:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"JAX cannot read tensors on {device}: move them to the CPU or to CUDA")
    try:
        devices = jax.local_devices(backend=device.type)
    except RuntimeError as error:
        version = (torch.version.cuda or "13").split(".")[0]
        advice = f'pip install "jax[cuda{version}]"' if device.type == "cuda" else "add it"
        raise RuntimeError(
            f"the tensors are on {device}, but JAX has no {device.type.upper()}: {advice}, "
            "and see that JAX_PLATFORMS does not leave it out"
        ) from error
    # PyTorch's index is the hardware id, which differs from JAX's index if JAX hides some GPUs.
    for candidate in devices:
        if device.type == "cpu" or candidate.local_hardware_id == (device.index or 0):
            return candidate
    raise RuntimeError(
        f"the tensors are on {device}, but JAX sees only the GPUs "
        f"{[candidate.local_hardware_id for candidate in devices]}. "
        f"Add {device.index or 0} to jax_cuda_visible_devices, or move the tensors"
    )


def is_wide(leaf: Any) -> bool:
    """Whether float32 or int32 could change an array's values."""
    dtype = getattr(leaf, "dtype", None)
    return dtype in _WIDE or (dtype in _LONG and bool((abs(leaf) >= 2**24).any()))


@contextlib.contextmanager
def running_on(device: torch.device, x64: bool) -> Iterator[None]:
    """The settings for one call, in this thread alone."""
    check_not_forked()
    own = jax_device(device)
    # PyTorch exports tensors only from its current card.
    card = torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()
    with card, jax.default_device(own), jax.enable_x64(x64), explain_out_of_memory():
        yield
