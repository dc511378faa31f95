import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from scipy.stats import special_ortho_group

import cpax
from cpax._cli.judging import mean_error

FAMILIES = ["affine", "similarity", "rigid"]
DOMAIN = cpax.Domain(yaw=(-40, 60), pitch=(-20, 20), degrees=True)


def scattered(shapes, spread=0.5):
    """Noisy shapes in various poses, sizes and places."""
    rng, (count, _, dim) = np.random.default_rng(0), shapes.shape
    turns = Rotation.from_rotvec(rng.normal(0, spread, (count, 3)) * [dim == 3, dim == 3, 1])
    shapes = (shapes + rng.normal(0, 0.5, shapes.shape)) @ turns.as_matrix()[:, :dim, :dim]
    return shapes * rng.uniform(0.8, 1.2, (count, 1, 1)) + rng.normal(0, 30, (count, 1, dim))


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("transform", FAMILIES)
def test_pa_reaches_the_optimum_and_reports_its_true_energy(x64, faces, weights, transform, dim):
    shapes, (w, s) = scattered(faces[..., :dim]), weights.values()
    solution = cpax.fit_pa(shapes, transform=transform, **weights)
    expected = oracle.pa_mean(shapes, transform, np.average(shapes, 0, s), w, s)
    assert oracle.distance(solution.mean, expected) < 1e-8
    assert_allclose(solution.energy, oracle.pa_energy(expected, shapes, transform, w, s), rtol=1e-9)


@pytest.mark.parametrize("transform", FAMILIES)
@pytest.mark.optimized
def test_float32_pa_of_meshes_in_any_pose(transform):
    shapes = np.float32(scattered(cpax.synthetic_faces(301, 1_531).points, spread=1))
    expected = oracle.pa_mean(np.float64(shapes), transform, shapes.mean(0, float))
    assert oracle.distance(cpax.fit_pa(shapes, transform=transform).mean, expected) < 1e-4


def test_an_average_that_collapses_gives_way_to_the_first_shape(faces):
    face = oracle.center(faces[0, :, :2])
    assert_allclose(cpax.fit_pa([-face, face], transform="similarity").mean, -face, atol=1e-4)


def test_spectral_refuses_3d_similarity(faces):
    with pytest.raises(ValueError, match="3D similarity fit is not an eigenproblem"):
        cpax.fit_pa(faces, transform="similarity", solver=cpax.Spectral())


def test_the_published_consensus(x64, data):
    published = np.load(data / "dalton-points/dalton.npz")["published_consensus"]
    shapes = cpax.load_shapes(data / "dalton-points/csv").points
    mean = np.asarray(cpax.fit_pa(shapes, transform="rigid", normalize=True).mean)
    mean = mean / np.linalg.norm(mean)
    assert_allclose(
        mean @ oracle.best_matrix(mean, published, "rigid").T, published, rtol=0, atol=2e-7
    )


@pytest.mark.parametrize("dim", [2, 3])
def test_align_shapes_moves_rigidly_and_keeps_the_average_pose(faces, dim):
    shapes = scattered(faces[..., :dim]) + 1e6
    mean = oracle.pa_mean(shapes, "rigid", shapes.mean(0))
    expected = oracle.center(shapes) @ oracle.best_matrix(shapes, mean, "rigid").mT
    assert_allclose(cpax.align_shapes(shapes) - shapes.mean((0, 1)), expected, atol=1e-3)


def test_aligning_narrows_the_domain_back(faces):
    turns = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.3, (7, 3)))
    posed = faces @ (turns * turns.mean().inv()).as_matrix().mT
    plain, before, after = (
        cpax.fit(x, DOMAIN).energy for x in (faces, posed, cpax.align_shapes(posed))
    )
    assert before > 1.1 * plain
    assert float(after) == pytest.approx(float(plain), rel=0.03)


