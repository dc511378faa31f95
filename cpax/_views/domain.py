"""A continuous range of views."""

import re
from collections.abc import Sequence
from functools import reduce
from typing import Any, Literal, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, PRNGKeyArray

from .._base.checks import as_array, check_choice, check_count, check_key, refuse_tensors, shares
from .._base.host import releases_inputs
from .._base.programs import jit
from .._base.staging import is_traced, namespace
from .._base.tensors import from_tensors_too, on_tensors_too, tensors_in
from .._base.wording import phrased
from .angles import (
    MAX_PIECES,
    cosine_quantile,
    cosine_rule,
    count_pieces,
    euler_rotation,
    flat_rule,
    legendre,
)
from .distances import as_distance, nearness
from .views import FORM, Views, in_unit_cube, mean_form

Angle = ArrayLike | Sequence[ArrayLike]
Measure = Literal["haar", "uniform"]

MAX_ORDER = 1_000
MAX_VIEWS = 50_000_000
_FULL_TURN = 2 * np.pi * (1 + 1e-6)
# A moment is a trigonometric polynomial of degree 3 at most, which 16 nodes integrate to 1e-18.
# That is exact in float64 and, unlike the closed forms, does not cancel on narrow ranges.
_EXACT_ORDER = 16


@jax.tree_util.register_pytree_node_class
class Domain:
    """The paper's Ω: the views R = Rz(roll) · Rx(pitch) · Ry(yaw) within some ranges.

    Args:
        yaw, pitch, roll: each a fixed angle, or a `(low, high)` pair at most a full turn apart.
        degrees: whether the angles are in degrees rather than radians. A pitch beyond ±90° must
            be, since in radians it is far more often a mistake.
        measure: `"haar"` favours no rotation, by weighting the middle angle, here pitch, with
            |cos|. `"uniform"` is flat in all angles.
        distance: how far a pinhole camera is from each shape's centroid, in the shapes' units. A
            number, or `(near, far)`, which is uniform in 1/distance, so `far` may be infinite. By
            default the camera is orthographic.

    Example:
        >>> domain = cpax.Domain(yaw=(-90, 90), degrees=True)
        >>> print(np.diag(domain.projection_moment).round(3))
        [0.5 1.  0.5]
    """

    # One (low, high) row in radians for each of `_axes`, in the order in which they are applied.
    bounds: Float[Array, "3 2"]
    distance: Float[Array, " 2"] | None  # Near and far.
    measure: Measure
    _axes: str
    _ranged: tuple[bool, ...]  # For each angle, and then for the distance.

    def __init__(
        self,
        yaw: Angle = 0,
        pitch: Angle = 0,
        roll: Angle = 0,
        *,
        degrees: bool = False,
        measure: Measure = "haar",
        distance: Angle | None = None,
    ) -> None:
        angles = [("yaw", yaw), ("pitch", pitch), ("roll", roll)]
        self._define("yxz", angles, degrees, measure, distance)

    @classmethod
    def from_euler(
        cls,
        seq: str,
        angles: Sequence[Angle],
        *,
        degrees: bool = False,
        measure: Measure = "haar",
        distance: Angle | None = None,
    ) -> Self:
        """A domain in any Euler sequence of SciPy's `Rotation.from_euler`.

        Args:
            seq: up to three axes, in lower case for fixed axes and upper case for moving ones.
            angles: for each axis, a fixed angle or a `(low, high)` pair.
            degrees: whether the angles are in degrees rather than radians.
            measure: `"haar"` weights the second angle with |cos|, or with |sin| if the first axis
                is also the last.
            distance: as in `Domain`.
        """
        if not re.fullmatch(r"(?!.*(.)\1)([xyz]{1,3}|[XYZ]{1,3})", str(seq)):
            raise ValueError(
                "seq must be up to three of 'xyz' or of 'XYZ', with no axis twice in a row, "
                f"not {seq!r}"
            )
        if not hasattr(angles, "__len__") or len(angles) != len(seq):
            raise ValueError(f"angles must hold one angle or range for each axis of {seq!r}")
        axes = (seq.lower() + "".join(a for a in "xyz" if a not in seq.lower()))[:3]
        named = [(f"angles[{i}]", angle) for i, angle in enumerate([*angles, 0, 0][:3])]
        order = -1 if seq.isupper() else 1
        domain = object.__new__(cls)
        domain._define(axes[::order], named[::order], degrees, measure, distance)
        return domain

    @classmethod
    def so3(cls, *, distance: Angle | None = None) -> Self:
        """All rotations, under the Haar measure."""
        return cls(
            yaw=(-180, 180), pitch=(-90, 90), roll=(-180, 180), degrees=True, distance=distance
        )

    @property
    @on_tensors_too
    @jit
    def volume(self) -> Float[Array, ""]:
        """∫dω over the angles that are ranges. The paper's E₂ is `n * volume * energy`."""
        low, high = self._limits()
        volume = jnp.prod(jnp.where(np.array(self._ranged[:3]), high - low, 1))
        return volume * self._rule(1, legendre(_EXACT_ORDER))[1].sum()

    @property
    @on_tensors_too
    @jit
    def center(self) -> Float[Array, "3 3"]:
        """The central view: the rotation at the middle of each range."""
        return self._center()

    @property
    @on_tensors_too
    @jit
    def moment(self) -> Float[Array, "3 3"]:
        """X + K, where X is `projection_moment` and K the mean of R₂R₁ᵀ − R₁R₂ᵀ."""
        return self._moment()

    projection_moment = Views.projection_moment

    @on_tensors_too
    def gauss_legendre(self, order: int) -> Views:
        """The product rule with `order` nodes for each angle or distance that is a range.

        A last turn about z, such as roll, never changes the energy and gets one node. A range
        that crosses a kink of the Haar weight gets `order` nodes on each side.
        """
        check_count("order", order, MAX_ORDER)
        if not self._is_weighted(1) or is_traced(self.bounds):
            pieces = MAX_PIECES if self._is_weighted(1) else 1
        else:
            pieces = count_pieces(*(np.asarray(self.bounds, float)[1] - self._phase))
        count = pieces * order ** sum(map(self._has_nodes, range(4)))
        check_count(f"The number of views at order {order}", count, MAX_VIEWS)
        return self._gauss_legendre(int(order), pieces)

    @on_tensors_too
    @releases_inputs
    def monte_carlo(self, key: PRNGKeyArray, num_views: int) -> Views:
        """`num_views` independent draws from the domain's measure."""
        check_key(key)
        check_count("num_views", num_views, MAX_VIEWS)
        return self._monte_carlo(key, int(num_views))

    @on_tensors_too
    @releases_inputs
    @jit
    def from_unit_cube(self, points: Float[Array, "*batch 3"]) -> Float[Array, "*batch 3 3"]:
        """Rotations that follow the domain's measure where `points` are uniform in [0, 1]³."""
        return self._rotations(in_unit_cube(points))

    def _drawn(self, points: Array) -> tuple[Array, Array | None]:
        """The rotations and any nearnesses for points of a cube, whose fourth axis is for those."""
        if self.distance is None:
            return self._rotations(points), None
        low, high = self._nearness()
        return self._rotations(points[..., :3]), high + points[..., 3] * (low - high)

    def _rotations(self, points: Array) -> Array:
        low, high = self._limits()
        places = [points[..., i] if self._ranged[i] else 0.5 for i in range(3)]
        angles = [low[i] + place * (high[i] - low[i]) for i, place in enumerate(places)]
        if self._is_weighted(1):
            shift = self._phase
            angles[1] = cosine_quantile(low[1] - shift, high[1] - shift, points[..., 1]) + shift
        return jnp.broadcast_to(euler_rotation(self._axes, angles), (*points.shape, 3))

    @from_tensors_too
    def _define(
        self, axes: str, angles: list[tuple], degrees: bool, measure: Measure, distance: Any
    ) -> None:
        check_choice("measure", measure, ("haar", "uniform"))
        values = {name: as_array(name, angle) for name, angle in angles}
        if "pitch" in values and not degrees:
            values["pitch"] = _checked_pitch(values["pitch"])
        rows = [_in_radians(name, value, degrees) for name, value in values.items()]
        self.bounds = (jnp if is_traced(rows) else np).stack(rows)
        self.distance, is_range = (None, False) if distance is None else as_distance(distance)
        self._axes, self.measure = axes, measure
        self._ranged = *(value.ndim == 1 for value in values.values()), is_range

    def _nearness(self) -> Any:
        """The least and the most 1/distance, if there is a distance. A reversed range gives NaN."""
        if self.distance is None:
            return None
        near, far = self.distance
        return nearness(namespace(near).where(near <= far, self.distance[::-1], np.nan))

    def _limits(self) -> tuple[Array, Array]:
        """The low and the high angles. Traced ranges cannot raise, so invalid ones give NaN."""
        width = self.bounds[:, 1] - self.bounds[:, 0]
        valid = ((width >= 0) & (width <= _FULL_TURN)) | ~np.array(self._ranged[:3])
        low, high = self.bounds.T * namespace(width).where(valid, 1, np.nan).astype(width.dtype)
        return low, high

    def _towards(self) -> tuple[Array, Array]:
        """About the least and the most that each coordinate of the way to the camera can be."""
        low, high = self._limits()
        steps = [
            np.linspace(0, 1, 9 if self._has_nodes(i) else 1, dtype=low.dtype) for i in range(3)
        ]
        angles = [low[i] + (high[i] - low[i]) * step for i, step in enumerate(np.ix_(*steps))]
        ways = euler_rotation(self._axes, angles)[..., 2, :].reshape(-1, 3)
        return ways.min(axis=0), ways.max(axis=0)

    def _center(self) -> Array:
        low, high = self._limits()
        return euler_rotation(self._axes, list((low + high) / 2))

    def _moment(self) -> Array:
        form: Any = FORM
        for index in reversed(range(3)):  # The angles are independent, so the means nest.
            nodes, weights = self._rule(index, legendre(_EXACT_ORDER))
            form = mean_form(form, euler_rotation(self._axes[index], [nodes]), weights)
        return form

    @property
    def _phase(self) -> float:
        """The Haar weight is |cos(θ − phase)|."""
        return np.pi / 2 if self._axes[0] == self._axes[2] else 0.0

    def _is_weighted(self, index: int) -> bool:
        return index == 1 and self._ranged[1] and self.measure == "haar"

    def _has_nodes(self, index: int) -> bool:
        return self._ranged[index] and (index, self._axes[2]) != (2, "z")

    def _rule(self, index: int, standard: Any, pieces: int = MAX_PIECES) -> tuple[Array, Array]:
        """The nodes and weights of one angle or, after those, of the nearness."""
        low, high = self._nearness() if index == 3 else (limit[index] for limit in self._limits())
        if not self._is_weighted(index):
            return flat_rule(low, high, standard if self._has_nodes(index) else legendre(1))
        nodes, weights = cosine_rule(low - self._phase, high - self._phase, standard, pieces)
        return nodes + self._phase, weights

    @jit
    def _gauss_legendre(self, order: int, pieces: int) -> Views:
        rules = [self._rule(index, legendre(order), pieces) for index in range(self._num_axes)]
        nodes, weights = zip(*rules, strict=True)
        grid = [axis.ravel() for axis in jnp.meshgrid(*nodes, indexing="ij")]
        rotations, masses = euler_rotation(self._axes, grid[:3]), reduce(jnp.outer, weights).ravel()
        distances = None if self.distance is None else _distances(grid[3])
        return Views(rotations, shares(masses), self.center, distances)

    @jit
    def _monte_carlo(self, key: PRNGKeyArray, num_views: int) -> Views:
        points = jax.random.uniform(key, (num_views, self._num_axes), self.bounds.dtype)
        rotations, near = self._drawn(points)
        return Views(rotations, None, self.center, None if near is None else _distances(near))

    @property
    def _num_axes(self) -> int:
        return 3 if self.distance is None else 4

    def __repr__(self) -> str:
        options = f"measure={self.measure!r}"
        if is_traced(self) or tensors_in(self) or np.shape(self.bounds) != (3, 2):
            options += "" if self.distance is None else f", distance={self.distance}"
            return f"Domain({self._axes!r}, bounds={self.bounds}, {options})"
        rows = np.degrees(np.asarray(self.bounds, float)).round(4).tolist()
        rows += [] if self.distance is None else [np.asarray(self.distance).tolist()]
        values = [tuple(row) if r else row[0] for row, r in zip(rows, self._ranged, strict=False)]
        options += "".join(f", distance={value}" for value in values[3:])
        return f"Domain.from_euler({self._axes!r}, {values[:3]}, degrees=True, {options})"

    def tree_flatten(self) -> tuple[tuple, tuple]:
        # JAX remembers the type that it gave a NumPy array, and trips if x64 has changed since.
        leaves = (
            a.view() if isinstance(a, np.ndarray) else a for a in (self.bounds, self.distance)
        )
        return tuple(leaves), (self._axes, self._ranged, self.measure)

    @classmethod
    def tree_unflatten(cls, static: tuple, leaves: tuple) -> Self:
        domain = object.__new__(cls)
        domain.bounds, domain.distance = leaves
        domain._axes, domain._ranged, domain.measure = static
        return domain


