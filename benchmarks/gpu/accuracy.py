"""The errors of the main calls in float32. A TF32 product would exceed these bounds."""

import functools
import importlib.metadata
import importlib.util

import jax
import jax.numpy as jnp
import numpy as np
import torch

import cpax
import cpax.torch
from cpax._kernels import triton_calls

from .. import baselines
from ..common import DOMAIN, distance, scattered, shape_distance
from . import peer
from .timing import generate_faces

TITLE = "Errors of float32 against float64"
COLUMNS = ["Check", "Error", "Bound"]


@functools.cache
def get_faces():
    return np.array(generate_faces(601, 1_003))


def compute_exact_fit(shapes):
    return baselines.exact_cpa(shapes, DOMAIN.projection_moment)


def check_affine_fit():
    faces = get_faces()
    noise = np.random.default_rng(0).standard_normal(faces.shape, np.float32)
    for name, shapes in {
        "plain": faces,
        "units of 1e-6": faces * 1e-6,
        "units of 1e6": faces * 1e6,
        "100 sizes from the origin": faces + 1_500,
        "noisy": faces + 5 * noise,
    }.items():
        mean, energy = compute_exact_fit(shapes)
        solution = cpax.fit(jnp.asarray(shapes), DOMAIN)
        yield f"`fit`, {name}: mean", shape_distance(solution.mean, mean), 1e-4
        yield f"`fit`, {name}: energy", abs(float(solution.energy) / energy - 1), 1e-3


def check_host_input():
    mean = cpax.fit(get_faces(), DOMAIN).mean
    yield "`fit` of a NumPy array", shape_distance(mean, compute_exact_fit(get_faces())[0]), 1e-4


def check_torch_bridge():
    """A slice is misaligned, and so is the part of a gradient that comes through `torch.cat`."""
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    shapes = torch.tensor(get_faces(), device=device)[1:]

    def fit_through_cat(shapes):
        mean, energy = cpax.torch.fit(shapes, DOMAIN)[:2]
        return torch.cat([mean[:1], mean])[1:], energy

    mean = fit_through_cat(shapes.requires_grad_())[0].numpy(force=True)
    expected = peer.fit_in_float64(shapes.detach())[0].numpy(force=True)
    yield f"`cpax.torch.fit` on {device}: mean", shape_distance(mean, expected), 1e-4
    error = peer.compute_relative_error(
        peer.compute_gradient(fit_through_cat, shapes),
        peer.compute_gradient(peer.fit_in_float64, shapes.double()),
    )
    yield f"`cpax.torch.fit` on {device}: gradient", error, 1e-3


def check_similarity_pa():
    shapes = get_faces()[..., :2]
    mean = cpax.fit_pa(jnp.asarray(shapes), transform="similarity").mean
    expected = baselines.similarity_gpa_2d(np.float64(shapes))
    yield "similarity `fit_pa`", shape_distance(mean, expected), 1e-4


def check_rigid_pa():
    shapes = scattered(get_faces())
    mean = cpax.fit_pa(jnp.asarray(shapes), transform="rigid").mean
    expected = baselines.rigid_gpa_3d(np.float64(shapes), 1e-10)
    yield "rigid `fit_pa`", shape_distance(mean, expected), 1e-4


def check_local_solvers():
    expected = compute_exact_fit(get_faces())[0]
    for solver in (cpax.Alternating(), cpax.Gradient()):
        mean = cpax.fit(jnp.asarray(get_faces()), DOMAIN, solver=solver).mean
        yield f"`fit` by `{type(solver).__name__}`", shape_distance(mean, expected), 1e-3


def check_model():
    def evaluate_model(shapes):
        model = cpax.fit_model(shapes, DOMAIN, num_modes=10)
        return np.asarray(model.variances), np.asarray(model.reconstruct(shapes[:9, :, :2]))

    shapes = get_faces()[:200]
    with jax.enable_x64(True), jax.default_device("cpu"):
        expected = evaluate_model(np.float64(shapes))
    names = "`fit_model`: variances", "`reconstruct`"
    for name, *pair in zip(names, evaluate_model(shapes), expected, strict=True):
        yield name, distance(*pair), 1e-3


def run_check(check):
    return [
        ([name, f"{error:.0e}", f"{bound:.0e}"], error <= bound) for name, error, bound in check()
    ]


def describe_kernels():
    """A row that fails if jax-triton is installed beside a GPU, but is not used."""
    is_expected = jax.default_backend() == "gpu" and bool(importlib.util.find_spec("jax_triton"))
    is_used = is_expected and triton_calls.is_available()
    name = f"Triton {importlib.metadata.version('triton')}" if is_used else "XLA"
    return [([f"kernels: {name}", "", ""], is_used == is_expected)]


def list_cases(*checks):
    return [(check.__name__, run_check, check) for check in checks]


FIT_CASES = [("kernels", describe_kernels), *list_cases(check_affine_fit, check_torch_bridge)]
OTHER_CASES = list_cases(
    check_similarity_pa, check_host_input, check_rigid_pa, check_model, check_local_solvers
)
