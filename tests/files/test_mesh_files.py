import json
import struct
import subprocess
import sys

import numpy as np
import pytest
import trimesh
from file_samples import WRITERS, fans, grid, obj, off, ply, random_mesh, refusal, rows, write
from numpy.testing import assert_allclose, assert_array_equal

from cpax._files import load_shapes


@pytest.mark.parametrize("name", WRITERS)
def test_every_vertex_and_polygon_comes_back(tmp_path, name):
    for seed in range(20):
        points, faces = random_mesh(seed)
        shapes = load_shapes(write(tmp_path / name, WRITERS[name](points, faces)))
        assert_array_equal(shapes.points, points[None], strict=True)
        assert shapes.triangles.tolist() == fans(faces)


@pytest.mark.parametrize("name", WRITERS)
def test_point_clouds(tmp_path, name):
    points, _ = grid()
    shapes = load_shapes(write(tmp_path / name, WRITERS[name](points)))
    assert_array_equal(shapes.points[0], points)
    assert shapes.triangles is None


@pytest.mark.parametrize("extension", ["obj", "ply", "off", "glb"])
def test_files_that_trimesh_wrote(tmp_path, extension):
    mesh = trimesh.creation.icosphere(1)
    mesh.export(path := tmp_path / f"ball.{extension}")
    shapes = load_shapes(path)
    assert_allclose(shapes.points[0], mesh.vertices, atol=1e-7)
    assert_array_equal(shapes.triangles, mesh.faces)


ODD_TEXT = {
    "bom": lambda text: "\ufeff" + text,
    "tabs": lambda text: text.replace(" ", "\t"),
    "indented": lambda text: "  " + text.replace("\n", "\n\t "),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "comments": lambda text: text.replace("\n", " # v 1 2 3\n\n"),
    "latin-1": lambda text: ("# Jos\xe9 \x85 C:\\\n" + text).encode("latin-1"),
    "decimal commas": lambda text: text.replace(".", ","),
    "no final newline": str.rstrip,
}


@pytest.mark.parametrize("change", ODD_TEXT)
@pytest.mark.parametrize("writer", [obj, off])
def test_odd_text(tmp_path, writer, change):
    points, faces = grid()
    path = write(tmp_path / f"a.{writer.__name__}", ODD_TEXT[change](writer(points, faces)))
    shapes = load_shapes(path)
    assert_array_equal(shapes.points[0], points)
    assert shapes.triangles.tolist() == fans(faces)


def test_obj_with_seams_colours_objects_and_relative_indices(tmp_path):
    text = (
        "o one\nv 0 0 0 1 1 1\nv 1 0 \\\n 0\nv 0 1 0\nvt 0 0\nvt 1 1\nvn 0 0 1\n"
        "usemtl a\nf 1/1/1 2/1/1 3/2/1\nusemtl b\nf -1/2 -2/2 -3/1\n"
        "o two\nv 0 1 0\nv 5 5 5\nf 1//1 -1//1 \\\n 4//1\nl 1 2\nv 9 9 9\n"
    )
    shapes = load_shapes(write(tmp_path / "a.obj", text))
    expected = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 1, 0], [5, 5, 5], [9, 9, 9]]
    assert shapes.points[0].tolist() == expected
    assert shapes.triangles.tolist() == [[0, 1, 2], [2, 1, 0], [0, 4, 3]]


@pytest.mark.parametrize(
    "line", ["v 1 nan 3", "v 1 2", "v", "v 1 2 x", "f 1 2 9", "f 0 1 2", "f 1 2 3x", "f -9 1 2"]
)
def test_a_bad_obj_line_is_named(tmp_path, line):
    text = f"# a\nv 0 0 0\n\nv 1 0 0\nv 0 1 0\nf 1 2 3\n{line}\nf 3 2 1\n"
    assert "a.obj, line 7" in refusal(write(tmp_path / "a.obj", text))


@pytest.mark.parametrize("name", WRITERS)
def test_a_cut_file_stops_the_load_wherever_it_sorts(tmp_path, name):
    whole = write(tmp_path / name, WRITERS[name](*grid(4)))
    content = whole.read_bytes()
    for end in range(0, len(content) - 14, 11):
        cut = write(tmp_path / f"cut-{name}", content[:end])
        if name.endswith("obj") and content[:end].endswith(b"\n") and b"f" not in content[:end]:
            continue  # a whole point cloud
        assert cut.name in refusal([whole, cut])
        assert cut.name in refusal([cut, whole])


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "mesh.obj"])
def test_a_header_that_miscounts(tmp_path, name):
    content = write(tmp_path / name, WRITERS[name](*grid())).read_bytes()
    for count in (b"35", b"37", b"9" * 15):
        assert name in refusal(write(tmp_path / name, content.replace(b"36", count, 1)))


@pytest.mark.parametrize("name", WRITERS)
def test_nan_is_located(tmp_path, name):
    points, faces = grid()
    points[4, 1] = np.nan
    place = {"mesh.obj": "line 5", "mesh.off": "line 7", "ascii.ply": "line 16"}.get(
        name, "point 4"
    )
    assert place in refusal(write(tmp_path / name, WRITERS[name](points, faces)))


def test_ply_with_windows_line_ends(tmp_path):
    points, faces = grid()
    path = write(tmp_path / "a.ply", b"\xef\xbb\xbf" + ply(points, faces).replace(b"\n", b"\r\n"))
    assert_array_equal(load_shapes(path).points[0], points)


