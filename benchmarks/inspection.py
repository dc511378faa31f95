"""`inspect_shapes` beside `align_shapes`, on sets in which one shape in 500 is faulty."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import cpax

from .common import duration, faces, once, seconds, size, table

SIZES = [(90, 68), (100_003, 68), (1_201, 6_007), (211, 26_719)]


def main():
    columns = "First call", "Warm", "Times `align_shapes`", "The same from NumPy", "Found", "False"
    row = table("inspect_shapes", "Shapes × points", *columns)
    for count, points in SIZES:
        host, is_bad = faces(count, points), np.arange(count) % 500 == 7
        host[is_bad, 30] = -999
        jax.clear_caches()
        first, found = once(partial(cpax.inspect_shapes, host))
        jobs = [
            partial(function, shapes)
            for shapes in (jnp.asarray(host), host)
            for function in (cpax.inspect_shapes, cpax.align_shapes)
        ]
        times = seconds(*jobs)
        ratios = (f"{ratio:.1f}" for ratio in times[::2] / times[1::2])
        tally = (
            f"{found.is_suspect[is_bad].sum()} of {is_bad.sum()}",
            found.is_suspect[~is_bad].sum(),
        )
        row(size((count, points)), duration(first), duration(times[0]), *ratios, *tally)
