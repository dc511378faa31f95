import io
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from file_samples import refusal, write
from numpy.testing import assert_array_equal
from scipy.spatial.transform import Rotation

import cpax
from cpax._files import load_shapes
from cpax._files.formats import arrays

RNG = np.random.default_rng(0)
STACK = np.float32(RNG.normal(size=(9, 7, 3)) + RNG.normal(0, 20, (7, 3)))
TRIANGLES = np.float32(RNG.normal(size=(9, 3, 3)))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "BLOCK_BYTES", 200)


def test_one_stack_is_mapped_and_not_scanned(tmp_path):
    stack = STACK.copy()
    stack[[0, 5], 2] = np.nan
    np.save(path := tmp_path / "a.npy", stack)
    shapes = load_shapes(path, point_weights=np.ones(7))
    assert isinstance(shapes.points, np.memmap)
    assert_array_equal(shapes.points, stack, strict=True)
    assert shapes.names[-2:] == ["a.npy[7]", "a.npy[8]"]
    assert shapes.files == [path] * 9


def test_nan_in_a_stack_that_is_read(tmp_path):
    stack = STACK.copy()
    stack[5, 2] = np.nan
    np.savez(tmp_path / "a.npz", stack)
    assert "a.npz: a value is missing at point 2 of shape 5" in refusal(tmp_path / "a.npz")


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez_compressed)])
@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (STACK, STACK),
        (STACK[0], STACK[:1]),
        (STACK[..., :2], STACK[..., :2]),
        (STACK.swapaxes(1, 2).copy(), STACK),
        (STACK[0].T.copy(), STACK[:1]),
        (TRIANGLES, TRIANGLES),
        (np.asfortranarray(STACK), STACK),
        (STACK.astype(">f4"), STACK),
        (STACK.astype(np.int16), np.trunc(STACK).astype(np.float64)),
    ],
)
def test_layouts(tmp_path, name, save, stored, expected):
    save(tmp_path / name, stored)
    assert_array_equal(load_shapes(tmp_path / name).points, expected, strict=True)
    chosen = load_shapes(tmp_path / name, landmarks=[2, 0]).points
    assert_array_equal(chosen, expected[:, [2, 0]], strict=True)


def test_stacks_join_in_the_widest_type(tmp_path):
    np.save(tmp_path / "a.npy", STACK)
    np.save(tmp_path / "b.npy", finer := STACK.astype(np.float64) + 1e-12)
    shapes = load_shapes(tmp_path)
    assert_array_equal(shapes.points, np.concatenate([STACK, finer]), strict=True)
    assert (shapes.names[9], shapes.files[9].name) == ("b.npy[0]", "b.npy")


def test_npz_extras(tmp_path):
    extras = {"names": list("abcdefghi"), "faces": [[0, 1, 2]], "notes": np.array([{}])}
    np.savez(tmp_path / "a.npz", mean=STACK[0], shapes=STACK, **extras)
    shapes = load_shapes(tmp_path / "a.npz")
    assert_array_equal(shapes.points, STACK)
    assert shapes.names == list("abcdefghi")
    assert shapes.triangles.tolist() == [[0, 1, 2]]


def test_ambiguous_npz(tmp_path):
    np.savez(tmp_path / "a.npz", neutral=STACK[0], offsets=STACK)
    assert "neutral (7, 3), offsets (9, 7, 3)" in refusal(tmp_path / "a.npz")


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (np.array([{"points": STACK}]), "pickled"),
        (STACK.reshape(9, -1), "(9, 21)"),
        (STACK[:0], "(0, 7, 3)"),
        (STACK * 1j, "complex"),
    ],
)
def test_arrays_that_are_not_shapes(tmp_path, array, cause):
    np.save(tmp_path / "a.npy", array)
    assert cause in refusal(tmp_path / "a.npy")


