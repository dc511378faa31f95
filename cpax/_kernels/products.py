"""Products of all the shapes with a thin matrix, from either side.

Each is one product with the array as it lies. Two kinds of set go by tiles instead, each copied and
moved to the origin: those so far away that rounding swamps the product, and meshes so large that
the thin matrix alone would outgrow the cache. Those are moved even if near, as their sums are long.
"""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._base.autodiff import differentiated_as
from .._base.matrices import add_all, einsum, heaviest, matmul
from .chunks import Chunks
from .plan import COLUMNS, Plan

Combine = Callable[[Array], Array]


def widened(table: Array) -> Array:
    """A matrix with at least one zero column added, up to a width that products are fast at."""
    width = table.shape[1]
    step = COLUMNS // 2 if width < COLUMNS // 2 else COLUMNS
    return jnp.pad(table, ((0, 0), (0, step - width % step)))


def _flat(points: Array) -> Array:
    """Shapes as they lie in memory: one row of interleaved x, y, z each."""
    return points.reshape(len(points), -1)


def _interleaved(vectors: Array, dim: int) -> Array:
    """V ⊗ I, which picks one coordinate out of such a row."""
    blocks = vectors.T[:, None, None, :] * np.eye(dim, dtype=vectors.dtype)[:, :, None]
    return blocks.reshape(vectors.shape[1] * dim, -1)


def _direct_gather(points: Array, vectors: Array) -> Array:
    return matmul(_flat(points), widened(_interleaved(vectors, points.shape[2])))


def _plain_gather(points: Array, vectors: Array, *_: Any) -> Array:
    # Reverse mode must give the product of `scatter`. Left alone, XLA picks its slower transpose.
    thin = lax.optimization_barrier(widened(_interleaved(vectors, points.shape[2])).T)
    return einsum("nm,cm->nc", _flat(points), thin)


def _direct_scatter(points: Array, table: Array, combine: Combine) -> Array:
    sums = einsum("nc,nm->cm", table, _flat(points))
    return combine(sums.reshape(-1, *points.shape[1:]))


def with_average(table: Float[Array, "n width"], shares: Float[Array, " n"]) -> Array:
    """A widened table times the shares. Its spare last column then brings back the average."""
    is_last = np.arange(table.shape[1]) == table.shape[1] - 1
    return jnp.where(is_last, 1, table) * shares[:, None]


def _as_scatter(coefficients: Array, shares: Array) -> tuple[Array, Combine]:
    """The table and the `combine` for `blend`."""
    dim, count, _ = coefficients.shape

    def contract(sums: Array) -> Array:
        rows = add_all(sums[a * count : (a + 1) * count, :, a] for a in range(dim))
        return jnp.vstack([rows, sums[-1].T])

    return with_average(widened(coefficients.reshape(-1, len(shares)).T), shares), contract


def _plain_blend(points: Array, coefficients: Array, shares: Array, *_: Any) -> Array:
    return _direct_scatter(points, *_as_scatter(coefficients, shares))


# Tangents of the shapes go through elementwise, one vector at a time. In reverse mode XLA fuses all
# of that into a single write of the gradient. Matrix products would each fill a buffer the size of
# the data, and with x, y and z in a row there would be three times the terms.
def _gather_tangent(tangent: Array, points: Array, vectors: Array, *_: Any) -> Array:
    columns = [jnp.sum(tangent * vector[:, None], axis=1) for vector in _materialized(vectors)]
    return widened(_flat(jnp.stack(columns, axis=2)))


def _blend_tangent(
    tangent: Array, points: Array, coefficients: Array, shares: Array, *_: Any
) -> Array:
    factors = (coefficients * shares).transpose(1, 2, 0)
    rows = jnp.stack([jnp.sum(tangent * factor[:, None], axis=(0, 2)) for factor in factors])
    average = weighted_sum(tangent, shares)
    return jnp.vstack([_materialized(rows), _materialized(average.T)])


def _materialized(rows: Array) -> Array:
    """Multiplying by I makes XLA store `rows`, where it would compute them anew for each shape."""
    return matmul(np.eye(len(rows), dtype=rows.dtype), rows)


