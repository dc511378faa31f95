"""Sets spread over four virtual devices, and over two processes."""

import contextlib
import math
import os
import re
import socket
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import oracle
import pytest
from jax.sharding import AxisType, NamedSharding
from jax.sharding import PartitionSpec as P
from numpy.testing import assert_allclose

import cpax

DOMAIN = cpax.Domain(yaw=(-60, 60), pitch=(-20, 20), degrees=True)
FACES = cpax.synthetic_faces(6_003).points
WEIGHTS = np.float32(np.arange(6_003) > 2_000)  # The first device has no shape that counts.
MODES = pytest.mark.parametrize("mode", [AxisType.Auto, AxisType.Explicit], ids=str)


def mesh_of(mode, sizes=(4,)):
    return jax.make_mesh(
        sizes, tuple("ab"[: len(sizes)]), (mode,) * len(sizes), devices=jax.devices("cpu")
    )


def loss(shapes, weights):
    solution = cpax.fit(shapes, DOMAIN, shape_weights=weights)
    return (solution.mean**3).sum() + solution.energy, solution.mean


@pytest.fixture(scope="module")
def expected():
    return jax.jit(jax.grad(loss, has_aux=True))(FACES, WEIGHTS)


@MODES
def test_a_fit_and_its_gradient_stay_where_the_shapes_are(mode, expected):
    mesh = mesh_of(mode)
    shapes, weights = cpax.shard_shapes(FACES, WEIGHTS, mesh=mesh)
    assert shapes.shape == (6_004, 68, 3)
    with jax.set_mesh(mesh) if mode == AxisType.Explicit else contextlib.nullcontext():
        compiled = jax.jit(jax.grad(loss, has_aux=True)).lower(shapes, weights).compile()
        gradient, mean = compiled(shapes, weights)
    assert oracle.distance(mean, expected[1]) < 1e-5
    assert oracle.distance(np.asarray(gradient)[:-1], expected[0]) < 1e-3
    assert gradient.sharding.is_equivalent_to(shapes.sharding, 3)

    pattern = r"= (.*) (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)[-\w]*\("
    exchanges = re.findall(pattern, compiled.as_text())
    assert {kind for _, kind in exchanges} == {"all-reduce"}
    for arrays, _ in exchanges:
        sizes = [
            math.prod(map(int, re.findall(r"\d+", s))) for s in re.findall(r"\[(.*?)\]", arrays)
        ]
        assert max(sizes) <= 68 * 4


@MODES
@pytest.mark.slow
def test_eager_calls_on_a_mesh_of_two_axes(mode):
    shapes = jax.device_put(FACES[:6_000], NamedSharding(mesh_of(mode, (2, 2)), P("b")))
    on_one = jax.device_put(FACES[:6_000])  # A NumPy array would be padded, and round differently.
    for function in (
        lambda x: cpax.fit_pa(x, transform="rigid", normalize=True)[:2],
        lambda x: cpax.energy(FACES[0, :, :2], x, DOMAIN, transform="similarity"),
        lambda x: cpax.integrals(FACES[0, :, :2], x, DOMAIN),
        lambda x: cpax.fit_sampled_pa(jax.random.key(0), x, DOMAIN, 2)[:2],
        lambda x: cpax.fit_model(x, DOMAIN.gauss_legendre(4), num_modes=5),
    ):
        distances = jax.tree.map(oracle.distance, function(shapes), function(on_one))
        assert max(jax.tree.leaves(distances)) < 1e-4


@MODES
@pytest.mark.slow
def test_shards_that_go_by_chunks(mode):
    few, mesh = FACES[:7, ::7], mesh_of(mode)
    shapes, weights = cpax.shard_shapes(np.tile(few, (40_001, 1, 1)), mesh=mesh)
    with jax.set_mesh(mesh):
        gradient, mean = jax.jit(jax.grad(loss, has_aux=True))(shapes, weights)
    expected = jax.grad(loss, has_aux=True)(few, None)
    assert oracle.distance(mean, expected[1]) < 1e-4
    assert oracle.distance(40_001 * np.asarray(gradient)[:7], expected[0]) < 1e-3


def test_fewer_shapes_than_devices():
    shapes, weights = cpax.shard_shapes(FACES[:1], mesh=mesh_of(AxisType.Explicit))
    found = cpax.fit(shapes, cpax.Domain(), shape_weights=weights)
    assert_allclose(found.mean, oracle.center(FACES[0, :, :2]), atol=1e-4)


def test_sharding_the_points_is_refused():
    shapes = jax.device_put(FACES, NamedSharding(mesh_of(AxisType.Auto), P(None, "a")))
    with pytest.raises(ValueError, match="first axis only"):
        cpax.fit(shapes, DOMAIN)


@pytest.mark.slow
def test_two_processes_match_one(tmp_path):
    faces = FACES[:301]
    np.save(tmp_path / "stack.npy", faces)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    script = Path(__file__).parents[1] / "examples/several_machines.py"
    command = [sys.executable, script, tmp_path / "stack.npy", tmp_path / "mean.npy"]
    command += ["--coordinator", address, "--num-processes", "2", "--process-id"]
    environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
    environment["JAX_PLATFORMS"] = "cpu"
    processes = [subprocess.Popen([*command, rank], env=environment) for rank in "01"]
    try:
        assert [process.wait(timeout=300) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    assert oracle.distance(np.load(tmp_path / "mean.npy"), cpax.fit(faces, DOMAIN).mean) < 1e-4


@pytest.mark.slow
@MODES
def test_incomplete_shapes_in_perspective(mode, x64):
    has = np.random.default_rng(0).random((41, 68)) > 0.2
    holed = np.where(has[..., None], np.float64(FACES[:41]), np.nan)
    views = cpax.Domain(yaw=(-1, 1), distance=40).gauss_legendre(3)

    def results(shapes, shape_weights, point_weights):
        weights = {"shape_weights": shape_weights, "point_weights": point_weights}
        if mode == AxisType.Auto:
            return cpax.fit(shapes, views, **weights)[:2]
        return cpax.fit_model(shapes, DOMAIN, num_modes=3, **weights)

    sharded = cpax.shard_shapes(holed, point_weights=has, mesh=mesh_of(mode))
    errors = jax.tree.map(oracle.distance, results(*sharded), results(holed, None, has))
    assert max(jax.tree.leaves(errors)) < 1e-8
