"""A guess at where further updates would lead, which costs no pass.

Updates are slow only in how much depth the mean shows. That part of a step lies among the average
shape's coordinates. There an update is nearly that of the average alone, which is 3×2 and can be
repeated freely.
"""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from .._base.matrices import generalized_inverse, matmul
from .._kernels.plan import Plan
from .problem import Mean, Problem

_STEPS_AHEAD = 10


def extrapolated(problem: Problem, plan: Plan, mean: Mean, updated: Mean, average: Array) -> Mean:
    family, weighted = problem.family, average.T * problem.weights
    gram = matmul(weighted, average)
    before, after = (
        matmul(generalized_inverse(gram), matmul(weighted, m)) for m in (mean, updated)
    )
    plan = plan.with_short_runs()

    def step(index: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        (blend, defect), cross = state, matmul(gram, state[0])
        y2, y3 = family.integrals(problem.cameras, plan, cross[..., None], matmul(blend.T, cross))
        blend = family.rescaled(y3[..., 0], y2[..., 0])
        defect = jnp.where(index == 0, after - blend, defect)
        return blend + defect, defect

    blend = lax.fori_loop(0, _STEPS_AHEAD, step, (before, after))[0]
    return updated + matmul(average, blend - after)
