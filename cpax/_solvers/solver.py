"""What a solver is, and the loop that runs one."""

import abc
import numbers
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Float

from .._base.checks import check_count
from .._base.loops import iterate
from .._problems.problem import Problem, Totals


class Estimate(NamedTuple):
    """A mean after Step 2, scaled so that the mean of AᵀA is the identity, but not yet turned."""

    mean: Float[Array, "points e"]
    totals: Totals
    ambiguity: Float[Array, ""] | None = None


class Run(NamedTuple):
    estimate: Estimate
    num_steps: Array
    error: Array


class Solver(abc.ABC):
    """A solver's state is any pytree with an `error`, which the loop holds to the tolerance.

    A streamed problem runs the steps from Python, so all that they do between passes is jitted.
    """

    tol: float | None
    max_steps: int
    _float32_tol: ClassVar[float]
    # Whether it may be given another problem that has the same solution.
    _takes_shortcuts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_count("max_steps", self.max_steps, 2**31 - 1)
        if self.tol is not None and not (isinstance(self.tol, numbers.Real) and self.tol > 0):
            raise ValueError(f"tol must be a positive number or None, not {self.tol!r}")

    def _tolerance(self, dtype: np.dtype) -> float:
        return float(self.tol or (1e-10 if dtype == np.float64 else self._float32_tol))

    def _run(self, problem: Problem, init: Array | None) -> Run:
        step, tol = partial(self._step, problem), self._tolerance(problem.weights.dtype)
        start = self._init(problem, init)
        state, num_steps = iterate(step, start, tol, self.max_steps, problem.on_host)
        return Run(self._estimate(problem, state), num_steps, state.error)

    @abc.abstractmethod
    def _init(self, problem: Problem, mean: Array | None) -> Any: ...

    @abc.abstractmethod
    def _step(self, problem: Problem, state: Any, is_first: Array) -> Any: ...

    @abc.abstractmethod
    def _estimate(self, problem: Problem, state: Any) -> Estimate: ...