def edited_glb(path, edit):
    """A box, with its JSON header changed."""
    data = trimesh.creation.box().export(file_type="glb")
    (length,) = struct.unpack_from("<I", data, 12)
    header, rest = json.loads(data[20 : 20 + length]), data[20 + length :]
    edit(header, header["meshes"][0]["primitives"])
    text = json.dumps(header).encode()
    start = struct.pack("<4s3I4s", b"glTF", 2, 20 + len(text) + len(rest), len(text), b"JSON")
    return write(path, start + text + rest)


def test_glb_applies_nodes_and_keeps_shared_vertices_once(tmp_path):
    def edit(header, primitives):
        primitives.append(primitives[0])
        header["nodes"] = [{"children": [1], "scale": [2, 2, 2]}, {"mesh": 0}]
        header["nodes"][1]["translation"] = [1, 0, 0]
        header["scenes"] = [{"nodes": [0]}]

    shapes = load_shapes(edited_glb(tmp_path / "a.glb", edit))
    assert_allclose(shapes.points[0], 2 * np.add(trimesh.creation.box().vertices, [1, 0, 0]))
    assert len(shapes.triangles) == 24


@pytest.mark.parametrize(
    ("edit", "cause"),
    [
        (lambda header, _: [item.pop("bufferView") for item in header["accessors"]], "compressed"),
        (lambda header, _: header["accessors"][0].update(count=10**12), "promises"),
        (lambda header, _: header["buffers"][0].update(uri="other.bin"), "other files"),
        (lambda header, _: header["meshes"][0].update(weights=[0.5]), "morph"),
        (lambda header, _: header.update(extensionsRequired=["ACME_warp"]), "ACME_warp"),
        (lambda _, primitives: primitives[0].pop("attributes"), "not valid GLB"),
    ],
)
def test_glb_that_would_be_misread(tmp_path, edit, cause):
    assert cause in refusal(edited_glb(tmp_path / "a.glb", edit))


def test_cut_glb(tmp_path):
    data = trimesh.creation.box().export(file_type="glb")
    for end in (3, 30, len(data) - 1):
        assert "cut short" in refusal(write(tmp_path / "a.glb", data[:end]))


def test_only_the_required_packages_are_needed(tmp_path):
    """Imports the file layer without the package's `__init__`, which may import JAX."""
    trimesh.creation.box().export(tmp_path / "a.glb")
    write(tmp_path / "a.obj", obj(*grid()) + rows([[0, 1]], "vt "))
    script = """
import importlib.util, sys
sys.modules.update(jax=None, PIL=None, scipy=None, pandas=None)
sys.modules["cpax"] = importlib.util.module_from_spec(importlib.util.find_spec("cpax"))
from cpax._files import load_shapes
load_shapes("a.obj")
assert "trimesh" not in sys.modules
assert load_shapes("a.glb").points.shape == (1, 8, 3)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)


def test_obj_files_that_share_or_change_what_follows_their_first_face(tmp_path):
    for name, first, last in [("a", 0, 5), ("b", 1, 5), ("c", 1, 6)]:
        text = f"v {first} 0 0\nv 0 1 0\nv 0 0 1\nf 1 2 3\nv {last} 0 0\nf 2 3 -1\n"
        write(tmp_path / f"{name}.obj", text)
    assert load_shapes(tmp_path).points[:, [0, 3], 0].tolist() == [[0, 5], [1, 5], [1, 6]]


@pytest.mark.parametrize("start", ["v\\\n", "v \\ \r\n"])
def test_an_obj_vertex_that_goes_on_on_the_next_line(tmp_path, start):
    path = write(tmp_path / "a.obj", f"v 1 2 3\n{start}4 5\\\n6\nv 7 8 9\n")
    assert load_shapes(path).points.tolist() == [[[1, 2, 3], [4, 5, 6], [7, 8, 9]]]


BOX = trimesh.creation.box().vertices
QUARTER_TURN = {"rotation": [0, 0, 0.5**0.5, 0.5**0.5], "scale": [0.01] * 3}
SCENES = {
    "turned": (
        [{"children": [1], **QUARTER_TURN}, {"mesh": 0}],
        BOX[:, [1, 0, 2]] * [-1, 1, 1] / 100,
    ),
    "skinned": ([{"children": [1, 2], **QUARTER_TURN}, {"mesh": 0, "skin": 0}, {}], BOX),
    "on a camera": (
        [{"camera": 0, "mesh": 0, "translation": [0, 0, 2]}],
        BOX + np.array([0, 0, 2]),
    ),
    "named world": ([{"name": "world", "children": [1], "scale": [2] * 3}, {"mesh": 0}], 2 * BOX),
    "two instances": (
        [{"children": [1, 2]}, {"mesh": 0}, {"mesh": 0, "scale": [3] * 3}],
        np.vstack([BOX, 3 * BOX]),
    ),
}


@pytest.mark.parametrize("scene", SCENES)
def test_glb_places_meshes_as_gltf_says(tmp_path, scene):
    def edit(header, _):
        header |= {
            "nodes": SCENES[scene][0],
            "scenes": [{"nodes": [0]}],
            "skins": [{"joints": [2]}],
        }
        lens = {"yfov": 1, "znear": 0.1, "aspectRatio": 1}
        header["cameras"] = [{"type": "perspective", "perspective": lens}]
        header["buffers"][0]["extensions"] = {}
        header["extensionsRequired"] = ["KHR_materials_unlit"]

    points = load_shapes(edited_glb(tmp_path / "a.glb", edit)).points[0]
    assert_allclose(points, SCENES[scene][1], atol=1e-12)
