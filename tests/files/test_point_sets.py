"""The `point_set` option, for files with several named sets of points."""

import json

import numpy as np
import pytest
from file_samples import refusal, rows, write
from numpy.testing import assert_array_equal

from cpax._files import load_shapes, pack_shapes

SHAPES = np.random.default_rng(0).integers(1, 999, (2, 7, 2)) / 4


def format_tps(shape, name, landmark_count=2, split_indices=()):
    curves = np.split(shape[landmark_count:], list(split_indices))
    text = f"LM={landmark_count}\n{rows(shape[:landmark_count])}CURVES={len(curves)}\n"
    text += "".join(f"POINTS={len(curve)}\n{rows(curve)}" for curve in curves)
    return text + f"ID={name}\nSCALE=2\n"


@pytest.fixture
def tps_path(tmp_path):
    return write(tmp_path / "a.tps", format_tps(SHAPES[0], "a") + format_tps(SHAPES[1], "b"))


@pytest.mark.parametrize(
    ("point_set", "indices"), [("all", slice(7)), ("landmarks", slice(2)), ("curves", slice(2, 7))]
)
def test_point_set_selects_tps_points(tmp_path, tps_path, point_set, indices):
    loaded = load_shapes(tps_path, point_set=point_set)
    for actual in (loaded, pack_shapes(tps_path, tmp_path / "a.npy", point_set=point_set)):
        assert_array_equal(actual.points, 2 * SHAPES[:, indices])
        assert actual.notes == []


def test_note_names_point_set_if_curves_are_omitted(tps_path):
    actual = load_shapes(tps_path)
    assert_array_equal(actual.points, 2 * SHAPES[:, :2])
    choices = "point_set can be 'landmarks', 'curves' or 'all'"
    assert actual.notes == [f"{tps_path}: only 2 of 7 points are read; {choices}"]


def test_curves_are_the_default_without_landmarks(tmp_path):
    actual = load_shapes(write(tmp_path / "a.tps", format_tps(SHAPES[0], "a", 0, [3])))
    assert_array_equal(actual.points, 2 * SHAPES[:1])
    assert actual.notes == []


def test_curves_of_different_sizes_are_rejected_only_if_read(tmp_path):
    text = format_tps(SHAPES[0], "a", 2, [2]) + format_tps(SHAPES[1], "b", 2, [3])
    path = write(tmp_path / "a.tps", text)
    assert_array_equal(load_shapes(path).points, 2 * SHAPES[:, :2])
    expected = "line 14: 'b' has 2 + 3 + 2 points, but 'a' has 2 + 2 + 3"
    assert expected in refusal(path, point_set="all")


def test_unknown_point_set_is_rejected(tmp_path, tps_path):
    assert "has no point set 'face'; point_set can be" in refusal(tps_path, point_set="face")
    np.save(path := tmp_path / "a.npy", SHAPES)
    assert "point_set='face' does not apply" in refusal(path, point_set="face")
    assert_array_equal(load_shapes(path, point_set="all").points, SHAPES)


def test_point_set_selects_ljson_group(tmp_path):
    stored = (SHAPES[0] * [1, -1])[:, ::-1].tolist()
    groups = {"eye": stored[:3], "jaw": stored[3:]}
    document = {"groups": {name: {"landmarks": {"points": p}} for name, p in groups.items()}}
    path = write(tmp_path / "a.ljson", json.dumps(document))
    assert "point_set can be 'eye', 'jaw' or 'all'" in refusal(path)
    assert_array_equal(load_shapes(path, point_set="jaw").points, SHAPES[:1, 3:])
    assert_array_equal(load_shapes(path, point_set="all").points, SHAPES[:1])


def test_real_curves_follow_the_landmarks(data):
    path = data / "landmark-files/trilobites.tps"
    actual = load_shapes(path, point_set="all", allow_missing=True).points
    assert actual.shape == (300, 16 + 72, 2)
    assert_array_equal(actual[:, :16], load_shapes(path, allow_missing=True).points)
    first_curve = np.loadtxt(path, skiprows=19, max_rows=12)
    assert_array_equal(actual[0, 16:28], first_curve)  # Unscaled: some specimens have no SCALE.
