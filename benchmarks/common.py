"""Data, timing and tables for the benchmarks."""

import os
import platform
import time
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import cpax

DOMAIN = cpax.Domain(yaw=(-60, 60), pitch=(-20, 20), degrees=True)
NEAR = cpax.Domain(yaw=(-60, 60), pitch=(-20, 20), degrees=True, distance=(25, 50))
LARGE = [(500_000, 68), (10_000, 5_023), (2_000, 26_719)]

# The unit of cost: one pass over an array, as fast as the device can make it.
read = jax.jit(jnp.sum)


def machine():
    device = jax.devices()[0]
    name = device.device_kind if device.platform != "cpu" else f"{os.cpu_count()} CPU cores"
    return f"{name}; JAX {jax.__version__}"


def describe():
    source = "ICT" if os.environ.get("CPAX_DATA") else "generated"
    print(
        f"{machine()}, NumPy {np.__version__}, Python {platform.python_version()}; {source} faces"
    )


def faces(num_faces, num_points, seed=0):
    """Float32 samples of the ICT model under CPAX_DATA, or else generated faces."""
    if not os.environ.get("CPAX_DATA") or num_points > 26_719:
        if num_points <= 68:
            chosen = np.linspace(0, 67, num_points).astype(int)
            return cpax.synthetic_faces(num_faces, seed=seed).points.take(chosen, axis=1)
        return cpax.synthetic_faces(num_faces, num_points, seed=seed).points
    model = np.load(Path(os.environ["CPAX_DATA"], "ict-facekit/ict_dense_model.npz"))
    spread = np.linspace(0, 26_718, num_points).astype(int)
    chosen = model.get(f"landmarks{num_points}", spread)
    basis = np.vstack([model["neutral"][None], model["identity"], model["expression"]])[:, chosen]
    rng = np.random.default_rng(seed)
    identity, expression = rng.normal(size=(num_faces, 100)), rng.random((num_faces, 53))
    expression *= rng.random(expression.shape) < 0.1
    weights = np.hstack([np.ones((num_faces, 1)), identity, expression], dtype=np.float32)
    return (weights @ basis.reshape(len(basis), -1)).reshape(num_faces, num_points, 3)


def scattered(shapes, spread=0.3, seed=0):
    """The shapes in random poses and places, as scans arrive."""
    rng = np.random.default_rng(seed)
    views = cpax.Domain(*np.degrees([(-2 * spread, 2 * spread)] * 3), degrees=True).monte_carlo(
        jax.random.key(seed), len(shapes)
    )
    moved = shapes @ np.asarray(views.rotations) + rng.normal(0, 10, (len(shapes), 1, 3))
    return moved.astype(shapes.dtype)


def once(job):
    """The seconds that a job takes, and its result, which is freed off the clock."""
    start = time.perf_counter()
    result = jax.block_until_ready(job())
    return time.perf_counter() - start, result


def seconds(*jobs, repeats=9):
    """Warm median times. The jobs take turns, so that a busy machine slows them alike."""
    time.sleep(0.2)  # After a product in NumPy, OpenBLAS keeps the cores spinning for a while.
    return np.median([[once(job)[0] for job in jobs] for _ in range(repeats + 1)][1:], axis=0)


def extra_memory(function, *args):
    """The bytes of scratch space that a function needs once compiled, beyond inputs and outputs."""
    return jax.jit(function).lower(*args).compile().memory_analysis().temp_size_in_bytes


def distance(found, expected):
    """The size of the difference, relative to the size of what was expected."""
    found, expected = np.asarray(found, float), np.asarray(expected, float)
    return np.linalg.norm(found - expected) / np.linalg.norm(expected)


def shape_distance(found, expected, scale=False):
    """`distance` once the pose, and on request the size, no longer count."""
    found, expected = (np.asarray(a, float) - np.mean(a, 0, float) for a in (found, expected))
    u, _, vt = np.linalg.svd(found.T @ expected)
    factor = np.linalg.norm(expected) / np.linalg.norm(found) if scale else 1
    return distance(factor * found @ u @ vt, expected)


def size(shape):
    return " × ".join(f"{count:,}" for count in shape)


def duration(value):
    return f"{value:.2f} s" if value >= 0.9995 else f"{value * 1e3:.3g} ms"


def table(title, *columns):
    """Start a Markdown table, and return the function that prints a row of it."""

    def row(*cells):
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)

    print(f"\n{title}\n")
    row(*columns)
    row(*["---"] * len(columns))
    return row
