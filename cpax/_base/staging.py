"""Telling values that Python can look at from those that JAX is tracing."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_batching import custom_vmap
from jax.extend.core import get_opaque_trace_state
from jaxtyping import Array

with jax.core.eval_context():
    _EAGER = get_opaque_trace_state()


def is_eager() -> bool:
    """Whether the caller is outside all of JAX's transformations."""
    return get_opaque_trace_state() == _EAGER


def is_staging() -> bool:
    """Whether the caller is inside `jit` or `scan`, where even constants give traced results."""
    return not is_eager() and is_traced(lax.neg(0))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def is_known(array: Any) -> bool:
    """Whether this process can read an array now."""
    if not isinstance(array, jax.Array):
        return not is_traced(array)
    return not is_traced(array) and (array.is_fully_addressable or array.is_fully_replicated)


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` if any of the arrays is JAX's, and else NumPy, which compiles nothing."""
    return jnp if any(isinstance(array, jax.Array) for array in arrays) else np


def updated_if(condition: Array, update: Callable[[], Array], value: Array) -> Array:
    """`value`, or `update()` with the derivative of `value`. Eagerly, it runs only on demand."""
    if not is_traced((condition, value)):
        return update() if condition else value
    frozen = lax.stop_gradient(value)
    if is_traced(condition):
        return lax.cond(condition, update, lambda: frozen) + (value - frozen)
    return update() + (value - frozen) if condition else value


def underivable(tree: Any, name: str) -> Any:
    """The arguments of a function that has no derivative rule, set to say so if asked for one."""

    @jax.custom_jvp
    def guard(array: Array) -> Array:
        return array

    @guard.defjvp
    def refuse(*_: Any) -> Any:
        raise ValueError(f"{name} is not differentiable. Wrap its inputs in jax.lax.stop_gradient")

    return jax.tree.map(lambda leaf: guard(leaf) if is_traced(leaf) else leaf, tree)


@custom_vmap
def in_any_item(condition: Array) -> Array:
    """The condition, or under `vmap` whether it holds for any item, which keeps a `cond` lazy."""
    return condition


@in_any_item.def_vmap
def _(size: int, is_batched: Any, conditions: Array) -> tuple[Array, bool]:
    return in_any_item(conditions.any(axis=0)), False
