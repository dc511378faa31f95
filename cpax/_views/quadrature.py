"""Sums over views, for integrands that have no closed form."""

import math
from collections.abc import Callable
from functools import cache, partial, reduce
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .._base.autodiff import unless_differentiated
from .._base.matrices import divide, matmul
from .._base.staging import in_any_item
from .._base.summation import compensated_sum
from .._kernels.chunks import Chunks
from .._kernels.plan import Plan
from .angles import MAX_PIECES, euler_rotation, legendre
from .domain import Domain

# Fewer nodes would lose the small modes of a narrow range, however smooth the integrand is.
LEAST_ORDER, MOST_ORDER = 4, 24
# The same for the distance, over which images vary far less.
_DISTANCE_ORDERS = 2, 8
# Reverse mode needs a loop of fixed length, which skips the runs of nodes that it does not need.
_DERIVATIVE_RUNS = 12


class Smoothness(NamedTuple):
    """What an integrand asks of a rule."""

    # How far, in radians, its nearest singularity is from the central view along real angles.
    real_distance: Array | float
    # How far that is in the imaginary direction.
    imaginary_distance: Array | float
    # The correct digits that are wanted.
    digits: float
    # For pinhole cameras, the nearness at which a point could first reach one.
    most_nearness: Array | float = math.inf


class Nodes(NamedTuple):
    """Cameras PR, which take a shape of `d` coordinates to an image of `e`, and their weights."""

    cameras: Float[Array, "q e d"]
    weights: Float[Array, " q"]
    # For pinhole cameras, R's last row over the distance: d is seen at PRd / (1 − depths · d).
    depths: Float[Array, "q 3"] | None = None

    @classmethod
    def of(cls, rotations: Array, weights: Array, nearness: Array | None) -> "Nodes":
        depths = None if nearness is None else rotations[..., 2, :] * nearness[..., None]
        return cls(rotations[..., :2, :], weights, depths)

    def astype(self, dtype: np.dtype) -> "Nodes":
        return jax.tree.map(lambda array: array.astype(dtype), self)

    def sum(self, function: Callable[..., Any], plan: Plan, _: Any, *args: Any) -> Any:
        """The sum of `function(nodes, *args)` over short runs of the nodes."""
        runs = Chunks.up_to(plan.most_views, len(self.weights))
        return runs.sum(
            lambda run, weights: function(run._replace(weights=weights), *args), self, self.weights
        )

    def longest_run(self, plan: Plan) -> int:
        return min(len(self.weights), plan.most_views)

    @property
    def work(self) -> int:
        return len(self.weights)

    @property
    def forms(self) -> tuple[Float[Array, "entries q"], Float[Array, "entries q"]]:
        """Each node's (PR)ᵀ, and that times a quarter turn, with their entries in a column.

        Against the entries of DᵀM they give the real and imaginary part of Σⱼ (PR dⱼ) m̄ⱼ.
        """
        entries, eye = self.cameras.reshape(len(self.weights), -1).T, np.eye(self.cameras.shape[2])

        # As a product, since a transpose would be fused into every reader and slow it down.
        def form(turn: np.ndarray) -> Array:
            picks = np.einsum("be,cd->cbed", turn, eye).reshape(len(entries), -1)
            return matmul(picks.astype(entries.dtype), entries)

        return form(np.eye(2)), form(np.array([[0, 1], [-1, 0]]))


