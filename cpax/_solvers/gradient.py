"""Descent on the autodiff gradient of the energy."""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from .._base.matrices import divide, matmul
from .._problems.problem import Problem, Totals
from .solver import Estimate, Solver

if TYPE_CHECKING:
    import optax


class _State(NamedTuple):
    params: Array
    value: Array
    grad: Array
    optimizer: Any
    totals: Totals

    @property
    def error(self) -> Array:
        return jnp.linalg.norm(self.grad)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Gradient(Solver):
    """An Optax optimiser on the autodiff gradient of `energy`.

    It applies to every family. On `Views` it evaluates the integrand node by node and shares no
    eigenproblem with the other solvers, which makes it a cross-check of them.

    Args:
        optimizer: any Optax optimiser, L-BFGS by default. Its parameters are the mean scaled to
            unit size, and its loss is the energy as a share of tr S. Each new optimiser object
            is compiled anew, so make one and reuse it.
        tol: the length of that loss's gradient to stop at. By default 3e-6 in float32 and 1e-10
            in float64.
        max_steps: the most updates.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> bool(cpax.fit(faces, domain, solver=cpax.Gradient()).converged)
        True
    """

    optimizer: "optax.GradientTransformation | None" = None
    tol: float | None = None
    max_steps: int = 2_000

    _float32_tol = 3e-6
    # This is a cross-check, and its optimiser is promised the real mean for its parameters.
    _takes_shortcuts = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.optimizer is not None and not hasattr(self.optimizer, "update"):
            raise ValueError("optimizer must be an Optax optimiser, such as optax.adam(1e-2)")

    def _init(self, problem: Problem, mean: Array | None) -> _State:
        start = problem.start(mean)
        totals = problem.update(start, with_trace=jnp.bool(True))[1]
        params = jnp.sqrt(problem.weights)[:, None] * start
        params = divide(params, jnp.linalg.norm(params))
        value, grad = jax.value_and_grad(_loss(problem, totals.trace))(params)
        return _State(params, value, grad, self._optimizer(start).init(params), totals)

    def _step(self, problem: Problem, state: _State, is_first: Array) -> _State:
        (params, value, grad, optimizer, totals), loss = state, _loss(problem, state.totals.trace)
        updates, optimizer = self._optimizer(grad).update(
            grad, optimizer, params, value=value, grad=grad, value_fn=loss
        )
        params += updates
        if self.optimizer is None:  # The line search has already been there.
            return _State(params, optimizer[-1].value, optimizer[-1].grad, optimizer, totals)
        return _State(params, *jax.value_and_grad(loss)(params), optimizer, totals)

    def _estimate(self, problem: Problem, state: _State) -> Estimate:
        mean, totals = problem.update(_mean(problem, state.params, state.totals.trace))
        return Estimate(mean, state.totals.then(totals))

    def _optimizer(self, like: Array) -> "optax.GradientTransformationExtraArgs":
        import optax  # Importing it takes longer than most fits.

        if self.optimizer is not None:
            return optax.with_extra_args_support(self.optimizer)
        # Near the optimum the energy changes by less than its rounding, so this goes by slope.
        search = optax.scale_by_zoom_linesearch(
            20, initial_guess_strategy="one", approx_dec_rtol=1e3 * float(jnp.finfo(like.dtype).eps)
        )
        return optax.lbfgs(linesearch=search)


def _mean(problem: Problem, params: Array, trace: Array) -> Array:
    # The parameters are W^½ M, in which uneven weights do not make the problem stiff.
    return params * jnp.sqrt(divide(trace, problem.weights))[:, None]


def _loss(problem: Problem, trace: Array) -> Callable[[Array], Array]:
    def loss(params: Array) -> Array:
        # The energy is blind to the part of M that A can undo. A penalty pins that part down.
        gauge = problem.family.gauge(matmul(params.T, params))
        energy = problem.energy(_mean(problem, params, trace), trace)
        # The line search takes its tolerance from the loss's size, so that must not near zero.
        return 1 + divide(energy, trace) + jnp.sum(gauge**2) / 4

    return loss
