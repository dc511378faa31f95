"""A finite set of views."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._base.checks import as_array, as_vector, check_weights, float_type, shares, shares_of
from .._base.host import releases_inputs
from .._base.matrices import einsum, matmul, nearest_rotation
from .._base.programs import jit
from .._base.staging import namespace
from .._base.suspicions import is_found
from .._base.tensors import from_tensors_too, on_tensors_too
from .distances import as_distances, nearness

# With P the camera, the mean of (PR)ᵀ FORM (PR) is all that the closed forms need to know of the
# views. Its symmetric part is the paper's X, and with r = R₁ + iR₂ the rest is Im E[r rᴴ].
FORM = np.array([[1, -1, 0], [1, 1, 0], [0, 0, 0]], np.float32)


def mean_form(form: Any, rotations: Array, weights: Array) -> Float[Array, "3 3"]:
    """The weighted mean of Rᵀ form R."""
    weighted = rotations * (weights / weights.sum())[:, None, None]
    terms = matmul(weighted.swapaxes(1, 2), matmul(form, rotations))
    return terms.sum(axis=0)


def in_unit_cube(points: Array) -> Array:
    """Points `(..., 3)`, with NaN for coordinates outside [0, 1]."""
    points = jnp.asarray(points)
    if points.shape[-1:] != (3,):
        raise ValueError(f"points must have shape (..., 3), not {points.shape}")
    return jnp.where((points >= 0) & (points <= 1), points, jnp.nan)


def as_rotations(name: str, value: Any) -> Any:
    """An array `(q, 3, 3)`, checked to hold rotations where its values are known."""
    if hasattr(value, "as_matrix"):
        raise ValueError(f"{name} must be an array: pass the rotation's `.as_matrix()`")
    value = as_array(name, value)
    if value.shape[-2:] != (3, 3) or value.ndim > 3 or not value.size:
        raise ValueError(f"{name} must have shape (q, 3, 3) or (3, 3), not {value.shape}")
    matrices = value.reshape(-1, 3, 3)
    if is_found(lambda known: _faults(known).any(axis=0), matrices):
        skewed, mirrored = _faults(np.asarray(matrices))
        index = np.argmax(skewed | mirrored)
        cause = "is not finite and orthonormal" if skewed[index] else "is a mirror"
        raise ValueError(f"{name} must hold rotation matrices, but matrix {index} {cause}")
    return matrices.astype(float_type(value))


def _faults(matrices: Any) -> Any:
    """Which are not orthonormal, and which mirror. Three written decimals are enough to pass."""
    xp, matrices = namespace(matrices), matrices.astype(float)
    skew = abs(matrices @ matrices.swapaxes(1, 2) - np.eye(3)).max((1, 2))
    volume = xp.sum(xp.cross(matrices[:, 0], matrices[:, 1]) * matrices[:, 2], axis=1)
    return ~xp.stack([skew < 5e-3, volume > 0])


@jax.tree_util.register_pytree_node_class
class Views:
    """A finite set of views, such as a camera rig or measured head poses.

    It is accepted wherever a `Domain` is.

    Args:
        rotations: `(q, 3, 3)`. A view turns a shape by its rotation, then keeps x and y.
        weights: `(q,)`, equal by default. They are stored divided by their sum.
        center: `(3, 3)`, the view that the mean is turned to match. By default it is the rotation
            nearest the weighted average.
        distances: `(q,)` or one number: how far a pinhole camera is from each shape's centroid, in
            the shapes' units. By default, and at infinity, the camera is orthographic.

    Example:
        >>> rig = cpax.Views([np.eye(3), [[0, 0, 1], [0, 1, 0], [-1, 0, 0]]], weights=[3, 1])
        >>> print(np.diag(rig.projection_moment))
        [0.75 1.   0.25]
    """

    rotations: Float[Array, "q 3 3"]
    weights: Float[Array, " q"]
    center: Float[Array, "3 3"]
    distances: Float[Array, " q"] | None

    @from_tensors_too
    def __init__(
        self,
        rotations: Float[ArrayLike, "q 3 3"],
        weights: Float[ArrayLike, " q"] | None = None,
        center: Float[ArrayLike, "3 3"] | None = None,
        distances: Float[ArrayLike, " q"] | float | None = None,
    ) -> None:
        matrices = as_rotations("rotations", rotations)
        weights = as_vector("weights", weights, len(matrices))
        check_weights(weights=weights)
        if center is not None:
            if np.shape(center) != (3, 3):
                raise ValueError(f"center must have shape (3, 3), not {np.shape(center)}")
            center = as_rotations("center", center)[0]
        distances = None if distances is None else as_distances(distances, len(matrices))
        fields = _completed(matrices, weights, center, distances)
        self.rotations, self.weights, self.center, self.distances = fields

    @property
    @on_tensors_too
    @jit
    def moment(self) -> Float[Array, "3 3"]:
        """X + K, where X is `projection_moment` and K the mean of R₂R₁ᵀ − R₁R₂ᵀ."""
        return mean_form(FORM, self.rotations, shares(self.weights))

    @property
    def projection_moment(self) -> Float[Array, "3 3"]:
        """The mean of the paper's X = (PR)ᵀPR."""
        moment = self.moment
        return (moment + moment.T) / 2

    @on_tensors_too
    @releases_inputs
    @jit
    def from_unit_cube(self, points: Float[Array, "*batch 3"]) -> Float[Array, "*batch 3 3"]:
        """Views drawn by their weights where `points` are uniform in [0, 1)³."""
        return self._drawn(in_unit_cube(points))[0]

    def _drawn(self, points: Array) -> tuple[Array, Array | None]:
        """The rotations and any nearnesses for points of a unit cube."""
        edges = jnp.cumsum(shares(self.weights))
        places = points[..., 0] * edges[-1]
        index = jnp.searchsorted(edges, places, side="right")
        rotations = jnp.where(jnp.isnan(places)[..., None, None], jnp.nan, self.rotations[index])
        return rotations, None if self.distances is None else self._nearness()[index]

    def _nearness(self) -> Any:
        return None if self.distances is None else nearness(self.distances)

    def __repr__(self) -> str:
        camera = "" if self.distances is None else ", with distances"
        return f"Views(rotations of shape {getattr(self.rotations, 'shape', None)}{camera})"

    def tree_flatten(self) -> tuple[tuple, None]:
        return (self.rotations, self.weights, self.center, self.distances), None

    @classmethod
    def tree_unflatten(cls, _: None, leaves: tuple) -> Self:
        views = object.__new__(cls)
        views.rotations, views.weights, views.center, views.distances = leaves
        return views


@releases_inputs
@jit
def _completed(
    rotations: Array, weights: Array | None, center: Array | None, distances: Array | None
) -> tuple[Array, Array, Array, Array | None]:
    weights = shares_of(weights, len(rotations), rotations.dtype)
    if center is None:
        center = nearest_rotation(einsum("q,qab->ab", weights, rotations))
    if distances is not None:
        distances = jnp.broadcast_to(distances.astype(rotations.dtype), weights.shape)
    return rotations, weights, center.astype(rotations.dtype), distances
