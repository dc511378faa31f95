"""Matrix products with one long axis, in the form that is fastest on a GPU."""

import math
from collections.abc import Sequence
from functools import reduce
from operator import mul

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .devices import get_platform

# A product is thin if it has at most this many terms per index of its longest axis.
_MAX_THIN_TERMS = 48


def contract_if_thin(subscripts: str, *operands: Array | np.ndarray) -> Array | None:
    """On a GPU, an `einsum` with only one long axis as a multiplication and a sum, or else None.

    XLA fuses those with their neighbours. A matrix product is a kernel of its own, which is
    autotuned during compilation and leaves most of each tile empty.
    """
    if get_platform() != "gpu" or "." in subscripts:
        return None
    *inputs, output = subscripts.replace("->", ",").split(",")
    sizes = dict(zip("".join(inputs), (size for a in operands for size in a.shape), strict=True))
    if math.prod(sizes.values()) > _MAX_THIN_TERMS * max(sizes.values()):
        return None
    axes = sorted(sizes, key=sizes.__getitem__)  # The long axis is the minor one.
    factors = (
        jnp.expand_dims(
            _transpose_axes(operand, labels, [axis for axis in axes if axis in labels]),
            [index for index, axis in enumerate(axes) if axis not in labels],
        )
        for labels, operand in zip(inputs, operands, strict=True)
    )
    sums = reduce(mul, factors).sum([i for i, axis in enumerate(axes) if axis not in output])
    return _transpose_axes(sums, [axis for axis in axes if axis in output], output)


def _transpose_axes(
    array: Array | np.ndarray, source: Sequence[str], target: Sequence[str]
) -> Array:
    return jnp.transpose(array, [source.index(axis) for axis in target])
