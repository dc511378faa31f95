"""`fit`, `energy` and `integrals` in float64, against brute force and published values."""

import functools

import jax
import numpy as np
import optax
import oracle
import pytest
from numpy.testing import assert_allclose

import cpax

pytestmark = pytest.mark.usefixtures("x64")

FAMILIES = ["affine", "similarity", "rigid"]
SOLVERS = [cpax.Spectral(), cpax.Alternating(), cpax.Gradient()]
CASES = [(f, s) for f in FAMILIES for s in SOLVERS if (f, s) != ("rigid", cpax.Spectral())]
ANGLES = [(-20, 70), (-10, 30), (0, 20)]
DOMAIN = cpax.Domain(*ANGLES, degrees=True)
NODES = oracle.grid("yxz", [*ANGLES[:2], 3], order=9)
QUARTER = cpax.Domain(yaw=(0, 90), degrees=True)


def name(value):
    return value if isinstance(value, str) else type(value).__name__


@pytest.fixture(scope="module")
def optimum(faces, weights):
    return functools.cache(
        lambda family: oracle.cpa_mean(
            faces, *NODES, oracle.view(25, 10, 10), family, *weights.values()
        )
    )


@pytest.mark.parametrize(("transform", "solver"), CASES, ids=name)
def test_every_solver_finds_the_brute_force_optimum(faces, weights, optimum, transform, solver):
    solution = cpax.fit(faces, DOMAIN, transform=transform, solver=solver, **weights)
    assert solution.converged
    assert oracle.distance(solution.mean, optimum(transform)) < 1e-8
    expected = oracle.cpa_energy(optimum(transform), faces, *NODES, transform, *weights.values())
    assert_allclose(solution.energy, expected, rtol=1e-8)


def test_gradient_on_views_cross_checks_the_eigenproblem(faces, weights, optimum):
    views = DOMAIN.gauss_legendre(9)
    found = cpax.fit(faces, views, transform="similarity", solver=cpax.Gradient(), **weights)
    assert oracle.distance(found.mean, optimum("similarity")) < 1e-8


def test_gradient_takes_any_optimiser(faces, weights, optimum):
    solver = cpax.Gradient(optax.sgd(0.5, momentum=0.5))
    found = cpax.fit(faces, DOMAIN, solver=solver, **weights)
    assert oracle.distance(found.mean, optimum("affine")) < 1e-8


@pytest.mark.parametrize("transform", FAMILIES)
def test_energy_of_any_mean(faces, weights, transform):
    mean = faces[1, :, ::2] * [0.5, 2] + 7
    expected = oracle.cpa_energy(mean, faces, *NODES, transform, *weights.values())
    energy = functools.partial(cpax.energy, transform=transform, **weights)
    assert_allclose(energy(mean, faces, cpax.Views(*NODES)), expected, rtol=1e-12)
    if transform != "rigid":
        exact = energy(mean, faces, DOMAIN)
        assert_allclose(exact, expected, rtol=1e-8)
        assert_allclose(energy(mean, faces, DOMAIN.gauss_legendre(9)), exact, rtol=1e-10)


def test_monte_carlo_energy_converges_as_the_root_of_the_count(faces):
    mean, keys = faces[0, :, :2], jax.random.split(jax.random.key(0), 200)

    def error(count):
        energies = jax.vmap(lambda k: cpax.energy(mean, faces, DOMAIN.monte_carlo(k, count)))(keys)
        return np.sqrt(np.mean((energies - cpax.energy(mean, faces, DOMAIN)) ** 2))

    assert error(10) / error(1000) == pytest.approx(10, rel=0.2)


@pytest.mark.parametrize("transform", FAMILIES)
def test_integrals_are_the_papers(faces, optimum, weights, transform):
    mean, w = optimum("affine"), weights["point_weights"]
    rotations, masses = NODES[0], NODES[1] / NODES[1].sum()
    matrices = oracle.best_matrix(mean, oracle.project(faces, rotations), transform, w)
    cameras = rotations[:, :2]
    found = cpax.integrals(mean, faces, DOMAIN, transform=transform, point_weights=w)
    assert_allclose(found.y1, np.einsum("q,qab,qac->bc", masses, cameras, cameras), atol=1e-9)
    assert_allclose(found.y2, np.einsum("q,nqab,nqac->nbc", masses, matrices, matrices), atol=1e-8)
    assert_allclose(found.y3, np.einsum("q,qab,nqac->nbc", masses, cameras, matrices), atol=1e-8)


