"""Sets of many sizes share their compiled programs, and a process keeps only so many."""

import gc
import json
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import cpax
from cpax._base import programs
from cpax._jobs.inputs import Inputs
from cpax._problems.by_nodes import RandomViews

ANGLES = [(-40, 60), (-20, 20), 0]
DOMAIN = cpax.Domain(*ANGLES, degrees=True)
MAPS = Path("/proc/self/maps")
on_linux = pytest.mark.skipif(not MAPS.exists(), reason="counts Linux's memory maps")


def test_new_counts_of_shapes_compile_nothing(caplog):
    faces = cpax.synthetic_faces(128).points
    cpax.fit(faces, DOMAIN)
    with jax.log_compiles():
        for count in (1, 2, 90, 127):
            for shapes in (faces[:count], jax.device_put(faces[:count])):
                expected = oracle.eigen_solution(faces[:count], ANGLES, "affine")[0]
                assert oracle.distance(cpax.fit(shapes, DOMAIN).mean, expected) < 1e-5
    messages = [record.getMessage() for record in caplog.records]
    if jax.default_backend() != "cpu":  # An accelerator pads by a small program for each size.
        messages = [message for message in messages if "pad_inputs" not in message]
    assert not messages


def test_padded_points_change_nothing(x64, caplog):
    meshes, rng = np.float64(cpax.synthetic_faces(5, 128).points), np.random.default_rng(0)
    nodes = oracle.grid("yxz", ANGLES, order=3)
    views = cpax.Views(*nodes, np.eye(3))
    for length in (113, 127):
        shapes, w = meshes[:, :length], rng.integers(0, 3, length)
        caplog.clear()
        with jax.log_compiles():
            found = cpax.fit(shapes, views, point_weights=w, init=shapes[0, :, :2])
            model = cpax.fit_model(shapes, views, num_modes=3, point_weights=w)
        mean = oracle.cpa_mean(shapes, *nodes, np.eye(3), "affine", w)
        assert oracle.distance(found.mean, mean) < 1e-8
        assert_allclose(found.energy, oracle.cpa_energy(mean, shapes, *nodes, "affine", w))
        mean, modes, variances, _ = oracle.cpa_model(shapes, *nodes, np.eye(3), 3, w)
        assert_allclose(model.variances, variances, rtol=1e-8)
        assert_allclose(abs(model.modes), abs(modes), atol=1e-8)
        assert_allclose(model.point_weights, w)
    assert "_on_set" not in caplog.text


def test_shapes_that_are_costly_are_not_padded(faces):
    given, domain = Inputs.checked(faces, None, None), cpax.Domain(yaw=(0, 1), pitch=(0, 1))

    def count(views):
        return len(given.padded(views.work(68)).points)

    assert count(given.cameras(domain, False)) == 128
    assert count(given.cameras(domain, True)) == 32
    assert count(given.cameras(domain.gauss_legendre(200), True)) == 7
    assert count(RandomViews(domain, None, 7, 1_000)) == 7


def test_an_array_that_was_put_on_a_device_is_fitted_there(faces):
    device = jax.devices("cpu")[2]
    assert cpax.fit(jax.device_put(faces, device), DOMAIN).mean.devices() == {device}
    meshes = cpax.synthetic_faces(2, 101).points
    mean = jax.device_put(meshes[0, :, :2], device)
    assert cpax.energy(mean, meshes, DOMAIN).devices() == {device}


@on_linux
def test_old_programs_are_let_go():
    double = programs.jit(lambda x: 2 * x)

    def maps_after(sizes):
        for size in sizes:
            assert double(np.ones(size, "f")).shape == (size,)
        gc.collect()
        return len(MAPS.read_text().splitlines())

    most = programs.MOST_PROGRAMS
    assert maps_after(range(most)) + most > maps_after(range(most, 2 * most))


@on_linux
@pytest.mark.slow
def test_a_process_fits_a_thousand_sets_of_different_sizes(uncached_environment):
    """A program's number of memory maps depends on XLA's flags, but not on the level of LLVM."""
    script = "import json, benchmarks.first as f; print(json.dumps(f.endurance(1_000)))"
    output = subprocess.check_output(
        [sys.executable, "-c", script],
        cwd=Path(__file__).parents[1],
        env=uncached_environment,
    )
    *_, half, end = json.loads(output)
    assert end["maps"] < 30_000
    assert end["bytes"] < 1.5 * half["bytes"]
    assert end["error"] < 1e-4
