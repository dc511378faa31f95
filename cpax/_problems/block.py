"""Shapes on one device, seen as if centred, weighted and scaled."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Inexact

from .._base.centering import anchors, centered, centered_planes
from .._base.matrices import add_all, complex_like, matmul, real_rows
from .._kernels import products, squares
from .._kernels.plan import Plan
from .._sources.source import Rows


class Block(NamedTuple):
    """Some or all of a set's shapes. Its methods take Dᵢ to be shape i, centred and over `unit`.

    Vectors over the points are rows, since XLA vectorises along the last axis only.
    """

    points: Float[Array, "n points d"]
    rows: Rows
    point_shares: Float[Array, " points"]
    unit: Float[Array, ""]
    plan: Plan
    # The distance from the origin beyond which the products go by tiles, if that may be needed.
    far: Float[Array, ""] | None = None
    is_centered: bool = False

    def brought_near(self) -> "Block":
        """The same shapes, safe from the rounding that their distance from the origin brings."""
        points, far = self.points, self.plan.near(self.points) * self.unit
        match self.plan.centering(points):
            case "always":
                return self._replace(points=centered(points, self.point_shares), is_centered=True)
            case "if far":
                # Subtracting along so short an axis is three times as slow as a copy. The branch
                # also keeps XLA from making one copy for each reader.
                places = anchors(points, self.point_shares)
                is_far = abs(places).max() > far
                return self._replace(
                    points=lax.cond(is_far, lambda: points - places, lambda: points)
                )
        return self._replace(far=far)

    def contract_points(self, vectors: Float[Array, "k points"]) -> tuple[Array, Array]:
        """DᵢᵀV for every shape, `(d, k, n)`, and the centroids, `(d, n)`."""
        dim, count = self.points.shape[-1], len(vectors)
        columns = self._gathered(vectors)[:, : dim * (count + 1)].T.reshape(dim, count + 1, -1)
        return columns[:, :count], columns[:, count]

    def contract_shapes(
        self, coefficients: Float[Array, "d k n"], centroids: Array
    ) -> tuple[Array, Array]:
        """The mean of Dᵢ Bᵢ, `(k, points)`, and the average shape, `(d, points)`."""
        shares = self.rows.shares
        rows = products.blend(self.points, coefficients, shares, self.plan, self.far, centroids)
        return self._split_rows(rows)

    def apply_moment_operator(
        self,
        vectors: Inexact[Array, "k points"],
        metric: Inexact[Array, "d d"],
        with_trace: Array | None,
    ) -> tuple[Inexact[Array, "k points"], Array, Array]:
        """The mean of Dᵢ metric DᵢᵀV, the average shape, and tr S if `with_trace` holds.

        This is both contractions in turn. It need not be differentiable.
        """
        rows = real_rows(vectors)
        table, count = self._gathered(rows), len(rows)
        centroids = jnp.stack([table[:, a * (count + 1) + count] for a in range(len(metric))])
        table = products.with_average(table, self.rows.shares)
        combine = partial(_contract, count, metric)
        images, average = self._split_rows(
            products.scatter(self.points, table, combine, self.plan, self.far, centroids)
        )
        trace = compute_trace_if(with_trace, self, metric.real, centroids)
        return complex_like(images, vectors), average, trace

    def average(self) -> Float[Array, "points d"]:
        """The average shape, uncentred, and rough if the shapes are far from the origin."""
        return products.weighted_sum(self.points, self.rows.shares / self.unit)

    def compute_sum_of_squares(
        self, metric: Array, centroids: Any, fitted: tuple | None = None
    ) -> Array:
        """The mean of tr(Dᵢ metric Dᵢᵀ). With `fitted = (M, A)`, the same for Dᵢ − M Aᵢᵀ."""
        metric, count = metric / self.unit**2, len(self.points)
        fitted = None if fitted is None else (fitted[0] * self.unit, fitted[1])
        fixed, remainder = self._split_centroids(centroids)
        shares = self.rows.shares * count, self.point_shares
        total = squares.spread(self.points, shares, self.plan, metric, fixed, fitted)
        return total / count - self._compute_excess(metric, remainder)

    def _split_centroids(self, centroids: Any) -> tuple[Array, Array]:
        """Constant points near the centroids, and the remainder, which carries the derivative.

        Differentiating the sum of squares with respect to its centres would copy the shapes.
        """
        fixed = lax.stop_gradient(centroids)
        return fixed, centroids - fixed

    def _compute_excess(self, metric: Array, remainder: Array) -> Array:
        """How much the squares about `centroid − remainder` exceed those about the centroid."""
        return jnp.sum(self.rows.shares * remainder * matmul(metric, remainder))

    def sum_centered(self, function: Callable[[Array, Rows], Any], work: int) -> Any:
        """The sum of `function(Dᵢ, rows)` over chunks, given room for `work` numbers a shape.

        This copy costs some four reads. It pays for products with dozens of columns, which against
        V ⊗ I would do three times the arithmetic.
        """

        def term(points: Array, rows: Rows) -> Any:
            points = points if self.is_centered else centered(points, self.point_shares)
            return function(points / self.unit, rows)

        return self.plan.shape_chunks(self.points, work).sum(term, self.points, self.rows)

    def sum_planes(self, function: Callable[[list[Array], None, Rows], Any], work: int) -> Any:
        """`sum_centered` with an array for each axis. The None stands for weights of their own."""
        chunks = self.plan.shape_chunks(self.points, work)
        return chunks.sum(
            lambda p, rows: function(self._planes(p), None, rows), self.points, self.rows
        )

    def map_planes(self, function: Callable[[list[Array], None], Any], work: int) -> Any:
        chunks = self.plan.shape_chunks(self.points, work)
        return chunks.map(lambda points: function(self._planes(points), None), self.points)

    def _planes(self, points: Array) -> list[Array]:
        if self.is_centered:
            return [points[..., a] / self.unit for a in range(points.shape[2])]
        return [plane / self.unit for plane in centered_planes(points, self.point_shares)[0]]

    def _gathered(self, vectors: Array) -> Array:
        return products.gather(self.points, self._center_vectors(vectors), self.plan, self.far)

    def _center_vectors(self, vectors: Array) -> Array:
        """Vectors that sum to 0, which has the effect of centring the shapes, and the weights."""
        shares = self.point_shares
        return jnp.vstack([(vectors - shares * vectors.sum(1)[:, None]) / self.unit, shares])

    def _split_rows(self, rows: Array) -> tuple[Array, Array]:
        """The rows of a scatter, centred and in units: the images, and the average shape."""
        # Fusing the concatenation that ends a scatter with what follows breaks JAX 0.10 on a GPU.
        rows, dim = lax.optimization_barrier(rows), self.points.shape[2]
        rows = (rows - matmul(rows, self.point_shares)[:, None]) / self.unit
        return rows[:-dim], rows[-dim:]


def compute_trace_if(condition: Array | None, block: Any, metric: Array, centroids: Any) -> Array:
    """tr S of any kind of block, which costs one read, or 0 if `condition` is None or false."""
    zero = jnp.zeros((), block.point_shares.dtype)
    if condition is None:
        return zero
    return lax.cond(
        condition, lambda: block.compute_sum_of_squares(metric, centroids), lambda: zero
    )


def _contract(count: int, metric: Array, sums: Float[Array, "width points d"]) -> Array:
    """Σ Dᵢ metric Bᵢ and Σ Dᵢ as rows, from the products of Dᵢ with each entry of Bᵢ and with 1.

    Each row of Bᵢ has a centroid after it.
    """
    dim = range(len(metric))
    parts = [complex_like(sums[b * (count + 1) :][:count], metric) for b in dim]
    rows = add_all(metric[a, b] * parts[b][..., a] for a in dim for b in dim)
    return jnp.vstack([real_rows(rows), sums[-1].T])
