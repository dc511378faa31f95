"""Blocks that are held as one `(n, points)` array for each axis, in a set's units.

A pass over incomplete shapes or over images has to write a chunk anyway. In this layout that write
vectorises, and the products that follow need a third of the columns. The methods mean what those of
`Block` do.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Inexact

from .._base.matrices import (
    add_all,
    complex_like,
    divide,
    einsum,
    heaviest_of_each,
    matmul,
    product,
    real_rows,
    symmetric_entries,
)
from .._base.summation import sums
from .._kernels.chunks import Chunks
from .._kernels.plan import Plan
from .._kernels.products import widened, with_average
from .._sources.source import OnDevice, Rows
from .block import compute_trace_if

Planes = list[Float[Array, "n points"]]


class ImageBlock(NamedTuple):
    """Images that lie near the origin, and share their point weights."""

    planes: Planes
    rows: Rows
    point_shares: Float[Array, " points"]
    plan: Plan

    def contract_points(self, vectors: Float[Array, "k points"]) -> tuple[Array, Array]:
        columns = jnp.stack([gathered(plane, self._centering(vectors)) for plane in self.planes])
        return columns[:, :-1], columns[:, -1]

    def contract_shapes(self, coefficients: Float[Array, "d k n"], _: Array) -> tuple[Array, Array]:
        tables = [widened(columns.T) for columns in coefficients]
        return self._scattered(tables, coefficients.shape[1])

    def apply_moment_operator(
        self, vectors: Inexact[Array, "k points"], metric: Array, with_trace: Array | None
    ) -> tuple[Array, ...]:
        """`metric` is that of the identity camera: I, or for complex vectors H."""
        count, columns = len(real_rows(vectors)), self._centering(real_rows(vectors)).T
        x, y = (matmul(plane, widened(columns)) for plane in self.planes)
        centroids = jnp.stack([x[:, count], y[:, count]])
        if jnp.iscomplexobj(metric):  # For z = x + iy the result is z z̄ᵀV, so y's table is x's × i.
            times_i = np.zeros((x.shape[1],) * 2, x.dtype)
            times_i[:count, :count] = np.kron([[0, 1], [-1, 0]], np.eye(count // 2))
            x = x - matmul(y, times_i)
            y = matmul(x, times_i)
        images, average = self._scattered([x, y], count)
        trace = compute_trace_if(with_trace, self, metric.real, centroids)
        return complex_like(images, vectors), average, trace

    def average(self) -> Float[Array, "points d"]:
        return jnp.stack([matmul(self.rows.shares, plane) for plane in self.planes], axis=1)

    def compute_sum_of_squares(
        self, metric: Array, centroids: Array, fitted: tuple | None = None
    ) -> Array:
        """`metric` is I."""
        squares = add_all(offset**2 for offset in _offsets(self.planes, centroids, fitted))
        return jnp.sum(matmul(squares, self.point_shares) * self.rows.shares)

    def centered(self) -> Planes:
        return [plane - matmul(plane, self.point_shares)[:, None] for plane in self.planes]

    def sum_centered(self, function: Callable[[Array, Rows], Any], work: int) -> Any:
        return function(jnp.stack(self.centered(), axis=-1), self.rows)

    def _centering(self, vectors: Array) -> Array:
        """Vectors that see the images as if centred, and then the one that gives the centroids."""
        shares = self.point_shares
        return jnp.vstack([vectors - shares * vectors.sum(1)[:, None], shares])

    def _scattered(self, tables: list[Array], count: int) -> tuple[Array, Array]:
        parts = [
            einsum("nc,nj->cj", with_average(table, self.rows.shares), plane)
            for table, plane in zip(tables, self.planes, strict=True)
        ]
        parts = [part - matmul(part, self.point_shares)[:, None] for part in parts]
        return add_all(parts)[:count], jnp.stack([part[-1] for part in parts])


class Centroids(NamedTuple):
    """Under each shape's own weights."""

    of_shapes: Float[Array, "d n"]
    of_mean: Float[Array, "e n"]


