import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cpax

STORED = Path(__file__).parent / "stored"
MODEL_ARRAYS = "mean", "modes", "variances", "total_variance", "point_weights"


@pytest.fixture(scope="module")
def model():
    return cpax.ShapeModel.load(STORED / "model_version_2.npz")


VERSION_1 = {
    "format": "cpax shape model",
    "version": 1,
    "mean": [[-1.0, -0.1], [1, -0.1], [0, 0.2]],
    "modes": [[[0.5, 0.5], [-0.5, 0.5], [0, 0]]],
    "variances": [0.1],
    "total_variance": 0.4,
    "point_weights": [1.0, 1, 2],
}


def test_a_file_of_version_1_opens_whole(tmp_path):
    np.savez(tmp_path / "old.npz", **VERSION_1)
    model = cpax.ShapeModel.load(tmp_path / "old.npz")
    for name in MODEL_ARRAYS:
        assert_array_equal(getattr(model, name), VERSION_1[name])
    assert (model.transform, model.triangles, model.labels) == ("similarity", None, None)


def test_a_file_that_the_first_release_wrote_opens_whole():
    path = STORED / "model_version_1.npz"
    stored, model = dict(np.load(path)), cpax.ShapeModel.load(path)
    assert (stored.pop("format"), stored.pop("version")) == ("cpax shape model", 1)
    for name, array in stored.items():
        assert_array_equal(getattr(model, name), array, strict=True)
    assert_allclose(model.variances, [4.170124, 0.6824125])
    assert model.point_weights.tolist() == [1, 2, 1, 1, 0.5]
    # What that release made of these points.
    points = [[0, -8.1], [0, -0.4], [-4.2, 2.6], [4.2, 2.6], [-2.4, -4.2]]
    x, y = [0.0206, -0.0001, -4.1382, 4.1164, -2.3974], [-8.1477, -0.6098, 2.6962, 2.7614, -3.7807]
    assert_allclose(model.reconstruct(points).T, [x, y], atol=2e-4)


def test_a_file_of_version_2_opens_whole(model):
    stored = dict(np.load(STORED / "model_version_2.npz"))
    assert (stored.pop("format"), stored.pop("version")) == ("cpax shape model", 2)
    for name, array in stored.items():
        assert_array_equal(getattr(model, name), array, strict=True)
    assert (model.transform, model.labels) == ("rigid", ["apex", "=left", "right", "rückwärts"])
    assert model.triangles.tolist() == [[0, 1, 2], [0, 2, 3], [0, 3, 1]]


def test_triangles_and_labels_are_no_leaves_and_survive_jit(model):
    assert len(jax.tree.leaves(model)) == len(MODEL_ARRAYS)
    same = jax.jit(lambda model: model.truncate(1).flip())
    for changes in {}, {"triangles": model.triangles[::-1]}, {"labels": list("abcd")}:
        given = dataclasses.replace(model, **changes)
        assert_array_equal(same(given).triangles, given.triangles)
        assert (same(given).labels, same(given).transform) == (given.labels, "rigid")


def test_a_saved_model_is_plain_numpy_and_loads_exactly(model, tmp_path):
    model.save(tmp_path / "model.npz")
    stored, loaded = np.load(tmp_path / "model.npz"), cpax.ShapeModel.load(tmp_path / "model.npz")
    assert set(stored) == {*VERSION_1, "transform", "triangles", "labels"}
    for name, array in vars(model).items():
        assert_array_equal(stored[name], array, strict=True)
        assert_array_equal(getattr(loaded, name), array, strict=True)


def test_a_failed_save_harms_nothing(model, tmp_path):
    path = tmp_path / "model.npz"
    path.write_bytes(b"old")
    with pytest.raises(ValueError, match="NaN"):
        jax.tree.map(lambda array: array * np.nan, model).save(path)
    assert [file.read_bytes() for file in tmp_path.iterdir()] == [b"old"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"version": 3}, "format version 3.*upgrade"),
        ({"version": 2, "triangles": [[0, 1, 3]]}, "triangles must be rows"),
        ({"version": 2, "labels": ["a"]}, "labels must be a string for each"),
        ({"version": 2, "transform": "affine"}, "transform must be"),
        ({"format": "something else"}, "not a cpax shape model"),
        ({"variances": [0.1, 0.2]}, "must be floats of shape"),
        ({"variances": [-0.1]}, "negative"),
        ({"mean": np.array([None])}, "object"),
    ],
)
def test_wrong_files_are_refused(tmp_path, change, message):
    np.savez(tmp_path / "model.npz", **VERSION_1 | change)
    with pytest.raises(ValueError, match=rf"model\.npz: .*{message}"):
        cpax.ShapeModel.load(tmp_path / "model.npz")


def test_a_truncated_or_foreign_file_is_refused(model, tmp_path):
    path = tmp_path / "model.npz"
    model.save(path)
    whole = path.read_bytes()
    for content in (b"", whole[:100], whole[:-10], b"v 0 0 0\n"):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="not a whole NPZ"):
            cpax.ShapeModel.load(path)
    np.savez(path, shapes=model.modes)
    with pytest.raises(ValueError, match="not a cpax shape model"):
        cpax.ShapeModel.load(path)
