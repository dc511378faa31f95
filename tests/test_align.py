import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import cpax

FAMILIES = ["affine", "similarity", "rigid"]
P = np.array([[-1, 0, 0], [0, 2, 0], [0, 1, 0], [0, 1, 1]], float)
Q = np.array([[0, -1, -1], [0, -1, 0], [0, 0, 0], [-1, 0, 0]], float)


def rmsd(source, target, weights=None):
    moved = cpax.align(source, target, transform="rigid", point_weights=weights).apply(source)
    return np.sqrt(np.average(((np.asarray(moved) - target) ** 2).sum(-1), weights=weights))


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("transform", FAMILIES)
def test_matches_the_svd_and_broadcasts(x64, transform, dim):
    rng = np.random.default_rng(dim)
    source, target = rng.normal(size=(50, 1, 9, dim)), rng.normal(size=(4, 9, dim))
    weights = rng.uniform(size=9)
    found = cpax.align(source, target, transform=transform, point_weights=weights)
    assert_allclose(
        found.matrix, oracle.best_matrix(source, target, transform, weights), atol=1e-11
    )
    expected = oracle.residuals(source, target, transform, weights)
    assert_allclose(target - found.apply(source), expected, atol=1e-11)
    back = found.inverse().apply(found.apply(source))
    assert_allclose(back, np.broadcast_to(source, back.shape), atol=1e-9)


def test_never_mirrors():
    assert rmsd(P, Q) == pytest.approx(0.694771, abs=1e-6)


def test_scale_is_least_squares_and_not_a_ratio_of_norms():
    matrix = cpax.align(P, Q, transform="similarity").matrix
    assert np.cbrt(np.linalg.det(matrix)) == pytest.approx(0.581310, abs=1e-6)


def test_weights_count_once():
    assert rmsd(P, Q, [1, 2, 3, 4]) == pytest.approx(0.643400, abs=1e-6)


def test_float64_far_from_the_origin_with_x64_off():
    assert rmsd(P + 1e6, Q + 1e6) == pytest.approx(0.694771, abs=1e-6)
    move = cpax.align(P + 1e6, Q + 1e6, transform="rigid")
    assert_allclose(move.inverse().apply(move.apply(P + 1e6)), P + 1e6, rtol=0, atol=1e-5)


@pytest.mark.parametrize("rank", [1, 2])
@pytest.mark.parametrize("transform", FAMILIES)
def test_flat_input_is_matched_exactly(transform, rank):
    flat = np.random.default_rng(0).normal(size=(9, 3)) * (np.arange(3) < rank)
    source, target = (np.float32(flat @ Rotation.random(200, rng=s).as_matrix()) for s in (1, 2))
    source[0] = flat
    move = cpax.align(source, target, transform=transform)
    assert_allclose(move.apply(source), target, atol=2e-5)
    if transform != "affine":
        assert_allclose(np.linalg.det(move.matrix), 1, atol=1e-5)


def test_half_turns_are_found():
    turns = Rotation.from_rotvec(np.pi * np.vstack([np.eye(3), [[0.6, 0, 0.8]]])).as_matrix()
    assert_allclose(cpax.align(P, P @ turns.mT, transform="rigid").matrix, turns, atol=2e-6)


@pytest.mark.parametrize("transform", FAMILIES)
def test_any_units_and_collapsed_sources(faces, transform):
    source, target = np.float32(faces[0]), np.float32(faces[1])
    expected = oracle.best_matrix(faces[0], faces[1], transform)
    for unit in (1e-12, 1e12):
        found = cpax.align(unit * source, unit * target, transform=transform).matrix
        assert_allclose(found, expected, atol=1e-5)
    point = np.full_like(source, 0.1)
    moved = cpax.align(point, target, transform=transform).apply(point)
    assert_allclose(moved, np.broadcast_to(target.mean(0), moved.shape), atol=1e-5)


