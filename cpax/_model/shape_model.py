"""A linear model of 2D or 3D shapes."""

import contextlib
import dataclasses
import math
import numbers
import os
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._base import checks, host
from .._base.matrices import divide
from .._base.programs import jit
from .._base.staging import is_eager, is_known, is_traced, namespace
from .._base.suspicions import is_found
from .._base.wording import array_summary, record
from .._files import read_model, write_model
from .._geometry.align import unanchored
from .._geometry.transform import Transform
from .._kernels.plan import Plan
from .inference import decode, deviations_of, get_min_points, infer, is_valid_noise
from .posterior import Method
from .validation import check_model_fields, raise_for_invalid_shape

ModelFamily = Literal["similarity", "rigid"]
M = TypeVar("M", bound="ShapeModel")
ARRAYS = "mean", "modes", "variances", "total_variance", "point_weights"


class Encoding(NamedTuple):
    """A shape as a model sees it. `pose` takes the model's frame to the caller's.

    Example:
        >>> faces, domain = cpax.synthetic_faces(100).points, cpax.Domain(yaw=(-1, 1))
        >>> model = cpax.fit_model(faces, domain, num_modes=20)
        >>> coefficients, pose = model.encode(30 * np.asarray(model.mean) + 200)
        >>> coefficients.shape, round(float(pose.scale))
        ((20,), 30)
    """

    coefficients: Float[Array, "*batch k"]
    pose: Transform


class _ByValue:
    """An array, or None, as the static part of a pytree."""

    def __init__(self, array: np.ndarray | None):
        self.array: Any = array

    def __hash__(self) -> int:
        return hash(np.shape(self.array))

    def __eq__(self, other: Any) -> bool:
        return self.array is other.array or np.array_equal(self.array, other.array)


