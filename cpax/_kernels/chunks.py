"""Going through an array a part at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._base.autodiff import unless_differentiated
from .._base.summation import compensated_sum


class Chunks(NamedTuple):
    """Equal chunks of `total` items. The last overlaps its neighbour, since padding is a copy."""

    total: int
    number: int
    size: int

    @classmethod
    def up_to(cls, most: int, total: int) -> "Chunks":
        """The fewest chunks of at most that size."""
        number = max(-(-total // max(most, 1)), 1)
        return cls(total, number, -(-total // number))

    def start(self, chunk: Array) -> Array:
        return jnp.minimum(chunk * self.size, self.total - self.size)

    def read(self, arrays: Any, chunk: Array, axis: int = 0) -> Any:
        """A chunk of an array, or of each in a pytree."""
        where = self.start(chunk), self.size, axis
        return jax.tree.map(
            lambda a: lax.dynamic_slice_in_dim(a, *where, allow_negative_indices=False), arrays
        )

    def write(self, array: Array, chunk: Array, part: Array, axis: int = 0) -> Array:
        return lax.dynamic_update_slice_in_dim(array, part, self.start(chunk), axis)

    def is_new(self, chunk: Array) -> Array:
        """Which of a chunk's items the chunk before did not have."""
        return self.start(chunk) + jnp.arange(self.size) >= chunk * self.size

    def sum(
        self, function: Callable[[Any, Any], Any], array: Any, weights: Any, axis: int = 0
    ) -> Any:
        """The sum of `function(items, weights)`, in which an item that comes again weighs 0."""

        @jax.checkpoint  # Reverse mode would otherwise keep a copy of every chunk.
        def term(chunk: Array) -> Any:
            new = jax.tree.map(lambda w: (self.read(w, chunk).T * self.is_new(chunk)).T, weights)
            return function(self.read(array, chunk, axis), new)

        return function(array, weights) if self.number == 1 else compensated_sum(term, self.number)

    def map(self, function: Callable[..., Any], *arrays: Any, axis: int = 0) -> Any:
        """`function(*arrays)` a chunk at a time, for a function that treats each item alone."""
        if self.number == 1:
            return function(*arrays)

        @jax.checkpoint
        def part(chunk: Array) -> Any:
            return function(*(self.read(array, chunk, axis) for array in arrays))

        def step(chunk: Array, results: Any) -> Any:
            return jax.tree.map(lambda a, b: self.write(a, chunk, b, axis), results, part(chunk))

        def empty(items: jax.ShapeDtypeStruct) -> Array:
            return jnp.zeros(
                (*items.shape[:axis], self.total, *items.shape[axis + 1 :]), items.dtype
            )

        return lax.fori_loop(0, self.number, step, jax.tree.map(empty, jax.eval_shape(part, 0)))

    def map_values(self, function: Callable[..., Any], arrays: tuple, *args: Any) -> Any:
        """`function(*arrays, *args)` by `map`, but on padded copies where it is differentiated.

        The gradient of each chunk that `map` reads would be an array as large as them all.
        """

        def in_place(arrays: tuple, args: tuple) -> Any:
            return self.map(lambda *parts: function(*parts, *args), *arrays)

        def stacked(array: Array) -> Array:
            rest = [(0, self.number * self.size - self.total)] + [(0, 0)] * (array.ndim - 1)
            return jnp.pad(array, rest, "edge").reshape(self.number, self.size, *array.shape[1:])

        def on_copies(arrays: tuple, args: tuple) -> Any:
            part = jax.checkpoint(lambda parts: function(*parts, *args))
            results = lax.map(part, jax.tree.map(stacked, arrays))
            return jax.tree.map(lambda a: a.reshape(-1, *a.shape[2:])[: self.total], results)

        route = in_place if self.number == 1 else unless_differentiated(in_place, on_copies)
        return route(arrays, args)
