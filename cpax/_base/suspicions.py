"""How a traced call, which cannot raise, tells its caller that an eager one might have."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array

from .staging import is_known

_WATCH: ContextVar[tuple[Any, list] | None] = ContextVar("watch", default=None)


def watched(function: Callable[[], Any]) -> tuple[Any, Array]:
    """The function's result, and whether anything that it passed to `is_found` does hold."""
    conditions: list[Array] = []
    token = _WATCH.set((get_opaque_trace_state(), conditions))
    try:
        return function(), jnp.any(jnp.array(conditions, bool))
    finally:
        _WATCH.reset(token)


def is_found(is_wrong: Callable[[Any], Any], value: Any) -> bool:
    """Whether `is_wrong` is known to hold anywhere. For a traced value, `watched` is told."""
    if is_known(value):
        return bool(np.any(is_wrong(np.asarray(value))))
    trace, conditions = _WATCH.get() or (None, [])
    # A value cannot leave a trace that was opened inside the watched one.
    if trace == get_opaque_trace_state():
        conditions.append(jnp.any(is_wrong(value)))
    return False
