"""The Triton kernels against NumPy: on a GPU if JAX has one, and else in Triton's interpreter."""

import importlib.machinery
import importlib.util
import mmap
import os
import sys
import threading
import types

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

from cpax._kernels import fused, triton_calls
from cpax._kernels.plan import Plan

pytestmark = pytest.mark.torch  # The interpreter takes PyTorch tensors.

HAS_GPU = jax.default_backend() == "gpu"
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # Triton reads this when it is imported.


@pytest.fixture
def kernels(monkeypatch):
    """The module of kernels. Without a GPU, `triton_calls` then launches the interpreter."""
    pytest.importorskip("jax_triton" if HAS_GPU else "triton")
    torch = pytest.importorskip("torch")
    from cpax._kernels import triton_kernels

    lock = threading.Lock()

    def interpret_kernel(name, arguments, output_shape, grid, **constants):
        def run(*arrays):
            output, arrays = torch.full(output_shape, torch.nan), iter(arrays)
            operands = [
                torch.tensor(np.array(next(arrays))) if np.ndim(a) else a for a in arguments
            ]
            with lock:  # XLA may run callbacks in parallel, and the interpreter has global state.
                getattr(triton_kernels, name)[grid](*operands, output, **constants)
            return output.numpy()

        output_type = jax.ShapeDtypeStruct(output_shape, np.float32)
        return jax.pure_callback(run, output_type, *(a for a in arguments if np.ndim(a)))

    if not HAS_GPU:
        monkeypatch.setattr(triton_calls, "_launch_kernel", interpret_kernel)
    return triton_kernels


@pytest.fixture
def check_availability(monkeypatch):
    """`is_available` without its cache, as if jax-triton were installed, on the default device."""
    if importlib.util.find_spec("jax_triton") is None:
        module = types.ModuleType("jax_triton")
        module.__spec__ = importlib.machinery.ModuleSpec("jax_triton", None)
        monkeypatch.setitem(sys.modules, "jax_triton", module)
    monkeypatch.setattr(triton_calls, "_get_device", lambda: jax.devices()[0])
    return triton_calls.is_available.__wrapped__


# No size is a multiple of a tile. They cover both tilings, and several splits of each axis.
@pytest.mark.parametrize(
    ("num_shapes", "num_points", "dim", "num_vectors"),
    [(1, 1, 3, 1), (37, 69, 3, 5), (19, 139, 2, 3), (6, 601, 3, 4)],
)
def test_kernels_match_numpy(kernels, num_shapes, num_points, dim, num_vectors):
    rng = np.random.default_rng(0)

    def sample_normal(*shape):
        return rng.standard_normal(shape, np.float32)

    origins = 1e4 * sample_normal(dim, num_shapes)
    points = sample_normal(num_shapes, num_points, dim) + origins.T[:, None]
    vectors, metric = sample_normal(num_vectors, num_points), sample_normal(dim, dim)
    coefficients = sample_normal(dim, num_vectors, num_shapes)
    weights = sample_normal(num_shapes), sample_normal(num_points)
    offsets = np.float64(points) - origins.T[:, None]

    products = jax.jit(triton_calls.contract_points)(points, origins, vectors)
    assert_allclose(products, np.einsum("nja,cj->acn", offsets, vectors), atol=1e-4)
    expected = np.einsum("nja,acn->cj", offsets, coefficients)
    rows = jax.jit(triton_calls.contract_shapes)(points, origins, coefficients)
    assert_allclose(rows, expected, atol=1e-4)
    rows, squares = jax.jit(triton_calls.contract_shapes_with_moments)(
        points, origins, coefficients, *weights, metric
    )
    assert_allclose(rows, [*expected, *np.einsum("nja,n->aj", offsets, weights[0])], atol=1e-4)
    expected = np.einsum("n,j,nja,ab,njb", *weights, offsets, metric, offsets)
    assert_allclose(squares, expected, atol=1e-3)


