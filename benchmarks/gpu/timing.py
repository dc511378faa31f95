"""The timed cases: `fit` and its gradient, on faces that are generated on the device."""

import collections
import dataclasses
import tempfile
from pathlib import Path
from unittest import mock

import jax
import jax.numpy as jnp
import numpy as np
import torch

import cpax
from cpax._kernels.plan import PLANS

from ..common import DOMAIN, duration, once, read, seconds, shape_distance, size
from . import describe_error, peer

TITLE = "Float32. Errors are of the mean or of the gradient, against float64"
COLUMNS = ["Call", "Shapes", "First call", "Warm", "Reads", "Error", "PyTorch", "Its error"]
COLUMNS += ["Launches", "Device time", "Costliest kernels"]
MAX_MEAN_ERROR, MAX_GRADIENT_ERROR = 1e-4, 1e-3
# The peer makes two copies of its input.
MAX_PEER_BYTES = 2**33


def generate_faces(num_faces, num_points):
    """Random affine combinations of 100 generated faces, whose covariance they share."""
    if jax.default_backend() == "cpu":
        num_faces, num_points = min(num_faces, 90), min(num_points, 301)
    basis = cpax.synthetic_faces(100, None if num_points == 68 else num_points).points
    weights = np.random.default_rng(0).standard_normal((num_faces, 100), np.float32) / 10
    weights += (1 - weights.sum(1, keepdims=True)) / 100

    def combine_faces(weights, basis):
        return jnp.matmul(weights, basis, precision="highest").reshape(num_faces, num_points, 3)

    # Autotuning would allocate several outputs.
    options = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
    faces = jax.jit(combine_faces, compiler_options=options)(weights, basis.reshape(100, -1))
    return faces.block_until_ready()


def profile_kernels(job):
    """The number of launches of one call, their total time, and the three costliest kernels."""
    with tempfile.TemporaryDirectory() as directory:
        with jax.profiler.trace(directory):
            jax.block_until_ready(job())
        profile = jax.profiler.ProfileData.from_file(str(next(Path(directory).rglob("*.pb"))))
    times, num_launches = collections.Counter(), 0
    for plane in profile.planes:
        for line in plane.lines:
            if "GPU" in plane.name and line.name.startswith("Stream"):
                for event in line.events:
                    times[event.name[:30]] += event.duration_ns / 1e9
                    num_launches += 1
    costliest = ", ".join(f"{name} {duration(time)}" for name, time in times.most_common(3))
    return num_launches, duration(times.total()), costliest


def fill_cells(num_cells, measure):
    """The cells that `measure` returns, or its error, so that the rest of the row is kept."""
    try:
        return list(measure())
    except Exception as error:
        return [describe_error(error)] + [""] * (num_cells - 1)


def measure_call(label, shapes, job, peer_job, compute_error, max_error):
    """A row of the table. `compute_error` takes the result of either job."""

    def run_peer():
        result = peer_job()
        if jax.default_backend() == "gpu":
            torch.cuda.synchronize()
        return result

    first_time, result = once(job)
    error, peer_cells = compute_error(result), ["", ""]
    warm_time, read_time = seconds(job, lambda: read(shapes), repeats=25)
    if shapes.nbytes <= MAX_PEER_BYTES:
        peer_cells = fill_cells(
            2, lambda: [duration(*seconds(run_peer)), f"{compute_error(run_peer()):.0e}"]
        )
    torch.cuda.empty_cache()
    cells = [label, size(shapes.shape[:2]), duration(first_time), duration(warm_time)]
    cells += [f"{warm_time / read_time:.1f}", f"{error:.0e}", *peer_cells]
    cells += fill_cells(3, lambda: profile_kernels(job))
    return [(cells, error <= max_error)]


def measure_fit(label, *counts):
    shapes = generate_faces(*counts)
    tensor = torch.from_dlpack(shapes)
    expected = peer.fit_in_float64(tensor)[0].numpy(force=True)
    return measure_call(
        label,
        shapes,
        lambda: cpax.fit(shapes, DOMAIN),
        lambda: peer.fit_by_decomposition(tensor),
        lambda result: shape_distance(torch.from_dlpack(result[0]).numpy(force=True), expected),
        MAX_MEAN_ERROR,
    )


def measure_fit_without_triton(label, *counts):
    with mock.patch.dict(PLANS, gpu=dataclasses.replace(PLANS["gpu"], min_triton_bytes=np.inf)):
        return measure_fit(label, *counts)


def measure_gradient(label, *counts):
    shapes = generate_faces(*counts)
    tensor = torch.from_dlpack(shapes)
    expected = peer.compute_gradient(peer.fit_in_float64, tensor.double())
    step = jax.jit(jax.value_and_grad(lambda x: peer.compute_loss(*cpax.fit(x, DOMAIN)[:2])))
    return measure_call(
        label,
        shapes,
        lambda: step(shapes)[1],
        lambda: peer.compute_gradient(peer.fit_by_decomposition, tensor),
        lambda gradient: peer.compute_relative_error(torch.from_dlpack(gradient), expected),
        MAX_GRADIENT_ERROR,
    )


def list_cases(label, function, *sizes):
    return [(f"{label}, {size(counts)}", function, label, *counts) for counts in sizes]


FIT_CASES = [
    *list_cases("eager `fit`", measure_fit, (10_000, 5_023), (1_000_000, 68), (90, 68)),
    *list_cases("eager `fit` without Triton", measure_fit_without_triton, (10_000, 5_023)),
    *list_cases("eager `fit`", measure_fit, (100_000, 26_719)),
]
GRADIENT_CASES = list_cases(
    "jitted value and gradient", measure_gradient, (256, 5_023), (10_000, 5_023), (1_000_000, 68)
)
