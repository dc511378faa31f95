"""Fixtures, and process-wide settings that reduce the cost of tracing and compiling."""

import dataclasses
import gc
import json
import os
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

import cpax
from cpax._cli import main
from cpax._kernels.plan import PLANS, Plan

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # Workers may share a GPU.
# Idle threads of OpenBLAS and PyTorch spin on the other worker's core. NumPy is already imported
# here, so for OpenBLAS this takes effect in xdist workers and other subprocesses.
os.environ.setdefault("OMP_NUM_THREADS", "1")
jax.config.update("jax_num_cpu_devices", 4)
# Tracing allocates millions of long-lived objects, which the default thresholds scan repeatedly.
gc.set_threshold(100_000, 20, 100)

_WAS_OPTIMIZED = pytest.StashKey[bool]()


def set_jax_option(name, value):
    """Set a JAX option in this process, and in its xdist workers and other subprocesses."""
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


def is_optimized(item):
    return item.get_closest_marker("optimized") is not None


def pytest_configure(config):
    if not jax.config.jax_compilation_cache_dir:
        directory = tempfile.TemporaryDirectory(prefix="cpax-compilation-cache-")
        config.add_cleanup(directory.cleanup)
        set_jax_option("jax_compilation_cache_dir", directory.name)
    set_jax_option("jax_persistent_cache_min_compile_time_secs", 0)
    set_jax_option("jax_traceback_in_locations_limit", 0)  # Only profilers read these locations.

    # XLA reads its flags once, when the backend starts. These affect only the CPU backend.
    flags = ["--xla_cpu_parallel_codegen_split_count=1"]
    marker_expression = config.getoption("markexpr")
    excludes_optimized = marker_expression == "not slow" or "not optimized" in marker_expression
    if excludes_optimized and jax.__version_info__ < (0, 11):
        flags.append("--xla_cpu_use_fusion_emitters=false")  # This halves the compile time.
    os.environ.setdefault("XLA_FLAGS", " ".join(flags))


def pytest_itemcollected(item):
    if is_optimized(item):
        item.add_marker("slow")


def pytest_collection_modifyitems(items):
    """Group the `optimized` tests at the start, because each switch to them clears the caches."""
    items.sort(key=is_optimized, reverse=True)


def pytest_collection_finish():
    gc.freeze()


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    """On a CPU, compile at the lowest optimisation level unless the test is marked `optimized`.

    The level is set before every test, because commands that run in this process change it.
    """
    if jax.default_backend() != "cpu":
        return
    if is_optimized(item) and not item.config.stash.get(_WAS_OPTIMIZED, True):
        jax.clear_caches()  # The keys of JAX's in-memory caches omit the level.
    item.config.stash[_WAS_OPTIMIZED] = is_optimized(item)
    set_jax_option("jax_disable_most_optimizations", not is_optimized(item))


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which is not part of the project."""
    if not os.environ.get("CPAX_DATA"):
        pytest.skip("set CPAX_DATA to run the tests on real data")
    return Path(os.environ["CPAX_DATA"])


@pytest.fixture
def uncached_environment():
    """Environment variables for a subprocess with XLA's default flags and no persistent cache."""
    overridden = ("XLA_FLAGS", "JAX_COMPILATION_CACHE_DIR")
    return {name: value for name, value in os.environ.items() if name not in overridden}


@pytest.fixture
def force(monkeypatch):
    """Change the plan's thresholds, so that a tiny array takes a large one's route."""

    def force(**changes):
        plan = dataclasses.replace(Plan.current(), **changes)
        monkeypatch.setitem(PLANS, jax.default_backend(), plan)
        return plan

    return force


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def faces():
    """Seven faces in float64. Tests share their size, and so their compiled programs."""
    points = cpax.synthetic_faces(7).points.astype(np.float64)
    points.flags.writeable = False
    return points


@pytest.fixture(scope="session")
def weights():
    """Uneven weights for `faces`, some of them zero."""
    rng = np.random.default_rng(0)
    point_weights, shape_weights = rng.uniform(0.1, 2, 68), rng.uniform(0.1, 2, 7)
    point_weights[[0, 1, 30]] = shape_weights[0] = 0
    return {"point_weights": point_weights, "shape_weights": shape_weights}


@pytest.fixture
def run(capsys):
    """What a command prints."""

    def run(command, *more):
        assert main([*command.split(), *more]) == 0
        out = capsys.readouterr().out
        return json.loads(out) if "--json" in command else out

    return run


@pytest.fixture
def refusal(capsys):
    """The one line that a command fails with, having left the folder as it was."""

    def contents():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    def refusal(command):
        before = contents()
        try:
            status = main(command.split())
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        assert (bool(status), out, err.count("\n")) == (True, "", 1)
        assert contents() == before
        return err

    return refusal
