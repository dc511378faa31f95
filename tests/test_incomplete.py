"""Shapes with weights of their own, against brute force and against the complete shapes."""

import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cpax
from benchmarks.real import held_out_errors

slow = pytest.mark.slow
FAMILIES = ["affine", *(pytest.param(name, marks=slow) for name in ("similarity", "rigid"))]
DOMAIN = cpax.Domain(yaw=(-20, 60), pitch=(-20, 30), degrees=True)
ROTATIONS, MASSES = oracle.grid("yxz", [(-20, 60), (-20, 30), 0], order=8)
RNG = np.random.default_rng(0)
FACES = np.float64(cpax.synthetic_faces(7).points[:, ::3])
WEIGHTS = RNG.uniform(0.2, 2, FACES.shape[:2]) * (RNG.random(FACES.shape[:2]) > 0.25)
SHAPE_WEIGHTS = RNG.uniform(0.5, 2, 7)


def holed(shapes, weights, gap=np.nan):
    return np.where(weights[..., None] > 0, shapes, np.asarray(gap, shapes.dtype))


def mask(shapes, share):
    return np.random.default_rng(1).random(shapes.shape[:2]) > share


def brute_force(images, masses, transform, shape_weights=SHAPE_WEIGHTS):
    """The mean and the energy of `(n, q, points, e)` images."""
    w, flat = np.repeat(WEIGHTS, len(masses), axis=0), images.reshape(-1, *images.shape[2:])
    weights = np.outer(shape_weights, masses).ravel()
    mean = oracle.incomplete_mean(flat, transform, flat[len(masses) // 3], w, weights)
    return mean, oracle.pa_energy(mean, flat, transform, w, weights)


@pytest.mark.parametrize("transform", FAMILIES)
def test_fit_and_energy_match_brute_force(x64, transform):
    mean, energy = brute_force(oracle.project(FACES, ROTATIONS), MASSES, transform)
    options = {"transform": transform, "point_weights": WEIGHTS, "shape_weights": SHAPE_WEIGHTS}
    found = cpax.fit(holed(FACES, WEIGHTS), DOMAIN, **options)
    assert oracle.shape_distance(found.mean, mean) < 1e-8
    assert found.energy == pytest.approx(energy, rel=1e-8)
    assert cpax.energy(mean, holed(FACES, WEIGHTS), DOMAIN, **options) == pytest.approx(
        energy, 1e-8
    )
    assert_array_equal(cpax.fit(holed(FACES, WEIGHTS, 1e300), DOMAIN, **options).mean, found.mean)


@slow
@pytest.mark.parametrize(("transform", "dim"), [("affine", 2), ("similarity", 3), ("rigid", 3)])
def test_pa_matches_brute_force(x64, transform, dim):
    mean, energy = brute_force(FACES[:, None, :, :dim], [1], transform, np.ones(7))
    found = cpax.fit_pa(
        holed(FACES[..., :dim], WEIGHTS), transform=transform, point_weights=WEIGHTS
    )
    assert oracle.shape_distance(found.mean, mean) < 1e-8
    assert found.energy == pytest.approx(energy, rel=1e-8)


@slow
def test_perspective_and_sampled_pa_match_brute_force(x64):
    views, shapes = cpax.Views(ROTATIONS[5], distances=30), holed(FACES, WEIGHTS)
    mean, energy = brute_force(oracle.photograph(FACES, ROTATIONS[5:6], 30, WEIGHTS), [1], "affine")
    options = {"point_weights": WEIGHTS, "shape_weights": SHAPE_WEIGHTS}
    key = jax.random.key(0)
    for found in (
        cpax.fit(shapes, views, **options),
        cpax.fit_sampled_pa(key, shapes, views, 2, **options),
    ):
        assert oracle.shape_distance(found.mean, mean) < 1e-8
        assert found.energy == pytest.approx(energy, rel=1e-8)


@slow
def test_the_solvers_agree(x64):
    ours, theirs = (
        cpax.fit(holed(FACES, WEIGHTS), DOMAIN, point_weights=WEIGHTS, solver=solver).mean
        for solver in (cpax.Alternating(), cpax.Gradient())
    )
    assert oracle.distance(theirs, ours) < 1e-7


def test_equal_rows_are_shared_weights(x64):
    row = WEIGHTS.max(axis=0)
    own, shared = (
        cpax.fit(FACES, DOMAIN, point_weights=w, shape_weights=SHAPE_WEIGHTS)[:2]
        for w in (np.tile(row, (7, 1)), row)
    )
    assert max(map(oracle.distance, own, shared)) < 1e-8


def test_residuals_and_integrals_match_brute_force(x64):
    mean, shapes, w = FACES[0, :, :2], holed(FACES, WEIGHTS), WEIGHTS[:, None]
    images = oracle.project(FACES, ROTATIONS)
    expected = oracle.residuals(mean, images, "affine", w) * (w[..., None] > 0)
    assert_allclose(
        cpax.residuals(mean, shapes, ROTATIONS, point_weights=WEIGHTS), expected, atol=1e-9
    )
    best, shares = oracle.best_matrix(mean, images, "affine", w), MASSES / MASSES.sum()
    found = cpax.integrals(mean, shapes, DOMAIN, point_weights=WEIGHTS)
    assert_allclose(found.y2, np.einsum("q,nqab->nab", shares, best.mT @ best), atol=1e-9)
    assert_allclose(
        found.y3, np.einsum("q,nqab->nab", shares, ROTATIONS[:, :2].mT @ best), atol=1e-9
    )


def test_errors_name_what_settles_no_mean(x64):
    def message(change, shapes=FACES, **options):
        weights = np.ones(FACES.shape[:2])
        for place, value in change:
            weights[place] = value
        options |= {"point_weights": weights, "shape_weights": SHAPE_WEIGHTS}
        with pytest.raises(ValueError, match=r"\w") as error:
            cpax.fit(shapes, DOMAIN, **options)
        return str(error.value)

    at = np.s_
    assert "no shape has points 4 and 9" in message([(at[:, [4, 9]], 0)])
    assert "shape 5 has fewer than the 3 points" in message([(at[5, 2:], 0)])
    apart = message([(at[:2, 10:], 0), (at[2:, :10], 0)])
    assert "groups with no points in common" in apart
    assert "shapes 0 and 1 with points 0, 1, 2, 3, 4 and 5 more" in apart
    assert "at most 2 points in common" in message([(at[:2, 12:], 0), (at[2:, :10], 0)])
    assert "point_weights[3, 2] is -1" in message([(at[3, 2], -1)])
    shape, point = np.argwhere(WEIGHTS == 0)[1]
    first = tuple(np.argwhere(WEIGHTS == 0)[0])
    assert f"NaN at shape {shape}, point {point}" in message([(first, 0)], holed(FACES, WEIGHTS))
    assert "not an eigenproblem" in message([], solver=cpax.Spectral())


@slow
def test_vmap_and_a_traced_failure(x64):
    unseen = WEIGHTS * (np.arange(23) != 4)
    fit = jax.jit(jax.vmap(lambda w: cpax.fit(FACES, DOMAIN, point_weights=w)))
    found = fit(np.stack([WEIGHTS, unseen]))
    assert found.status.tolist() == [cpax.Status.SUCCESS, cpax.Status.INVALID_WEIGHTS]
    assert np.isnan(found.mean[1]).all()
    mean, _ = brute_force(oracle.project(FACES, ROTATIONS), MASSES, "affine", np.ones(7))
    assert oracle.shape_distance(found.mean[0], mean) < 1e-8


@slow
def test_a_chain_of_parts_gives_the_whole(x64):
    """No shape has even half of the points, and each lies in a pose of its own."""
    face, starts = FACES[0], np.arange(0, 15, 2)
    has = (np.arange(23) >= starts[:, None]) & (np.arange(23) < starts[:, None] + 9)
    turns = np.asarray(cpax.Domain.so3().monte_carlo(jax.random.key(0), 8).rotations)
    found = cpax.fit_pa(holed(face @ turns, has), transform="rigid", point_weights=has)
    assert oracle.shape_distance(oracle.center(np.asarray(found.mean)), oracle.center(face)) < 1e-7


@pytest.mark.optimized
def test_float32_far_from_the_origin_and_streamed(force):
    faces = cpax.synthetic_faces(20_000).points + np.float32([300, -200, 100])
    has = mask(faces, 0.2)
    with jax.enable_x64(True):
        exact = cpax.fit(np.float64(holed(faces, has)), DOMAIN, point_weights=has)
        mean, energy = np.asarray(exact.mean), float(exact.energy)
    force(host_bytes=2**22)
    for shapes in holed(faces, has), jax.device_put(holed(faces, has)):
        found = cpax.fit(shapes, DOMAIN, point_weights=has)
        assert oracle.distance(found.mean, mean) < 3e-5
        assert found.energy == pytest.approx(energy, rel=1e-4)


@slow
def test_normalizing_sizes_the_whole_shape():
    face, sizes = np.float32(FACES[0]), np.float32(np.arange(1, 8))[:, None, None]
    options = {"transform": "rigid", "normalize": True, "point_weights": WEIGHTS > 0}
    found = cpax.fit_pa(holed(face * sizes, WEIGHTS), **options)
    unit = oracle.center(face) / np.linalg.norm(oracle.center(face))
    assert oracle.shape_distance(oracle.center(np.asarray(found.mean)), unit) < 1e-4


@slow
def test_aligning_keeps_the_pose_of_the_majority():
    faces = cpax.synthetic_faces(20).points
    has, turned = mask(faces, 0.3), faces.copy()
    turned[:3] = turned[:3] @ np.float32(oracle.view(90, 40)) + 50
    has[3:, 7], has[0, 7] = False, True  # Only a turned shape has this point.
    found = np.asarray(cpax.align_shapes(holed(turned, has), point_weights=has))
    assert_array_equal(np.isnan(found).any(-1), ~has)
    assert oracle.distance(found[has], np.asarray(cpax.align_shapes(faces))[has]) < 0.02


def test_inspection_judges_the_points_that_are_there():
    faces = cpax.synthetic_faces(40).points
    has = mask(faces, 0.3)
    has[10, 20:], has[3, 30] = False, True
    clean = cpax.inspect_shapes(faces)
    faces[3, 30], faces[5], faces[7, :, 0] = -999, 10 * faces[5], -faces[7, :, 0]
    found = cpax.inspect_shapes(holed(faces, has), point_weights=has)
    faults = {row: fault for row, fault in enumerate(found.fault) if fault}
    assert faults == {3: "wild point", 5: "other units", 7: "mirrored"}
    assert found.worst_point[3] == 30
    assert_allclose(found.size[8:], clean.size[8:], rtol=0.06)
    assert np.median(found.distance / clean.distance) == pytest.approx(1, abs=0.1)
    assert oracle.distance(found.consensus, clean.consensus) < 0.03


@slow
@pytest.mark.parametrize("domain", [None, DOMAIN], ids=["2D", "3D"])
def test_a_model_is_not_biased_low_by_holes(domain):
    faces = cpax.synthetic_faces(2_000).points
    faces = faces + np.random.default_rng(0).normal(0, 0.1, faces.shape).astype(np.float32)
    faces, has = faces[..., : 3 if domain else 2], mask(faces, 0.5)
    whole = cpax.fit_model(faces, domain, num_modes=10)
    found = cpax.fit_model(holed(faces, has), domain, num_modes=10, point_weights=has)
    assert_allclose(found.variances, whole.variances, rtol=0.08)
    assert np.mean(found.variances / whole.variances) == pytest.approx(1, abs=0.02)
    assert found.total_variance == pytest.approx(float(whole.total_variance), rel=0.01)
    assert oracle.distance(found.mean, whole.mean) < 2e-3

    same = cpax.fit_model(faces, domain, num_modes=10, point_weights=np.ones_like(has))
    assert max(jax.tree.leaves(jax.tree.map(oracle.distance, same, whole))) < 1e-3
    has[:, 5] = False
    with pytest.raises(ValueError, match="no shape has point 5"):
        cpax.fit_model(faces, domain, num_modes=10, point_weights=has)


@slow
def test_a_model_of_few_or_sparse_shapes_is_not_inflated():
    faces = cpax.synthetic_faces(90).points[..., :2]
    for count, share in (4, 0.2), (6, 0.3), (15, 0.4), (90, 0.8):
        has = mask(faces, share)[:count]
        has[0] = True
        whole, found = (
            cpax.fit_model(faces[:count], num_modes=3, point_weights=w) for w in (None, has)
        )
        assert found.variances[0] < 1.5 * whole.variances[0]
        assert found.total_variance == pytest.approx(float(whole.total_variance), rel=0.25)


@slow
def test_the_weak_modes_of_few_landmarks_survive(data):
    faces = np.load(data / "merl-rav/merl_rav.npz")["train"]
    faces = faces[np.isfinite(faces).all((1, 2)), ::4]
    has = mask(faces, 0.3)
    found, whole = (cpax.fit_model(faces, num_modes=20, point_weights=w) for w in (has, None))
    assert_allclose(found.variances, whole.variances, rtol=0.2)


@slow
def test_a_heavy_row_counts_as_a_heavy_shape_in_a_model():
    faces = cpax.synthetic_faces(90).points[..., :2]
    has, counts = np.float32(mask(faces, 0.2)), np.float32(np.where(np.arange(90) == 3, 100, 1))
    rows = cpax.fit_model(faces, num_modes=3, point_weights=has * counts[:, None])
    shapes = cpax.fit_model(faces, num_modes=3, point_weights=has, shape_weights=counts)
    assert_allclose(rows.variances / counts.mean(), shapes.variances, rtol=1e-2)


@slow
@pytest.mark.parametrize("is_sampled", [False, True])
def test_small_patches_do_not_fold_an_affine_mean(force, is_sampled):
    if is_sampled:  # A sample of so few shapes lacks many points.
        force(sampled_bytes=0, sample_size=8)
    faces = cpax.synthetic_faces(68).points
    has = np.linalg.norm(faces[0, :, None] - faces[0], axis=-1).argsort().argsort() < 12
    near = cpax.fit(faces, DOMAIN).mean
    found, best = (cpax.fit(faces, DOMAIN, point_weights=has, init=init) for init in (None, near))
    assert found.energy == pytest.approx(float(best.energy), rel=1e-2)


@pytest.mark.optimized
def test_a_model_from_all_photographs_serves_every_pose(data):
    faces = np.load(data / "merl-rav/merl_rav.npz")
    train = faces["train"]
    model = cpax.fit_model(train, num_modes=20, point_weights=np.isfinite(train).all(-1))
    frontal, _, profile = held_out_errors(model, faces)
    assert frontal <= 1.75
    assert profile <= 2.4


@pytest.mark.slow
@pytest.mark.parametrize(("width", "axis"), [(25, 0), (20, 0), (20, 1)])
def test_model_of_partial_scans_has_the_mean_of_the_complete_faces(width, axis):
    """Each face has only `width` points, which are consecutive along `axis`."""
    faces = cpax.synthetic_faces(100).points
    starts = np.r_[0, 68 - width, np.random.default_rng(0).integers(0, 69 - width, 98)][:, None]
    ranks = np.argsort(np.argsort(faces.mean(0)[:, axis]))
    is_known = (ranks >= starts) & (ranks < starts + width)
    scans = np.where(is_known[..., None], faces, np.nan)
    model = cpax.fit_model(scans, num_modes=5, point_weights=is_known)
    assert oracle.distance(model.mean, cpax.fit_model(faces, num_modes=5).mean) < 0.04


@pytest.mark.slow
def test_model_of_few_incomplete_shapes_has_only_the_modes_that_em_estimates():
    faces = cpax.synthetic_faces(10).points
    expected, draws = cpax.fit_model(faces, num_modes=5), np.random.default_rng(0).random((10, 68))
    for missing, num_modes in (0.5, 2), (0.02, 5):
        is_known = (draws > missing) | (np.arange(68) % 10 == np.arange(10)[:, None])
        scans = np.where(is_known[..., None], faces, np.nan)
        model = cpax.fit_model(scans, num_modes=5, point_weights=is_known)
        np.testing.assert_allclose(model.variances, expected.variances[:num_modes], rtol=0.2)
