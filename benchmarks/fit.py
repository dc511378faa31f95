"""The headline: warm float32 `fit` with default options, on shapes that are on the device."""

import importlib.util
from functools import partial

import jax
import jax.numpy as jnp

import cpax

from . import baselines
from .common import (
    DOMAIN,
    LARGE,
    distance,
    duration,
    extra_memory,
    faces,
    once,
    read,
    seconds,
    shape_distance,
    size,
    table,
)

UNTUNED = [(300_007, 68), (50_021, 469), (6_000, 7_160), (40, 370_000)]


def measure(row, num_faces, num_points, with_peer):
    host = faces(num_faces, num_points)
    shapes, moment = jnp.asarray(host), DOMAIN.projection_moment
    jax.clear_caches()
    first, solution = once(lambda: cpax.fit(shapes, DOMAIN))
    calls = (partial(cpax.fit, given, DOMAIN) for given in (shapes, host))
    unit, warm, from_numpy = seconds(lambda: read(shapes), *calls, repeats=15)
    memory = extra_memory(cpax.fit, shapes, DOMAIN) / shapes.nbytes
    mean, energy = baselines.exact_cpa(host, moment)
    errors = f"{shape_distance(solution.mean, mean):.0e}, {abs(solution.energy / energy - 1):.0e}"
    against = ""
    if with_peer:
        peer = baselines.cpa_by_gram if num_points < 1_000 else baselines.cpa_by_randomized_svd
        (theirs,) = seconds(lambda: peer(host, moment), repeats=3)
        against = f"{theirs / warm:.1f} (its error {shape_distance(peer(host, moment), mean):.0e})"
    reads = (f"{time / unit:.1f}" for time in (warm, from_numpy))
    costs = duration(warm), *reads, f"{memory:.0%}", duration(first)
    row(size((num_faces, num_points)), *costs, errors, against)


def by_quadrature():
    """The calls whose cost grows with the nodes of a rule."""
    row = table(
        "Rigid fits and models", "Call", "Shapes × points", "Warm", "Reads", "First call", "Error"
    )
    jobs = {
        "rigid `fit`": lambda x: cpax.fit(x, DOMAIN, transform="rigid").mean,
        "`fit_model`": lambda x: cpax.fit_model(x, DOMAIN, num_modes=20).variances,
    }
    cases = (
        ("rigid `fit`", 200_000, 68),
        ("`fit_model`", 200_000, 68),
        ("`fit_model`", 2_000, 6_000),
    )
    for name, *shape in cases:
        shapes = jnp.asarray(faces(*shape))
        first, found = once(job := partial(jobs[name], shapes))
        unit, warm = seconds(partial(read, shapes), job)
        with jax.enable_x64(True):
            error = distance(found, jobs[name](shapes.astype(float)))
        row(
            name, size(shape), duration(warm), f"{warm / unit:.0f}", duration(first), f"{error:.0e}"
        )


def main(sizes=((90, 66), *LARGE, *UNTUNED)):
    columns = (
        "Warm",
        "Reads",
        "Reads from NumPy",
        "Extra memory",
        "First call",
        "Error of mean, energy",
    )
    row = table("fit", "Shapes × points", *columns, "Times faster than NumPy")
    for num_faces, num_points in sizes:
        measure(
            row, num_faces, num_points, num_points < 1_000 or importlib.util.find_spec("sklearn")
        )
    by_quadrature()
