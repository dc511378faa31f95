"""How hard XLA should try, in a process that runs each program once."""

import jax
import numpy as np

# Unpolished loops are some ten times slower. For one pass over this many numbers, that still costs
# less than polishing.
_SMALL = 2**22


def hurry_if_small(points: np.ndarray, modes: bool = False, passes: int = 1) -> None:
    """On a CPU, trade run time for compile time."""
    # Finding modes takes thousands of passes over vectors as long as one shape.
    work = points.size * passes + points.shape[1] * 4_000 * modes
    if work <= _SMALL and jax.default_backend() == "cpu":
        jax.config.update("jax_disable_most_optimizations", True)
        jax.config.update("jax_traceback_in_locations_limit", 0)  # Only profilers read those.
