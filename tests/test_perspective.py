"""Pinhole cameras, against brute force and against the orthographic limit."""

import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import cpax

slow = pytest.mark.slow
FAMILIES = ["affine", *(pytest.param(name, marks=slow) for name in ("similarity", "rigid"))]
ANGLES = {"yaw": (-20, 60), "pitch": (-20, 30), "degrees": True}
DOMAIN = cpax.Domain(**ANGLES, distance=(25, 50))
CENTRAL = oracle.view(20, 5)
FACES = np.float64(cpax.synthetic_faces(5).points[:, ::3])
W = np.random.default_rng(0).uniform(0.2, 2, 23)


def rule(order):
    """Rotations, distances and masses for `DOMAIN`, which is uniform in 1/distance."""
    rotations, masses = oracle.grid("yxz", [(-20, 60), (-20, 30), 0], order=order)
    nodes, weights = np.polynomial.legendre.leggauss(order)
    distances = np.tile(1 / (0.03 + 0.01 * nodes), len(masses))
    return np.repeat(rotations, order, axis=0), distances, np.outer(masses, weights).ravel()


def images(order, w=None):
    rotations, distances, masses = rule(order)
    seen = oracle.photograph(FACES, rotations, distances, w)
    return seen.reshape(-1, 23, 2), np.tile(masses, len(FACES))


@pytest.mark.parametrize("transform", FAMILIES)
def test_a_domain_matches_brute_force(x64, transform):
    seen, masses = images(6, W)
    mean = oracle.pa_mean(seen, transform, FACES.mean(0) @ CENTRAL[:2].T, W, masses)
    energy = oracle.pa_energy(mean, seen, transform, W, masses)
    found = cpax.fit(FACES, DOMAIN, transform=transform, point_weights=W)
    assert oracle.distance(found.mean, mean) < 1e-8
    assert found.energy == pytest.approx(energy, rel=1e-8)
    options = {"transform": transform, "point_weights": W}
    assert cpax.energy(mean, FACES, DOMAIN, **options) == pytest.approx(energy, rel=1e-8)


@slow
def test_a_model_matches_brute_force(x64):
    seen, masses = images(7)
    mean, _, variances, total = oracle.pca_model(
        seen, FACES.mean(0) @ CENTRAL[:2].T, 8, None, masses
    )
    model = cpax.fit_model(FACES, DOMAIN, num_modes=8)
    assert oracle.distance(model.mean, mean) < 1e-8
    assert_allclose([*model.variances, model.total_variance], [*variances, total], rtol=1e-7)


def test_projections_residuals_and_integrals_match_brute_force(x64):
    rotations, distances, masses = rule(1)
    views, mean = cpax.Views(rotations, masses, distances=distances), FACES[0, :, :2]
    places = oracle.project(FACES.mean(1, keepdims=True), rotations)
    seen = oracle.photograph(FACES, rotations, distances)
    assert_allclose(cpax.project(FACES, views), seen + places, atol=1e-10)
    seen = oracle.photograph(FACES, rotations, distances, W)
    found = cpax.residuals(mean, FACES, views, point_weights=W)
    assert_allclose(found, oracle.residuals(mean, seen, "affine", W), atol=1e-10)
    best, shares = oracle.best_matrix(mean, seen, "affine", W), masses / masses.sum()
    found = cpax.integrals(mean, FACES, views, point_weights=W)
    assert_allclose(found.y2, np.einsum("q,nqab->nab", shares, best.mT @ best), atol=1e-10)
    assert_allclose(
        found.y3, np.einsum("q,nqab->nab", shares, rotations[:, :2].mT @ best), atol=1e-10
    )


def test_rules_are_uniform_in_the_inverse_of_the_distance():
    domain = cpax.Domain(yaw=(0, 1), distance=(10, np.inf))
    for views, rel in (
        (domain.gauss_legendre(3), 1e-5),
        (domain.monte_carlo(jax.random.key(0), 10**5), 0.01),
    ):
        moments = [np.average(views.distances**-k, weights=views.weights) for k in (1.0, 2.0)]
        assert moments == pytest.approx([0.1 / 2, 0.01 / 3], rel=rel)


def test_far_away_the_camera_is_orthographic(x64):
    flat = cpax.fit(FACES, cpax.Domain(**ANGLES), point_weights=W).mean
    means = [
        cpax.fit(FACES, cpax.Domain(**ANGLES, distance=(near, np.inf)), point_weights=W).mean
        for near in (1e3, 1e5, np.inf)
    ]
    near, far, limit = (oracle.distance(mean, flat) for mean in means)
    assert near / far == pytest.approx(100, rel=0.02)
    assert limit < 1e-9


def test_a_point_behind_the_camera_points_to_the_units(x64):
    for distance in (0.25, 0.5), (3, 1000):
        with pytest.raises(ValueError, match=r"behind the camera.*point \d+ of shape \d.*units"):
            cpax.fit(FACES, cpax.Domain(**ANGLES, distance=distance), point_weights=W)
    with pytest.raises(ValueError, match="units"):
        cpax.project(FACES, cpax.Views(np.eye(3), distances=0.5))


def test_a_shape_of_no_weight_may_reach_the_camera(x64):
    shapes, weights = np.concatenate([FACES, 100 * FACES[:1]]), np.arange(6) < 5
    found = cpax.fit(shapes, DOMAIN, point_weights=W, shape_weights=weights)
    assert oracle.distance(found.mean, cpax.fit(FACES, DOMAIN, point_weights=W).mean) < 1e-10


@pytest.mark.parametrize(
    ("distance", "message"),
    [(0, "positive"), (np.nan, "positive"), ((50, 25), "reversed"), ((1, 2, 3), "pair")],
)
def test_a_wrong_distance_is_refused(distance, message):
    with pytest.raises(ValueError, match=message):
        cpax.Domain(distance=distance)


@slow
def test_vmap_over_the_distance(x64):
    def fit(distance):
        return cpax.fit(FACES, cpax.Domain(yaw=(0, 1), distance=distance))

    found = jax.jit(jax.vmap(fit))(np.array([30.0, 0.3, -30.0]))
    status = cpax.Status
    assert found.status.tolist() == [status.SUCCESS, status.NONFINITE, status.INVALID_DOMAIN]
    assert oracle.distance(found.mean[0], fit(30.0).mean) < 1e-9


@slow
def test_sampled_pa_tends_to_cpa():
    faces = np.float32(FACES)
    exact, flat = (cpax.fit(faces, domain).mean for domain in (DOMAIN, cpax.Domain(**ANGLES)))
    sampled = cpax.fit_sampled_pa(jax.random.key(0), faces, DOMAIN, 20_000).mean
    assert oracle.distance(sampled, exact) < 0.15 * oracle.distance(flat, exact)


@pytest.mark.optimized
def test_float32_on_meshes_and_streamed(force):
    faces = cpax.synthetic_faces(60, 1_000).points + np.float32([300, -200, 100])
    with jax.enable_x64(True):
        exact = cpax.fit(np.float64(faces), DOMAIN)
        mean, energy = np.asarray(exact.mean), float(exact.energy)
    force(host_bytes=2**18)
    for shapes in faces, jax.device_put(faces):
        found = cpax.fit(shapes, DOMAIN)
        assert oracle.distance(found.mean, mean) < 3e-5
        assert found.energy == pytest.approx(energy, rel=1e-4)
