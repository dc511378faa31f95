"""Stacks whose shapes are read, chosen or changed only when they are sliced."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from .._base.masks import unmasked


@dataclasses.dataclass(frozen=True)
class Mapped:
    """A stack whose shapes go through `function(shapes, their rows)` as they are read."""

    stack: Any
    function: Callable[[Any, Any], Any]
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stack.shape

    def __getitem__(self, rows: slice) -> Any:
        return self.function(self.stack[rows], rows)


@dataclasses.dataclass(frozen=True)
class Subset:
    """Some of a stack's shapes, which are read only when they are sliced."""

    stack: Any
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.rows), *self.stack.shape[1:]

    @property
    def dtype(self) -> np.dtype:
        return self.stack.dtype

    def __getitem__(self, rows: slice) -> Any:
        return take(self.stack, self.rows[rows])


def take(stack: Any, rows: slice | np.ndarray) -> Any:
    """`stack[rows]`, also for a stack that can only be sliced."""
    if isinstance(rows, slice):
        return stack[rows]
    if isinstance(stack, Mapped):
        return stack.function(take(stack.stack, rows), rows)
    if isinstance(stack, Subset):
        return take(stack.stack, stack.rows[rows])
    if isinstance(stack, np.ndarray | jax.Array):
        return stack[rows]
    return np.concatenate([unmasked(stack[row : row + 1]) for row in rows.tolist()])