@differentiated_as(_plain_gather, _gather_tangent)
def gather(
    points: Float[Array, "n points d"],
    vectors: Float[Array, "k points"],
    plan: Plan,
    far: Array | None,
) -> Float[Array, "n width"]:
    """Σⱼ points[i, j, a] vectors[c, j], in column `a * k + c` of row i.

    The last vector must sum to 1, so that it gives the centroids, and the others to 0. A centroid
    beyond `far` sends the set by tiles. None says that all are known to be near the origin.
    """
    (rows, columns), count = plan.tiles(points), len(vectors)

    def add_tile(index: Array, table: Array) -> Array:
        row, column = divmod(index, columns.number)
        anchors = rows.read(points[:, anchor], row)
        tile = _tile(rows.read(points, row), columns, column, anchors)
        part = _direct_gather(tile, columns.read(vectors, column, 1) * columns.is_new(column))
        shifts = _direct_gather(anchors[:, None], jnp.eye(count, 1, 1 - count, vectors.dtype))
        return rows.write(table, row, jnp.where(column == 0, shifts, rows.read(table, row)) + part)

    anchor = heaviest(vectors[-1])
    table = _unless_tiled(plan, _direct_gather, points, vectors)
    is_centroid = np.arange(table.shape[1]) % count == count - 1
    return _by_tiles_if_needed(plan, points, table * is_centroid, far, add_tile, table)


def scatter(
    points: Float[Array, "n points d"],
    table: Float[Array, "n width"],
    combine: Combine,
    plan: Plan,
    far: Array | None,
    centroids: Float[Array, "d n"],
) -> Float[Array, "k points"]:
    """`combine` of the shapes Σᵢ table[i, c] points[i], each of which may be shifted.

    `combine` is a linear function from `(width, points, d)`, which treats each point alone.
    """
    rows, columns = plan.tiles(points)

    def add_tile(index: Array, sums: Array) -> Array:
        column, row = divmod(index, rows.number)
        tile = _tile(rows.read(points, row), columns, column, rows.read(centroids, row, 1).T)
        factors = rows.read(table, row) * rows.is_new(row)[:, None]
        part = _direct_scatter(tile, factors, combine)
        part += jnp.where(row == 0, 0, columns.read(sums, column, 1))
        return columns.write(sums, column, part, 1)

    sums = _unless_tiled(plan, _direct_scatter, points, table, combine)
    return _by_tiles_if_needed(plan, points, centroids, far, add_tile, sums)


@differentiated_as(_plain_blend, _blend_tangent)
def blend(
    points: Float[Array, "n points d"],
    coefficients: Float[Array, "d k n"],
    shares: Float[Array, " n"],
    plan: Plan,
    far: Array | None,
    centroids: Float[Array, "d n"],
) -> Float[Array, "rows points"]:
    """A `scatter` that has derivatives: the rows of the mean of Dᵢ Bᵢ, and then of the average."""
    return scatter(points, *_as_scatter(coefficients, shares), plan, far, centroids)


def _unless_tiled(plan: Plan, product: Callable[..., Array], points: Array, *args: Any) -> Array:
    if plan.always_tiles(points):
        return jnp.zeros_like(jax.eval_shape(lambda: product(points, *args)))
    return product(points, *args)


def _tile(points: Array, columns: Chunks, column: Array, places: Float[Array, "n d"]) -> Array:
    """A chunk of the points less each shape's place. In flat rows, the subtraction vectorises."""
    dim = points.shape[2]
    axes = lax.optimization_barrier(jnp.arange(columns.size * dim) % dim)
    shifts = places[:, :1]
    for axis in range(1, dim):
        shifts = jnp.where(axes == axis, places[:, axis, None], shifts)
    start = columns.start(column) * dim
    rows = lax.dynamic_slice_in_dim(
        _flat(points), start, len(axes), 1, allow_negative_indices=False
    )
    return (rows - shifts).reshape(len(points), -1, dim)


def _by_tiles_if_needed(
    plan: Plan, points: Array, centroids: Array, far: Array | None, add: Callable, result: Array
) -> Array:
    count: Any = math.prod(chunks.number for chunks in plan.tiles(points))
    if not plan.always_tiles(points):
        if far is None:
            return result
        # Unlike `cond`, a loop of no steps copies nothing, and saves the work under `vmap` too.
        count = jnp.where(abs(centroids).max() > far, count, 0)
    return lax.fori_loop(0, count, add, result)


def weighted_sum(
    points: Float[Array, "n points d"], weights: Float[Array, " n"]
) -> Float[Array, "points d"]:
    """The weighted sum of the shapes, with no regard for rounding. It costs one read."""
    return matmul(weights, _flat(points)).reshape(points.shape[1:])


def _plain_pick(points: Array, index: Array | int) -> Array:
    return weighted_sum(points, (jnp.arange(len(points)) == index).astype(points.dtype))


@differentiated_as(_plain_pick)
def pick(points: Float[Array, "n points d"], index: Array | int) -> Float[Array, "points d"]:
    """`points[index]`, whose own gradient would be a branch in the loop that writes the rest."""
    return points[index]
