"""Outliers, head pose, completing, the loss, and adapting a model."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from test_cli_scans import numbers, read_table
from test_model import DOMAIN, FACES, check

import cpax
from cpax._model.shape_model import replace_unchecked

RNG = np.random.default_rng(0)
ANGLES = RNG.uniform(-1, 1, (40, 3)) * [80, 20, 180]
ANGLES[:2, 0] = -90, 90
HEADS = oracle.center(cpax.synthetic_faces(40, seed=1).points) @ np.array(
    [oracle.view(*angles).T for angles in ANGLES]
)
PHOTOS = np.float32(20 * HEADS[..., :2] + RNG.uniform(0, 500, (40, 1, 2)))
IS_WILD = (np.arange(68) + np.arange(40)[:, None]) % 10 == 0
SPOILED = np.float32(PHOTOS + IS_WILD[..., None] * RNG.choice([-90, -60, 60, 90], PHOTOS.shape))
HAS = RNG.random((40, 68)) > 0.2


@pytest.fixture(scope="module")
def model():
    return cpax.fit_model(FACES, DOMAIN, num_modes=20)


@pytest.fixture(scope="module")
def solid():
    return cpax.fit_model(FACES, num_modes=12)


def error(found, expected=PHOTOS):
    return np.linalg.norm(np.asarray(found) - expected, axis=-1).mean()


def holed(points):
    return np.where(HAS[..., None], points, np.nan)


def test_a_robust_fit_is_as_good_as_knowing_the_outliers(model):
    knowing = error(model.reconstruct(SPOILED, ~IS_WILD))
    assert error(model.reconstruct(SPOILED)) > 3 * knowing
    lost = np.where(IS_WILD[..., None], np.float32(-999), PHOTOS)
    lost[0] = np.where(IS_WILD[0, :, None] & (np.arange(68)[:, None] == 0), 1e6, PHOTOS[0])
    for points in SPOILED, lost, PHOTOS:
        assert error(model.reconstruct(points, robust=True)) < 1.1 * knowing


@pytest.mark.parametrize(
    ("points", "robust"),
    [(PHOTOS, False), (holed(PHOTOS), False), (holed(SPOILED), True)],
    ids=["whole", "with holes", "with outliers"],
)
def test_head_pose_at_any_roll_and_out_to_profile(solid, points, robust):
    found = solid.encode(points, robust=robust)
    gaps = abs((np.degrees(found.pose.angles) - ANGLES + 180) % 360 - 180)
    assert gaps.mean(axis=0).max() < 1.5
    assert gaps.max() < 6
    seen = solid.decode(*found)
    assert error(oracle.center(np.asarray(seen)), 20 * HEADS) < 5
    assert_allclose(solid.reconstruct(points, robust=robust), seen[..., :2], atol=1e-3)


def test_a_head_pose_from_few_points_is_never_a_reflection(solid):
    has = np.argsort(np.random.default_rng(0).random(HAS.shape)) < 4
    for points in PHOTOS, PHOTOS[:, ::-1], SPOILED:
        found = solid.encode(np.where(has[..., None], points, np.nan))
        assert (np.linalg.det(found.pose.matrix) > 0).all()


def test_a_head_pose_is_the_optimum_of_the_posterior(x64, solid):
    solid, points, mask = jax.tree.map(np.float64, solid), np.float64(PHOTOS[3]), HAS[3]
    size, weights = np.linalg.norm(solid.mean) / 68**0.5, np.linspace(0.5, 2, 68) * mask
    roots = np.sqrt(weights / weights[mask].mean())[:, None]

    def errors(x):
        turn = Rotation.from_euler("yxz", x[:3]).as_matrix()[:2]
        moved = x[3] * (solid.mean + np.tensordot(x[6:], solid.modes, 1)) @ turn.T + x[4:6]
        return np.append(
            roots * (moved - points), 0.05 * size * x[3] * x[6:] / solid.variances**0.5
        )

    guess = np.r_[np.radians(ANGLES[3]), 20, points.mean(0), [0] * 12]
    best = least_squares(errors, guess, xtol=1e-15, ftol=1e-15).x
    found = solid.encode(points, weights, noise=0.05)
    assert_allclose(found.pose.angles, best[:3], atol=1e-6)
    assert_allclose(found.coefficients, best[6:], atol=1e-4)
    assert_allclose(found.pose.translation, [*best[4:6], 0], atol=1e-4)


@pytest.mark.parametrize("convert", [jnp.asarray, lambda x: np.float64(x) * np.pi + 1e9])
def test_complete_leaves_the_known_points_exactly(model, convert):
    whole = convert(PHOTOS)
    for given in (convert(holed(PHOTOS)),), (whole, HAS):
        found = np.asarray(model.complete(*given))
        assert_array_equal(found[HAS], np.asarray(whole)[HAS], strict=True)
        assert_array_equal(found[~HAS], np.asarray(model.reconstruct(*given))[~HAS])


def test_log_prob_is_the_least_misfit_and_prior_of_the_aligned_shape(x64, model):
    model, points = jax.tree.map(np.float64, model), oracle.center(np.float64(SPOILED[3]))
    spread = 0.05 * np.linalg.norm(model.mean) / 68**0.5
    moves = [points, points[:, ::-1] * [-1, 1], *(np.eye(2)[:, None] + 0 * points)]
    columns = np.vstack([moves, -model.modes]).reshape(24, -1).T / spread
    matrix = np.vstack([columns, np.pad(np.diag(model.variances**-0.5), ((0, 0), (4, 0)))])
    least = np.linalg.lstsq(matrix, np.r_[model.mean.ravel() / spread, [0] * 20])[1][0]
    assert_allclose(model.log_prob(points, noise=0.05), -least / 2, rtol=1e-3)


def test_log_prob_ignores_the_pose_and_ranks_faces_first(model):
    real = model.log_prob(PHOTOS)
    assert_allclose(model.log_prob(1e-3 * PHOTOS[..., ::-1] * np.float32([-1, 1])), real, 1e-3)
    scrambled, collapsed = (model.log_prob(x) for x in (PHOTOS[:, RNG.permutation(68)], 0 * PHOTOS))
    assert collapsed.max() <= scrambled.min() < scrambled.max() < real.min()
    is_clear = abs(ANGLES[:, 0]) < 70  # A profile is its own mirror image.
    assert (model.log_prob(PHOTOS * np.float32([1, -1])) < real)[is_clear].all()


def test_descent_on_log_prob_cleans_a_face_and_does_not_shrink_it(model):
    noisy = points = PHOTOS + np.float32(RNG.normal(0, 8, PHOTOS.shape))
    slope = jax.jit(jax.grad(lambda x: model.log_prob(x).sum()))
    for _ in range(20):
        points = points + slope(points)
    assert error(points) < 0.5 * error(noisy)
    assert_allclose(np.std(points, axis=1), np.std(PHOTOS, axis=1), rtol=0.1)


CALLS = {
    "robust": lambda model, _, x: model.reconstruct(x, robust=True),
    "complete": lambda model, _, x: model.complete(x),
    "log_prob": lambda model, _, x: model.log_prob(x),
    "head pose": lambda _, solid, x: 99 * solid.encode(x, robust=True).pose.angles,
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CALLS)
def test_derivatives_are_right_and_stay_finite(x64, force, model, solid, name):
    force(chunk_bytes=2**15)
    models, points = jax.tree.map(np.float64, (model, solid)), np.float64(holed(SPOILED)[:6])
    points[4], points[5] = 7, np.nan

    def loss(x):
        values = CALLS[name](*models, x)
        return (jnp.nansum if name == "log_prob" else jnp.sum)(jnp.sin(values / 50))

    step = (
        np.random.default_rng(0).normal(0, 1e-5, points.shape) * (np.arange(6) < 4)[:, None, None]
    )
    both = jax.jit(jax.value_and_grad(loss))
    gradient = both(points)[1]
    assert np.isfinite(gradient).all()
    assert not gradient[np.isnan(points)].any()
    assert_allclose(
        np.vdot(gradient, 2 * step), both(points + step)[0] - both(points - step)[0], 1e-4
    )
    assert_allclose(jax.jit(jax.vmap(loss))(points[:4]).sum(), jax.jit(loss)(points[:4]), 1e-7)


def test_a_prior_pools_its_mean_and_covariance_with_the_shapes(x64):
    """Shapes and the whole model of some others give the model of them all."""
    shapes = np.float64(FACES[:16, :, :2])
    shapes[8:] *= [1.1, 1]
    shapes = (
        oracle.center(shapes) / np.linalg.norm(oracle.center(shapes), axis=(1, 2))[:, None, None]
    )
    prior = cpax.fit_model(shapes[:8], num_modes=8)
    found = cpax.fit_model(300 * shapes[8:] + 5, num_modes=4, prior=prior, prior_weight=8)
    check(found, oracle.pca_model(shapes, np.asarray(found.mean), 4), 0.02)


@pytest.mark.parametrize(
    "route", ["2D", *(pytest.param(r, marks=pytest.mark.slow) for r in ("views", "3D", "jit"))]
)
def test_a_heavy_prior_comes_back_as_it_is(model, solid, route):
    prior = dataclasses.replace(solid if route == "3D" else model, labels=list(map(str, range(68))))
    shapes, domain = {"views": (HEADS, DOMAIN), "3D": (HEADS, None)}.get(route, (PHOTOS, None))

    def fit(shapes):
        return cpax.fit_model(shapes, domain, num_modes=12, prior=prior, prior_weight=1e9)

    found = (jax.jit(fit) if route == "jit" else fit)(shapes)
    assert oracle.distance(found.mean, prior.mean) < 1e-3
    assert_allclose(found.explained, prior.explained[:12], rtol=2e-3)
    assert_allclose(found.variances, prior.variances[:12], rtol=2e-3)
    assert found.labels == prior.labels


@pytest.mark.slow
def test_a_prior_supplies_the_points_that_no_photograph_has(model):
    model = replace_unchecked(model, point_weights=np.linspace(0.9, 1.1, 68, dtype="f"))
    has = HAS & (np.arange(68) > 5)
    photos = np.where(has[..., None], PHOTOS, np.nan)
    found = cpax.fit_model(photos, num_modes=20, prior=model, point_weights=has)
    assert_allclose(found.point_weights, model.point_weights, rtol=0.01)
    assert_allclose(np.linalg.norm(found.mean), np.linalg.norm(model.mean), rtol=0.01)
    assert error(found.reconstruct(photos)) < 1.2 * error(model.reconstruct(photos))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (lambda model, solid: {"prior": "model.npz"}, "must be a cpax.ShapeModel"),
        (lambda model, solid: {"prior": solid}, "68 points in 3D.*use a 2D prior"),
        (lambda model, solid: {"prior": model, "prior_weight": 0}, "prior_weight must be"),
        (lambda model, solid: {"prior": model, "transform": "rigid"}, "a similarity model"),
        (
            lambda model, solid: {"prior": dataclasses.replace(model, transform="rigid")},
            "its units",
        ),
        (lambda model, solid: {"prior": model, "shapes": holed(PHOTOS)}, "NaN at shape 0"),
    ],
)
def test_a_wrong_prior_is_named(model, solid, options, message):
    with pytest.raises(ValueError, match=message):
        cpax.fit_model(**{"shapes": PHOTOS, "num_modes": 12} | options(model, solid))


@pytest.mark.slow
def test_the_command_distrusts_outliers_or_keeps_every_point(run, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.npz")
    given = holed(np.float64(SPOILED)) / 3
    np.save("photos.npy", given)
    facts = run("reconstruct model.npz photos.npy -o clean.npy --json")
    is_named = np.array([np.isin(range(68), shape["distrusted"]) for shape in facts["shapes"]])
    assert_array_equal(is_named[IS_WILD], HAS[IS_WILD])
    assert is_named[~IS_WILD].mean() < 0.005
    assert error(3 * np.load("clean.npy")) < 0.3 * error(model.reconstruct(holed(SPOILED)))
    assert "Distrusted: " in run("reconstruct model.npz photos.npy --keep -o kept.npy")
    assert_array_equal(np.load("kept.npy"), np.where(HAS[..., None], given, np.load("clean.npy")))
    assert "Distrusted" not in run("reconstruct model.npz photos.npy --no-robust")


@pytest.mark.slow
def test_the_command_gives_head_poses_and_catches_a_mirror(
    run, refusal, solid, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    solid.save("solid.npz")
    np.save("pixels.npy", holed(SPOILED) * np.float32([1, -1]))
    assert "add --y-down" in refusal("reconstruct solid.npz pixels.npy")
    assert "Yaw  Pitch   Roll" in run(
        "reconstruct solid.npz pixels.npy --y-down --table t.csv -o out.npy --plot a.png"
    )
    angles = [numbers(read_table("t.csv"), name) for name in ("yaw", "pitch", "roll")]
    assert abs((np.transpose(angles) - ANGLES + 180) % 360 - 180).max() < 6
    assert error(np.load("out.npy") * [1, -1]) < 4


@pytest.mark.slow
def test_the_command_adapts_a_model(run, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.npz")
    np.save("photos.npy", PHOTOS)
    run(
        "fit photos.npy --prior model.npz --prior-weight 9 --suspects keep -o new.npz --table t.csv"
    )
    expected = cpax.fit_model(PHOTOS, num_modes=20, prior=model, prior_weight=9)
    assert_allclose(cpax.ShapeModel.load("new.npz").variances, expected.variances, rtol=1e-3)


@pytest.mark.slow
def test_real_photographs(data):
    from benchmarks import photos

    flat, solid = photos.models()
    (clean, clean_robust), (_, spoiled_robust) = photos.cleaning_errors(flat)
    assert clean_robust <= clean
    assert spoiled_robust < 2.2
    assert photos.yaw_errors(solid)[0].max() < 4.5
    assert max(photos.adapted_errors(flat, 30, 0, robust)[2] for robust in (False, True)) < 3.2
    both = [photos.adapted_errors(prior, 2_000, 0) for prior in (flat, None)]
    assert_allclose(*both, rtol=0.03)