@pytest.mark.skipif(HAS_GPU or sys.platform != "linux", reason="needs a sparse memory mapping")
def test_kernels_read_beyond_32_bit_offsets(kernels, tmp_path):
    """One program of each kernel runs on the first points of shapes that lie 2³¹ numbers apart."""
    import torch

    num_points = 2**30
    with open(tmp_path / "sparse", "w+b") as file:
        file.truncate(4 * (2 * num_points + 1_024))
        points = torch.frombuffer(mmap.mmap(file.fileno(), 0), dtype=torch.float32)
    points[2 * num_points :] = 3
    origins, ones, output = torch.zeros(4), torch.ones(128), torch.zeros(128)
    counts = {"DIM": 2, "NUM_VECTORS": 1}
    tiling = {"NUM_TILES": 2, "TILE_SHAPES": 1, "TILE_POINTS": 8}
    kernels.contract_points_kernel[1, 1](
        points, origins, ones, 2, num_points, 8, output, **counts, **tiling
    )
    assert output[:4].tolist() == [0, 24, 0, 24]
    tiling = {"WITH_MOMENTS": False, "BLOCK_POINTS": 128, "UNROLL": 1}
    kernels.contract_shapes_kernel[(1,)](
        points, origins, ones, None, None, 2, num_points, 2, output, **counts, **tiling
    )
    assert output.tolist() == [6] * 128


def test_working_kernels_pass_the_check(kernels, check_availability):
    assert check_availability()


def test_kernels_that_differ_fail_the_check(kernels, check_availability, monkeypatch):
    launch_kernel = triton_calls._launch_kernel

    def launch_inaccurately(*args, **constants):
        is_landmark_tiling = constants.get("TILE_POINTS") == 8
        return launch_kernel(*args, **constants) * (1.001 if is_landmark_tiling else 1)

    monkeypatch.setattr(triton_calls, "_launch_kernel", launch_inaccurately)
    with pytest.warns(RuntimeWarning, match="slower XLA kernels.*AssertionError"):
        assert not check_availability()


def test_kernels_that_do_not_compile_fail_the_check(check_availability, monkeypatch):
    def fail_to_compile(*_, **__):
        raise RuntimeError("ptxas: unsupported .version")

    monkeypatch.setattr(triton_calls, "_launch_kernel", fail_to_compile)
    with pytest.warns(RuntimeWarning, match="unsupported .version"):
        assert not check_availability()


@pytest.mark.parametrize(
    "case", ["plain", "shard_map", "cpu", "float64", "small", "vmap", "export", "partitioned"]
)
def test_triton_is_chosen_only_where_it_applies(monkeypatch, x64, case):
    launches = []

    def record_launch(name, arguments, output_shape, grid, **constants):
        launches.append(name)
        return jax.numpy.zeros(output_shape, np.float32)

    monkeypatch.setattr(triton_calls, "_launch_kernel", record_launch)
    monkeypatch.setattr(triton_calls, "is_available", lambda: True)
    plan = Plan(min_triton_bytes=1_000 if case == "small" else 0)

    def contract(points):
        return fused.contract_points(points, points[:, 0].T, points[0].T, plan)

    mesh, spec = jax.sharding.Mesh(jax.devices("cpu"), ("shapes",)), jax.P("shapes")
    function = {
        "vmap": lambda points: jax.vmap(contract)(points[None]),
        "shard_map": jax.shard_map(
            contract, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False
        ),
    }.get(case, contract)
    sharding = jax.NamedSharding(mesh, spec) if case in ("shard_map", "partitioned") else None
    points = jax.ShapeDtypeStruct((8, 5, 3), "f8" if case == "float64" else "f4", sharding=sharding)
    if case == "export":
        jax.export.export(jax.jit(function), platforms=["cuda"])(points)
    else:
        platform = "cpu" if case == "cpu" else "cuda"
        jax.jit(function).trace(points).lower(lowering_platforms=(platform,))
    assert len(launches) == (case in ("plain", "shard_map"))
