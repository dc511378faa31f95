"""Checks of arguments, with messages that name the cause."""

import math
import numbers
from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from .masks import unmasked
from .staging import is_known, is_traced
from .suspicions import is_found
from .tensors import needs_bridge
from .wording import option


def as_array(name: str, value: Any, lazily: bool = False) -> Any:
    """`value` as a real JAX or NumPy array. With `lazily`, a stack that can be sliced stays one."""
    if hasattr(value, "points") and hasattr(value, "triangles"):
        raise ValueError(f"{name} must be an array: pass the `.points` of what was loaded")
    refuse_tensors(name, value)
    value = unmasked(value)
    is_stack = (
        lazily and isinstance(getattr(value, "dtype", None), np.dtype) and len(value.shape) == 3
    )
    if not is_stack and not isinstance(value, jax.Array):
        try:
            value = jnp.asarray(value) if is_traced(value) else _for_jax(value)
        except ValueError as error:
            raise ValueError(f"{name} must be one array, but its rows differ in length") from error
    if not any(jnp.issubdtype(value.dtype, kind) for kind in (jnp.floating, jnp.integer, jnp.bool)):
        raise ValueError(f"{name} must hold real numbers, not {value.dtype}")
    return value


def refuse_tensors(name: str, value: Any) -> None:
    if needs_bridge(value):
        raise ValueError(
            f"{name} holds a PyTorch tensor that has a gradient, is bfloat16 or is on a GPU. "
            "Call the function of cpax.torch, or cpax.torch.wrap(function)"
        )


def _for_jax(value: Any) -> np.ndarray:
    """A NumPy array that JAX neither refuses for its byte order nor wraps around as int32."""
    is_stack = hasattr(value, "dtype") and not hasattr(value, "__array__")
    array = np.asarray(unmasked(value[:]) if is_stack else value)
    is_long = array.dtype.kind in "iu" and array.dtype.itemsize > 4
    return array.astype(float if is_long else array.dtype.newbyteorder("="), copy=False)


def float_type(*arrays: Any) -> np.dtype:
    """The type to compute in: float32, unless JAX allows float64 and an array calls for it."""
    wide = any(a.dtype.itemsize > 4 or not jnp.issubdtype(a.dtype, jnp.floating) for a in arrays)
    return jax.dtypes.canonicalize_dtype(np.float64 if wide else np.float32)


def as_points(
    name: str, value: Any, dims: Collection[int], ranks: Collection[int] = (), lazily: bool = False
) -> Any:
    """An array with one point per row, of one of the given widths and numbers of axes."""
    value = as_array(name, value, lazily)
    shape = tuple(value.shape)
    if len(shape) >= 2 and shape[-1] in dims and (not ranks or len(shape) in ranks):
        if 0 in shape:
            raise ValueError(f"{name} is empty: its shape is {shape}")
        return value
    batch = "..., " if not ranks else "n, " if 3 in ranks else ""
    message = f"{name} must have shape ({batch}points, {' or '.join(map(str, dims))}), not {shape}"
    if len(shape) >= 2 and shape[-1] not in dims and shape[-2] in dims:
        message += ". Points go in rows: swap the last two axes"
    elif ranks and len(shape) > max(ranks):
        message += ". For more batch axes, use jax.vmap"
    raise ValueError(message)


def as_shapes(value: Any, dims: Collection[int] = (3,), lazily: bool = False) -> Any:
    """A set `(n, points, dim)`, of which one shape `(points, dim)` is the smallest."""
    value = as_points("shapes", value, dims, (2, 3), lazily)
    return value[None] if len(value.shape) == 2 else value


def as_mean(name: str, value: Any, num_points: int, dim: int) -> Any:
    mean = as_points(name, value, (dim,), (2,))
    if len(mean) != num_points:
        raise ValueError(f"{name} has {len(mean)} points, but the shapes have {num_points}")
    return mean


def as_vector(name: str, value: Any, length: int) -> Any:
    if value is None:
        return None
    value = as_array(name, value)
    if value.shape != (length,):
        raise ValueError(f"{name} must have shape ({length},), not {value.shape}")
    return value


def as_point_weights(value: Any, count: int, length: int) -> Any:
    """Weights that the shapes of a set share, or a row of them for each shape."""
    if value is None:
        return None
    value = as_array("point_weights", value)
    if value.shape not in ((length,), (count, length)):
        raise ValueError(
            f"point_weights must have shape ({length},) or ({count}, {length}), not {value.shape}"
        )
    return value


