"""NumPy's masked arrays, whose masks `asarray` would drop. Nothing here imports JAX."""

from typing import Any

import numpy as np


def unmasked(value: Any) -> Any:
    """An array, or nested lists of them, with NaN for every masked entry."""
    if isinstance(value, list | tuple):
        return [item if type(item) is float else unmasked(item) for item in value]
    if not isinstance(value, np.ma.MaskedArray):
        return value
    return np.where(value.mask, np.nan, value.data) if np.ma.is_masked(value) else value.data