def test_a_header_that_claims_too_much(tmp_path):
    header = io.BytesIO()
    claim = {"descr": "<f8", "fortran_order": False, "shape": (10**9, 10**6, 3)}
    np.lib.format.write_array_header_1_0(header, claim)
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("shapes.npy", header.getvalue())
    assert "promises" in refusal(tmp_path / "a.npz")
    assert "promises" in refusal(write(tmp_path / "a.npy", header.getvalue()))


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_cut_arrays(tmp_path, name, save):
    save(path := tmp_path / name, STACK)
    content = path.read_bytes()
    for end in range(0, len(content), 37):
        assert name in refusal(write(path, content[:end]))


def test_arrays_appended_to_one_file(tmp_path):
    with (tmp_path / "a.npy").open("wb") as file:
        for shape in STACK:
            np.save(file, shape)
    assert "more than one array" in refusal(tmp_path / "a.npy")


def posed(faces, turn, shift):
    rng = np.random.default_rng(0)
    turns = Rotation.from_rotvec(rng.normal(0, turn, (len(faces), 3))).as_matrix()
    return faces @ turns + rng.normal(0, shift, (len(faces), 1, 3))


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize(("turn", "shift"), [(0, 0), (0.2, 1), (0.2, 100), (2, 10)])
@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_the_data_show_whether_an_array_is_in_rs_order(tmp_path, name, save, turn, shift, dim):
    faces = posed(cpax.synthetic_faces(130).points, turn if dim == 3 else turn / 5, shift)[
        ..., :dim
    ]
    for axes in ((1, 2, 0), (0, 2, 1)):
        save(tmp_path / name, faces.transpose(axes))
        assert_array_equal(load_shapes(tmp_path / name).points, faces)
        assert_array_equal(load_shapes(tmp_path / name, landmarks="3-5").points, faces[:, 3:6])


def test_real_arrays_in_rs_order(tmp_path, data):
    dalton = np.load(data / "dalton-points/dalton.npz")["shapes"]
    photos = np.load(data / "merl-rav/merl_rav.npz")["test"]
    for shapes in (dalton, photos, np.load(data / "aflw2000/aflw2000.npz")["points"]):
        for axes in ((1, 2, 0), (0, 2, 1)):
            np.save(tmp_path / "a.npy", shapes.transpose(axes))
            assert_array_equal(load_shapes(tmp_path / "a.npy").points, shapes)


@pytest.mark.parametrize(
    "shapes",
    [RNG.normal(size=(15, 34, 3)), cpax.synthetic_faces(3).points],
    ids=["nothing in common", "three specimens"],
)
def test_an_order_that_the_data_do_not_show_must_be_given(tmp_path, shapes):
    np.save(path := tmp_path / "a.npy", shapes.transpose(1, 2, 0))
    assert "layout='pdn'" in refusal(path)
    for layout in ("pdn", "points, dims, specimens"):
        assert_array_equal(load_shapes(path, layout=layout).points, shapes)
    assert "does not fit layout='dpn'" in refusal(path, layout="dpn")
    assert "layout is 'xyz'" in refusal(path, layout="xyz")


@pytest.mark.parametrize("name", ["flame.pkl", "flame.npy", "flame.mat"])
def test_the_line_of_code_in_a_refusal_converts_the_file(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    np.savez("mesh.npz", shapes=STACK, faces=[[0, 1, 2], [4, 5, 6]])
    embedding = {"lmk_face_idx": np.array([1, 0]), "lmk_b_coords": np.eye(3)[:2]}
    np.save("flame.npy", embedding)
    write(tmp_path / "flame.pkl", pickle.dumps(embedding))
    scipy.io.savemat("flame.mat", embedding)
    code = re.search(r"numpy\.savez\('(.*?)'.*", refusal("mesh.npz", landmarks=name))
    exec(code[0], {"numpy": np, "pickle": pickle, "scipy": scipy})
    assert_array_equal(load_shapes("mesh.npz", landmarks=code[1]).points, STACK[:, [4, 1]])
    assert "numpy.savez(" in refusal(name)
    assert "writeland.tps(get(load('a.rda'))" in refusal(write(Path("a.rda"), "RDX3"))
