"""Launching the Triton kernels from JAX: their tiling, and the check that they work."""

import functools
import importlib.util
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
from jaxtyping import Array, Float

from . import reductions

# Each program is one warp. This many fill the 132 multiprocessors of an H100 about three times.
_TARGET_PROGRAMS = 8_448
# A thread adds its terms in order, so the upper bound limits the rounding error. The lower bound
# keeps the partial sums small relative to the input.
_MIN_TERMS, _MAX_TERMS = 16, 1_024
_MAX_GRID_HEIGHT = 65_535


def contract_points(points: Array, origins: Array, vectors: Array) -> Float[Array, "d k n"]:
    """`reductions.contract_points` as one kernel, and the sum over its splits."""
    num_shapes, num_points, dim = points.shape
    # A warp reads 32 adjacent points of a mesh, or 8 points of each of 4 short shapes.
    num_tiles, tile_shapes, tile_points = (4, 1, 32) if num_points > 256 else (2, 4, 8)
    num_blocks = _ceil_divide(num_shapes, num_tiles * tile_shapes)
    points_per_split = tile_points * _choose_split_size(
        _ceil_divide(num_points, tile_points), num_blocks
    )
    num_splits = _ceil_divide(num_points, points_per_split)
    partial_sums = _launch_kernel(
        "contract_points_kernel",
        (points, origins, vectors, num_shapes, num_points, points_per_split),
        output_shape=(num_splits, dim, len(vectors), num_shapes),
        grid=(num_blocks, num_splits),
        DIM=dim,
        NUM_VECTORS=len(vectors),
        NUM_TILES=num_tiles,
        TILE_SHAPES=tile_shapes,
        TILE_POINTS=tile_points,
    )
    return partial_sums.sum(0)


def contract_shapes(
    points: Array,
    origins: Array,
    coefficients: Array,
    weights: Array | None = None,
    metric: Array | None = None,
) -> Float[Array, "rows points"]:
    """`reductions.contract_shapes` as one kernel. `weights` and `metric` add its moment rows."""
    (num_shapes, num_points, dim), num_vectors = points.shape, coefficients.shape[1]
    block_points = 128
    num_blocks = _ceil_divide(num_points, block_points)
    shapes_per_split = _choose_split_size(num_shapes, num_blocks)
    num_splits = _ceil_divide(num_shapes, shapes_per_split)
    with_moments = weights is not None
    partial_sums = _launch_kernel(
        "contract_shapes_kernel",
        (points, origins, coefficients, weights, metric, num_shapes, num_points, shapes_per_split),
        output_shape=(num_splits, num_vectors + with_moments * (dim + 1), num_points),
        grid=(num_splits * num_blocks,),
        DIM=dim,
        NUM_VECTORS=num_vectors,
        WITH_MOMENTS=with_moments,
        BLOCK_POINTS=block_points,
        UNROLL=2,
    )
    return partial_sums.sum(0)


def contract_shapes_with_moments(
    points: Array,
    origins: Array,
    coefficients: Array,
    shape_weights: Array,
    point_weights: Array,
    metric: Array,
) -> tuple[Float[Array, "rows points"], Float[Array, ""]]:
    rows = contract_shapes(points, origins, coefficients, shape_weights, metric)
    return rows[:-1], (rows[-1] * point_weights).sum()


def _choose_split_size(num_terms: int, num_blocks: int) -> int:
    """The number of terms of a sum that one program adds, given `num_blocks` such sums."""
    size = _ceil_divide(num_terms, _ceil_divide(_TARGET_PROGRAMS, num_blocks))
    return max(min(size, _MAX_TERMS), _MIN_TERMS, _ceil_divide(num_terms, _MAX_GRID_HEIGHT))


def _ceil_divide(numerator: int, denominator: int) -> int:
    return -(-numerator // denominator)


def _launch_kernel(
    name: str,
    arguments: tuple[Array | int | None, ...],
    output_shape: tuple[int, ...],
    grid: tuple[int, ...],
    **constants: int,
) -> Array:
    import jax_triton

    from . import triton_kernels

    return jax_triton.triton_call(
        *arguments,
        kernel=getattr(triton_kernels, name),
        name=name,
        out_type=jax.ShapeDtypeStruct(output_shape, np.float32),
        grid=grid,
        num_warps=1,
        # By default Triton emits the newest PTX, which JAX's ptxas may refuse. 8.8 is CUDA 12.9's.
        backend_options={"enable_fp_fusion": True, "ptx_version": 88},
        **constants,
    )


@functools.cache
def is_available() -> bool:
    """Whether jax-triton is installed, and the kernels agree with XLA on a small input."""
    if importlib.util.find_spec("jax_triton") is None:
        return False
    try:
        # The caller is lowering a program. A new thread has none of its trace or mesh context.
        with ThreadPoolExecutor(1) as executor:
            executor.submit(_compare_with_xla).result()
    except Exception as error:  # Triton, ptxas and the driver each raise their own types.
        warnings.warn(
            f"cpax's Triton kernels failed their check, so the slower XLA kernels are used. "
            f"Check that the versions of jax, jax-triton and triton match. "
            f"{type(error).__name__}: {str(error).strip()[:500]}",
            RuntimeWarning,
            stacklevel=1,
        )
        return False
    return True


def _compare_with_xla() -> None:
    """Raise if either tiling of a kernel fails or differs. Fits reuse the compiled kernels."""
    rng, num_shapes = np.random.default_rng(0), 19

    def sample_normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, np.float32)

    points, origins = sample_normal(num_shapes, 301, 3), sample_normal(3, num_shapes)
    vectors, coefficients = sample_normal(5, 301), sample_normal(3, 4, num_shapes)
    # With positive terms, the sum of squares does not cancel.
    moment_arguments = abs(origins[0]), abs(vectors[0]), np.float32(np.eye(3) + 0.1)
    calls: list[tuple[Callable, tuple]] = [
        (contract_points, (points, origins, vectors)),
        (contract_points, (points[:, :69], origins, vectors[:, :69])),
        (contract_shapes, (points, origins, coefficients[:, :2])),
        (contract_shapes_with_moments, (points, origins, coefficients, *moment_arguments)),
    ]

    @jax.jit
    def run_both(arguments: list) -> tuple[list, list]:
        pairs = [(kernel, arrays) for (kernel, _), arrays in zip(calls, arguments, strict=True)]
        actual = [kernel(*arrays) for kernel, arrays in pairs]
        expected = [getattr(reductions, kernel.__name__)(*arrays) for kernel, arrays in pairs]
        return jax.tree.leaves(actual), jax.tree.leaves(expected)

    results = run_both(jax.device_put([arrays for _, arrays in calls], _get_device()))
    for actual, expected in zip(*jax.device_get(results), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=0, atol=1e-5 * abs(expected).max())


def _get_device() -> jax.Device:
    return jax.local_devices(backend="cuda")[0]
