"""Bad shapes are found and named, unusual ones pass, and neither turns the others."""

import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.transform import Rotation

import cpax
from cpax._jobs.inspect import influence_of_suspects

FACES = cpax.synthetic_faces(20).points


def with_points(shape, points, values):
    shape = shape.copy()
    shape[points] = values
    return shape


# How to spoil a shape, the fault, and the points that are to blame.
FAULTS = {
    "centimetres": (lambda x: 10 * x, "other units", None),
    "metres": (lambda x: x / 1000, "other units", None),
    "inches": (lambda x: x / 2.54, "other units", None),
    "stand-in": (lambda x: with_points(x, 30, -999), "wild point", {30}),
    "largest float": (lambda x: with_points(x, 0, -3.4e38), "wild point", {0}),
    "stand-ins": (lambda x: with_points(x, slice(9), -999), "wild point", set(range(9))),
    "the camera's place": (lambda x: with_points(x + 60, 8, 0), "wild point", {8}),
    "the centre": (lambda x: with_points(x, 0, x.mean(0)), "wild point", {0}),
    "mirrored": (lambda x: x * np.float32([1, -1, 1][: x.shape[1]]), "mirrored", None),
    "swapped": (lambda x: with_points(x, [2, 45], x[[45, 2]]), "swapped points", {2, 45}),
    "zeros": (np.zeros_like, "collapsed", None),
    "flat": (lambda x: x * np.float32([0, 1, 1][: x.shape[1]]), "collapsed", None),
    "scrambled": (np.random.default_rng(0).permutation, "unlike the rest", None),
}


def spoiled(name, shapes=FACES, row=0):
    return with_points(shapes, row, FAULTS[name][0](shapes[row]))


@pytest.mark.parametrize("dim", [2, 3])
@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_is_named_in_any_pose(name, dim):
    turns = Rotation.from_rotvec(np.random.default_rng(0).normal(size=(20, 3)) * [dim - 2, 0, 1])
    posed = np.float32(FACES[..., :dim] @ turns.as_matrix()[:, :dim, :dim])
    for shapes, row in ((FACES[..., :dim], 0), (posed, 13)):
        found, (_, fault, points) = cpax.inspect_shapes(spoiled(name, shapes, row)), FAULTS[name]
        assert found.fault.tolist() == [fault * (index == row) for index in range(20)]
        blamed = {found.worst_point[row], found.swapped_with[row]} - {-1}
        assert points is None or (blamed <= points and len(blamed) == 1 + (name == "swapped"))


def test_the_measures_are_those_of_brute_force(weights):
    turns = Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.1, (20, 3)))
    shapes, w = np.float64(FACES) @ turns.as_matrix().mT + 1e9, weights["point_weights"]
    found, centred = cpax.inspect_shapes(shapes, point_weights=w), oracle.center(shapes, w)

    def radius(points):
        return np.sqrt(np.average((points**2).sum(-1), axis=-1, weights=w))

    unit, target = (
        centred / radius(centred)[:, None, None],
        found.consensus / radius(found.consensus),
    )
    gaps = oracle.residuals(target, unit, "rigid", w)
    angles = Rotation.from_matrix(oracle.best_matrix(target, unit, "rigid", w)).magnitude()
    assert_allclose(found.size, radius(centred), rtol=1e-5)
    assert_allclose(found.distance, radius(gaps), rtol=1e-4)
    assert_allclose(found.turn, angles, atol=1e-4)
    assert_allclose(found.turn, (turns * turns.mean().inv()).magnitude(), atol=0.05)
    assert_array_equal(found.worst_point, np.linalg.norm(gaps, axis=-1).argmax(1))


def test_a_stack_is_read_once_in_chunks(force):
    shapes = spoiled("swapped", spoiled("metres", cpax.synthetic_faces(3_001).points, 3_000), 7)
    expected, reads = cpax.inspect_shapes(jax.numpy.asarray(shapes)), []

    class Stack:
        shape, dtype = shapes.shape, shapes.dtype

        def __getitem__(self, rows):
            reads.append(len(shapes[rows]))
            return shapes[rows]

    force(host_bytes=6 * 2**16)
    found = cpax.inspect_shapes(Stack())
    assert (max(reads) < 500, sum(reads) < 1.2 * len(shapes)) == (True, True)
    assert np.flatnonzero(found.is_suspect).tolist() == [7, 3_000]
    assert_allclose(found.distance, expected.distance, rtol=1e-4)


@pytest.mark.parametrize("name", ["centimetres", "inches", "stand-in", "swapped", "zeros"])
def test_the_estimated_change_in_the_mean_is_near_the_real_one(name):
    shapes = spoiled(name, cpax.synthetic_faces(200).points)
    estimate, _ = influence_of_suspects(shapes, None, cpax.inspect_shapes(shapes))
    angles, aligned = [(-60, 60), (-20, 20), 0], np.asarray(cpax.align_shapes(shapes))
    means = [oracle.eigen_solution(x, angles, "similarity")[0] for x in (aligned, aligned[1:])]
    assert 0.4 < estimate / oracle.distance(*means) < 2.5


