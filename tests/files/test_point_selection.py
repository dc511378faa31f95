import itertools

import numpy as np
import pytest
import trimesh
from file_samples import fans, grid, obj, refusal, rows, write
from numpy.testing import assert_allclose, assert_array_equal

from cpax._files import load_shapes

POINTS = np.array([grid(seed=seed)[0] for seed in range(3)])
TRIANGLES = np.array(fans(grid()[1]))
ON_TRIANGLES = np.array([[7, 0.2, 0.3, 0.5], [0, 1, 0, 0], [49, 0.25, 0.75, 0]])


@pytest.fixture
def folder(tmp_path):
    for seed in range(3):
        write(tmp_path / f"{seed}.obj", obj(*grid(seed=seed)))
    return tmp_path


@pytest.mark.parametrize("landmarks", [[9, 0, 1, 2, 3], "9,0-3", "9 0 - 2, 3", [9.0, 0, 1, 2, 3]])
def test_vertex_numbers(folder, landmarks):
    assert_array_equal(load_shapes(folder, landmarks=landmarks).points, POINTS[:, [9, 0, 1, 2, 3]])


@pytest.mark.parametrize(
    "text",
    [
        "9\n0\n1\n2\n",
        "\ufeff9, 0, 1, 2\r\n",
        "[9, 0,\n 1, 2]",
        "# chin\n9\n0-2 # jaw\n",
        "index\n9.0e+00\n0\n1\n2\n",
        "name,vertex\nchin,9\na,0\nb,1\nc,2\n",
        ",0\n0,9\n1,0\n2,1\n3,2\n",
    ],
)
def test_vertex_numbers_in_a_file_among_the_shapes(folder, text):
    shapes = load_shapes(folder, landmarks=write(folder / "marks.csv", text))
    assert_array_equal(shapes.points, POINTS[:, [9, 0, 1, 2]])


def test_kept_triangles_are_renumbered(folder):
    shapes = load_shapes(folder, landmarks="24-35")
    assert_array_equal(shapes.triangles + 24, TRIANGLES[(TRIANGLES >= 24).all(axis=1)])


def test_landmarks_on_triangles(folder):
    faces, blend = ON_TRIANGLES[:, 0].astype(int), ON_TRIANGLES[:, 1:]
    np.save(folder / "marks.npy", ON_TRIANGLES)
    np.savez(folder / ".flame.npz", lmk_face_idx=faces, lmk_b_coords=blend)
    text = write(folder / ".marks.csv", "face;a;b;c\n" + rows(ON_TRIANGLES, "", ";"))
    expected = [trimesh.triangles.barycentric_to_points(p[TRIANGLES[faces]], blend) for p in POINTS]
    for option in (ON_TRIANGLES, folder / "marks.npy", folder / ".flame.npz", text):
        shapes = load_shapes(folder / "*.obj", landmarks=option)
        assert_allclose(shapes.points, expected, atol=1e-14)
        assert shapes.triangles is None


def test_weights_for_all_points_or_the_chosen_ones(folder):
    weights = np.linspace(0, 1, 36)
    np.savetxt(folder / "weights.txt", weights, header="weight")
    for option in (weights, folder / "weights.txt"):
        assert_array_equal(
            load_shapes(folder / "*.obj", point_weights=option).point_weights, weights
        )
        chosen = load_shapes(folder / "*.obj", landmarks=[5, 2], point_weights=option)
        assert_array_equal(chosen.point_weights, weights[[5, 2]])
    assert load_shapes(folder / "*.obj").point_weights is None


def test_area_weights(folder):
    areas = np.zeros(36)
    for points in POINTS:
        for triangle, area in zip(
            TRIANGLES, trimesh.triangles.area(points[TRIANGLES]), strict=True
        ):
            areas[triangle] += area
    assert_allclose(load_shapes(folder, point_weights="area").point_weights, areas / areas.mean())
    chosen = load_shapes(folder, landmarks="0-9", point_weights="area")
    assert_allclose(chosen.point_weights, areas[:10] / areas[:10].mean())


def test_axes_turn_and_never_mirror(tmp_path):
    np.save(path := tmp_path / "axes.npy", np.eye(3, dtype=np.float32))
    for up, front in itertools.permutations(range(3), 2):
        for signs in itertools.product([1, -1], repeat=2):
            names = ["-+"[sign > 0] + "xyz"[i] for sign, i in zip(signs, (up, front), strict=True)]
            (turned,) = load_shapes(path, up=names[0], front=names[1]).points
            assert (signs[0] * turned[up]).tolist() == [0, 1, 0]
            assert (signs[1] * turned[front]).tolist() == [0, 0, 1]
            assert np.linalg.det(turned) == 1
            assert turned.dtype == np.float32


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"landmarks": [36]}, "no vertex 36"),
        ({"landmarks": [-1]}, "no vertex -1"),
        ({"landmarks": [1.5]}, "no vertex 1.5"),
        ({"landmarks": []}, "give a list"),
        ({"landmarks": "0-99999999999"}, "from 0 to 35"),
        ({"landmarks": "5-2"}, "backwards"),
        ({"landmarks": "0:5"}, "neither a file"),
        ({"landmarks": [[50, 1, 0, 0]]}, "no triangle 50"),
        ({"landmarks": [[0, 1, 1, 1]]}, "sum to 1"),
        ({"point_weights": [1, 2]}, "36 weights"),
        ({"point_weights": -np.ones(36)}, "weight 0 is -1"),
        ({"point_weights": np.zeros(36)}, "all are zero"),
        ({"point_weights": "areas"}, "neither a file"),
        ({"up": "z"}, "set both"),
        ({"front": "north"}, "+x, -x"),
    ],
)
def test_bad_options(folder, options, cause):
    assert cause in refusal(folder, **options)


def test_options_that_need_a_3d_mesh(tmp_path):
    np.save(path := tmp_path / "a.npy", POINTS[..., :2])
    assert "no faces" in refusal(path, point_weights="area")
    assert "no faces" in refusal(path, landmarks=ON_TRIANGLES)
    assert "2D" in refusal(path, up="-y")