def check_broadcast(weights: tuple[int, ...], **named: tuple[int, ...]) -> None:
    """Check the shape of point weights, and of arrays of points, against one another."""
    count = next(iter(named.values()))[-2]
    if weights[-1:] != (count,):
        raise ValueError(f"point_weights must have shape (..., {count}), not {weights}")
    try:
        np.broadcast_shapes(weights, *(shape[:-1] for shape in named.values()))
    except ValueError:
        listing = ", ".join(f"{name} {shape}" for name, shape in named.items())
        raise ValueError(
            f"the leading axes of {listing} and any point_weights must broadcast"
        ) from None


def check_choice(name: str, value: Any, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_count(name: str, value: Any, most: float = math.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number of at least 1, not {value!r}")
    if int(value) > most:
        raise ValueError(f"{name} is {value:,}, and the limit is {most:,}")


def check_key(key: Any) -> None:
    if not isinstance(key, jax.Array | np.ndarray):
        raise ValueError(f"key must be a JAX random key, such as jax.random.key(0), not {key!r}")


def shares(weights: Array) -> Array:
    """Weights divided by their sum along the last axis. Invalid weights give NaN."""
    weights = jnp.where(weights >= 0, weights, jnp.nan)
    # By way of the largest, since their sum could overflow.
    weights = weights / lax.stop_gradient(weights.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True)


def shares_of(weights: Array | None, count: int, dtype: np.dtype) -> Array:
    """`shares` of optional weights."""
    return jnp.full(count, 1 / count, dtype) if weights is None else shares(weights.astype(dtype))


def check_weights(**named: Any) -> None:
    """Raise for weights that `shares` would refuse, where their values are known."""
    for name, weights in named.items():
        if weights is None or not is_found(_are_unusable, weights):
            continue
        name, weights = option(name), np.asarray(weights)
        wrong = ~np.isfinite(weights) | (weights < 0)
        if wrong.any():
            index = tuple(np.argwhere(wrong)[0].tolist())
            found = f"{name}{list(index)} is {weights[index]}"
            raise ValueError(f"{name} must be finite and not negative, but {found}")
        if not weights.any(axis=-1).all():
            raise ValueError(f"{name} are all zero: at least one must be positive")
        raise ValueError(
            f"{name} are beyond the range of {float_type(np.float64(0))}: "
            "divide them by the largest"
        )


def _are_unusable(weights: Any) -> Any:
    largest = weights.max(axis=-1).astype(float)
    tiny = float(jnp.finfo(float_type(np.float64(0))).tiny)
    return ~((weights.min() >= 0) & (largest >= tiny) & (largest <= 1 / tiny))


def check_own_weights(weights: Any) -> None:
    """`check_weights` for a row of weights for each shape, of which some may be all zero."""
    if is_known(weights):
        weights = np.asarray(weights)
        is_sound = weights.min() >= 0 and np.isfinite(weights.max())
        check_weights(point_weights=weights.max(axis=0) if is_sound else weights)


def check_finite(own_weights: Any = None, /, **named: Any) -> None:
    """Raise at the first coordinate that is NaN or infinite, naming its shape and its point.

    Points to which `own_weights` give no weight are passed over.
    """
    for name, points in named.items():
        if points is None or not is_known(points) or not is_known(own_weights):
            continue
        rows = max(1, 2**22 // math.prod(points.shape[1:]))
        for start in range(0, points.shape[0], rows):
            part = np.asarray(unmasked(points[start : start + rows]))
            is_wrong, advice = ~np.isfinite(part), ""
            if own_weights is not None:
                is_wrong &= np.asarray(own_weights[start : start + rows])[..., None] != 0
                advice = f", whose weight in {option('point_weights')} is not 0"
            for index in np.argwhere(is_wrong)[:1]:
                value = part[tuple(index)]
                index[0] += start
                *shape, point, _ = index.tolist()
                where = f"shape {', '.join(map(str, shape))}, " * bool(shape) + f"point {point}"
                found = "NaN" if value != value else value
                if (name, found, advice) == ("shapes", "NaN", ""):
                    advice = ". Mark a missing point by a 0 in point_weights of shape (n, points)"
                raise ValueError(f"{name} holds {found} at {where}{advice}")


def has_failed(result: Array) -> bool:
    """Whether a result is known to hold NaN or infinity, so that the inputs are worth a search."""
    # Only a large result is worth a call to the device.
    summary = result.sum() if result.size > 2**16 else result
    return is_found(lambda value: ~(abs(value) < np.inf), summary)
