import json
import os
import tracemalloc

import numpy as np
import pytest
from file_samples import grid, obj, refusal, write
from numpy.testing import assert_array_equal

from cpax._files import (
    atomic_write,
    check_format,
    check_output,
    is_image_format,
    load_shapes,
    pack_shapes,
    save_shapes,
)
from cpax._files.output import write_shapes


@pytest.mark.parametrize("name", ["a.npy", "b.NPY", "a.csv", "a.pts", "a.ljson"])
@pytest.mark.parametrize("dimension", [2, 3])
def test_saved_shapes_load_exactly(tmp_path, name, dimension):
    rng = np.random.default_rng(0)
    for dtype in [np.float32, np.float64] * 5:
        size = (rng.integers(1, 30), dimension)
        points = (rng.normal(size=size) * 10.0 ** rng.integers(-30, 30, size)).astype(dtype)
        save_shapes(tmp_path / name, points)
        assert_array_equal(load_shapes(tmp_path / name).points[0], points)
    assert os.listdir(tmp_path) == [name]


def test_image_formats_are_written_in_their_own_axes(tmp_path):
    point = [[10.0, -20.0]]  # column 10 and row 20, counted from 0
    for name in ("a.pts", "a.ljson", "a.csv"):
        save_shapes(tmp_path / name, point)
    assert (tmp_path / "a.pts").read_text() == "version: 1\nn_points: 1\n{\n11.0 21.0\n}\n"
    group = json.loads((tmp_path / "a.ljson").read_text())["groups"]["LJSON"]
    assert group["landmarks"]["points"] == [[20, 10]]
    assert (tmp_path / "a.csv").read_text() == "x,y\n10.0,-20.0\n"
    assert [is_image_format(name) for name in ("a.PTS", "a.ljson", "a.csv")] == [True, True, False]


@pytest.mark.parametrize(
    "document",
    [
        {"version": 1, "groups": [{"landmarks": [{"point": [20, 10]}]}]},
        {"version": 2, "landmarks": {"points": [[20, 10]]}},
        {"version": 3, "groups": {"face": {"landmarks": {"points": [[20, 10]]}}}},
    ],
)
def test_ljson_versions(tmp_path, document):
    path = write(tmp_path / "a.ljson", json.dumps(document))
    assert load_shapes(path).points.tolist() == [[[10, -20]]]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.pts", "n_points: 2\n{\n1 2\n3 4", "whole iBUG file"),
        ("a.pts", "n_points: 3\n{\n1 2\n3 4\n}", "promises 3"),
        ("a.pts", "n_points: 2\n{\n1 2\n3 nan\n}", "line 4"),
        ("a.ljson", '{"landmarks": {"points": [[1, 2], [null, null]]}}', "point 1"),
        ("a.ljson", '{"groups": {"left": {}, "right": {}}}', "'left', 'right'"),
        ("a.ljson", '{"landmarks":\n {"poi', "line 2"),
        ("a.ljson", "[1, 2]", "no landmarks"),
    ],
)
def test_bad_image_landmarks(tmp_path, name, text, cause):
    assert cause in refusal(write(tmp_path / name, text))


@pytest.mark.parametrize(
    ("name", "points", "cause"),
    [
        ("a.csv", np.ones((2, 5, 2)), "holds one shape"),
        ("a.pts", [[np.nan, 1]], "NaN"),
        ("a.stl", np.ones((5, 3)), "cannot write"),
        ("a.npy", np.ones((3, 5)), r"\(3, 5\)"),
    ],
)
def test_what_a_format_cannot_hold(tmp_path, name, points, cause):
    with pytest.raises(ValueError, match=cause):
        save_shapes(tmp_path / name, points)
    assert not os.listdir(tmp_path)


def test_outputs_are_checked_early(tmp_path):
    source = write(tmp_path / "a.npy", "data")
    (tmp_path / "soft.npy").symlink_to(source)
    (tmp_path / "hard.npy").hardlink_to(source)
    for name in ("a.npy", "soft.npy", "hard.npy"):
        with pytest.raises(ValueError, match="one of the inputs"):
            check_output(tmp_path / name, [source])
    with pytest.raises(FileNotFoundError, match="does not exist"):
        check_output(tmp_path / "missing" / "a.npy", [])
    with pytest.raises(ValueError, match="is a folder"):
        check_output(tmp_path, [])
    with pytest.raises(ValueError, match="cannot write"):
        check_format("mean.txt")
    check_output(tmp_path / "new.npy", [source])


