"""Plumbing for derivative rules that touch only what is being differentiated."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array


def sparse_jvp(function: Callable[..., Any], primals: tuple, tangents: tuple) -> Any:
    """`jax.jvp`, with no work for the leaves whose tangent is a symbolic zero."""
    tree: Any
    leaves, tree = jax.tree.flatten(primals)
    moving = {
        index: tangent
        for index, tangent in enumerate(tree.flatten_up_to(tangents))
        if not isinstance(tangent, SymbolicZero)
    }

    def restricted(values: dict[int, Any]) -> Any:
        return function(*tree.unflatten(values.get(i, leaf) for i, leaf in enumerate(leaves)))

    return jax.jvp(restricted, ({i: leaves[i] for i in moving},), (moving,))


def differentiated_as(
    plain: Callable[..., Any], along_first: Callable[..., Array] | None = None
) -> Callable[[Callable[..., Any]], Any]:
    """Give a tuned function the derivatives of `plain`, an equal function in simple form.

    `along_first(tangent, *primals)`, if given, is the derivative in the first argument.
    """

    def decorate(tuned: Callable[..., Any]) -> Any:
        wrapped = jax.custom_jvp(tuned)

        @partial(wrapped.defjvp, symbolic_zeros=True)
        def _(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
            if along_first is None or isinstance(tangents[0], SymbolicZero):
                return wrapped(*primals), sparse_jvp(plain, primals, tangents)[1]
            rest = sparse_jvp(partial(plain, primals[0]), primals[1:], tangents[1:])[1]
            return wrapped(*primals), rest + along_first(tangents[0], *primals)

        return wrapped

    return decorate


def unless_differentiated(tuned: Callable[..., Any], plain: Callable[..., Any]) -> Any:
    """`tuned`, or `plain` for both the value and the derivative, which then share their work."""
    wrapped = jax.custom_jvp(tuned)
    wrapped.defjvp(partial(sparse_jvp, plain), symbolic_zeros=True)
    return wrapped
