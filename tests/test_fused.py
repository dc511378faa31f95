"""The GPU's contractions and solver steps, run through XLA on any device, against NumPy."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from jax.test_util import check_grads
from numpy.testing import assert_allclose

import cpax
from cpax._base import devices
from cpax._base.jacobi import jacobi_eigh
from cpax._base.matrices import einsum
from cpax._base.summation import symmetric_moments
from cpax._kernels import fused
from cpax._kernels.plan import PLANS
from cpax._solvers.lobpcg import orthonormalize_start
from cpax._sources import stream

PLAN = PLANS["gpu"]
ANGLES = [(-40, 60), (-20, 20), 0]
DOMAIN = cpax.Domain(*ANGLES, degrees=True)
FACES = cpax.synthetic_faces(131).points[:, ::3]


@pytest.fixture
def gpu_configuration(monkeypatch, force):
    """The GPU's plan and products on the default device, with no set small enough to form S."""
    if jax.default_backend() != "gpu":
        monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    force(direct_points=0)


def compute_loss(mean, energy):
    return (mean**3).sum() + energy


def test_contractions_and_their_derivatives_match_numpy(x64):
    rng = np.random.default_rng(0)
    shapes = (7, 5, 3), (3, 7), (2, 5), (3, 2, 7), (7,)
    points, origins, vectors, coefficients, weights = (rng.normal(size=shape) for shape in shapes)

    @jax.jit
    def contract(points, vectors, coefficients, weights):
        return (
            fused.contract_points(points, origins, vectors, PLAN),
            fused.contract_shapes(points, origins, coefficients, weights, PLAN),
        )

    arguments, offsets = (points, vectors, coefficients, weights), points - origins.T[:, None]
    products, rows = contract(*arguments)
    assert_allclose(products, np.einsum("nja,cj->acn", offsets, vectors))
    assert_allclose(rows[:2], np.einsum("nja,acn,n->cj", offsets, coefficients, weights))
    assert_allclose(rows[2:], np.einsum("nja,n->aj", offsets, weights))
    check_grads(contract, arguments, order=2)
    batched = jax.vmap(contract, (0, None, None, None))(np.stack([-points, points]), *arguments[1:])
    assert_allclose(batched[0][1], products)
    assert_allclose(batched[1][1], rows)
    contract_batch = jax.vmap(contract, (None, 0, None, None))
    check_grads(contract_batch, (points, vectors[None], coefficients, weights), order=1)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.complex64])
def test_jacobi_eigh_converges_for_graded_tied_and_singular_spectra(x64, dtype):
    rng, size = np.random.default_rng(0), 2 if dtype == np.complex64 else 4
    spectra = 10.0 ** -(rng.random((3_000, size)) * rng.choice([0, 1e-4, 1, 8], (3_000, 1)))
    spectra[::7, 1:] = spectra[:5] = 0
    noise = rng.normal(size=(2, 3_000, size, size))
    bases = np.linalg.qr(noise[0] + 1j * noise[1] if size == 2 else noise[0])[0]
    matrices = (bases * spectra[:, None] @ bases.conj().mT).astype(dtype)
    values, vectors = map(np.asarray, jax.jit(jax.vmap(jacobi_eigh))(matrices))
    tolerance = 16 * np.finfo(dtype).eps
    assert_allclose(values, np.sort(spectra)[:, ::-1], atol=tolerance, rtol=0)
    assert_allclose(matrices @ vectors, vectors * values[:, None], atol=tolerance, rtol=0)
    assert abs(vectors.conj().mT @ vectors - np.eye(size)).max() < tolerance


@pytest.mark.parametrize("noise", [0, 1e-7, 1e-4, 1])
def test_start_is_orthonormalized_at_any_rank(noise):
    rng = np.random.default_rng(0)
    start = np.float32(rng.normal(size=301) + noise * rng.normal(size=(4, 301)))
    start[2] = 0
    basis = np.float64(jax.jit(orthonormalize_start)(start))
    assert_allclose(basis @ basis.T, np.eye(4), atol=1e-6)
    assert_allclose(start @ basis[:, 12:].T @ basis[:, 12:], start, atol=1e-4)


@pytest.mark.parametrize(
    ("subscripts", "shapes"),
    [
        ("acbd,bdn->acn", [(3, 2, 3, 2), (3, 2, 50)]),
        ("qed,nd->nqe", [(4, 2, 3), (50, 3)]),
        ("ij,jk->ki", [(4, 50), (50, 4)]),
    ],
)
def test_thin_products_are_reductions_on_a_gpu(gpu_configuration, subscripts, shapes):
    operands = [np.random.default_rng(0).standard_normal(shape, np.float32) for shape in shapes]
    function = jax.jit(lambda *operands: einsum(subscripts, *operands))
    assert "dot_general" not in str(function.trace(*operands).jaxpr)
    assert_allclose(function(*operands), np.einsum(subscripts, *operands), atol=1e-4)


def test_many_sums_are_separate_reductions_on_a_gpu(gpu_configuration):
    """One reduction of these 28 products can need more shared memory than an H100 has."""
    planes = np.random.default_rng(0).standard_normal((7, 5, 64), np.float32)
    function = jax.jit(lambda planes: symmetric_moments(list(planes), jnp.ones(64)))
    assert str(function.trace(planes).jaxpr).count("reduce_sum") == 28
    assert_allclose(function(planes), np.einsum("anj,bnj->abn", planes, planes), atol=1e-4)


