"""The one loop of every iterative method."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jax import lax
from jaxtyping import Array


def iterate(
    step: Callable[[Any, Any], Any], state: Any, tol: float, max_steps: int, on_host: bool = False
) -> tuple[Any, Array]:
    """Step until the error is within `tol` or is NaN. A streamed set needs the loop in Python."""

    def unfinished(carry: tuple[Any, Any]) -> Array:
        return (carry[0].error > tol) & (carry[1] < max_steps)

    def advance(carry: tuple[Any, Any]) -> tuple[Any, Any]:
        return step(carry[0], carry[1] == 0), carry[1] + 1

    carry: Any = state, np.int32(0)
    if not on_host:
        return lax.while_loop(unfinished, advance, carry)
    while unfinished(carry):
        carry = advance(carry)
    return carry
