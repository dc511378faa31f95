"""Many small positive definite systems at once, with the systems along the last axis."""

import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Float

from .decompositions import solved

# After each of so many runs of steps, the table is cut down to the columns that are left.
_RUNS = 3


def solve_definite(matrices: Float[Array, "k k n"], sides: Float[Array, "k r n"]) -> Array:
    """By Gauss–Jordan elimination, or for one system by LAPACK, which then is far faster."""

    def times(x: Array) -> Array:
        return jnp.sum(matrices[:, :, None] * x, axis=1)

    return lax.custom_linear_solve(times, sides, lambda _, b: _solve(matrices, b), symmetric=True)


@custom_vmap
def _solve(matrices: Array, sides: Array) -> Array:
    if matrices.shape[2] == 1:
        return solved(jnp.hstack([matrices, sides])[..., 0])[..., None]
    return _gauss_jordan(matrices, sides)


@_solve.def_vmap
def _(size: int, is_batched: list[bool], *arrays: Array) -> tuple[Array, bool]:
    """The mapped systems join the others."""
    pairs = zip(arrays, is_batched, strict=True)
    stacks = [a if has else jnp.broadcast_to(a, (size, *a.shape)) for a, has in pairs]
    found = _solve(*(jnp.moveaxis(a, 0, 2).reshape(*a.shape[1:3], -1) for a in stacks))
    return jnp.moveaxis(found.reshape(*found.shape[:2], size, -1), 2, 0), True


def _gauss_jordan(matrices: Array, sides: Array) -> Array:
    """Each step drops the first column and moves the first row to the end.

    So the pivot is always the first entry. An index that varies would keep XLA from vectorising.
    """

    def with_pivot(table: Array) -> tuple[Array, Array, Array]:
        row = jnp.pad(table[0, 1:], ((0, 1), (0, 0))) / table[0, 0]
        return table, row, jnp.pad(table[1:, 0], ((0, 1), (0, 0)), constant_values=-1)

    def step(_: Array, state: tuple) -> tuple:
        table, row, column = state
        return with_pivot(jnp.pad(table[1:, 1:], ((0, 1), (0, 1), (0, 0))) - column[:, None] * row)

    count, state = len(matrices), with_pivot(jnp.hstack([matrices, sides]))
    run = 2 * -(-count // (2 * _RUNS))
    for done in range(0, count, run):
        steps = min(run, count - done)
        # In pairs, the steps go to and fro between two buffers, and need no copy.
        table, row, column = lax.fori_loop(0, steps, step, state, unroll=2)
        state = table[:, :-steps], row[:-steps], column
    return state[0]