@pytest.mark.parametrize("transform", ["affine", "similarity"])
def test_fit_matches_brute_force_at_any_distance_and_noise(gpu_configuration, transform):
    rng = np.random.default_rng(0)
    outlier = FACES.copy()
    outlier[:, 0] += np.float32(rng.normal(0, 300, (131, 3)))  # This point is the kernels' origin.
    noisy = FACES + np.float32(rng.normal(0, 4, FACES.shape))
    distant = FACES + np.float32(rng.normal(0, 4e6, (131, 1, 3)))
    for shapes in (FACES, distant, outlier, noisy):
        solution = cpax.fit(jnp.asarray(shapes), DOMAIN, transform=transform)
        mean, energy, _ = oracle.eigen_solution(shapes, ANGLES, transform)
        assert oracle.distance(solution.mean @ solution.mean.T, mean @ mean.T) < 1e-4
        assert solution.energy == pytest.approx(energy, rel=1e-3)
        recomputed = cpax.energy(solution.mean, jnp.asarray(shapes), DOMAIN, transform=transform)
        assert recomputed == pytest.approx(energy, rel=1e-4)
    assert solution.num_steps > 1


def test_gradient_matches_finite_differences(gpu_configuration):
    gradient = jax.jit(jax.grad(lambda x: compute_loss(*cpax.fit(x, DOMAIN)[:2])))(FACES)
    step = 1e-4 * np.random.default_rng(0).normal(size=FACES.shape)
    above, below = (
        compute_loss(*oracle.eigen_solution(FACES + s, ANGLES, "affine")[:2]) for s in (step, -step)
    )
    assert np.sum(step * gradient) == pytest.approx((above - below) / 2, rel=1e-3)


@pytest.mark.slow
def test_second_derivatives_under_vmap_match_finite_differences(gpu_configuration, x64):
    rng = np.random.default_rng(0)
    arguments = np.float64(FACES[:12]).reshape(2, 6, 23, 3), rng.uniform(1, 2, (2, 23))

    def compute_fit_loss(shapes, weights):
        options = {"point_weights": weights, "shape_weights": weights[:6]}
        return compute_loss(*cpax.fit(shapes, DOMAIN, **options)[:2])

    gradient = jax.jit(jax.vmap(jax.grad(compute_fit_loss, (0, 1))))
    check_grads(gradient, arguments, order=1, modes=["fwd"], eps=1e-5)


def test_sharded_fit_matches_brute_force(gpu_configuration):
    mesh = jax.sharding.Mesh(jax.devices("cpu"), ("shapes",))
    shapes, weights = cpax.shard_shapes(FACES, mesh=mesh)
    solution = jax.jit(lambda x, w: cpax.fit(x, DOMAIN, shape_weights=w))(shapes, weights)
    assert oracle.distance(solution.mean, oracle.eigen_solution(FACES, ANGLES, "affine")[0]) < 1e-4


def test_device_padding_keeps_the_weights(gpu_configuration, faces, weights):
    solution = cpax.fit(jnp.asarray(faces, np.float32), DOMAIN, **weights)
    nodes = oracle.grid("yxz", ANGLES, order=8)
    expected = oracle.cpa_mean(
        faces, *nodes, np.eye(3), "affine", weights["point_weights"], weights["shape_weights"]
    )
    assert oracle.distance(solution.mean @ solution.mean.T, expected @ expected.T) < 1e-4


def test_streamed_chunks_load_ahead_and_have_no_loop(gpu_configuration, force, monkeypatch):
    """A loop or a branch makes a GPU program block, and so delays the next transfer."""
    force(host_bytes=9_999)
    events, programs, load, add = [], [], stream.Stream._load, stream._sum

    def record_load(*args):
        events.append("load")
        return load(*args)

    def record_sum(chunk, function, *args):
        events.append("sum")
        programs.append(lambda: jax.jit(lambda c: add(c, function, *args)).lower(chunk).as_text())
        return add(chunk, function, *args)

    monkeypatch.setattr(stream.Stream, "_load", record_load)
    monkeypatch.setattr(stream, "_sum", record_sum)
    solution = cpax.fit(FACES, DOMAIN)
    assert oracle.distance(solution.mean, oracle.eigen_solution(FACES, ANGLES, "affine")[0]) < 1e-4
    assert events[:3] == ["load", "load", "sum"]
    assert not re.search(r"stablehlo\.(while|case|if)\b", programs[-1]())


def test_configuration_follows_committed_inputs_and_the_default_device(monkeypatch):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    plans, cpu = [], jax.devices("cpu")[0]

    def record_plan(inputs, *_):
        plans.append(inputs.plan)

    monkeypatch.setattr("cpax._jobs.fit.fit_inputs", record_plan)
    cpax.fit(FACES, DOMAIN)
    cpax.fit(jax.device_put(FACES, cpu), DOMAIN)
    with jax.default_device(cpu):
        cpax.fit(FACES, DOMAIN)
    assert plans == [PLANS["gpu"], PLANS["cpu"], PLANS["cpu"]]


def test_cached_arguments_follow_changes_in_place(gpu_configuration):
    array = np.arange(3, dtype=np.float32)
    first, again = devices.cache_small_arguments([array, array.copy()])
    array += 1
    assert first is again
    assert_allclose([first, *devices.cache_small_arguments([array])], [[0, 1, 2], [1, 2, 3]])


def test_out_of_memory_error_names_the_memory_limit(gpu_configuration, monkeypatch):
    def fail_to_allocate(*_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")

    monkeypatch.setattr("cpax._jobs.fit.fit_inputs", fail_to_allocate)
    with pytest.raises(jax.errors.JaxRuntimeError, match="XLA_CLIENT_MEM_FRACTION"):
        cpax.fit(FACES, DOMAIN)