class IncompleteBlock(NamedTuple):
    """Shapes or images with weights of their own, near the origin and finite where missing.

    Over a whole set, the weights times the shapes' shares sum to 1.
    """

    planes: Planes
    weights: Float[Array, "n points"]
    # Their product, which is all that most passes read and so all that is written.
    weighted: Planes
    rows: Rows
    point_shares: Float[Array, " points"]  # Each point's part of that sum.
    plan: Plan

    @classmethod
    def of(
        cls, part: OnDevice, rows: Rows, point_shares: Array, unit: Array, total_weight: Array
    ) -> "IncompleteBlock":
        planes, weights = anchored_planes(part.points, part.weights, 1 / total_weight, rows.anchors)
        planes = [plane * (1 / unit) for plane in planes]
        return cls.of_planes(planes, weights, rows, point_shares, part.plan)

    @classmethod
    def of_planes(cls, planes: Planes, weights: Array, *rest: Any) -> "IncompleteBlock":
        return cls(planes, weights, [weights * plane for plane in planes], *rest)

    def moments(
        self, mean: Float[Array, "points e"], is_placed: Bool[Array, " points"] | None = None
    ) -> tuple[Float[Array, "e e n"], Float[Array, "d e n"], Centroids]:
        """MᵀWᵢM and DᵢᵀWᵢM about each shape's own centroids, perhaps over some points only."""
        size, columns = mean.shape[1], mean.T
        squares = (columns[:, None] * columns).reshape(size**2, -1)
        vectors = jnp.vstack([jnp.ones_like(columns[:1]), columns, squares])
        vectors = vectors if is_placed is None else vectors * is_placed
        own = gathered(self.weights, vectors)
        firsts = jnp.stack([gathered(plane, vectors[: size + 1]) for plane in self.weighted])
        scale, seconds = divide(1.0, own[0]), own[size + 1 :].reshape(size, size, -1)
        found = Centroids(firsts[:, 0] * scale, own[1 : size + 1] * scale)
        gram = seconds - own[1 : size + 1, None] * found.of_mean
        return gram, firsts[:, 1:] - firsts[:, :1] * found.of_mean, found

    def contract_shapes(
        self, y2: Array, y3: Array, centroids: Centroids
    ) -> tuple[Array, Array, Array]:
        """For each point the weighted sums of Y⁽³⁾ᵢᵀdᵢⱼ + Y⁽²⁾ᵢμᵢ, of Y⁽²⁾ᵢ and of dᵢⱼ.

        dᵢⱼ is centred, and μᵢ is the mean's centroid under the weights of shape i.
        """
        size, shares, (own, of_mean) = len(y2), self.rows.shares, centroids
        shift = product(y2, of_mean[:, None]) - product(y3.swapaxes(0, 1), own[:, None])
        pairs, places = symmetric_entries(size)
        table = jnp.vstack([shift[:, 0], own, *(y2[pair] for pair in pairs)])
        sums = matmul(table * shares, self.weights)
        parts = [
            matmul(jnp.vstack([columns * shares, shares]), plane)
            for columns, plane in zip(y3, self.weighted, strict=True)
        ]
        average = jnp.stack([part[-1] for part in parts]) - sums[size : size + len(y3)]
        return add_all(parts)[:-1] + sums[:size], sums[-len(pairs) :][places], average

    def compute_sum_of_squares(
        self, metric: Array, centroids: Centroids, fitted: tuple | None = None
    ) -> Array:
        shifts, weights = centroids.of_shapes, self.weights
        if fitted is None:  # From what the other products read, which saves writing the planes too.
            pairs = zip(self.weighted, shifts, strict=True)
            offsets = [plane - weights * shift[:, None] for plane, shift in pairs]
            weights = divide(1.0, weights, jnp.finfo(weights.dtype).tiny)
        else:
            shifts -= product(fitted[1], centroids.of_mean[:, None])[:, 0]
            offsets = _offsets(self.planes, shifts, fitted)
        axes = range(len(metric))
        terms = (
            weights * offsets[a] * add_all(metric[a, b] * offsets[b] for b in axes) for a in axes
        )
        return jnp.sum(matmul(add_all(terms), jnp.ones_like(self.point_shares)) * self.rows.shares)

    def having(self, least: int, is_placed: Bool[Array, " points"]) -> "IncompleteBlock":
        """The same, with no share for a shape that has fewer than `least` of those points."""
        counts = matmul(jnp.sign(self.weights), is_placed.astype(self.weights.dtype))
        return self._replace(rows=self.rows._replace(shares=self.rows.shares * (counts >= least)))

    def sum_planes(self, function: Callable[[Planes, Array, Rows], Any], work: int) -> Any:
        """The sum of `function(centred planes, weights, rows)`. Missing points are zero."""
        return self._chunks(work).sum(
            lambda part, rows: function(centered_by_own(*part), part[1], rows), self[:2], self.rows
        )

    def map_planes(self, function: Callable[[Planes, Array], Any], work: int) -> Any:
        chunks = self._chunks(work)
        return chunks.map(lambda *part: function(centered_by_own(*part), part[1]), *self[:2])

    def _chunks(self, work: int) -> Chunks:
        size = (*self.weights.shape, len(self.planes) + 1)
        return self.plan.shape_chunks(jax.ShapeDtypeStruct(size, self.weights.dtype), work)


def anchored_planes(
    points: Array, weights: Array, scale: Any = 1, anchors: Array | None = None
) -> tuple[Planes, Array]:
    """Each shape less its heaviest point, and its weights, both zero at missing points."""
    is_known, anchors = weights > 0, heaviest_of_each(weights) if anchors is None else anchors
    origins = lax.stop_gradient(jnp.take_along_axis(points, anchors[:, None, None], 1, mode="clip"))
    # A shape that only fills up a chunk is given the anchor 0, which it may lack.
    origins = jnp.where(
        jnp.take_along_axis(is_known, anchors[:, None], 1, mode="clip")[..., None], origins, 0
    )
    axes = range(points.shape[2])
    planes = [jnp.where(is_known, points[..., a] - origins[..., a], 0) for a in axes]
    return planes, jnp.where(is_known, weights, 0).astype(points.dtype) * scale


def centered_by_own(planes: Planes, weights: Array) -> Planes:
    """About each shape's own centroid, which is where its missing points go."""
    mass, *moments = sums([weights, *(weights * plane for plane in planes)])
    pairs = zip(planes, moments, strict=True)
    return [jnp.where(weights > 0, p - divide(moment, mass)[:, None], 0) for p, moment in pairs]


def gathered(plane: Float[Array, "n points"], vectors: Array) -> Float[Array, "k n"]:
    return matmul(plane, vectors.T).T


def _offsets(planes: Planes, centroids: Array, fitted: tuple | None) -> Planes:
    """Dᵢ less its centroid and, with `fitted = (M, A)`, less M Aᵢᵀ."""
    offsets = [plane - centroid[:, None] for plane, centroid in zip(planes, centroids, strict=True)]
    if fitted is not None:
        for a, c in np.ndindex(fitted[1].shape[:2]):
            offsets[a] -= fitted[1][a, c, :, None] * fitted[0][:, c]
    return offsets
