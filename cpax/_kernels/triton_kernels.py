"""The two contractions of `fused` as Triton kernels. Importing this module imports Triton.

Both read float32 shapes `(num_shapes, num_points, DIM)` once, in place, and subtract each shape's
origin in registers. All offsets are 64-bit, since an input may have over 2³¹ elements. Indices
past the end are clamped for loads and masked for stores.
"""

import triton
import triton.language as tl


@triton.jit
def contract_points_kernel(
    points: tl.tensor,
    origins: tl.tensor,
    vectors: tl.tensor,
    num_shapes: tl.tensor,
    num_points: tl.tensor,
    points_per_split: tl.tensor,
    output: tl.tensor,
    DIM: tl.constexpr,
    NUM_VECTORS: tl.constexpr,
    NUM_TILES: tl.constexpr,
    TILE_SHAPES: tl.constexpr,
    TILE_POINTS: tl.constexpr,
) -> None:
    """output[split, a, c, i] = Σⱼ (points[i, j, a] − origins[a, i]) vectors[c, j].

    The grid is (blocks of shapes, splits of the points). The `NUM_TILES` tiles of a block share
    each load of the vectors.
    """
    NUM_ROWS: tl.constexpr = DIM * NUM_VECTORS
    num_shapes, num_points = tl.cast(num_shapes, tl.int64), tl.cast(num_points, tl.int64)
    first_shape = tl.program_id(0).to(tl.int64) * (NUM_TILES * TILE_SHAPES)
    split = tl.program_id(1).to(tl.int64)
    # Tiles are flat, so that adjacent threads read adjacent points. The thread order of a 2D tile
    # with strided loads differs between versions of Triton.
    lane = tl.arange(0, TILE_SHAPES * TILE_POINTS)
    shape_addresses, tile_origins = (), ()
    for tile in tl.static_range(NUM_TILES):
        index = tl.minimum(first_shape + tile * TILE_SHAPES + lane // TILE_POINTS, num_shapes - 1)
        shape_addresses += (points + index * num_points * DIM,)
        for a in tl.static_range(DIM):
            tile_origins += (tl.load(origins + a * num_shapes + index),)

    sums = (tl.zeros(lane.shape, tl.float32),) * (NUM_TILES * NUM_ROWS)
    first = split * points_per_split
    end = tl.minimum(first + points_per_split, num_points)
    for start in range(first, end, TILE_POINTS):
        is_valid = start + lane % TILE_POINTS < end
        point_index = tl.minimum(start + lane % TILE_POINTS, end - 1)
        entries = ()
        for c in tl.static_range(NUM_VECTORS):
            entries += (tl.load(vectors + c * num_points + point_index, is_valid, 0.0),)
        updated = ()
        for tile in tl.static_range(NUM_TILES):
            for a in tl.static_range(DIM):
                offset = tl.load(shape_addresses[tile] + point_index * DIM + a)
                offset -= tile_origins[tile * DIM + a]
                for c in tl.static_range(NUM_VECTORS):
                    updated += (sums[tile * NUM_ROWS + a * NUM_VECTORS + c] + offset * entries[c],)
        sums = updated

    for tile in tl.static_range(NUM_TILES):
        shape_index = first_shape + tile * TILE_SHAPES + lane // TILE_POINTS
        is_stored = (shape_index < num_shapes) & (lane % TILE_POINTS == 0)
        for row in tl.static_range(NUM_ROWS):
            terms = tl.reshape(sums[tile * NUM_ROWS + row], (TILE_SHAPES, TILE_POINTS))
            # Storing in the tile's own layout avoids a transfer through shared memory.
            totals = tl.broadcast_to(tl.sum(terms, 1, keep_dims=True), terms.shape)
            address = output + (split * NUM_ROWS + row) * num_shapes + shape_index
            tl.store(address, tl.reshape(totals, lane.shape), is_stored)


@triton.jit
def contract_shapes_kernel(
    points: tl.tensor,
    origins: tl.tensor,
    coefficients: tl.tensor,
    weights: tl.tensor,
    metric: tl.tensor,
    num_shapes: tl.tensor,
    num_points: tl.tensor,
    shapes_per_split: tl.tensor,
    output: tl.tensor,
    DIM: tl.constexpr,
    NUM_VECTORS: tl.constexpr,
    WITH_MOMENTS: tl.constexpr,
    BLOCK_POINTS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """output[split, c, j] = Σᵢ Σₐ rᵢⱼₐ coefficients[a, c, i], for rᵢⱼ = points[i, j] − origin i.

    `WITH_MOMENTS` appends DIM rows of Σᵢ weights[i] rᵢⱼ and one of Σᵢ weights[i] rᵢⱼᵀ metric rᵢⱼ.
    The grid is one-dimensional: the blocks of points of each split of the shapes.
    """
    NUM_ROWS: tl.constexpr = NUM_VECTORS + WITH_MOMENTS * (DIM + 1)
    num_shapes, num_points = tl.cast(num_shapes, tl.int64), tl.cast(num_points, tl.int64)
    num_blocks = tl.cdiv(num_points, BLOCK_POINTS)
    split, block = tl.program_id(0) // num_blocks, tl.program_id(0) % num_blocks
    point_index = block * BLOCK_POINTS + tl.arange(0, BLOCK_POINTS)
    first_shape = points + tl.minimum(point_index, num_points - 1) * DIM
    metric_entries = ()
    for entry in tl.static_range(WITH_MOMENTS * DIM * DIM):
        metric_entries += (tl.load(metric + entry),)

    sums = (tl.zeros((BLOCK_POINTS,), tl.float32),) * NUM_ROWS
    first = split * shapes_per_split
    end = tl.minimum(first + shapes_per_split, num_shapes)
    for i in tl.range(first, end, loop_unroll_factor=UNROLL):
        offsets = ()
        for a in tl.static_range(DIM):
            coordinate = tl.load(first_shape + (i * num_points * DIM + a))
            offsets += (coordinate - tl.load(origins + a * num_shapes + i),)
        updated = ()
        for c in tl.static_range(NUM_VECTORS):
            total = sums[c]
            for a in tl.static_range(DIM):
                total += offsets[a] * tl.load(coefficients + (a * NUM_VECTORS + c) * num_shapes + i)
            updated += (total,)
        if WITH_MOMENTS:
            weight, squares = tl.load(weights + i), tl.zeros((BLOCK_POINTS,), tl.float32)
            for a in tl.static_range(DIM):
                updated += (sums[NUM_VECTORS + a] + weight * offsets[a],)
                for b in tl.static_range(DIM):
                    squares += metric_entries[a * DIM + b] * offsets[a] * offsets[b]
            updated += (sums[NUM_ROWS - 1] + weight * squares,)
        sums = updated

    for row in tl.static_range(NUM_ROWS):
        address = output + (split * NUM_ROWS + row) * num_points + point_index
        tl.store(address, sums[row], point_index < num_points)
