"""Sets on the host and on disk give what the same set gives on the device."""

import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import cpax
from cpax._kernels.plan import PLANS

DOMAIN = cpax.Domain(yaw=(-40, 60), pitch=(-20, 20), degrees=True)
FACES = cpax.synthetic_faces(1_501, 1_531).points
RNG = np.random.default_rng(0)
WEIGHTS = {"point_weights": RNG.uniform(size=1_531), "shape_weights": RNG.integers(0, 3, 1_501)}


class Counting:
    """A stack that notes how many shapes are read from it, as an HDF5 dataset could."""

    def __init__(self, array):
        self.array, self.shape, self.dtype, self.reads = array, array.shape, array.dtype, []

    def __getitem__(self, rows):
        self.reads.append(len(self.array[rows]))
        return self.array[rows]


@pytest.fixture(autouse=True)
def _force_streaming(force):
    """An accelerator's default `host_bytes` exceeds the size of `FACES`, even in float64."""
    assert force(host_bytes=6 * 2**22).streams(FACES)


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    path = tmp_path_factory.mktemp("stack") / "faces.npy"
    np.save(path, FACES)
    return np.load(path, mmap_mode="r")


@pytest.fixture(scope="module")
def expected():
    return cpax.fit(jnp.asarray(FACES), DOMAIN, **WEIGHTS)


def misaligned(array, offset):
    buffer = np.empty(array.size + offset, array.dtype)[offset:]
    buffer[:] = array.ravel()
    return buffer.reshape(array.shape)


@pytest.mark.parametrize(
    "form",
    [
        lambda stack: stack,
        lambda stack: misaligned(FACES, 1),
        lambda stack: np.asfortranarray(FACES),
        lambda stack: FACES.astype(">f4"),
        lambda stack: FACES + np.random.default_rng(0).normal(0, 1e8, (1_501, 1, 3)),
    ],
    ids=["on disk", "misaligned", "Fortran order", "big-endian", "float64, far apart"],
)
def test_fit_and_energy(stack, expected, form):
    shapes = form(stack)
    found = cpax.fit(shapes, DOMAIN, **WEIGHTS)
    assert oracle.distance(found.mean, expected.mean) < 2e-5
    assert_allclose(found.energy, expected.energy, rtol=1e-4)
    assert_allclose(cpax.energy(found.mean, shapes, DOMAIN, **WEIGHTS), expected.energy, rtol=1e-4)


def test_float16():
    halves = FACES.astype(np.float16)
    mean = cpax.fit(halves, DOMAIN, **WEIGHTS).mean
    assert mean.dtype == np.float32
    assert oracle.distance(mean, cpax.fit(jnp.float32(halves), DOMAIN, **WEIGHTS).mean) < 2e-5


@pytest.mark.slow
def test_pa_and_the_model(stack):
    for function in (
        lambda x: cpax.fit_pa(x, transform="rigid", normalize=True)[:2],
        lambda x: cpax.fit_model(x, DOMAIN.gauss_legendre(4), num_modes=5),
    ):
        distances = jax.tree.map(oracle.distance, function(stack), function(jnp.asarray(FACES)))
        assert max(jax.tree.leaves(distances)) < 3e-4


def test_a_fit_reads_a_chunk_at_a_time_and_passes_at_most_twice(force):
    force(host_bytes=3 * 2**20)
    counting = Counting(np.float64(FACES))
    cpax.fit(counting, DOMAIN)
    assert sum(counting.reads) < 2.5 * len(FACES)
    tracemalloc.start()
    cpax.fit(counting.array, DOMAIN)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < FACES.nbytes / 2


def test_a_stack_on_disk_says_that_it_cannot_be_traced(stack):
    for call in (
        jax.jit(lambda: cpax.fit(stack, DOMAIN)),
        lambda: jax.grad(lambda yaw: cpax.fit(stack, cpax.Domain(yaw)).energy)(0.5),
        lambda: cpax.fit(stack, DOMAIN, solver=cpax.Gradient()),
    ):
        with pytest.raises(ValueError, match="cannot run under jit, grad or vmap"):
            call()


@pytest.mark.optimized
def test_the_accelerators_chunk_size_gives_the_same_result(force):
    plan = force(**vars(PLANS["accelerator"]))
    shapes = cpax.synthetic_faces(4_001, 1_531).points + np.float32(2_000)
    assert shapes.nbytes > plan.chunk_bytes
    mean, energy, _ = oracle.eigen_solution(shapes, [(-40, 60), (-20, 20), 0], "affine")
    found = cpax.fit(shapes, DOMAIN)
    assert oracle.distance(found.mean, mean) < 1e-4
    assert_allclose(found.energy, energy, rtol=1e-3)
