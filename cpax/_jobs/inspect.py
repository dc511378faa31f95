"""Finding the shapes that would spoil a fit."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float

from .._base.centering import centered_planes
from .._base.devices import get_platform
from .._base.host import releases_inputs
from .._base.masks import unmasked
from .._base.matrices import (
    add_all,
    determinant,
    divide,
    identity_like,
    inner,
    matmul,
    nearest_rotation,
)
from .._base.staging import is_staging, is_traced
from .._base.summation import cross_moments, sums
from .._geometry.align import filled_from
from .._geometry.majority import Majority
from .._inspection import faults, holes
from .._inspection.consensus import Consensus, lengths, normalized, turned_onto
from .._inspection.influence import influence
from .._inspection.placeholders import Placeholders, detect_placeholders
from .._sources.source import OnDevice
from .._sources.stacks import take
from .explaining import check_links
from .inputs import Inputs

# A sample holds about this many points, in no fewer and no more shapes than these.
_SAMPLE_POINTS, _SAMPLE_SHAPES = 2**16, (24, 200)
# A shape is turned beyond this angle, and beyond this many times the median turn.
_LEAST_TURN, _TIMES_MEDIAN = np.radians(25), 3
# Relative to the largest weight. It replaces 0 where that would mark a point as missing.
_NEGLIGIBLE_WEIGHT = 1e-9


class Inspection(NamedTuple):
    """How each shape compares with the consensus of its set. All are NumPy arrays.

    Attributes:
        size: its root-mean-square radius, in the input's units.
        turn: its angle from the pose of the majority, in radians.
        distance: its root-mean-square distance from the consensus, once both are of size 1 and it
            is turned to fit. Two faces are about 0.1 apart.
        worst_point: the point that is furthest out of place.
        fault: what seems wrong with it: `"other units"`, `"mirrored"`, `"collapsed"`,
            `"placeholder"`, `"wild point"`, `"swapped points"`, `"unlike the rest"`, or else `""`.
        swapped_with: the point that `worst_point` seems to be swapped with, or else -1.
        consensus: `(points, d)`, the median shape, centred, at the median size and in that pose.

    Example:
        >>> faces = cpax.synthetic_faces(20).points
        >>> faces[7] *= 10
        >>> str(cpax.inspect_shapes(faces).fault[7])
        'other units'
    """

    size: np.ndarray
    turn: np.ndarray
    distance: np.ndarray
    worst_point: np.ndarray
    fault: np.ndarray
    swapped_with: np.ndarray
    consensus: np.ndarray

    @property
    def is_suspect(self) -> np.ndarray:
        return self.fault != ""

    @property
    def is_turned(self) -> np.ndarray:
        """Whether it is sound, but turned much further than most are. That is no fault."""
        limit = max(_LEAST_TURN, _TIMES_MEDIAN * np.quantile(self.turn, 0.5, method="lower"))
        return (self.turn > limit) & ~self.is_suspect


@releases_inputs
def inspect_shapes(
    shapes: Float[ArrayLike, "n points d"],
    *,
    point_weights: Float[ArrayLike, "*#n points"] | None = None,
) -> Inspection:
    """Measure each shape against a robust consensus, and say what seems wrong with it.

    Most shapes must be sound, and it takes three to tell. A large NumPy array or memory-mapped
    stack is read in chunks: once, or twice if it has placeholders. The call cannot be traced.

    Args:
        shapes: `(n, points, 2 or 3)`.
        point_weights: `(points,)`. They weight the alignment and the distance. Or `(n, points)`,
            where a point of weight 0 is missing and may be NaN. A shape is then judged by the
            points that it has.

    Example:
        >>> faces = cpax.synthetic_faces(20).points
        >>> faces[7] *= 10
        >>> found = cpax.inspect_shapes(faces)
        >>> np.flatnonzero(found.is_suspect), str(found.fault[7])
        (array([7]), 'other units')
    """
    return diagnose_shapes(shapes, point_weights).inspection


class Diagnosis(NamedTuple):
    inspection: Inspection
    # The indices of the wild, swapped or placeholder points of each shape that has any.
    faulty_points: dict[int, np.ndarray]


def diagnose_shapes(
    shapes: ArrayLike, point_weights: ArrayLike | None, template: np.ndarray | None = None
) -> Diagnosis:
    """`inspect_shapes`, with all the faulty points.

    With a complete shape `(points, d)` as `template`, incomplete shapes need not be connected.
    """
    inputs = Inputs.checked(shapes, None, point_weights, dims=(2, 3))
    if is_traced(inputs) or is_staging():
        raise ValueError("inspect_shapes returns text, so call it outside jit, grad and vmap")
    points = np.asarray(inputs.points) if inputs.mesh_axes else inputs.points
    reader = _Reader.of(points, inputs, template)
    sample, confidences = reader.read_sample()
    placeholders = None
    if points.shape[0] > 2:
        placeholders = detect_placeholders(sample, confidences, reader.shares, template)
    if placeholders is None:
        return _diagnose_against(_consensus(reader, sample, confidences), reader)
    return _diagnose_with_placeholders(placeholders, reader)


def _diagnose_with_placeholders(placeholders: Placeholders, reader: "_Reader") -> Diagnosis:
    """Locate the placeholders in a pass of their own, and judge each shape by its other points."""
    inputs = reader.inputs
    mask = np.zeros(inputs.points.shape[:2], bool)
    for rows in _split_rows(np.arange(len(mask)), mask.shape[1]):
        shapes, confidences = reader.read(rows)
        mask[rows] = placeholders.compute_mask(shapes, confidences > 0)
    weights = mask_point_weights(inputs.point_weights, mask)
    inputs = Inputs.checked(reader.points, None, weights, dims=(2, 3))
    masked_reader = _Reader.of(reader.points, inputs, placeholders.template)
    masked_reader = masked_reader._replace(links=reader.links)
    consensus = _consensus(masked_reader, *masked_reader.read_sample())
    inspection, faulty_points = _diagnose_against(consensus, masked_reader)

    masked_rows = np.flatnonzero(mask.any(axis=1))
    for rows in _split_rows(masked_rows, mask.shape[1]):  # These measures include every point.
        inspection.size[rows], inspection.distance[rows] = reader.measure(rows, consensus.points)
    inspection.fault[masked_rows] = faults.PLACEHOLDER if len(masked_rows) > 1 else faults.WILD
    inspection.worst_point[masked_rows] = mask[masked_rows].argmax(axis=1)
    inspection.swapped_with[masked_rows] = -1
    faulty_points |= {row: np.flatnonzero(mask[row]) for row in masked_rows.tolist()}
    return Diagnosis(inspection, faulty_points)


def mask_point_weights(point_weights: ArrayLike | None, mask: np.ndarray) -> np.ndarray:
    """Weights for each shape that are 0 where `mask`, `(n, points)`, is set."""
    if point_weights is None:
        return ~mask
    weights = np.asarray(point_weights)
    if weights.ndim == 1:  # A shared weight of 0 does not mark a missing point.
        weights = np.maximum(weights, _NEGLIGIBLE_WEIGHT * weights.max())
    return weights * ~mask


def _diagnose_against(consensus: Consensus, reader: "_Reader") -> Diagnosis:
    inputs, count, shares = reader.inputs, reader.points.shape[0], reader.shares
    padded = inputs.padded(with_points=False)
    fixed = [array.astype(inputs.dtype) for array in (consensus.points, shares, reader.typical)]
    with np.errstate(over="ignore"):
        measures = padded.source().map(_measured, *fixed)
    sizes, turns, distances, gaps, worst, crowds, volumes = (np.array(m)[:count] for m in measures)
    sizes = sizes.astype(np.float64)
    # A stand-in such as 1e38 overflows that pass, but not NumPy's float64.
    for rows in _split_rows(np.flatnonzero(~np.isfinite(sizes + gaps)), len(shares)):
        sizes[rows], distances[rows] = reader.measure(rows, consensus.points)
        gaps[rows], turns[rows] = np.inf, 0

    fault, partners = np.full(count, "", "U15"), np.full(count, -1)
    is_doubtful = faults.deserves_a_look(consensus, distances, gaps, crowds, volumes)
    faulty_points = {}
    for rows in _split_rows(np.flatnonzero(is_doubtful & (count > 2)), len(shares)):
        doubted = reader.whole(rows, consensus.points)
        fault[rows], worst[rows], partners[rows], masks = faults.diagnosis(consensus, doubted)
        for index in np.flatnonzero(masks.any(axis=1)):
            faulty_points[int(rows[index])] = np.flatnonzero(masks[index])
    fault[(sizes == 0) & sizes.any()] = faults.COLLAPSED
    sound, size = np.flatnonzero((fault == "") & (sizes > 0)), 0.0
    if len(sound):
        fault[sound[faults.in_other_units(sizes[sound], inputs.dim)]] = faults.UNITS
        size = np.median(sizes[sound])
    inspection = Inspection(
        sizes, turns, distances, worst, fault, partners, consensus.points * size
    )
    return Diagnosis(inspection, faulty_points)


def influence_of_suspects(
    points: Any, weights: Any, found: Inspection, template: np.ndarray | None = None
) -> tuple[float, float]:
    """The relative changes that the suspects make in the mean and in the leading variances."""
    sound, suspects = np.flatnonzero(~found.is_suspect), np.flatnonzero(found.is_suspect)
    if not len(sound):
        return np.inf, np.inf
    # The worst goes first, which a sample always takes.
    suspects = suspects[np.argsort(-(found.size * (1 + found.distance))[suspects])]
    reader = _Reader.of(points, Inputs.checked(points, None, weights, dims=(2, 3)), template)
    groups = _sampled(sound, points.shape[1]), _evenly(suspects, points.shape[1])
    others, few = (reader.whole(rows, found.consensus) for rows in groups)
    shape_weights = np.ones(points.shape[0])
    if reader.inputs.is_incomplete:  # A shape of low confidence throughout has little influence.
        shape_weights = np.max(weights, axis=1).astype(float)
    fraction = shape_weights[suspects].sum() / shape_weights.sum()
    return influence(found.consensus, reader.shares, others, few, fraction)


class _Reader(NamedTuple):
    """Reads a few shapes at a time, as finite float64."""

    points: Any
    inputs: Inputs
    typical: np.ndarray  # Each point's weight, where it is present.
    links: np.ndarray  # Shapes that have all the points between them, if any are incomplete.
    template: np.ndarray | None  # An initial consensus, which makes `links` unnecessary.

    @classmethod
    def of(cls, points: Any, inputs: Inputs, template: np.ndarray | None) -> "_Reader":
        inputs.check_weights()
        weights = np.ones(points.shape[1]) if inputs.point_weights is None else inputs.point_weights
        weights, links = np.asarray(weights), np.empty(0, int)
        if inputs.is_incomplete:
            if template is None:
                links = check_links(weights, None, inputs.dim)
            squares = np.einsum("nj,nj->j", weights, weights, dtype=float)
            weights = divide(squares, weights.sum(axis=0, dtype=float))
            weights = np.where(weights > 0, weights, _NEGLIGIBLE_WEIGHT * weights.max())
        return cls(points, inputs, weights.astype(float), links, template)

    @property
    def shares(self) -> np.ndarray:
        return self.typical / self.typical.sum()

    def read(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Those shapes, and how far each point is trusted. A missing one is put on another."""
        # Indexing a JAX array would compile a program for each number of rows.
        is_viewable = isinstance(self.points, jax.Array) and get_platform() == "cpu"
        points = np.asarray(self.points) if is_viewable else self.points
        shapes = np.asarray(unmasked(take(points, rows)), float)
        trust = np.ones(shapes.shape[:2])
        if self.inputs.is_incomplete:
            trust = np.minimum(np.asarray(self.inputs.point_weights)[rows] / self.typical, 1)
            others = shapes[np.arange(len(rows)), trust.argmax(axis=1), None]
            shapes = np.where(trust[..., None] > 0, shapes, others)
        if not np.isfinite(shapes).all():
            self.inputs.explain_failure(None)
        return shapes, trust

    def read_sample(self) -> tuple[np.ndarray, np.ndarray]:
        count, length, _ = self.points.shape
        return self.read(np.union1d(_sampled(np.arange(count), length), self.links))

    def measure(self, rows: np.ndarray, consensus: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The sizes of those shapes and their distances from `consensus`, in float64."""
        shapes, sizes = normalized(self.whole(rows, consensus), self.shares)
        squares = lengths(turned_onto(shapes, consensus, self.shares) - consensus) ** 2
        return sizes, np.sqrt(squares @ self.shares)

    def whole(self, rows: np.ndarray, consensus: np.ndarray) -> np.ndarray:
        shapes, trust = self.read(rows)
        return holes.filled(shapes, trust, consensus) if self.inputs.is_incomplete else shapes


def _consensus(reader: _Reader, sample: np.ndarray, confidences: np.ndarray) -> Consensus:
    if not reader.inputs.is_incomplete:
        return _in_majority_pose(Consensus.of(sample, reader.shares, confidences > 0), sample)
    consensus, imputed = holes.compute_consensus(
        sample, confidences, reader.shares, reader.template
    )
    return _in_majority_pose(consensus, imputed)


def _split_rows(rows: np.ndarray, num_points: int) -> list[np.ndarray]:
    step = max(1, _SAMPLE_POINTS // num_points)
    return [rows[start : start + step] for start in range(0, len(rows), step)]


def _sample_size(num_points: int) -> int:
    return int(np.clip(_SAMPLE_POINTS // num_points, *_SAMPLE_SHAPES))


def _evenly(rows: np.ndarray, num_points: int) -> np.ndarray:
    return rows[:: -(-len(rows) // _sample_size(num_points))]


def _sampled(rows: np.ndarray, num_points: int) -> np.ndarray:
    """Some of those rows: one from each equal run, at a place that follows no pattern."""
    edges = np.linspace(0, len(rows), min(len(rows), _sample_size(num_points)) + 1).astype(int)
    return rows[np.random.default_rng(0).integers(edges[:-1], edges[1:])]


def _in_majority_pose(consensus: Consensus, sample: np.ndarray) -> Consensus:
    shapes, shares = normalized(sample, consensus.shares)[0], consensus.shares
    majority = Majority.of(shapes, np.ones(len(shapes)), shares)
    products = np.einsum("njd,j,jd->n", shapes, shares, majority.typical)
    is_in = majority.admits(1.0 * shapes.any((1, 2)), products)
    return consensus._replace(points=turned_onto(consensus.points, shapes[is_in].sum(0), shares))


def _measured(part: OnDevice, consensus: Array, shares: Array, typical: Array) -> tuple[Array, ...]:
    """Each shape's size, turn and distance, its worst point's distance and index, and the rest
    of what `deserves_a_look` needs.
    """

    def measure(points: Array, weights: Array | None) -> tuple[Array, ...]:
        points, axes, trust = points.astype(shares.dtype), range(points.shape[2]), None
        if weights is not None:
            trust = jnp.minimum(weights.astype(shares.dtype) / typical, 1)
            points = filled_from(consensus, points, trust)
        planes = centered_planes(points, shares)[0]
        sizes = jnp.sqrt(sums([shares * add_all(plane * plane for plane in planes)])[0])
        scales = divide(1.0, sizes)
        cross = cross_moments(planes, list(consensus.T), shares) * scales
        turns = nearest_rotation(cross)
        fitted = [add_all(turns[a, b, :, None] * consensus[:, b] for b in axes) for a in axes]
        squares = add_all((planes[a] * scales[:, None] - fitted[a]) ** 2 for a in axes)
        change = turns - identity_like(turns)
        angles = 2 * jnp.arcsin(jnp.sqrt(jnp.minimum(inner(change, change) / 8, 1)))
        distances = jnp.sqrt(sums([shares * squares])[0])
        if trust is not None:  # What was filled in fits by design, and would dilute the distance.
            distances /= jnp.sqrt(matmul(trust**2, shares))
            squares *= trust > 0
        worst = squares.max(axis=1)
        crowds = jnp.sum(squares > worst[:, None] / 4, axis=1)
        index = jnp.where(squares == worst[:, None], jnp.arange(len(shares)), 0).max(axis=1)
        return sizes, angles, distances, jnp.sqrt(worst), index, crowds, determinant(cross)

    return part.plan.shape_chunks(part.points, len(shares)).map(measure, part.points, part.weights)
