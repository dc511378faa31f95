"""Constants in place of missing points are detected at any frequency, and valid repeats pass."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cpax
from cpax._inspection.placeholders import detect_placeholders
from cpax._jobs.inspect import diagnose_shapes

FACES = cpax.synthetic_faces(40).points.astype(float)
TRANSLATIONS = np.random.default_rng(0).uniform(200, 400, (40, 1, 2))
PHOTOS = np.round(10 * FACES[..., :2] + TRANSLATIONS)


def compute_mask(shapes):
    is_observed = np.isfinite(shapes).all(axis=-1)
    shapes, shares = np.nan_to_num(shapes), np.full(shapes.shape[1], 1 / shapes.shape[1])
    placeholders = detect_placeholders(shapes, 1.0 * is_observed, shares, None)
    if placeholders is None:
        return np.zeros_like(is_observed)
    return placeholders.compute_mask(shapes, is_observed)


@pytest.mark.parametrize("shape_count", [2, 8, 24, 38])
@pytest.mark.parametrize(
    ("shapes", "value"),
    [(FACES, 0), (FACES, -999), (FACES, [0, 0, -1]), (PHOTOS, [-1, 1]), (PHOTOS, [640, 0])],
)
def test_placeholder_is_detected_at_any_frequency(shapes, value, shape_count):
    shapes, expected = shapes.copy(), np.zeros((40, 68), bool)
    expected[:shape_count, 8] = True
    shapes[expected] = value
    assert_array_equal(compute_mask(shapes), expected)


def test_scattered_placeholders_in_every_shape_are_detected_beside_missing_points():
    draws = np.random.default_rng(0).random((40, 68, 1))
    shapes = np.where(draws < 0.3, 0, np.where(draws > 0.9, np.nan, PHOTOS))
    assert_array_equal(compute_mask(shapes), draws[..., 0] < 0.3)


def test_distant_constant_is_detected_in_every_shape_and_with_scale_factors():
    shapes = PHOTOS.copy()
    shapes[:, 8] = 9999
    shapes *= np.linspace(1, 2, 40)[:, None, None]
    assert_array_equal(np.argwhere(compute_mask(shapes)), [[row, 8] for row in range(40)])


def test_landmark_at_the_origin_is_valid_even_beside_a_placeholder():
    registered = FACES - FACES[:, 30, None]
    for shape_count in (40, 39, 20):
        assert not compute_mask(np.r_[registered[:shape_count], FACES[shape_count:]]).any()
    registered[:8, 8] = 0
    assert_array_equal(np.argwhere(compute_mask(registered)), [[row, 8] for row in range(8)])


def test_duplicates_static_regions_rounding_and_coincident_points_pass():
    static, coincident = FACES.copy(), FACES.copy()
    static[:30, :40] = FACES[0, :40]
    coincident[:3, [8, 9, 10]] = FACES[:3, 27, None]
    for shapes in (FACES[np.arange(40) % 7], static, coincident, PHOTOS, np.round(3 * FACES)):
        assert not compute_mask(shapes).any()


def test_inspection_blames_only_the_shapes_with_the_placeholder():
    shapes = FACES[:20].copy()
    shapes[:12, 8] = 9999
    inspection = cpax.inspect_shapes(shapes)
    assert inspection.fault.tolist() == ["placeholder"] * 12 + [""] * 8
    assert inspection.worst_point[:12].tolist() == [8] * 12
    assert_allclose(inspection.size, np.sqrt(shapes.var(axis=1).sum(axis=-1)), rtol=1e-5)
    assert_allclose(inspection.consensus, cpax.inspect_shapes(FACES[:20]).consensus, atol=0.3)


@pytest.mark.slow
def test_placeholders_outside_the_sample_are_located():
    shapes = cpax.synthetic_faces(500).points
    shapes[::4, [8, 36]] = 0
    faulty_points = diagnose_shapes(shapes, None).faulty_points
    assert {row: points.tolist() for row, points in faulty_points.items()} == {
        row: [8, 36] for row in range(0, 500, 4)
    }


def test_real_sets_and_their_random_subsets_have_no_placeholder(data):
    aflw = np.load(data / "aflw2000/aflw2000.npz")["points"]
    sets = [aflw, aflw[..., :2], np.load(data / "merl-rav/merl_rav.npz")["test"]]
    sets += [np.load(data / "dalton-points/dalton.npz")["shapes"]]
    sets += [np.load(data / "ict-facekit/faces_30x3x66.npz")["shapes"]]
    for name in ("trilobites.tps", "dlib.xml", "openface.csv"):
        sets.append(cpax.load_shapes(data / "landmark-files" / name, allow_missing=True).points)
    rng = np.random.default_rng(0)
    for shapes in sets:
        for shape_count in [200, *[10, 30] * 15]:
            rows = rng.permutation(len(shapes))[:shape_count]
            assert not compute_mask(shapes[rows].astype(float)).any()
