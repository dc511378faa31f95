"""Spreading a set over devices and machines."""

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P
from jaxtyping import Array, ArrayLike, Float

from .._base import checks, host
from .._sources.stacks import take


@host.releases_inputs
def shard_shapes(
    shapes: Float[ArrayLike, "n points d"],
    shape_weights: Float[ArrayLike, " n"] | None = None,
    *,
    point_weights: Float[ArrayLike, "n points"] | None = None,
    mesh: Mesh | None = None,
) -> tuple[Array, ...]:
    """Spread shapes evenly over devices. Pass both results on, as `shapes` and `shape_weights`.

    Copies of the last shape, with weight 0, fill up the count. Under `jax.distributed` every
    process passes its own share of the set, and the shares may differ in size.

    Args:
        shapes: `(n, points, 2 or 3)`. If JAX will round float64 shapes that lie far from the
            origin, each is first moved to it, which changes no fit.
        shape_weights: `(n,)`, equal by default.
        point_weights: `(n, points)`, for incomplete shapes. They come back as a third result.
        mesh: the devices, by default all of them. The shapes are split over all of its axes.

    Example:
        >>> shapes, weights = cpax.shard_shapes(cpax.synthetic_faces(101).points)
        >>> cpax.fit(shapes, cpax.Domain(yaw=(-1, 1)), shape_weights=weights).mean.shape
        (68, 2)
    """
    points = checks.as_shapes(shapes, dims=(2, 3), lazily=True)
    count, dtype = points.shape[0], checks.float_type(points)
    weights = checks.as_vector("shape_weights", shape_weights, count)
    weights = np.ones(count) if weights is None else np.asarray(weights)
    own = checks.as_point_weights(point_weights, *points.shape[:2])
    own = None if own is None else np.broadcast_to(own, points.shape[:2])
    mesh = Mesh(jax.devices(), ("shapes",)) if mesh is None else mesh
    sharding = NamedSharding(mesh, P(mesh.axis_names))
    devices = [
        device for device in mesh.devices.flat if device.process_index == jax.process_index()
    ]
    rows = _largest(-(-count // len(devices)), mesh)

    def piece(place: int) -> list[Array]:
        index = np.arange(place * rows, (place + 1) * rows)
        inside = np.minimum(index, count - 1)
        its_own = None if own is None else own[inside].astype(dtype)
        shapes = host.narrowed(take(points, inside), dtype, its_own)
        arrays = shapes, (weights[inside] * (index < count)).astype(dtype), its_own
        return jax.device_put([array for array in arrays if array is not None], devices[place])

    return tuple(
        jax.make_array_from_single_device_arrays((rows * mesh.size, *p[0].shape[1:]), sharding, p)
        for p in map(list, zip(*map(piece, range(len(devices))), strict=True))
    )


def _largest(value: int, mesh: Mesh) -> int:
    """The largest of the values that the mesh's processes pass."""
    if not mesh.is_multi_process:
        return value
    from jax.experimental.multihost_utils import process_allgather

    return int(process_allgather(np.int32(value)).max())
