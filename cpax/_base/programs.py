"""Compiling, with a bound on the programs that a process keeps.

`jax.jit` keeps a program for every size that it has seen. Each holds megabytes and up to hundreds
of memory maps, and a process that reaches Linux's limit of 65,530 maps crashes.
"""

from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any, TypeVar, cast

import jax
import numpy as np

from .devices import cache_small_arguments, get_platform
from .staging import is_eager, is_staging

MOST_PROGRAMS = 64
# On a CPU, the older of JAX 0.10's two code generators compiles in half the time.
_OPTIONS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}

F = TypeVar("F", bound=Callable[..., Any])


def jit(function: F, optimize_less: bool = False) -> F:
    """`jax.jit`, in which integers, booleans, strings, dtypes and functions are static.

    `optimize_less` lowers the CPU compiler's effort, which saves a fifth of its time.
    """

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        leaves, tree = jax.tree.flatten((args, kwargs))
        static = tuple(leaf if _is_static(leaf) else None for leaf in leaves)
        arrays = [leaf for leaf, value in zip(leaves, static, strict=True) if value is None]
        # The types tell 1 from True.
        sizes: Any = tuple(
            (getattr(a, "shape", None), getattr(a, "dtype", type(a))) for a in leaves
        )
        # JAX takes options only for an outermost program.
        options = _options(optimize_less) if is_eager() else ()
        arrays = cache_small_arguments(arrays) if is_eager() else arrays
        cache = _traces if is_staging() else _programs
        return cache(function, tree, static, sizes, options)(*arrays)

    return cast(F, call)


def compiler_options() -> dict[str, Any]:
    """What an eager call is compiled with."""
    return dict(_options(False))


def _options(optimize_less: bool) -> tuple:
    is_lowest = jax.config.read("jax_disable_most_optimizations")
    if optimize_less and get_platform() == "cpu" and not is_lowest:
        return *_OPTIONS.items(), ("xla_backend_optimization_level", 1)
    return tuple(_OPTIONS.items())


def _is_static(leaf: Any) -> bool:
    return isinstance(leaf, int | str | np.dtype) or callable(leaf)


def _jitted(function: Any, tree: Any, static: tuple, sizes: tuple, options: tuple) -> Any:
    """A jitted function of its own for each key of the cache, `sizes` included.

    When the cache drops it, all that JAX keeps for it goes too.
    """

    def program(*arrays: Any) -> Any:
        rest = iter(arrays)
        args, kwargs = tree.unflatten(next(rest) if value is None else value for value in static)
        return function(*args, **kwargs)

    program.__name__ = function.__name__
    return jax.jit(program, compiler_options=dict(options) or None)


# What is only traced into a larger program is kept apart, lest it crowd out the compiled ones.
_programs, _traces = (lru_cache(MOST_PROGRAMS)(_jitted) for _ in range(2))


def trimmed(arrays: list, sizes: list[tuple[int, ...]]) -> list:
    """Each array cut down to those sizes along its leading axes."""
    cuts = tuple((array.shape, size) for array, size in zip(arrays, sizes, strict=True))
    is_whole = all(shape[: len(size)] == size for shape, size in cuts)
    return arrays if is_whole else _trimming(cuts)(arrays)


@lru_cache(4 * MOST_PROGRAMS)  # Apart from the others, which these tiny ones would crowd out.
def _trimming(cuts: tuple) -> Callable[[list], list]:
    places = [tuple(map(slice, size)) for _, size in cuts]
    return jax.jit(lambda arrays: [a[place] for a, place in zip(arrays, places, strict=True)])