def test_a_point_of_weight_zero_may_be_nan():
    source, target = np.vstack([[np.nan] * 3, P]), np.vstack([[np.inf] * 3, Q])
    found = cpax.align(source, target, transform="rigid", point_weights=[0, 1, 1, 1, 1])
    assert_allclose(found.apply(P), cpax.align(P, Q, transform="rigid").apply(P), atol=1e-6)


@pytest.mark.parametrize("transform", FAMILIES)
def test_projections_and_residuals(x64, faces, weights, transform):
    rotations, w = Rotation.random(4, rng=0).as_matrix(), weights["point_weights"]
    images, mean = oracle.project(faces, rotations), faces[0, :, :2]
    assert_allclose(cpax.project(faces, cpax.Views(rotations)), images, atol=1e-13)
    assert cpax.project(faces[0], rotations[0]).shape == (1, 1, 68, 2)

    def residuals(shapes):
        return cpax.residuals(mean, shapes, rotations, transform=transform, point_weights=w)

    expected = oracle.residuals(mean, images, transform, w)
    assert_allclose(residuals(faces), expected, atol=1e-11)
    assert_allclose(jax.vmap(residuals)(faces)[:, 0], expected, atol=1e-11)


@pytest.mark.parametrize(
    ("source", "target", "options", "message"),
    [
        (P, Q[:3], {}, "must end in the same"),
        (P, Q[:, :2], {}, "must end in the same"),
        (P.T, Q.T, {}, "swap the last two axes"),
        ([P, P], [Q, Q, Q], {}, "must broadcast"),
        (P, Q, {"point_weights": [1, 1]}, "point_weights must have shape"),
        (P, Q, {"point_weights": [0, 0, 0, 0]}, "all zero"),
        (P, Q, {"transform": "euclidean"}, "transform must be one of"),
        (P, [Q, Q * [[1], [1], [np.nan], [1]]], {}, "target holds NaN at shape 1, point 2"),
    ],
)
def test_mistakes_are_named(source, target, options, message):
    with pytest.raises(ValueError, match=message):
        cpax.align(source, target, **{"transform": "rigid", **options})


@pytest.mark.parametrize("angles", [(30, -20, 170), (-150, 80, 5), (0, 0, 0), (40, 90, 0)])
def test_a_transform_gives_its_scale_rotation_and_a_domains_angles(angles):
    turn = oracle.view(*angles)
    found = cpax.Transform(np.float32([1e-15 * turn, 1e15 * turn]), np.zeros((2, 3), "f"))
    assert_allclose(found.scale, [1e-15, 1e15], rtol=1e-5)
    assert_allclose(found.rotation, [turn, turn], atol=1e-6)
    assert_allclose(cpax.Domain(*np.float64(found.angles[1])).center, turn, atol=1e-5)
    if abs(angles[1]) < 90:
        assert_allclose(np.degrees(found.angles[0]), angles, atol=1e-3)


def test_in_2d_the_angle_is_the_roll():
    found = cpax.Transform(3 * oracle.view(0, 0, 100)[:2, :2], np.zeros(2))
    assert (np.degrees(found.angles), found.scale) == pytest.approx((100, 3))


@pytest.mark.parametrize("place", [np.float32(1), np.float64(1e9)])
def test_joined_transforms_apply_the_right_one_first(faces, place):
    rng, dtype = np.random.default_rng(0), place.dtype
    a = cpax.Transform(rng.normal(size=(3, 3)).astype(dtype), np.full(3, place))
    b = cpax.Transform(*(rng.normal(size=size).astype(dtype) for size in [(7, 3, 3), (7, 3)]))
    expected = (faces @ b.matrix.mT + b.translation[:, None]) @ a.matrix.T + place
    assert_allclose((a @ b).apply(faces), expected, atol=1e-4, rtol=0)
    with pytest.raises(TypeError, match="apply"):
        a @ faces
