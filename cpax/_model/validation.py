"""Errors for a model's arrays, and for the shapes that its methods are given."""

from typing import Any, NoReturn

import jax
import numpy as np

from .._base import checks
from .._base.staging import is_known

# This admits the rounding of a model that was stored in bfloat16.
_TOLERANCE = 0.02


def check_model_fields(model: Any) -> None:
    """Raise unless a `ShapeModel`'s arrays match in shape and, if concrete, meet its invariants."""
    checks.check_choice("transform", model.transform, ("similarity", "rigid"))
    mean_shape, count = tuple(np.shape(model.mean)), int(np.prod(np.shape(model.variances)))
    if len(mean_shape) != 2 or mean_shape[1] not in (2, 3):
        raise ValueError(f"mean must have shape (points, 2 or 3), not {mean_shape}")
    expected_shapes = {
        "modes": (count, *mean_shape),
        "variances": (count,),
        "total_variance": (),
        "point_weights": mean_shape[:1],
    }
    for name, expected in expected_shapes.items():
        if (actual := tuple(np.shape(getattr(model, name)))) != expected:
            raise ValueError(
                f"{name} must have shape {expected}, not {actual}, for a mean of shape "
                f"{mean_shape} and {count} variances"
            )
    arrays = {name: getattr(model, name) for name in ("mean", *expected_shapes)}
    readable = jax.Array | np.ndarray | np.generic | float | int
    if all(isinstance(array, readable) and is_known(array) for array in arrays.values()):
        _check_values(**{name: np.asarray(array, float) for name, array in arrays.items()})


def _check_values(**arrays: np.ndarray) -> None:
    for name, array in arrays.items():
        if not np.isfinite(array).all() or (array.ndim < 2 and (array < 0).any()):
            raise ValueError(f"{name} must be finite{' and not negative' * (array.ndim < 2)}")
    mean, modes, variances, total_variance, weights = arrays.values()
    checks.check_weights(point_weights=weights)
    if variances.sum() > (1 + _TOLERANCE) * total_variance:
        raise ValueError(
            f"total_variance is {total_variance:.4g}, but must be at least the sum of the "
            f"variances, {variances.sum():.4g}"
        )
    shares = weights / weights.sum()
    centroid = shares @ mean
    if np.sum(centroid**2) > _TOLERANCE**2 * np.sum(shares @ mean**2):
        raise ValueError(
            f"mean must be centred under point_weights, but its centroid is {centroid.round(4)}. "
            "Subtract that"
        )
    # Modes of no variance may be zero, as `fit_model` leaves them under `jit`.
    (indices,) = np.nonzero(variances)
    rows = (modes[indices] * np.sqrt(weights)[:, None]).reshape(len(indices), mean.size)
    gram = rows @ rows.T
    for row, column in np.argwhere(abs(gram - np.eye(len(gram))) > _TOLERANCE)[:1]:
        raise ValueError(
            "modes must be orthonormal under point_weights, but the product of modes "
            f"{indices[row]} and {indices[column]} is {gram[row, column]:.4g}, not "
            f"{int(row == column)}. To convert another basis, pass samples of it to fit_model"
        )


def raise_for_invalid_shape(
    counts: np.ndarray, points: Any, weights: Any, min_points: int
) -> NoReturn:
    """Name the first shape whose count of known points is NaN or under `min_points`."""
    index = tuple(np.argwhere(~(counts >= min_points))[0].tolist())
    name = f"shape {', '.join(map(str, index))}" if index else "the shape"
    if not np.isnan(counts[index]):
        word = {2: "two", 3: "three", 4: "four"}[min_points]
        raise ValueError(f"{name} has fewer than {word} points that are not NaN and have weight")
    where = ""
    if is_known(points) and is_known(weights):
        is_infinite = np.isinf(np.asarray(points)).any(-1)
        is_infinite = is_infinite & (True if weights is None else np.asarray(weights) != 0)
        where = "".join(f" at point {point}" for point in np.flatnonzero(is_infinite[index])[:1])
    raise ValueError(
        f"{name} has an infinite or overflowing coordinate{where}. "
        "Mark a missing point by NaN or by a 0 in point_weights"
    )