def test_an_interrupted_write_harms_nothing(tmp_path):
    def interrupt(path):
        with atomic_write(path) as file:
            file.write(b"new")
            raise KeyboardInterrupt

    old = write(tmp_path / "old", "old")
    for path in (old, tmp_path / "new"):
        with pytest.raises(KeyboardInterrupt):
            interrupt(path)
    assert os.listdir(tmp_path) == ["old"]
    assert old.read_text() == "old"


def test_permissions_and_links_are_as_for_a_plain_write(tmp_path):
    plain, private = write(tmp_path / "plain", "x"), write(tmp_path / "private", "x")
    private.chmod(0o600)
    (tmp_path / "link").symlink_to(private)
    for name in ("new", "link"):
        with atomic_write(tmp_path / name) as file:
            file.write(b"y")
    assert (tmp_path / "new").stat().st_mode == plain.stat().st_mode
    assert (private.stat().st_mode & 0o777, private.read_text()) == (0o600, "y")


def test_pack_equals_load_and_a_failed_pack_keeps_the_old_stack(tmp_path):
    folder, stack = tmp_path / "faces", tmp_path / "stack.npy"
    for seed in range(3):
        write(folder / f"{seed}.obj", obj(*grid(seed=seed)))
    options = {"landmarks": "0-20", "point_weights": "area", "up": "z", "front": "-y"}
    packed, loaded = pack_shapes(folder, stack, **options), load_shapes(folder, **options)
    assert_array_equal(packed.point_weights, loaded.point_weights)
    assert packed.names == loaded.names

    write(folder / "3.obj", "v 1 2")
    with pytest.raises(ValueError, match=r"3\.obj"):
        pack_shapes(folder, stack)
    with pytest.raises(ValueError, match="one of the inputs"):
        pack_shapes(stack, stack, landmarks=[0])
    assert_array_equal(np.load(stack), loaded.points, strict=True)
    assert sorted(os.listdir(tmp_path)) == ["faces", "stack.npy"]


def test_the_dense_set_is_never_in_memory(tmp_path):
    dense = np.broadcast_to(np.float32(1), (800, 10_000, 3))
    np.savez(tmp_path / "dense.npz", dense)
    tracemalloc.start()
    try:
        pack_shapes(tmp_path / "dense.npz", tmp_path / "stack.npy", landmarks="0-4999")
        load_shapes(tmp_path / "dense.npz", landmarks="0-67")
        assert tracemalloc.get_traced_memory()[1] < dense.nbytes / 4
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("suffix", [".obj", ".ply"])
@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.int16])
@pytest.mark.parametrize("triangles", [None, np.uint8([[255, 1, 0], [0, 1, 2]])])
def test_a_mesh_loads_back_with_every_vertex_in_its_place(tmp_path, suffix, dtype, triangles):
    points = np.random.default_rng(0).normal(0, 99, (256, 3)).astype(dtype)
    points[7] = points[0]  # Neither a twin nor an unused vertex may go.
    save_shapes(tmp_path / f"mean{suffix}", points, triangles)
    loaded = load_shapes(tmp_path / f"mean{suffix}")
    np.testing.assert_array_equal(loaded.points[0], points)
    np.testing.assert_array_equal(loaded.triangles, triangles)


@pytest.mark.parametrize(
    ("name", "dim", "triangles", "message"),
    [
        ("a.obj", 2, None, "a mesh is 3D"),
        ("a.ply", 3, [[0, 1, 4]], "three indices"),
        ("a.csv", 3, [[0, 1, 2]], "cannot hold triangles"),
    ],
)
def test_what_is_no_mesh_is_refused(tmp_path, name, dim, triangles, message):
    with pytest.raises(ValueError, match=message):
        save_shapes(tmp_path / name, np.ones((4, dim)), triangles)


@pytest.mark.parametrize("suffix", [".csv", ".pts", ".ljson", ".ply"])
def test_a_commands_result_may_have_holes(tmp_path, suffix):
    points = np.random.default_rng(0).normal(size=(5, 3 if suffix == ".ply" else 2))
    points[2] = np.nan
    write_shapes(tmp_path / f"a{suffix}", points, None)
    loaded = load_shapes(tmp_path / f"a{suffix}", allow_missing=True)
    np.testing.assert_array_equal(loaded.points[0], points)
