"""How good a mean is: beside the exact one, and on shapes that it was not learned from."""

import math
from collections.abc import Iterable
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np

import cpax

_HELD_OUT = 5  # One shape in so many.


def mean_error(mean: Any, exact: Any, weights: np.ndarray | None = None) -> float:
    """The relative distance between two means, once the first is turned onto the second."""
    roots = 1.0 if weights is None else np.sqrt(np.atleast_2d(weights).mean(axis=0))[:, None]
    mean, exact = roots * np.asarray(mean, float), roots * np.asarray(exact, float)
    left, _, right = np.linalg.svd(mean.T @ exact)
    return float(np.linalg.norm(mean @ left @ right - exact) / np.linalg.norm(exact))


class Judge:
    def __init__(self, points: Any, domain: cpax.Domain, weights: Any, transform: Any) -> None:
        options = {"transform": transform, "point_weights": weights}
        with jax.enable_x64(True):
            exact = np.asarray(cpax.fit(np.asarray(points, float), domain, **options).mean)
        self.error = partial(mean_error, exact=exact, weights=weights)
        self._zero = np.zeros(exact.shape, points.dtype)
        # Chosen at random, since files often come in groups, such as a person's expressions.
        order = np.random.default_rng(0).permutation(len(points))
        self.is_held = (order < len(points) // _HELD_OUT).astype(points.dtype)
        self._energy: Any = partial(
            cpax.energy, shapes=points, domain=domain, shape_weights=self.is_held, **options
        )

    def held_out_error(self, means: Iterable[Any]) -> float | None:
        """The RMS distance of the held-out shapes' points from the means, over all views.

        It is a share of their RMS radius, or None if too few shapes are left on either side.
        """
        found = np.array(list(means)) if self.is_held.any() else np.array(np.nan)
        if not np.isfinite(found).all():
            return None
        return math.sqrt(np.mean([float(self._energy(mean)) for mean in found]) / self._squares)

    @cached_property
    def _squares(self) -> float:
        """The held-out shapes' own size, which is the energy of a mean of zero."""
        return float(self._energy(self._zero))
