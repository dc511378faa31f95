"""Which route an array of shapes takes. Every threshold is here.

A plan is a static argument of every compiled function that asks it anything. So a route follows
from an array's shape and dtype and from the backend, and all three are in a program's cache key.
"""

import dataclasses
import math
from typing import Any, Literal

import jax

from .._base.checks import float_type
from .._base.devices import get_platform
from .._base.host import NEAR
from .chunks import Chunks

# Matrix kernels fill a 512-bit register with 16 columns, and are twice as slow with 15.
COLUMNS = 16
# The numbers that a pass keeps for each shape.
_PER_SHAPE = 48

Centering = Literal["always", "if far", "by tiles if far"]


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    """The defaults are a CPU's. The methods take anything with the `shape` and `dtype` of a set."""

    # A piece of data that is copied should stay in the cache, yet hide the launch of a kernel.
    chunk_bytes: int = 2**22
    # With fewer shapes than this in a chunk, a product would spend its time on the thin side.
    least_rows: int = 16
    # So small a set costs next to nothing to centre, to pad or to bring to the host.
    small_bytes: int = 2**20
    # What goes from the host to the device at once.
    host_bytes: int = 6 * 2**22
    # What a pass keeps for its shapes outgrows the cache here, and its sums start to drift.
    table_bytes: int = 3 * 2**22
    # Reverse mode keeps those numbers until it is done, or beyond this size computes them again.
    kept_bytes: int = 2**26
    # For a larger shape, the thin side of a product alone outgrows the cache.
    huge_shape_bytes: int = 3 * 2**19
    # A tile of this many shapes spends little of its time on the thin side.
    tile_rows: int = 256
    tile_bytes: int = 2**22
    # Sums over more points than this round more, so their shapes must lie nearer to the origin.
    long_shape: int = 8_192
    # Whether the contractions are those of `fused`, or else the matrix products of `products`.
    fuses_centering: bool = False
    # Up to this size a pass is bound by launch latency, so Triton is not imported or compiled.
    min_triton_bytes: float = 2**22
    # Whether each test of a loop's condition and each LAPACK call synchronises with the host.
    loops_synchronize: bool = False
    # A CPU adds this many bands of squares elementwise. That vectorises, and a reduction does not.
    square_bands: int | None = 8
    # Up to these, the matrix S is formed: the points, and the multiplications that it takes.
    direct_points: int = 96
    direct_multiplications: int = 2**25
    # Up to this many shapes, of at least that many points, are condensed.
    condensed_shapes: int = 8
    condensed_points: int = 10_000
    # Up to this many coordinates, one pass for the whole covariance beats several for a part.
    dense_coordinates: int = 320
    # A start comes from one shape in 16, or fewer if that makes 2,048, of a set of over this size.
    sample_stride: int = 16
    sample_size: int = 2_048
    sampled_bytes: int = 2**21
    # A sample of fewer shapes starts `Spectral` worse than the average of all, which costs a read.
    good_sample: int = 256
    # A product adds its terms in order. Over more views than this, its rounding would show.
    most_views: int = 576
    # A domain's nodes are made in long runs, whose products are faster, and the rest in short ones.
    node_runs: tuple[int, int] = (288, 32)
    # Where every node is projected, a node that is not needed costs more, so the runs are shorter.
    image_run: int = 16
    # Up to this size and this many shapes, a call's time hardly depends on their number.
    free_bytes: int = 2**17
    free_shapes: int = 128

    @staticmethod
    def current() -> "Plan":
        return PLANS.get(get_platform(), PLANS["accelerator"])

    def for_tables(self) -> "Plan":
        """For passes that read and write a table with hundreds of numbers for each point."""
        return dataclasses.replace(self, least_rows=self.tile_rows)

    def with_short_runs(self) -> "Plan":
        """For few nodes or few shapes, where long runs would only add to the compiling."""
        return dataclasses.replace(self, node_runs=(min(self.node_runs),) * 2)

    def chunks(self, count: int, item_bytes: int) -> Chunks:
        return Chunks.up_to(self.chunk_bytes // item_bytes, count)

    def shape_chunks(self, points: Any, work: int = 0) -> Chunks:
        """Chunks of shapes that fit the cache, with room for that many more numbers each."""
        rows = self.chunk_bytes // _shape_bytes(points, work)
        return Chunks.up_to(max(rows, self.least_rows) if rows else 1, points.shape[0])

    def pass_chunks(self, points: Any, is_derivative: bool = False) -> Chunks:
        """The chunks for a pass. Each is a copy, so only very many shapes are split."""
        count, limit = points.shape[0], self.kept_bytes if is_derivative else self.table_bytes
        is_split = count * _PER_SHAPE * points.dtype.itemsize > limit
        return self.shape_chunks(points, _PER_SHAPE) if is_split else Chunks(count, 1, count)

    def weighted_chunks(self, weights: Any) -> Chunks:
        """The chunks for shapes with weights of their own, which every pass copies."""
        count, length = weights.shape
        # Products over a mesh's points are a third faster on half a chunk.
        planes = 8 if length > 1_024 else 4
        points = jax.ShapeDtypeStruct((count, length, planes), "float32")
        return self.shape_chunks(points, _PER_SHAPE)

    def aligned_chunks(self, points: Any, columns: int) -> Chunks:
        """The chunks for a pass that aligns shapes, and multiplies them by that many vectors."""
        rows = self.chunk_bytes // _shape_bytes(points, 2 * columns)
        return Chunks.up_to(min(2 * rows, max(rows, self.tile_rows // 2)) or 1, points.shape[0])

    def centering(self, points: Any) -> Centering:
        size = _bytes(points)
        if size > self.chunk_bytes:
            return "by tiles if far"
        return "always" if size <= self.small_bytes else "if far"

    def near(self, points: Any) -> float:
        """How many sizes from the origin the shapes may lie without being centred."""
        return NEAR / 4 if points.shape[1] > self.long_shape else NEAR

    def always_tiles(self, points: Any) -> bool:
        return _shape_bytes(points) > self.huge_shape_bytes

    def tiles(self, points: Any) -> tuple[Chunks, Chunks]:
        """Chunks of the shapes and chunks of their points."""
        (count, length, dim), room = points.shape, self.tile_bytes // points.dtype.itemsize
        rows = Chunks.up_to(max(self.tile_rows, room // (length * dim)), count)
        return rows, Chunks.up_to(2 * room // ((rows.size + COLUMNS) * dim), length)

    def host_rows(self, points: Any) -> int:
        """How many shapes go to the device at once."""
        return max(self.host_bytes // _shape_bytes(points), self.least_rows)

    def streams(self, points: Any) -> bool:
        return not isinstance(points, jax.Array) and points.shape[0] > self.host_rows(points)

    def solves_directly(self, points: Any) -> bool:
        length = points.shape[1]
        return (
            length <= self.direct_points
            and math.prod(points.shape) * length <= self.direct_multiplications
        )

    def optimizes_less(self, points: Any, work: int) -> bool:
        """Whether a model's passes are so short that XLA's full optimisation gains nothing."""
        return self.solves_directly(points) and _bytes(points, work) <= self.small_bytes // 4

    def condenses(self, points: Any) -> bool:
        return points.shape[0] <= self.condensed_shapes and points.shape[1] >= self.condensed_points

    def stride(self, points: Any, least: int = 1) -> int | None:
        """How many shapes each in a sample of at least `least` stands for, if a sample pays."""
        count = points.shape[0]
        stride = max(min(self.sample_stride, count // 32), count // self.sample_size)
        pays = _bytes(points) > self.sampled_bytes and 4 <= stride <= count // least
        return stride if pays else None

    def padded_size(self, points: Any, work: int = 0) -> tuple[int, int] | None:
        """The shapes and points to round a set up to, so that sets of many sizes share a program.

        The cheaper a set is, the less of a call's time depends on it, and the coarser the steps.
        A shape costs as much as if it had `work` more numbers.
        """
        (count, length, _), size = points.shape, _bytes(points)
        # Beyond the smallest, a set is padded only if it has to be copied to the device anyway.
        if size > self.small_bytes and (size > self.host_bytes or isinstance(points, jax.Array)):
            return None
        steps = (
            16 if size > self.small_bytes else 8 if _bytes(points, work) > self.small_bytes else 2
        )
        # Few points stay as they are: cutting the result back would cost such a fit a fifth.
        if length > self.direct_points:
            length = _round_up(length, max(steps, 4), 1)
        free = min(self.free_bytes // _shape_bytes(points, work), self.free_shapes)
        return _round_up(count, steps, _power_of_two(max(free, 1))), length


_ACCELERATOR = Plan(
    chunk_bytes=2**26,
    host_bytes=6 * 2**26,
    table_bytes=3 * 2**26,
    huge_shape_bytes=3 * 2**23,
    tile_bytes=2**25,  # Room for a tile is set aside even where none is needed.
    square_bands=None,
    node_runs=(576, 128),
    image_run=32,
)
PLANS = {
    "cpu": Plan(),
    "gpu": dataclasses.replace(
        _ACCELERATOR,
        table_bytes=2**32,
        kept_bytes=2**32,
        fuses_centering=True,
        loops_synchronize=True,
    ),
    "accelerator": _ACCELERATOR,
}


def _shape_bytes(points: Any, work: int = 0) -> int:
    return (math.prod(points.shape[1:]) + work) * float_type(points).itemsize


def _bytes(points: Any, work: int = 0) -> int:
    return points.shape[0] * _shape_bytes(points, work)


def _power_of_two(count: int) -> int:
    """The largest that is not above the count."""
    return 2 ** (count.bit_length() - 1)


def _round_up(count: int, steps: int, least_step: int) -> int:
    """To one of that many values between two powers of two."""
    step = max(_power_of_two(count) // steps, least_step)
    return -(-count // step) * step