def _distances(nearness: Array) -> Array:
    """The inverse, with a derivative of zero at infinity."""
    return jnp.where(nearness == 0, jnp.inf, 1 / jnp.where(nearness == 0, 1, nearness))


def _checked_pitch(pitch: Any) -> Any:
    """A pitch in radians. One that goes over the top of the head was likely meant as degrees."""
    is_upright = abs(pitch) <= 1.001 * np.pi / 2
    if is_traced(pitch):
        return jnp.where(is_upright, pitch, jnp.nan)
    _in_radians("pitch", pitch, degrees=False)
    if not is_upright.all():
        raise ValueError(
            f"pitch={np.asarray(pitch).tolist()} is beyond ±90° in radians. If these are degrees, "
            "pass degrees=True. A pitch that really goes that far must be given in degrees too"
        )
    return pitch


def _in_radians(name: str, angle: Any, degrees: bool) -> Any:
    if angle.shape not in ((), (2,)):
        raise ValueError(f"{name} must be a number or a (low, high) pair, not shape {angle.shape}")
    scale = np.pi / 180 if degrees else 1.0
    if is_traced(angle):
        return jnp.broadcast_to(angle * scale, (2,))
    low, high = pair = np.broadcast_to(np.asarray(angle, float), (2,))
    shown = phrased(f"{name}={low:g}", f"--{name} {low:g}")
    if angle.ndim:
        shown = phrased(f"{name}=({low:g}, {high:g})", f"--{name} {low:g} {high:g}")
    if not np.isfinite(pair).all():
        raise ValueError(f"{shown} is not finite")
    if low > high:
        raise ValueError(f"{shown} is reversed: give {phrased('(low, high)', 'LOW HIGH')}")
    if (high - low) * scale > _FULL_TURN:
        advice = "" if degrees else " in radians. If these are degrees, pass degrees=True"
        raise ValueError(f"{shown} is wider than a full turn{advice}")
    if not degrees and abs(pair).min() > _FULL_TURN:
        raise ValueError(
            f"{shown} is beyond a full turn in radians. For degrees, pass degrees=True"
        )
    return pair * scale


def check_domain(domain: Any) -> None:
    if not isinstance(domain, Domain | Views):
        raise ValueError(
            f"domain must be a cpax.Domain or cpax.Views, not {type(domain).__name__}. "
            "For an array of rotations, pass cpax.Views(rotations)"
        )
    refuse_tensors("domain", domain)
    if (domain.bounds if isinstance(domain, Domain) else domain.center).ndim != 2:
        raise ValueError("domain is a stack of several: map over it with jax.vmap")


def has_distance(domain: Any) -> bool:
    return getattr(domain, "distance", getattr(domain, "distances", None)) is not None
