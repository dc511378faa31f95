import io
import ntpath
import sys
from pathlib import PureWindowsPath
from types import SimpleNamespace

import numpy as np
import pytest
from file_samples import fans, grid, obj, off, ply, refusal, rows, write
from numpy.testing import assert_array_equal
from scipy.spatial import Delaunay

from cpax._files import formats, list_files, load_shapes, sources

MESH = obj(*grid())


def test_a_folder_sorts_naturally_and_passes_over_companions(tmp_path):
    folder = tmp_path / "scans [1] (é)"
    names = ["face2.OBJ", "Face10.ply", "face11.off", "face12.txt", "readme.obj"]
    writers = [obj, ply, off, lambda points, _: rows(points), obj]
    for seed, (name, writer) in enumerate(zip(names, writers, strict=True)):
        write(folder / name, writer(*grid(seed=seed)))
    for name in ["face2.mtl", "skin.png", "._face2.obj", "README.txt", "about.txt", "old/a.obj"]:
        write(folder / name, "Scanned in 2024.\n")
    shapes = load_shapes(folder)
    assert shapes.names == names
    assert shapes.files == list_files(folder) == [folder / name for name in names]
    assert_array_equal(shapes.points, [grid(seed=seed)[0] for seed in range(5)])
    assert load_shapes(f"{folder}/*.obj").names == ["face2.OBJ", "readme.obj"]
    assert load_shapes(f"{folder}/*").names == names


def test_globs_and_lists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["s10/a.obj", "s2/a.obj", "s2/a.mtl", "s2/b [1].obj"]:
        write(tmp_path / name, MESH)
    assert load_shapes("**/a.obj").names == ["s2/a.obj", "s10/a.obj"]
    assert load_shapes(["s10/a.obj", "s2/a.mtl", "s2/a.obj"]).names == ["s10/a.obj", "s2/a.obj"]
    assert load_shapes("s2/b [1].obj").names == load_shapes("s2/* [1].obj").names == ["b [1].obj"]
    assert "subfolders" in refusal(".")
    assert "no such file" in refusal("s3")
    assert "no file matches" in refusal("*.ply")
    assert "no shape files" in refusal([])
    assert "expected a folder" in refusal("")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("b.STL", "solid", "no vertex order"),
        ("b.fbx", "x", "cannot read .fbx"),
        ("b.pp", "<PickedPoints/>", "cannot read .pp"),
        ("b.vtk", "x", "cannot read .vtk"),
        ("b.obj.gz", "x", "unpack"),
        ("b.obj", "", "is empty"),
        ("b.txt", "", "is empty"),
        ("b.obj", obj(*grid(5)), "25 points"),
        ("b.csv", rows(grid()[0][:, :2]), "in 2D"),
    ],
    ids=lambda value: value[:12],
)
def test_no_shape_is_passed_over(tmp_path, name, content, cause):
    write(tmp_path / "a.obj", MESH)
    write(tmp_path / name, content)
    assert name in refusal(tmp_path)
    assert cause in refusal(tmp_path).replace(str(tmp_path), "")


def test_a_packed_copy_is_not_counted_twice(tmp_path):
    write(tmp_path / "a.obj", MESH)
    np.save(tmp_path / "stack.npy", [grid()[0]] * 2)
    assert "stack.npy" in refusal(tmp_path)
    assert len(load_shapes([tmp_path / "a.obj", tmp_path / "stack.npy"]).points) == 3


def test_the_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_FILE_BYTES", 100)
    assert "over the limit" in refusal(write(tmp_path / "a.obj", MESH))


def other_diagonals(quads):
    return fans([quad[1:] + quad[:1] for quad in quads])


def shuffled(faces):
    return [faces[i] for i in np.random.default_rng(1).permutation(len(faces))]


def swap(a, b):
    order = np.arange(144)
    order[[a, b]] = b, a
    return order


@pytest.mark.parametrize(
    ("order", "rewrite"),
    [
        (order, rewrite)
        for order in [np.random.default_rng(0).permutation(144), swap(14, 129), swap(65, 66)]
        for rewrite in [list, shuffled]
    ]
    + [(np.random.default_rng(0).permutation(144), other_diagonals)],
)
def test_another_vertex_order_is_refused(tmp_path, order, rewrite):
    write(tmp_path / "a.obj", obj(*grid(12)))
    points, quads = grid(12, seed=1)
    write(tmp_path / "b.obj", obj(points[order], np.argsort(order)[rewrite(quads)]))
    assert "b.obj: its faces show another vertex order" in refusal(tmp_path)


@pytest.mark.parametrize(
    "rewrite",
    [
        fans,
        shuffled,
        other_diagonals,
        lambda quads: [quad[::-1] for quad in quads],
        lambda quads: quads[20:],
        lambda _: Delaunay(grid(12, seed=1)[0][:, :2]).simplices,
        lambda _: [],
    ],
)
def test_another_triangulation_loads(tmp_path, rewrite):
    points, quads = grid(12)
    write(tmp_path / "a.obj", obj(points, quads))
    write(tmp_path / "b.obj", obj(100 * grid(12, seed=1)[0], rewrite(quads)))
    assert load_shapes(tmp_path).triangles.tolist() == fans(quads)


@pytest.mark.parametrize("terminal", [True, False])
def test_progress_shows_only_on_a_terminal(tmp_path, monkeypatch, terminal):
    monkeypatch.setattr(sys, "stderr", stream := io.StringIO())
    stream.isatty = lambda: terminal
    load_shapes(write(tmp_path / "a.obj", MESH))
    assert bool(stream.getvalue()) == terminal


def test_a_file_in_the_same_series_is_not_passed_over_but_a_meshs_own_landmarks_are(tmp_path):
    for name in ("scan1.obj", "scan2.obj", "scan1.pp", "ages.xlsx", "settings.json", "camera.xml"):
        write(tmp_path / name, MESH)
    write(tmp_path / "scan2.mrk.json", '{"markups": [{"controlPoints": []}]}')
    assert load_shapes(tmp_path).names == ["scan1.obj", "scan2.obj"]
    write(tmp_path / "scan3.xlsx", "x")
    assert "scan3.xlsx: cannot read" in refusal(tmp_path)


def test_names_of_files_on_two_windows_drives(monkeypatch):
    monkeypatch.setattr(sources, "os", SimpleNamespace(path=ntpath))
    monkeypatch.setattr(sources, "Path", PureWindowsPath)
    files = [PureWindowsPath(f"{drive}:/scans/a.obj") for drive in "CD"]
    assert sources.relative_names(files) == ["C/scans/a.obj", "D/scans/a.obj"]