@pytest.mark.parametrize("transform", ["affine", "rigid"])
@pytest.mark.slow
def test_a_few_huge_meshes_give_what_their_repeats_give(transform):
    """Up to eight are condensed, and more are not. Three points leave the rest undetermined."""
    meshes = cpax.synthetic_faces(3, 10_001).points.astype(float)
    sparse = np.bincount([5, 4_000, 9_000], minlength=10_001)
    fit = functools.partial(cpax.fit, domain=DOMAIN, transform=transform, init=meshes[1, :, :2])
    for w in (np.random.default_rng(0).integers(0, 3, 10_001), sparse):
        found = fit(meshes, point_weights=w, shape_weights=[0, 4, 5])
        expected = fit(meshes[[1] * 4 + [2] * 5], point_weights=w)
        assert oracle.distance(found.mean, expected.mean) < 1e-8
        assert_allclose(found.energy, expected.energy, rtol=1e-8, atol=1e-10)


def test_a_weight_of_two_is_a_repeat(faces):
    points, shapes = [*range(68), 5], [*range(7), 2]
    weighted = cpax.fit(
        faces, DOMAIN, point_weights=np.bincount(points), shape_weights=np.bincount(shapes)
    )
    repeated = cpax.fit(faces[shapes][:, points], DOMAIN)
    assert_allclose(weighted.mean, repeated.mean[:68], atol=1e-9)
    assert_allclose(weighted.energy, repeated.energy)


@pytest.mark.parametrize("transform", FAMILIES)
def test_one_shape_and_one_view_give_that_projection(faces, transform):
    solution = cpax.fit(faces[0], cpax.Domain(30, -10, 100, degrees=True), transform=transform)
    expected = oracle.center(faces[0] @ oracle.view(30, -10, 100)[:2].T)
    assert_allclose(solution.mean, expected, atol=1e-9)
    assert 0 <= solution.energy < 1e-10


def test_an_edge_on_mean_keeps_its_mirror(faces):
    deep = faces * [1, 1, 2.5]
    wide = cpax.Domain((-120, 120), (0, 0), (0, 0), degrees=True)
    for counts in np.random.default_rng(0).integers(0, 3, (20, 7)):
        mean = cpax.fit(deep, wide, shape_weights=counts, point_weights=np.ones(68)).mean
        assert np.corrcoef(mean[:, 0], deep[0, :, 2])[0, 1] > 0.95


def test_spectral_leaves_a_saddle_that_it_starts_on(faces):
    axes = np.linalg.svd(oracle.center(faces[0]), full_matrices=False)[0]
    best = cpax.fit(faces[0], cpax.Domain.so3())
    assert_allclose(
        cpax.fit(faces[0], cpax.Domain.so3(), init=axes[:, ::2]).mean, best.mean, atol=1e-8
    )


def test_init_is_used_unless_it_has_collapsed(faces, optimum):
    def fit(init):
        return cpax.fit(faces, DOMAIN, solver=cpax.Alternating(), init=init)

    cold = fit(np.zeros((68, 2)))
    assert_allclose(cold.mean, cpax.fit(faces, DOMAIN).mean, atol=1e-8)
    assert fit(cold.mean).num_steps < cold.num_steps / 2


def spectrum(shapes, domain):
    stack = oracle.center(shapes) @ np.linalg.cholesky(domain.projection_moment)
    return np.linalg.svd(np.hstack(stack), compute_uv=False) ** 2 / len(shapes)


def test_ambiguity_is_the_ratio_of_eigenvalues(faces):
    values = spectrum(faces, DOMAIN)
    assert_allclose(cpax.fit(faces, DOMAIN).ambiguity, values[2] / values[1], rtol=1e-8)


def test_reference_values_of_the_bunny(data):
    bunny = cpax.load_shapes(data / "bunny/bun_zipper_res4.ply").points
    solution = cpax.fit(bunny, QUARTER)
    values = np.linalg.svd(solution.mean, compute_uv=False) ** 2
    assert_allclose([*values, solution.energy], [0.95333571, 0.35023352, 0.07814593], atol=1e-8)


def test_reference_value_of_the_faces(data):
    faces = cpax.load_shapes(data / "ict-facekit/faces_30x3x66.npz").points
    assert_allclose(cpax.fit(faces, QUARTER).energy, 94.704568, atol=1e-6)


def test_one_optimiser_object_compiles_once(faces, caplog):
    optimizer = optax.adam(0.01)
    for compiles in (True, False):
        caplog.clear()
        with jax.log_compiles():
            cpax.fit(faces, DOMAIN, solver=cpax.Gradient(optimizer, max_steps=3), throw=False)
        assert ("Compiling" in caplog.text) == compiles
