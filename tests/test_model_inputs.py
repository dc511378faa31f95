"""A model's methods on degenerate, corrupted and mirrored points, and its constructor's checks."""

import dataclasses

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_photographs import ANGLES, HEADS, PHOTOS, error
from test_photographs import model as model
from test_photographs import solid as solid

import cpax
from cpax._cli.mirrors import mirror_evidence

FLIP = np.float32([1, -1])


def test_traced_log_prob_is_nan_for_diverged_shapes_only(model):
    points = PHOTOS.copy()
    points[0], points[1], points[2, 2:], points[3, 2:] = np.nan, np.inf, np.inf, np.nan
    points[4, 9, 0] = -np.inf
    log_prob = jax.jit(model.log_prob)
    values = log_prob(points, noise=0.05)
    assert np.isnan(values[:5]).all()
    assert_allclose(values[5:], log_prob(PHOTOS, noise=0.05)[5:], rtol=1e-3)
    assert np.isnan(log_prob(PHOTOS, noise=np.inf)).all()


@pytest.mark.parametrize("robust", [False, True])
def test_infinity_is_an_error_unless_its_weight_is_zero(model, robust):
    points, weights = PHOTOS.copy(), np.ones((40, 68), np.float32)
    points[3, 9, 1], weights[3, 9] = np.inf, 0
    with pytest.raises(ValueError, match=r"shape 3 has an infinite .* at point 9"):
        model.complete(points, np.ones_like(weights), robust=robust)
    assert error(model.complete(points, weights, robust=robust)) < 0.01


def test_log_prob_rejects_two_points(model):
    with pytest.raises(ValueError, match="shape 0 has fewer than three points"):
        model.log_prob(np.where(np.arange(68)[:, None] < 2, PHOTOS, np.nan))


def test_flattened_shapes_score_below_the_originals(model, solid):
    """The noise stands for another labelling convention, which flattening would partly hide."""
    noise = np.random.default_rng(0).normal(0, 0.3, HEADS.shape)
    faces = np.float32(cpax.synthetic_faces(40, seed=1).points + noise)
    for fitted, shapes in (model, faces[..., :2]), (solid, faces):
        for factor in 0, 0.1:
            scales = np.float32([factor, 1, 1][: shapes.shape[2]])
            assert (fitted.log_prob(shapes * scales) < fitted.log_prob(shapes)).all()


@pytest.mark.parametrize("scale", [1e18, 1e-20, 1e30])
def test_results_do_not_depend_on_the_scale(model, solid, scale):
    scaled = PHOTOS * np.float32(scale)
    assert_allclose(model.log_prob(scaled), model.log_prob(PHOTOS), rtol=1e-3)
    assert_allclose(model.reconstruct(scaled) / scale, model.reconstruct(PHOTOS), atol=0.01)
    expected = solid.encode(PHOTOS).pose.scale
    assert_allclose(solid.encode(scaled).pose.scale / scale, expected, rtol=1e-3)


def corrupt_points(points, kind):
    """A copy with a group of wrong points, and the mask of the intact ones."""
    count = {"mouth": 20, "zeros": 25, "huge": 1}[kind]
    order = np.argsort(np.random.default_rng(0).random((40, 68))) if kind == "zeros" else range(68)
    is_intact = np.broadcast_to(np.less(order, 68 - count), (40, 68))
    directions = np.linalg.qr(np.random.default_rng(0).normal(size=(40, 3, 3)))[0][:, :1]
    offsets = directions[..., : points.shape[2]]
    offsets = 250 * offsets / np.linalg.norm(offsets, axis=2, keepdims=True)
    wrong = {"mouth": points + offsets, "zeros": 0, "huge": 1e20}[kind]
    return np.float32(np.where(is_intact[..., None], points, wrong)), is_intact


@pytest.mark.parametrize("kind", ["mouth", "zeros", "huge"])
@pytest.mark.parametrize("dim", [2, pytest.param(3, marks=pytest.mark.slow)])
def test_robust_fit_ignores_points_that_are_wrong_together(model, solid, kind, dim):
    fitted, clean = (model, PHOTOS) if dim == 2 else (solid, np.float32(20 * HEADS + 300))
    points, is_intact = corrupt_points(clean, kind)
    informed = error(fitted.reconstruct(points, is_intact), clean)
    assert error(fitted.reconstruct(points, robust=True), clean) < 1.2 * informed