@jax.tree_util.register_pytree_with_keys_class
@dataclasses.dataclass(frozen=True, repr=False)
class ShapeModel:
    """Shapes as a transform of mean + Σₖ bₖ modeₖ, with bₖ ~ N(0, varianceₖ).

    It is a pytree of its five float arrays. Its operations batch over leading axes, jit and
    differentiate. The constructor raises `ValueError` for arrays that are not as described here.

    Attributes:
        mean: `(points, d)`, centred, with +y up.
        modes: `(k, points, d)`, orthonormal under `point_weights`.
        variances: `(k,)`, largest first.
        total_variance: the sum over all modes, also those that were not kept.
        point_weights: `(points,)`, those of the fit.
        transform: what a pose is: `"similarity"`, or `"rigid"` if the modes hold the size.
        triangles: `(t, 3)`, a NumPy array, or None.
        labels: a name for each point, or None.

    Example:
        >>> faces = cpax.synthetic_faces(100).points
        >>> model = cpax.fit_model(faces, cpax.Domain(yaw=(-1, 1)), num_modes=20)
        >>> photo = 30 * faces[0, :, :2] + 200
        >>> photo[48:] = np.nan
        >>> bool(np.isfinite(model.reconstruct(photo)).all())
        True
    """

    mean: Float[Array, "points d"]
    modes: Float[Array, "k points d"]
    variances: Float[Array, " k"]
    total_variance: Float[Array, ""]
    point_weights: Float[Array, " points"]
    transform: ModelFamily = "similarity"
    triangles: np.ndarray | None = None
    labels: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_model_fields(self)

    @property
    def explained(self) -> Float[Array, " k"]:
        """Each mode's share of the total variance."""
        parts = self.variances, self.total_variance
        # Eagerly this is done in NumPy, which compiles nothing for each new number of modes.
        return jax.device_put(divide(*(parts if is_traced(parts) else map(np.asarray, parts))))

    @host.releases_inputs
    def encode(
        self,
        points: Float[ArrayLike, "*batch points e"],
        point_weights: Float[ArrayLike, "*#batch points"] | None = None,
        *,
        noise: Float[ArrayLike, ""] | None = None,
        robust: bool = False,
        y_down: bool = False,
    ) -> Encoding:
        """The most probable coefficients and pose, found together.

        A 3D model also takes 2D points, as an orthographic picture. The pose is then a 3D
        similarity whose x and y give that picture, and `pose.angles` is the head's pose.

        Args:
            points: `(..., points, d or 2)`, in any place and turn, and in any scale unless they are
                in a rigid model's own dimension. A NaN marks a missing point.
            point_weights: `(..., points)`, the trust in each point. Only their ratios count.
            noise: the standard deviation of a coordinate, as a share of the shape's RMS radius.
                By default it is estimated for each shape, from how badly the model fits.
                With 0 the prior is off, which is unsafe for noisy or incomplete shapes.
            robust: whether to down-weight outliers, also a group that is wrong together.
            y_down: whether the points are in image coordinates. `pose` is that of the upright
                points, whose y is negated. The other methods also return points with y down.

        Raises:
            ValueError: for an infinite coordinate, or a shape with too few known points. Under
                `jit` the former gives NaN for that shape.
        """
        method = Method(noise is None, bool(robust))
        found, anchors = self._infer(points, point_weights, noise, method, y_down)
        if anchors is not None:
            anchors = np.pad(
                anchors, [(0, 0)] * (anchors.ndim - 1) + [(0, self._dim - anchors.shape[-1])]
            )
        return Encoding(found.scores, unanchored(found.pose, None, anchors))

    @host.releases_inputs
    def decode(
        self,
        coefficients: Float[ArrayLike, "*batch k"],
        pose: Transform | None = None,
        *,
        y_down: bool = False,
    ) -> Float[Array, "*batch points d"]:
        """The shape with these coefficients, in the model's frame or moved by `pose`."""
        values = checks.as_array("coefficients", coefficients)
        if values.shape[-1:] != self.variances.shape:
            raise ValueError(
                f"coefficients must have shape (..., {len(self.variances)}), not {values.shape}"
            )
        if pose is not None and not (
            isinstance(pose, Transform) and pose.matrix.shape[-2:] == (self._dim,) * 2
        ):
            raise ValueError(f"pose must be a {self._dim}D cpax.Transform, such as `encode` gives")
        return _negate_y_if(y_down, self._decoded(values, pose, self._dim))

    @host.releases_inputs
    def reconstruct(
        self,
        points: Float[ArrayLike, "*batch points e"],
        point_weights: Float[ArrayLike, "*#batch points"] | None = None,
        *,
        noise: Float[ArrayLike, ""] | None = None,
        robust: bool = False,
        y_down: bool = False,
    ) -> Float[Array, "*batch points e"]:
        """The points cleaned and completed, where they were and in their own dimension."""
        points = checks.as_array("points", points)
        found = self.encode(points, point_weights, noise=noise, robust=robust, y_down=y_down)
        return _negate_y_if(y_down, self._decoded(*found, points.shape[-1]))

    @host.releases_inputs
    def complete(
        self,
        points: Float[ArrayLike, "*batch points e"],
        point_weights: Float[ArrayLike, "*#batch points"] | None = None,
        *,
        noise: Float[ArrayLike, ""] | None = None,
        robust: bool = False,
        y_down: bool = False,
    ) -> Float[Array, "*batch points e"]:
        """`reconstruct` for the points that are NaN or of weight 0.

        The rest stay exactly as they are. So float64 NumPy points that JAX would round give
        a NumPy array.
        """
        points, weights = self._checked(points, point_weights)
        fitted = self.reconstruct(points, weights, noise=noise, robust=robust, y_down=y_down)
        if host.loses_digits(points, checks.float_type(points)) and not is_traced(fitted):
            return _known_or(points, *jax.device_get((weights, fitted)))
        return _known_or_by_jax(points, weights, fitted)

    @host.releases_inputs
    def log_prob(
        self,
        points: Float[ArrayLike, "*batch points e"],
        point_weights: Float[ArrayLike, "*#batch points"] | None = None,
        *,
        noise: Float[ArrayLike, ""] | None = None,
        y_down: bool = False,
    ) -> Float[Array, "*batch"]:
        """How plausible each shape is, whatever its place, turn and size. Its negative is a loss.

        With the shape aligned and scaled onto the model, this is −(misfit / noise² + Σₖ bₖ² /
        varianceₖ) / 2 at the best coefficients: a log density, less that of the mean. It is 0 for
        the mean, and lowest for a shape that has collapsed to a point, a line or a plane. A shape
        with an infinite coordinate or too few known points raises, or under `jit` gives NaN.

        The arguments are those of `encode`, but `noise` is positive and the same for all shapes.
        By default it is what the model's modes leave unexplained, with 0.02 added in quadrature.
        """
        if noise is not None and is_found(lambda value: (value == 0).all(), noise):
            raise ValueError("noise must be positive: with none, no shape has a finite log_prob")
        method = Method(False, has_log_prob=True)
        return self._infer(points, point_weights, noise, method, y_down)[0].log_prob

    @host.releases_inputs
    def sample(
        self,
        key: PRNGKeyArray,
        num_shapes: int | None = None,
        pose: Transform | None = None,
        *,
        y_down: bool = False,
    ) -> Float[Array, "*n points d"]:
        """One random shape, or `num_shapes` of them, in the model's frame or moved by `pose`."""
        checks.check_key(key)
        if num_shapes is not None:
            checks.check_count("num_shapes", num_shapes)
        batch = () if num_shapes is None else (num_shapes,)
        deviations = deviations_of(jnp.asarray(self.variances))
        scores = jax.random.normal(key, batch + deviations.shape, deviations.dtype)
        return self.decode(deviations * scores, pose, y_down=y_down)

    @host.releases_inputs
    def flip(self) -> Self:
        """The mirror image of the model, with y negated. For poses, pass `y_down=True` instead."""
        signs = np.array([1, -1, 1], self.mean.dtype)[: self._dim]
        return replace_unchecked(self, mean=self.mean * signs, modes=self.modes * signs)

    def truncate(self, num_modes: int) -> Self:
        """The model of the first `num_modes` modes. Their shares of the variance stay the same."""
        count = len(self.variances)
        if not isinstance(num_modes, numbers.Integral) or not 0 <= num_modes <= count:
            raise ValueError(f"num_modes must be from 0 to the model's {count}, not {num_modes!r}")
        modes, variances = self.modes[:num_modes], self.variances[:num_modes]
        return replace_unchecked(self, modes=modes, variances=variances)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one `.npz` file, which appears only once it is whole."""
        write_model(path, {name: np.asarray(v) for name, v in vars(self).items() if v is not None})

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read a saved model. If JAX would round its float64 arrays, they stay NumPy arrays."""
        arrays: dict[str, Any] = read_model(path)
        keep = host.loses_digits(arrays["mean"], checks.float_type(arrays["mean"]))
        model = create_unchecked(cls, **arrays)  # Whatever was saved must open.
        return model if keep else jax.device_put(model)

    def __repr__(self) -> str:
        fields = {name: array_summary(getattr(self, name)) for name in ("mean", "modes")}
        if is_known(self.variances) and np.ndim(self.total_variance) == 0:
            # A tree map may have put anything in the fields.
            with contextlib.suppress(TypeError, ValueError):
                shares = divide(np.asarray(self.variances, float), float(self.total_variance))
                first = [f"{share:.1%}" for share in shares[:5]] + ["..."] * (len(shares) > 5)
                fields["explained"] = f"[{', '.join(first)}], {shares.sum():.1%} in all"
        known = {name: array_summary(getattr(self, name)) for name in ("triangles", "labels")}
        return record(self, fields | {"transform": repr(self.transform)} | known)

    def tree_flatten_with_keys(self) -> tuple[list, tuple]:
        arrays = [(jax.tree_util.GetAttrKey(name), getattr(self, name)) for name in ARRAYS]
        labels = None if self.labels is None else tuple(self.labels)
        return arrays, (self.transform, _ByValue(self.triangles), labels)

    @classmethod
    def tree_unflatten(cls, static: tuple, arrays: Any) -> Self:
        transform, triangles, labels = static
        fields: Any = *arrays, transform, triangles.array, labels and list(labels)
        return create_unchecked(cls, *fields)

    @property
    def _dim(self) -> int:
        return self.mean.shape[-1]

    @property
    def _bare(self) -> Self:
        """Without what would only keep two models from sharing a compiled program."""
        return replace_unchecked(self, triangles=None, labels=None)

    def _infer(
        self, points: Any, weights: Any, noise: Any, method: Method, y_down: bool
    ) -> tuple[Any, Any]:
        """What was found for the shapes less their anchors, and those."""
        rows, weights = self._checked(points, weights)
        rows = _negate_y_if(y_down, rows)
        if noise is not None and (np.shape(noise) or is_found(lambda x: ~is_valid_noise(x), noise)):
            raise ValueError(f"noise must be one finite number, not negative, but is {noise}")
        anchors = host.far_anchors(rows, checks.float_type(rows), weights)
        rows = host.rounded(rows, checks.float_type(rows), anchors)
        # Knowing this saves compiling the route that is not taken.
        is_finite = None
        if rows.ndim > 2 and np.ndim(weights) < 2 and is_eager() and is_known(rows):
            with np.errstate(all="ignore"):
                is_finite = math.isfinite(rows.sum())
        found = infer(self._bare, rows, weights, noise, method, is_finite, Plan.current())
        min_points = get_min_points(self._dim, rows.shape[-1], method)
        if is_found(lambda known: ~(known >= min_points), found.known):
            raise_for_invalid_shape(np.asarray(found.known), rows, weights, min_points)
        return found, anchors

    def _decoded(self, coefficients: Any, pose: Transform | None, axes: int) -> Array:
        if pose is not None and pose.is_wide:
            return pose.apply(self._decoded(coefficients, None, self._dim))[..., :axes]
        return decode(self._bare, coefficients, pose, axes, Plan.current())

    def _checked(self, points: Any, weights: Any) -> tuple[Any, Any]:
        points, count = checks.as_points("points", points, tuple({2, self._dim})), len(self.mean)
        if points.shape[-2] != count:
            raise ValueError(
                f"the model has {count} points, but these shapes have {points.shape[-2]}"
            )
        if weights is not None:
            weights = checks.as_array("point_weights", weights)
            checks.check_broadcast(weights.shape, points=points.shape)
            checks.check_weights(point_weights=weights)
        return points, weights


