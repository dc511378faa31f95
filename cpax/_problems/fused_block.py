"""The contractions of a `Block` on a GPU."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Inexact

from .._base.matrices import add_all, complex_like, heaviest, real_rows
from .._kernels import fused
from .block import Block


class SplitCentroids(NamedTuple):
    """Centroids as `rounded + remainder`. Far from 0, the remainder is not negligible."""

    rounded: Float[Array, "d n"]
    remainder: Float[Array, "d n"]


class FusedBlock(Block):
    """A block whose kernels centre the shapes, so it needs no copy at any distance from 0."""

    def contract_points(self, vectors: Float[Array, "k points"]) -> tuple[Array, Any]:
        origins = self._get_origins()
        table = fused.contract_points(
            self.points, origins, self._center_vectors(vectors), self.plan
        )
        rounded = lax.stop_gradient(origins + table[:, -1])
        return table[:, :-1], SplitCentroids(rounded, table[:, -1] - (rounded - origins))

    def contract_shapes(
        self, coefficients: Float[Array, "d k n"], centroids: Any
    ) -> tuple[Array, Array]:
        weights = self.rows.shares
        rows = fused.contract_shapes(
            self.points, centroids.rounded, coefficients, weights, self.plan
        )
        return self._split_rows(rows)

    def apply_moment_operator(
        self,
        vectors: Inexact[Array, "k points"],
        metric: Inexact[Array, "d d"],
        with_trace: Array | None,
    ) -> tuple[Inexact[Array, "k points"], Array, Array]:
        table, centroids = self.contract_points(real_rows(vectors))
        products, axes = [complex_like(part, metric) for part in table], range(len(metric))
        coefficients = jnp.stack(
            [real_rows(add_all(metric[a, b] * products[b] for b in axes)) for a in axes]
        )
        weights, scaled_metric = (self.rows.shares, self.point_shares), metric.real / self.unit**2
        rows, trace = fused.contract_shapes_with_moments(
            self.points, centroids.rounded, coefficients, *weights, scaled_metric, self.plan
        )
        images, average = self._split_rows(rows)
        trace -= self._compute_excess(scaled_metric, centroids.remainder)
        trace = jnp.zeros_like(trace) if with_trace is None else jnp.where(with_trace, trace, 0)
        return complex_like(images, vectors), average, trace

    def _split_centroids(self, centroids: Any) -> tuple[Array, Array]:
        return centroids

    def _get_origins(self) -> Float[Array, "d n"]:
        """Each shape's point of highest weight."""
        return lax.stop_gradient(self.points)[:, heaviest(self.point_shares)].T
