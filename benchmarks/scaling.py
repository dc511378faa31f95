"""Sets in host memory and on disk, and how time grows with size. It needs 10 GB of disk."""

import json
import tempfile
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import cpax

from . import commands
from .common import DOMAIN, LARGE, distance, duration, faces, read, seconds, size, table


def from_the_host():
    row = table("fit of a NumPy array", "Shapes × points", "Type", "Warm", "Reads", "Error")
    for shape in LARGE:
        host = faces(*shape)
        shapes = jnp.asarray(host)
        for array in (host, np.float64(host)):
            unit, warm = seconds(lambda x=shapes: read(x), lambda x=array: cpax.fit(x, DOMAIN))
            error = distance(cpax.fit(array, DOMAIN).mean, cpax.fit(shapes, DOMAIN).mean)
            row(size(shape), array.dtype, duration(warm), f"{warm / unit:.1f}", f"{error:.0e}")


def growth():
    row = table("Ten times the size, from NumPy", "From", "To", "Times the time")
    for pair in [
        ((50_000, 68), (500_000, 68)),
        ((1_000, 5_023), (10_000, 5_023)),
        ((2_000, 2_671), (2_000, 26_710)),
    ]:
        small, large = seconds(*(lambda x=faces(*s): cpax.fit(x, DOMAIN) for s in pair))  # noqa: B008
        row(*map(size, pair), f"{large / small:.1f}")


def from_disk(batches=16, batch=(2_000, 26_719)):
    shape = (batches * batch[0], batch[1], 3)
    row = table(f"{size(shape)} on disk", "cpax", "Time", "Peak private memory", "Steps", "Energy")
    with tempfile.TemporaryDirectory() as folder:
        stack = np.lib.format.open_memmap(Path(folder, "stack.npy"), "w+", np.float32, shape)
        for seed, rows in enumerate(np.split(stack, batches)):
            rows[:] = faces(*batch, seed=seed)
        stack.flush()
        for command in ("fit stack.npy --no-align", "fit stack.npy"):
            elapsed, peak, output = commands.run(f"{command} --json", folder)
            facts = json.loads(output)
            costs = duration(elapsed), f"{peak / 1e6:.0f} MB", facts["num_steps"]
            row(f"`{command}`", *costs, f"{facts['energy']:.6g}")


def main():
    from_the_host()
    growth()
    from_disk()