class GaussLegendre(NamedTuple):
    """A domain's product rule, with the order that each angle needs.

    The orders are found at run time, so new bounds compile nothing and traced ones cost no more.
    """

    domain: Domain

    def sum(self, function: Callable[..., Any], plan: Plan, smoothness: Any, *args: Any) -> Any:
        """The sum of `function(nodes, *args)` over runs, for a `Smoothness` or a list of them."""

        def terms(size: int, rule: GaussLegendre, orders: Array, args: tuple) -> tuple:
            needed, nodes = rule._nodes(orders, size)
            # This `jit` lets `_zeros` and the loop share one trace.
            return needed, jax.jit(lambda start: function(nodes(start), *args), inline=True)

        def while_needed(*arguments: Any) -> Any:
            state: Any = None
            for size in sorted(set(plan.node_runs), reverse=True):
                needed, term = terms(size, *arguments)
                state = state or (jnp.int32(0), _zeros(term, jnp.int32(0)))
                # A long run is made only if half of it is needed.
                last = needed - (size // 2 if size > min(plan.node_runs) else 0)
                state = _add_runs(term, size, last, state)
            return state[1]

        def skipping(*arguments: Any) -> Any:
            pieces = MAX_PIECES if self.domain._is_weighted(1) else 1
            most = math.prod(map(int, self._most_orders())) * pieces
            runs = Chunks.up_to(min(max(most // _DERIVATIVE_RUNS, 32), plan.most_views), most)
            needed, term = terms(runs.size, *arguments)

            def spanning(count: int, term: Callable[[Array], Any], size: int) -> Any:
                """The sum of that many terms of `size` nodes each, from any start."""

                @jax.checkpoint
                def unless_empty(start: Array) -> Any:
                    return lax.cond(in_any_item(start < needed), term, partial(_zeros, term), start)

                return jax.jit(
                    lambda start: compensated_sum(lambda i: unless_empty(start + i * size), count),
                    inline=True,
                )

            # Even a skipped run costs a gradient of zeros, so many are skipped by the group.
            groups = Chunks.up_to(2 * _DERIVATIVE_RUNS, runs.number)
            whole = spanning(groups.size, term, runs.size)
            if groups.number > 1:
                whole = spanning(groups.number, whole, groups.size * runs.size)
            return whole(jnp.int32(0))

        demands = smoothness if isinstance(smoothness, list) else [smoothness]
        orders = reduce(jnp.maximum, map(self.orders, demands))
        return unless_differentiated(while_needed, skipping)(self, orders, args)

    def longest_run(self, plan: Plan) -> int:
        return max(plan.node_runs)

    @property
    def work(self) -> int:
        return min(math.prod(map(int, self._most_orders())), MOST_ORDER**2)

    def orders(self, smoothness: Smoothness) -> Array:
        """The error of n nodes on a range of half-width h falls as exp(−2n asinh(margin / h)).

        The margin is the distance from the range to the integrand's nearest singularity. With none,
        it is the spacing of the nodes that counts, so a range needs them in step with its width.
        """
        real, imaginary, digits, most_nearness = lax.stop_gradient(smoothness)
        most = self._most_orders()
        low, high = lax.stop_gradient(self.domain._limits())
        half = (high - low) / 2 * (most[:3] > 1)
        # No view is further than this from the central one. The outer axes may line up.
        radius = jnp.hypot(half[0] + half[2], half[1])
        margin = jnp.hypot(jnp.maximum(real - radius, 0), imaginary)
        smooth = 1 + digits * math.log(10) / (2 * jnp.arcsinh(margin / half))
        # This factor, found by trial, keeps the accuracy that the most nodes on every angle give.
        orders = jnp.fmin(smooth, LEAST_ORDER + 9 * digits * divide(half, half.max()))
        orders = jnp.maximum(orders, LEAST_ORDER)
        if self.domain.distance is not None:
            low, high = lax.stop_gradient(self.domain._nearness())
            # This pole is real, and as far from the middle of the range as that many half-widths.
            pole = jnp.maximum((2 * most_nearness - low - high) / (high - low), 1)
            order = 0.5 + digits * math.log(10) / (2 * jnp.arccosh(pole))
            orders = jnp.append(orders, jnp.fmax(order, _DISTANCE_ORDERS[0]))
        return jnp.fmin(jnp.ceil(orders), most).astype(jnp.int32)

    def _most_orders(self) -> np.ndarray:
        most = [MOST_ORDER] * 3 + [_DISTANCE_ORDERS[1]]
        axes = range(self.domain._num_axes)
        return np.array([most[i] if self.domain._has_nodes(i) else 1 for i in axes])

    def _nodes(self, orders: Array, size: int) -> tuple[Array, Callable[[Array], Nodes]]:
        """The number of nodes, and a function that makes a run of them from any start."""
        domain, table = self.domain, jnp.asarray(_rules(), self.domain.bounds.dtype)
        axes = np.arange(len(orders), dtype=np.int32)[:, None]
        rules = [domain._rule(index, table[orders[index]]) for index in range(len(orders))]
        pieces: Any = 1
        if domain._is_weighted(1):
            pieces = jnp.sum(rules[1][1][::MOST_ORDER] != 0, dtype=jnp.int32)

        # One table, so that a node is one lookup: for each angle, its values and its weights.
        longest = max(len(values) for values, _ in rules)
        rows = [jnp.stack([values, shares / shares.sum()]) for values, shares in rules]
        lookup = jnp.hstack([jnp.pad(row, ((0, 0), (0, longest - row.shape[1]))) for row in rows])
        products = list(accumulate(orders, jnp.multiply, initial=jnp.int32(1)))
        counts, strides = products[-1], jnp.stack(products[:-1])[:, None]

        def nodes(start: Array) -> Nodes:
            # The digits of a node's number are its place in each rule, and its piece.
            number = start + jnp.arange(size, dtype=jnp.int32)
            piece = lax.div(number, counts)
            places = lax.rem(lax.div(number[None], strides), orders[:, None])
            places += np.int32(MOST_ORDER) * (axes == 1) * jnp.minimum(piece, pieces - 1)
            values, weights = lookup[:, places + longest * axes]
            return Nodes.of(
                euler_rotation(domain._axes, list(values[:3])),
                reduce(jnp.multiply, weights) * (piece < pieces),
                None if domain.distance is None else values[3],
            )

        return counts * pieces, nodes


@cache
def _rules() -> np.ndarray:
    """Row n is the rule of order n, filled up with nodes of no weight."""
    rules = [legendre(max(order, 1)) for order in range(MOST_ORDER + 1)]
    return np.array([np.pad(rule, ((0, 0), (0, MOST_ORDER - rule.shape[1]))) for rule in rules])


def _add_runs(term: Callable[[Array], Any], size: int, last: Array, state: tuple) -> tuple:
    """Add runs of that size to (next node, total), until the next node is at `last` or beyond."""

    def add(state: tuple) -> tuple:
        return state[0] + size, jax.tree.map(jnp.add, state[1], term(state[0]))

    return lax.while_loop(lambda state: state[0] < last, add, state)


def _zeros(term: Callable[[Array], Any], start: Array) -> Any:
    return jax.tree.map(jnp.zeros_like, jax.eval_shape(term, start))