@pytest.mark.slow
def test_robust_fit_of_few_or_partial_real_points_is_as_good_as_least_squares(data):
    from benchmarks import photos

    flat, solid = photos.models()
    aflw, merl = photos.load("aflw2000/aflw2000.npz"), photos.load("merl-rav/merl_rav.npz")
    for indices in [36, 45, 30, 48, 54], [36, 39, 42, 45, 30, 48, 54]:
        pose = solid.encode(aflw["points"][..., :2], np.isin(range(68), indices), robust=True).pose
        errors = abs(np.degrees(pose.angles[:, 0]) - aflw["yaw"])
        assert errors.mean() < 4.5
        assert errors.max() < 60
    plain, robust = (photos.held_out_errors(flat, merl, robust) for robust in (False, True))
    assert_allclose(robust, plain, rtol=0.02)


def test_y_down_gives_the_upright_pose_and_returns_image_coordinates(solid):
    upright, pixels = solid.encode(PHOTOS), PHOTOS * FLIP
    encoding = solid.encode(pixels, y_down=True)
    assert abs((np.degrees(encoding.pose.angles) - ANGLES + 180) % 360 - 180).max() < 6
    assert_array_equal(encoding.pose.matrix, upright.pose.matrix)
    expected = solid.reconstruct(PHOTOS) * FLIP
    assert_array_equal(solid.reconstruct(pixels, y_down=True), expected)
    assert_allclose(solid.decode(*encoding, y_down=True)[..., :2], expected, atol=1e-3)


def test_y_down_applies_to_every_method(model):
    points, key = np.where(np.arange(68)[:, None] == 9, np.nan, PHOTOS), jax.random.key(0)
    assert_array_equal(model.complete(points * FLIP, y_down=True), model.complete(points) * FLIP)
    assert_array_equal(model.log_prob(PHOTOS * FLIP, y_down=True), model.log_prob(PHOTOS))
    assert_array_equal(model.sample(key, 2, y_down=True), model.sample(key, 2) * FLIP)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("mean", lambda mean: mean + 1, "mean must be centred"),
        ("mean", lambda mean: mean * np.nan, "mean must be finite"),
        ("modes", lambda modes: 2 * modes, "modes 0 and 0 is 4, not 1"),
        ("modes", lambda modes: modes[[0] * 20], "modes 0 and 1 is 1, not 0"),
        ("modes", lambda modes: modes.transpose(1, 2, 0), r"modes must have shape \(20, 68, 2\)"),
        ("variances", np.negative, "variances must be finite and not negative"),
        ("total_variance", lambda total: total / 2, "at least the sum of the variances"),
        ("point_weights", lambda weights: weights[1:], r"point_weights must have shape \(68,\)"),
        ("transform", lambda _: "affine", "transform must be one of"),
    ],
)
def test_constructor_rejects_invalid_fields(model, name, change, message):
    model = jax.device_get(model)
    assert cpax.ShapeModel(**vars(model)).modes is model.modes
    with pytest.raises(ValueError, match=message):
        dataclasses.replace(model, **{name: change(getattr(model, name))})


def test_saved_model_opens_even_if_the_constructor_would_reject_it(model, tmp_path):
    jax.tree.map(lambda array: array + 1, model).save(tmp_path / "model.npz")
    assert_array_equal(cpax.ShapeModel.load(tmp_path / "model.npz").modes, model.modes + 1)


@pytest.mark.slow
def test_real_photographs_with_grouped_outliers_or_flattened(data):
    from benchmarks import photos

    errors = photos.measure_grouped_outliers()
    assert errors["none"] < 1.15
    assert max(errors[f"mouth, {shift}"] for shift in (0.3, 1, 3)) <= 3
    assert max(errors[f"zeros, {count}"] for count in (17, 25)) <= 1.5
    aflw, model = photos.load("aflw2000/aflw2000.npz"), photos.models()[0]
    frontal = aflw["points"][abs(aflw["yaw"]) < 15, :, :2]
    assert np.mean(model.log_prob(frontal * [0, 1]) > model.log_prob(frontal)) < 0.05


def test_mirror_check_passes_over_shapes_of_two_points(model):
    points = PHOTOS * FLIP
    points[0, 2:] = np.nan
    evidence = mirror_evidence(model, points, None)
    assert evidence[0] < 0 < np.median(evidence)
