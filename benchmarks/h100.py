"""Compile for an NVIDIA H100 on a machine that has none: `python -m benchmarks.h100`.

XLA can compile for a card from a description of it. That shows the compiler's failures and each
program's scratch space. Nothing runs, so it shows neither times nor wrong numbers.
"""

import argparse
import contextlib
import functools
import importlib.util
import os
import re
import sys
import warnings
from unittest import mock

import jax
from jax.experimental import topologies

import cpax
from cpax._kernels.plan import PLANS

from .common import DOMAIN, NEAR, size, table

HAS_TRITON = importlib.util.find_spec("jax_triton") is not None
SIZES = [(90, 66), (600_011, 68), (10_000, 5_023), (100_000, 26_719)]
# Scratch space may take this share of the input, or this many bytes if that is more.
MOST_SHARE, MOST_BYTES = 0.25, 256e6

# NVIDIA's figures for the SXM5 card, under the names of XLA's GpuDeviceInfoProto.
_LIMITS = {
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "clock_rate_ghz": 1.98,
    "core_count": 132,
    "fpus_per_core": 128,
    "threads_per_warp": 32,
    "threads_per_block_limit": 2**10,
    "threads_per_core_limit": 2**11,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
}


def _loss(shapes):
    solution = cpax.fit(shapes, DOMAIN)
    return (solution.mean**3).sum() + solution.energy


JOBS = {
    "fit": lambda shapes: cpax.fit(shapes, DOMAIN),
    "rigid": lambda shapes: cpax.fit(shapes, DOMAIN, transform="rigid"),
    "fit_pa": cpax.fit_pa,
    "gradient": jax.grad(_loss),
    "fit_model": lambda shapes: cpax.fit_model(shapes, DOMAIN, num_modes=20),
    "model_3d": lambda shapes: cpax.fit_model(shapes, num_modes=20),
    "reconstruct": cpax.ShapeModel.reconstruct,
    "head_pose": lambda model, points: model.encode(points, robust=True),
    "incomplete": lambda weights, shapes: cpax.fit(shapes, DOMAIN, point_weights=weights),
    "perspective": lambda shapes: cpax.fit(shapes, NEAR),
    "em": lambda weights, shapes: cpax.fit_model(
        shapes, DOMAIN, num_modes=8, point_weights=weights
    ),
}


def described_card():
    # The plugin would look for CUDA's libraries, which only running needs.
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    jax.config.update("jax_platforms", "cpu")
    jax.devices()
    limits = " ".join(f"{name}: {value}" for name, value in _LIMITS.items())
    config = (
        f'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        f"dnn_version_info {{ major: 9 minor: 10 }} gpu_device_info {{ {limits} }}"
    )
    topology = topologies.get_topology_desc("h100", "cuda", target_config=config, topology="1x1x1")
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        return jax.sharding.SingleDeviceSharding(topology.devices[0])


@contextlib.contextmanager
def assume_triton_works():
    """Use the Triton kernels if they are installed, without the check that needs a GPU."""
    if not HAS_TRITON:
        yield
        return
    import jax_triton

    call_for_h100 = functools.partial(jax_triton.triton_call, compute_capability=90)
    with (
        mock.patch("jax_triton.triton_call", call_for_h100),
        mock.patch("cpax._kernels.triton_calls.is_available", return_value=True),
    ):
        yield


def compiled(card, job, count, points):
    """The job's program for that many shapes and points, and the bytes of those shapes."""

    def array(*shape):
        return jax.ShapeDtypeStruct(shape, "float32", sharding=card)

    arguments = [array(count, points, 3)]
    if job in ("incomplete", "em"):
        arguments.insert(0, array(count, points))
    if job in ("reconstruct", "head_pose"):
        dim = 2 if job == "reconstruct" else 3
        model = array(points, dim), array(20, points, dim), array(20), array(), array(points)
        arguments = [cpax.ShapeModel(*model), array(count, points, 2)]
    # JAX 0.10 can tile a product for Triton only by timing it on a card, so cuBLAS takes them all.
    options = {"xla_gpu_enable_triton_gemm": False} if jax.__version_info__ < (0, 11) else {}
    with (
        mock.patch("jax.default_backend", return_value="gpu"),  # cpax picks its plan by this.
        assume_triton_works(),
    ):
        return jax.jit(JOBS[job]).lower(*arguments).compile(options), 4 * arguments[-1].size


def launches(program):
    """The numbers of kernels, the loops, and the calls of cuSOLVER and Triton."""
    text = program.as_text()
    kernels = len(re.findall(r" (?:fusion|custom-call|sort)\(", text))
    calls = [len(re.findall(f'call_target="[^"]*{name}', text)) for name in ("solver", "triton")]
    return kernels, text.count(" while("), *calls


def check(card, job, count, points):
    """A cell for the table, and whether the job passes."""
    try:
        program, input_bytes = compiled(card, job, count, points)
    except jax.errors.JaxRuntimeError as error:
        print(f"{job} of {size((count, points))}: {str(error)[:300]}", file=sys.stderr)
        return "DOES NOT COMPILE", False
    finally:
        jax.clear_caches()
    scratch = program.memory_analysis().temp_size_in_bytes
    copy = input_bytes * 4 / 3 * (job == "em")  # The completed shapes and the rescaled weights.
    fits = scratch - copy <= max(MOST_SHARE * input_bytes, MOST_BYTES)
    needs_triton = HAS_TRITON and input_bytes > PLANS["gpu"].min_triton_bytes
    if needs_triton and job in ("fit", "fit_pa", "gradient") and not launches(program)[-1]:
        return "NO TRITON KERNEL", False
    share = f" ({scratch / input_bytes:.0%})" * (input_bytes > MOST_BYTES)
    counts = " / ".join(map(str, launches(program)))
    return f"{scratch / 1e6:,.0f} MB{share}{'' if fits else ' TOO MUCH'}; {counts}", fits


def main():
    def pair(text):
        count, points = map(int, text.split("x"))
        return count, points

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=JOBS)
    parser.add_argument("--sizes", nargs="+", type=pair, default=SIZES, metavar="SHAPESxPOINTS")
    args, card, passed = parser.parse_args(), described_card(), True
    title = f"On an H100, JAX {jax.__version__}: scratch space; kernels / loops / cuSOLVER / Triton"
    row = table(title, "Job", *map(size, args.sizes))
    for job in args.jobs:
        cells, verdicts = zip(*(check(card, job, *counts) for counts in args.sizes), strict=True)
        row(job, *cells)
        passed &= all(verdicts)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