@pytest.mark.parametrize("transform", FAMILIES)
def test_sampled_pa_of_one_view_is_pa_of_those_projections(x64, faces, weights, transform):
    views = cpax.Views([oracle.view(30, 10), oracle.view(-60)], [1, 0])
    # 1,201 views of 7 faces fill neither a whole number of chunks nor a whole last one.
    found = cpax.fit_sampled_pa(
        jax.random.key(0), faces, views, 1_201, transform=transform, **weights
    )
    images, (w, s) = faces @ oracle.view(30, 10)[:2].T, weights.values()
    expected = oracle.pa_mean(images, transform, np.average(images, 0, s), w, s)
    assert oracle.distance(found.mean, expected) < 1e-8
    assert_allclose(found.energy, oracle.pa_energy(expected, images, transform, w, s), rtol=1e-9)


@pytest.mark.optimized
def test_sampled_pa_converges_to_cpa_as_the_root_of_the_count(faces):
    exact, keys = cpax.fit(faces, DOMAIN), jax.random.split(jax.random.key(0), 48)
    errors = []
    for num_views in (10, 1_000):
        found = jax.vmap(lambda k, n=num_views: cpax.fit_sampled_pa(k, faces, DOMAIN, n))(keys)
        errors.append(oracle.distance(found.mean, np.broadcast_to(exact.mean, found.mean.shape)))
    assert errors[0] / errors[1] == pytest.approx(10, rel=0.3)
    assert float(found.energy.mean()) == pytest.approx(float(exact.energy), rel=0.005)


def test_each_shape_gets_its_own_views(faces):
    assert cpax.fit_sampled_pa(jax.random.PRNGKey(0), faces[[0] * 7], DOMAIN, 1).energy > 10


def test_memory_does_not_grow_with_the_views(faces, force):
    plan = force(chunk_bytes=2**22)

    def memory(num_views):
        function = jax.jit(lambda key, x: cpax.fit_sampled_pa(key, x, DOMAIN, num_views))
        compiled = function.lower(jax.random.key(0), faces).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert memory(1_000_000) < 8 * plan.chunk_bytes
    with pytest.raises(ValueError, match="limit"):
        memory(10**10)


@pytest.mark.parametrize(
    "domain",
    [
        DOMAIN,
        pytest.param(
            cpax.Domain(yaw=(-1, 1), roll=(-1, 1), distance=(30, 60)), marks=pytest.mark.slow
        ),
        pytest.param(cpax.Views(Rotation.random(9, rng=0).as_matrix()), marks=pytest.mark.slow),
    ],
    ids=["two angles", "perspective", "Views"],
)
def test_low_discrepancy_views_come_far_nearer_to_cpa(faces, domain):
    exact = cpax.fit(faces, domain).mean

    def errors(is_even):
        keys = map(jax.random.key, range(5))
        fits = (cpax.fit_sampled_pa(k, faces, domain, 200, low_discrepancy=is_even) for k in keys)
        return [mean_error(found.mean, exact) for found in fits]

    even = errors(True)
    assert np.mean(even) < np.mean(errors(False)) / 4
    assert len(set(even)) == 5


@pytest.mark.parametrize("dim", [2, 3])
def test_affine_pa_keeps_the_handedness_of_most_inputs(dim):
    faces = oracle.center(cpax.synthetic_faces(100).points[..., :dim])
    for seed in range(20):
        rotations = special_ortho_group.rvs(dim, 100, seed)
        if dim == 2:  # Opposite rotations cancel, and leave an average of either handedness.
            rotations[50:] = -rotations[:50]
        shapes = np.float32(faces @ rotations)
        shapes[0, :, 0] *= -1
        assert np.linalg.det(faces[1].T @ np.asarray(cpax.fit_pa(shapes).mean)) > 0


def test_normalizing_an_overflowing_shape_raises(faces):
    shapes = np.float32(faces * np.r_[1e25, [1] * 6][:, None, None])
    with pytest.raises(ValueError, match="overflow"):
        cpax.fit_pa(shapes, normalize=True)