def in_order_of(labels: Sequence[str] | None, model: ShapeModel) -> ShapeModel:
    """The model with its points in the order of some labels, if those are its own."""
    own = list(model.labels or ())
    if labels is None or list(labels) == own or sorted(labels) != sorted(set(own)):
        return model
    order = np.argsort(own)[np.argsort(np.argsort(labels))]
    return replace_unchecked(
        model,
        mean=model.mean[order],
        modes=model.modes[:, order],
        point_weights=model.point_weights[order],
        triangles=None if model.triangles is None else np.argsort(order)[model.triangles],
        labels=list(labels),
    )


def create_unchecked(cls: type[M], *args: Any, **kwargs: Any) -> M:
    """A model without the constructor's checks. A tree map may put anything in its fields."""
    model = object.__new__(cls)
    defaults = {field.name: field.default for field in dataclasses.fields(cls)}
    vars(model).update(defaults | dict(zip(defaults, args, strict=False)) | kwargs)
    return model


def replace_unchecked(model: M, **changes: Any) -> M:
    """`dataclasses.replace` without the constructor's checks, which read the arrays on the host."""
    return create_unchecked(type(model), **vars(model) | changes)


def _negate_y_if(y_down: bool, points: Any) -> Any:
    return points * np.array([1, -1, 1], np.int8)[: points.shape[-1]] if y_down else points


def _known_or(points: Any, weights: Any, fitted: Any) -> Any:
    xp = namespace(points, fitted)
    is_known = ~xp.isnan(points).any(axis=-1) & (True if weights is None else weights > 0)
    return xp.where(is_known[..., None], points, fitted)


_known_or_by_jax = jit(_known_or)
