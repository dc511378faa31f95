"""How long a fresh process waits for its first answer, and how one fares over many sizes."""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import cpax

from . import baselines
from .commands import private_memory
from .common import DOMAIN, duration, faces, shape_distance, table

UNIT = "import jax, numpy; jax.jit(jax.numpy.sum)(numpy.ones(9, 'f')).block_until_ready()"
CALLS = """
import json, sys, time, numpy, cpax
shapes, call = numpy.load("landmarks.npy"), getattr(cpax, sys.argv[1])
domain = cpax.Domain(yaw=(-60, 60), pitch=(-20, 20), degrees=True)
options, times = {"num_modes": 20} if call is cpax.fit_model else {}, []
for count in [90, *numpy.random.default_rng(0).integers(10, 500, 30 * (not options))]:
    start = time.perf_counter()
    call(shapes[:count], domain, **options)
    times.append(time.perf_counter() - start)
print(json.dumps(times))
"""


def once(folder):
    """The seconds of each case, each in a process of its own."""

    def process(*arguments):
        start = time.perf_counter()
        output = subprocess.check_output([sys.executable, *arguments], cwd=folder)
        return time.perf_counter() - start, output

    fits, models = (json.loads(process("-c", CALLS, name)[1]) for name in ("fit", "fit_model"))
    command = "fit landmarks.npy --modes 15"
    return {
        "the unit: a process that imports JAX and compiles one sum": process("-c", UNIT)[0],
        "first `fit`, 90 × 68": fits[0],
        "first `fit_model`, 90 × 68, 20 modes": models[0],
        "each of 30 further counts from 10 to 500, on average": np.mean(fits[1:]),
        f"`cpax {command}`, 2,000 faces": process("-m", "cpax", *command.split())[0],
        "`cpax demo`": process("-m", "cpax", "demo")[0],
    }


def endurance(num_sets):
    """The state of this process after each quarter of that many sets, no two of one size."""
    meshes, rng, states, error = faces(100, 90 + num_sets), np.random.default_rng(0), [], 0
    start, maps, moment = time.perf_counter(), Path("/proc/self/maps"), DOMAIN.projection_moment
    for index in range(num_sets):
        shapes = meshes[: rng.integers(1, 100), : 80 + index]
        mean = cpax.fit(shapes, DOMAIN).mean
        if index % 25 == 0:
            error = max(error, shape_distance(mean, baselines.exact_cpa(shapes, moment)[0]))
        if (index + 1) % (num_sets // 4) == 0:
            state = {"sets": index + 1, "seconds": time.perf_counter() - start, "error": error}
            count = len(maps.read_text().splitlines()) if maps.exists() else 0
            states.append(state | {"maps": count, "bytes": private_memory(os.getpid())})
    return states


def main():
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "landmarks.npy"), faces(2_000, 68))
        runs = [once(folder) for _ in range(5)]
    medians = np.median([list(run.values()) for run in runs], axis=0)
    row = table("The first answer, from NumPy", "Case", "Time", "Units")
    for name, seconds in zip(runs[0], medians, strict=True):
        row(name, duration(seconds), f"{seconds / medians[0]:.2f}")

    row = table("Sets of different sizes", "Sets", "Time", "Memory maps", "Private memory", "Error")
    for state in endurance(1_000):
        costs = duration(state["seconds"]), f"{state['maps']:,}", f"{state['bytes'] / 1e6:.0f} MB"
        row(f"{state['sets']:,}", *costs, f"{state['error']:.0e}")
