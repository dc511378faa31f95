"""Bringing a set of shapes into one pose."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Float

from .._base import checks, host
from .._base.centering import centered
from .._base.programs import jit, trimmed
from .._base.staging import is_traced
from .._base.summation import sums
from .._geometry.align import filled_from, moves_onto
from .._geometry.families import FAMILIES
from .._geometry.majority import Majority
from .._sources.shards import gathered
from .._sources.source import Rows
from .fit import fit_inputs
from .inputs import Inputs

_RIGID = FAMILIES["rigid"]
# The majority is found on a sample of about this many points, in as many shapes as these allow.
_VOTING_POINTS, _VOTERS = 2**17, (32, 512)
# Among incomplete shapes the others keep this weight, since they may alone have some point.
_LEAST_SAY = 1e-12


@host.releases_inputs
def align_shapes(
    shapes: Float[ArrayLike, "n points d"],
    *,
    point_weights: Float[ArrayLike, "*#n points"] | None = None,
    shape_weights: Float[ArrayLike, " n"] | None = None,
) -> Float[Array, "n points d"]:
    """The shapes, each moved rigidly onto their common mean, in 2D or 3D.

    That mean has the average pose and place of the majority. Shapes that lie quite differently, or
    are far larger, are moved onto it but have no say in it. Scans in scattered poses should go
    through this before `fit`, since their poses would otherwise widen the domain.

    With `point_weights` of shape `(n, points)`, a missing point may be NaN, and then stays so.

    Example:
        >>> face = cpax.synthetic_faces(1).points[0]
        >>> pair = cpax.align_shapes([face, face[:, [1, 0, 2]] * [-1, 1, 1] + 9])
        >>> bool(abs(pair[0] - pair[1]).max() < 1e-4)
        True
    """
    points = checks.as_array("shapes", shapes)
    given = Inputs.checked(points, shape_weights, point_weights, dims=(2, 3))
    checks.check_weights(shape_weights=given.shape_weights)
    anchors = host.far_anchors(given.points, given.dtype, given.point_weights)
    near = dataclasses.replace(given, points=host.rounded(given.points, given.dtype, anchors))
    inputs = near.padded()
    inputs = dataclasses.replace(inputs, points=jax.device_put(inputs.points))
    rough = _rigid_mean(inputs) if inputs.is_incomplete else None
    inputs = dataclasses.replace(inputs, shape_weights=_weights_of_majority(inputs, rough))
    (moved,) = trimmed([_in_average_place(inputs, _rigid_mean(inputs))], [given.points.shape])
    if anchors is not None:
        xp: Any = jnp if is_traced(moved) else np
        weights = xp.asarray(inputs.shape_weights)[: len(anchors)]
        moved = xp.asarray(moved) + xp.average(anchors, axis=0, weights=weights)
    return moved if points.ndim == 3 else moved[0]


@jit
def _weights_of_majority(inputs: Inputs, mean: Array | None) -> Array:
    """Incomplete shapes are filled in from a mean, so that their poses compare."""
    (count, length, _), dtype = inputs.points.shape, checks.float_type(inputs.points)
    shares = checks.shares_of(inputs.shape_weights, count, dtype)
    point_shares = checks.shares_of(inputs.shared_weights, length, dtype)
    points, fixed, point_shares = lax.stop_gradient(
        (inputs.points.astype(dtype), shares, point_shares)
    )
    if mean is not None:
        points = filled_from(lax.stop_gradient(mean), points, (inputs.point_weights > 0) * 1.0)
    voters = int(np.clip(_VOTING_POINTS // length, *_VOTERS))
    chosen, votes = Rows(gathered(fixed)).sample(-(-count // voters))
    sample = centered(gathered(points)[chosen], point_shares)
    majority = Majority.of(sample, votes.shares, point_shares)
    others = _LEAST_SAY if inputs.is_incomplete else 0
    return shares * jnp.where(majority.includes(points, point_shares), 1, others)


def _rigid_mean(inputs: Inputs) -> Array:
    return fit_inputs(inputs, None, "rigid").mean


@jit
def _in_average_place(inputs: Inputs, mean: Array) -> Array:
    moves = moves_onto(mean, inputs.points, inputs.point_weights, _RIGID)
    # The mean is at the origin, so that is where each shape's centroid goes.
    shares = checks.shares_of(inputs.shape_weights, len(inputs.points), mean.dtype)
    place = jnp.stack(sums(list(shares * moves.inverse().translation.T)))
    moves = moves._replace(translation=moves.translation + place)
    if not inputs.is_incomplete:
        return moves.apply(inputs.points)
    # A NaN must not reach the gradient of its shape's move.
    is_finite = jnp.isfinite(inputs.points).all(axis=-1, keepdims=True)
    return jnp.where(is_finite, moves.apply(jnp.where(is_finite, inputs.points, 0)), jnp.nan)


def aligned_on_reading(shapes: Any, point_weights: Any, is_majority: np.ndarray) -> Any:
    """`align_shapes` about the origin, for sets that may be larger than memory.

    The result goes to `fit`, `fit_model` and `energy`. A large set is turned as it is read.
    """
    say = np.maximum(is_majority, _LEAST_SAY * (np.ndim(point_weights) == 2))
    inputs = Inputs.checked(shapes, say, point_weights, dims=(2, 3))
    return inputs.mapped(_moved, _rigid_mean(inputs)).points


def _moved(points: Array, weights: Array | None, mean: Array) -> Array:
    return moves_onto(mean, points, weights, _RIGID).apply(points)
