"""Sums of many terms whose rounding does not grow with their number."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .autodiff import differentiated_as
from .devices import get_platform
from .matrices import symmetric_entries
from .programs import jit

_RUN, _BRANCHES = 256, 32
# So few terms round too little to be worth three more passes over each.
_SHORT = 48


class RunningSum(NamedTuple):
    """Kahan's compensated sum of pytrees."""

    value: Any
    excess: Any

    @staticmethod
    @jit
    def of(term: Any) -> "RunningSum":
        return RunningSum(term, jax.tree.map(jnp.zeros_like, term))

    @jit
    def plus(self, term: Any) -> "RunningSum":
        term = jax.tree.map(jnp.subtract, term, self.excess)
        value = jax.tree.map(jnp.add, self.value, term)
        return RunningSum(value, jax.tree.map(lambda v, s, t: (v - s) - t, value, self.value, term))


def compensated_sum(term: Callable[[Array], Any], count: int) -> Any:
    """term(0) + … + term(count − 1), in a differentiable loop, compensated if it is long."""
    if count == 1:
        return term(jnp.int32(0))
    zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(term, jnp.int32(0)))
    indices = jnp.arange(count, dtype=jnp.int32)
    if count <= _SHORT:
        return lax.scan(lambda s, i: (jax.tree.map(jnp.add, s, term(i)), None), zeros, indices)[0]
    total, _ = lax.scan(lambda s, i: (s.plus(term(i)), None), RunningSum(zeros, zeros), indices)
    return total.value


def sum_together(terms: list[Array]) -> list[Array]:
    """Equally shaped arrays, each summed along its last axis, as one variadic reduction."""
    zeros = [np.zeros((), term.dtype) for term in terms]
    return lax.reduce(terms, zeros, partial(jax.tree.map, jnp.add), (terms[0].ndim - 1,))


def _plain_sums(terms: list[Array]) -> list[Array]:
    return [term.sum(-1) for term in terms]


@differentiated_as(_plain_sums)
def sums(terms: list[Array]) -> list[Array]:
    """Equally shaped arrays, each summed along its last axis, in one loop.

    XLA fuses a reduction of several arrays with what computes them, and so forms none. It also adds
    them in order, so a long axis is cut into runs. On a GPU such a reduction can exceed the shared
    memory and fail to compile, so the sums are separate, and XLA merges as many as fit.
    """
    if get_platform() == "gpu":
        return _plain_sums(terms)
    *batch, length = terms[0].shape
    if length <= _RUN:
        return sum_together(terms)
    whole = length // _RUN * _RUN
    runs = sum_together([term[..., :whole].reshape(*batch, -1, _RUN) for term in terms])
    rests = sum_together([term[..., whole:] for term in terms])
    return [run.sum(-1) + rest for run, rest in zip(runs, rests, strict=True)]


def tree_sum(terms: Array) -> Array:
    """The sum along the last axis. Equal terms all round the same way, so these runs are short."""
    while (length := terms.shape[-1]) > _BRANCHES:
        terms = jnp.pad(terms, [(0, 0)] * (terms.ndim - 1) + [(0, -length % _BRANCHES)])
        # Left alone, XLA would merge the levels into one long sum.
        terms = lax.optimization_barrier(terms.reshape(*terms.shape[:-1], -1, _BRANCHES).sum(-1))
    return terms.sum(-1)


def cross_moments(
    left: list[Array], right: list[Array], shares: Array
) -> Float[Array, "a b *batch"]:
    """Σⱼ sharesⱼ xⱼ yⱼᵀ, for points that are given as one `(*batch, points)` array an axis.

    As a matrix product, with so few columns, this is slower and rounds more.
    """
    entries = sums([shares * a * b for a in left for b in right])
    return jnp.stack(entries).reshape(len(left), len(right), *entries[0].shape)


def symmetric_moments(planes: list[Array], shares: Array) -> Float[Array, "d d *batch"]:
    """`cross_moments` of points with themselves."""
    pairs, places = symmetric_entries(len(planes))
    found = sums([shares * planes[a] * planes[b] for a, b in pairs])
    return jnp.stack([found[place] for place in places.flat]).reshape(
        *places.shape, *found[0].shape
    )