def test_sets_that_are_small_alike_or_of_many_sizes_pass():
    sizes = np.geomspace(1, 5, 20)[:, None, None]
    for shapes in (
        FACES[0],
        FACES[:2],
        FACES[[0] * 20],
        0 * FACES,
        FACES * sizes,
        FACES * [1, 1, 0],
    ):
        assert not cpax.inspect_shapes(shapes).is_suspect.any()


@pytest.mark.parametrize("count", [4, 20])
def test_other_units_in_2d_among_many_sizes(count):
    sizes = np.r_[1_000, np.geomspace(1, 2, count - 1)][:, None, None]
    assert cpax.inspect_shapes(FACES[:count, :, :2] * sizes).fault.tolist()[:2] == [
        "other units",
        "",
    ]


def test_photographs_of_any_size_and_pose_pass():
    faces, rng = cpax.synthetic_faces(500).points, np.random.default_rng(0)
    views = np.array([oracle.view(*rng.uniform(-1, 1, 3) * [90, 30, 180]) for _ in faces])
    photos = faces @ views[:, :2].mT * 10 ** rng.uniform(0, 2, (500, 1, 1))
    mostly_frontal = np.concatenate(
        [photos[:50], faces[50:, :, :2] * rng.uniform(5, 50, (450, 1, 1))]
    )
    for shapes in (photos, mostly_frontal):
        assert not cpax.inspect_shapes(shapes).is_suspect.any()


@pytest.mark.parametrize("part", ["landmarks68", "all"])
@pytest.mark.slow
def test_real_heads_with_strong_expressions_pass(data, part):
    model = dict(np.load(data / "ict-facekit/ict_dense_model.npz"))
    rng, points = np.random.default_rng(0), model.get(part, slice(None))
    each, many = np.eye(60, 53), (rng.random((60, 53)) < 0.3) * (np.arange(60) < 12)[:, None]
    for strengths in (each, many):
        heads = np.tensordot(rng.normal(size=(60, 100)), model["identity"][:, points], 1)
        heads += model["neutral"][points] + np.tensordot(
            strengths, model["expression"][:, points], 1
        )
        assert not cpax.inspect_shapes(heads).is_suspect.any()


def test_real_sets(data):
    dalton = cpax.inspect_shapes(np.load(data / "dalton-points/dalton.npz")["shapes"])
    assert not dalton.is_suspect.any()
    assert_allclose(np.degrees(np.sort(dalton.turn[dalton.is_turned])), [120, 173, 176], atol=4)

    aflw = np.load(data / "aflw2000/aflw2000.npz")["points"]
    fossils = cpax.load_shapes(data / "landmark-files/trilobites.tps", allow_missing=True).points
    fossils = fossils[np.isfinite(fossils).all((1, 2))]
    for shapes in (aflw, aflw[..., :2], fossils):
        assert not cpax.inspect_shapes(shapes).is_suspect.any()

    # One face's jaw line really does cross it: its left and right points are exchanged.
    photos = np.concatenate(
        [np.load(data / "merl-rav/merl_rav.npz")[key] for key in ("train", "test")]
    )
    photos = photos[np.isfinite(photos).all((1, 2))]
    found = cpax.inspect_shapes(photos)
    assert found.fault[found.is_suspect].tolist() == ["swapped points"]
    assert (found.worst_point + found.swapped_with)[found.is_suspect] == 16


def test_mistakes_are_named():
    for row in (0, 1_001):  # In the sample, and outside it.
        with pytest.raises(ValueError, match=f"NaN at shape {row}, point 3"):
            cpax.inspect_shapes(with_points(np.tile(FACES, (100, 1, 1)), (row, 3), np.nan))
    with pytest.raises(ValueError, match="outside jit"):
        jax.jit(cpax.inspect_shapes)(FACES)


OTHERS = {
    "8 turned by 180°": lambda x: np.concatenate([x[:8] * np.float32([-1, -1, 1]), x[8:]]),
    "one huge, with z up": lambda x: with_points(x, 0, 1000 * x[0] @ oracle.view(0, 90)),
    "a wild point": lambda x: spoiled("stand-in", x),
    "one mirrored": lambda x: spoiled("mirrored", x),
}


@pytest.mark.parametrize("name", OTHERS)
def test_the_majority_keeps_its_pose(name):
    shapes = OTHERS[name](FACES)
    for aligned in (cpax.align_shapes(shapes), jax.jit(cpax.align_shapes)(shapes)):
        turns = Rotation.from_matrix(
            oracle.best_matrix(FACES[8:], np.float64(aligned[8:]), "rigid")
        )
        assert np.degrees(turns.magnitude()).max() < 4
        assert np.degrees(turns.mean().magnitude()) < 1
    if name == "8 turned by 180°":
        assert oracle.distance(aligned, cpax.align_shapes(FACES)) < 0.02
        assert np.flatnonzero(cpax.inspect_shapes(shapes).is_turned).tolist() == list(range(8))
