"""Which device a call runs on, and the transfers of small arrays to and from it."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

import jax
import numpy as np

from .staging import is_known, is_traced

# Transferring an array of up to this size costs a GPU's latency, and hashing it almost nothing.
_MAX_CACHED_BYTES = 2**12


def get_platform() -> str:
    """The platform of JAX's default device, such as "cpu" or "gpu".

    Unlike `jax.default_backend` this follows `jax.default_device`, which is part of the cache key
    of every jitted function.
    """
    device: object = jax.default_device.value or jax.default_backend()
    return str(getattr(device, "platform", device))


def follow_committed_inputs(leaves: Iterable[object]) -> contextlib.AbstractContextManager:
    """A context in which `get_platform` is that of any committed arrays, where JAX runs a call."""
    for leaf in leaves:
        if isinstance(leaf, jax.Array) and not is_traced(leaf) and leaf.committed:
            device: Any = next(iter(leaf.sharding.addressable_devices))
            if device.platform != get_platform():
                return jax.default_device(device)
            break
    return contextlib.nullcontext()


@contextlib.contextmanager
def explain_out_of_memory() -> Iterator[None]:
    """Add the setting that raises JAX's memory limit to an allocation failure on a GPU."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        advice = (
            "JAX uses at most 75% of a GPU's memory, even without preallocation. To raise that "
            "limit, set XLA_CLIENT_MEM_FRACTION=0.95 before JAX starts."
        )
        is_new = advice not in getattr(error, "__notes__", ())
        if is_new and "RESOURCE_EXHAUSTED" in str(error) and get_platform() == "gpu":
            error.add_note(advice)
        raise


def cache_small_arguments(arguments: list) -> list:
    """On an accelerator, replace small NumPy arrays such as cameras with cached device copies."""
    if get_platform() == "cpu" or not jax.sharding.get_abstract_mesh().empty:
        return arguments
    settings = jax.default_device.value, jax.enable_x64.value
    return [
        _copy_to_device(array.tobytes(), array.dtype, array.shape, settings)
        if type(array) is np.ndarray and array.nbytes <= _MAX_CACHED_BYTES
        else array
        for array in arguments
    ]


@lru_cache(256)
def _copy_to_device(
    data: bytes, dtype: np.dtype, shape: tuple[int, ...], settings: tuple
) -> jax.Array:
    """`settings` are those that `device_put` depends on, as part of the cache key."""
    return jax.device_put(np.frombuffer(data, dtype).reshape(shape))


def prefetch_to_host(*arrays: jax.Array) -> None:
    """Start copying results that Python is about to read, so that it waits once for all."""
    for array in arrays:
        if isinstance(array, jax.Array) and is_known(array):
            array.copy_to_host_async()
