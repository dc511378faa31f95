import numpy as np
import pytest

from cpax._faces import anatomy, mesh, synthetic_faces

# The partner of each landmark on the other side of the face, in iBUG order.
MIRROR = np.r_[
    16:-1:-1, 26:16:-1, 27:31, 35:30:-1, 45:41:-1, 47, 46, 39:35:-1, 41, 40,
    54:47:-1, 59:54:-1, 64:59:-1, 67:64:-1,
]  # fmt: skip


@pytest.fixture(scope="module")
def faces():
    return synthetic_faces(2000).points


def signed_areas(points, triangles):
    return np.linalg.det(points[triangles[:, 1:], :2] - points[triangles[:, :1], :2]) / 2


def test_landmarks_are_float32_without_triangles():
    faces = synthetic_faces(3)
    assert (faces.points.shape, faces.points.dtype) == ((3, 68, 3), np.float32)
    assert faces.triangles is None


def test_names_act_as_a_sequence():
    names = synthetic_faces(3).names
    assert list(names) == ["face_000000", "face_000001", "face_000002"]
    assert list(names[1:]) == [names[1], names[-1]]


def test_the_seed_picks_the_people_however_many_are_drawn():
    many = synthetic_faces(5000, seed=1).points
    np.testing.assert_allclose(synthetic_faces(4200, seed=1).points, many[:4200], atol=1e-5)
    assert len(np.unique(many[:, :2].reshape(5000, -1), axis=0)) == 5000
    assert np.abs(synthetic_faces(1, seed=2).points - many[0]).max() > 0.1


def test_landmarks_follow_the_ibug_order(faces):
    mean = faces.mean(0)
    np.testing.assert_allclose(mean[MIRROR] * [-1, 1, 1], mean, atol=0.1)
    x, y, z = mean.T
    assert (x.argmin(), y.argmin(), z.argmax()) == (0, 8, 30)
    assert (np.diff(x[:17]) > 0).all()
    assert (np.diff(y[[19, 37, 41, 30, 33, 51, 62, 66, 57, 8]]) < 0).all()


def test_faces_have_human_proportions(faces):
    pupils = np.linalg.norm(faces[:, 36:42].mean(1) - faces[:, 42:48].mean(1), axis=1)
    assert 6.0 < pupils.mean() < 6.6
    assert 0.25 < pupils.std() < 0.55
    assert (np.ptp(faces[..., 2], axis=1) > pupils).all()


def test_lids_and_lips_move_without_crossing(faces):
    eye, mouth = faces[:, 37, 1] - faces[:, 41, 1], faces[:, 62, 1] - faces[:, 66, 1]
    assert 0 < eye.min() < 0.3 * np.median(eye)
    assert 0 < mouth.min() < 0.2
    assert mouth.max() > 1.5


def test_variation_has_many_modes_and_a_decaying_spectrum(faces):
    spread = np.linalg.svd((faces - faces.mean(0)).reshape(len(faces), -1), compute_uv=False)
    assert spread[49] > 1e-3 * spread[0]
    assert spread[20] < 0.15 * spread[0]


@pytest.mark.parametrize("num_points", [*range(16, 40), 68, 101, 997, 5023, 26719])
def test_a_surface_is_a_disc_of_exactly_that_many_vertices(num_points):
    faces = synthetic_faces(2, num_points)
    assert faces.points.shape == (2, num_points, 3)
    assert np.isfinite(faces.points).all()
    np.testing.assert_array_equal(np.unique(faces.triangles), np.arange(num_points))

    edges = faces.triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    assert len(np.unique(edges @ [num_points, 1])) == len(edges), "the winding is inconsistent"
    num_edges = len(np.unique(np.sort(edges) @ [num_points, 1]))
    assert num_points - num_edges + len(faces.triangles) == 1

    x, y, triangles = mesh.triangulate(num_points)
    assert (signed_areas(np.column_stack([x, y]), triangles) > 0).all()
    areas = signed_areas(faces.points[0], faces.triangles)
    assert areas.sum() > 0.98 * np.abs(areas).sum()


def test_landmarks_lie_on_the_surface_of_the_same_person():
    x, y, _ = mesh.triangulate(60_000)
    at_x, at_y = anatomy.landmarks()
    nearest = np.hypot(x - at_x[:, None], y - at_y[:, None]).argmin(1)
    surfaces = synthetic_faces(8, 60_000, seed=3).points
    gaps = np.linalg.norm(surfaces[:, nearest] - synthetic_faces(8, seed=3).points, axis=-1)
    assert np.median(gaps) < 0.05
    assert gaps.max() < 0.3


@pytest.mark.parametrize(
    "bad",
    [
        {"num_faces": 0},
        {"num_faces": 2.5},
        {"num_faces": True},
        {"num_points": 15},
        {"num_points": "68"},
        {"seed": -1},
        {"seed": None},
    ],
)
def test_bad_arguments_are_named(bad):
    with pytest.raises(ValueError, match=next(iter(bad))):
        synthetic_faces(**{"num_faces": 1} | bad)
