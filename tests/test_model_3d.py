"""Models of shapes in their own dimension, and rigid models."""

import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import least_squares
from scipy.spatial.transform import Rotation
from test_model import DOMAIN, NODES, check

import cpax

FAMILIES = pytest.mark.parametrize("transform", ["similarity", "rigid"])


def scanned(faces, spread=0.2, seed=0):
    """In poses, places and sizes of their own."""
    rng, count = np.random.default_rng(seed), len(faces)
    turns = Rotation.from_rotvec(rng.normal(0, spread, (count, 3))).as_matrix()
    return faces @ turns * rng.uniform(0.8, 1.2, (count, 1, 1)) + rng.normal(0, 30, (count, 1, 3))


SCANS = scanned(cpax.synthetic_faces(90).points)
UNSEEN = scanned(cpax.synthetic_faces(12, seed=1).points, spread=3)


@pytest.fixture(scope="module", params=["similarity", "rigid"])
def model(request):
    return cpax.fit_model(SCANS, num_modes=12, transform=request.param)


def check_in_any_pose(found, expected, bound):
    mean, modes, *variances = expected
    turn = oracle.best_matrix(mean, np.float64(found.mean), "rigid").T
    assert oracle.distance(turn, np.eye(len(turn))) < 0.05
    check(found, (mean @ turn, modes @ turn, *variances), bound)


@pytest.mark.parametrize(
    ("transform", "dim", "num_points"),
    [
        ("similarity", 3, None),
        ("rigid", 2, None),
        pytest.param("rigid", 3, None, marks=pytest.mark.optimized),
        pytest.param("similarity", 3, 301, marks=pytest.mark.slow),
    ],
)
def test_equals_gpa_and_pca_in_numpy(transform, dim, num_points):
    shapes = scanned(cpax.synthetic_faces(30, num_points).points)[..., :dim]
    rng = np.random.default_rng(0)
    w, s = rng.uniform(0.1, 2, shapes.shape[1]), rng.uniform(0.1, 2, 30)
    w[:3] = s[0] = 0
    expected = oracle.gpa_model(shapes, 10, transform, w, s)
    shapes[0] *= 1e6
    for wide, bound in ((True, 1e-8), (False, 1e-3)):
        with jax.enable_x64(wide):
            options = {"point_weights": w, "shape_weights": s, "transform": transform}
            check_in_any_pose(cpax.fit_model(shapes, num_modes=10, **options), expected, bound)


def test_a_rigid_model_of_views_equals_brute_force(x64):
    shapes = SCANS[:7]
    found = cpax.fit_model(shapes, cpax.Views(*NODES, np.eye(3)), num_modes=8, transform="rigid")
    images, weights = oracle._flattened(shapes, *NODES, None)
    check_in_any_pose(found, oracle.gpa_model(images, 8, "rigid", s=weights), 1e-7)


def test_the_dalton_points_give_geomorphs_consensus(data):
    dalton = np.load(data / "dalton-points/dalton.npz")
    model = cpax.fit_model(dalton["shapes"], num_modes=20)
    mean, published = np.float64(model.mean), dalton["published_consensus"]
    mean *= np.linalg.norm(published) / np.linalg.norm(mean)
    assert oracle.shape_distance(mean, published) < 2e-6
    _, _, variances, total = oracle.gpa_model(dalton["shapes"], 14, "similarity")
    assert_allclose(model.explained, variances / total, rtol=1e-4)


@pytest.mark.optimized
def test_ict_heads_give_numpys_shares(data):
    from benchmarks.common import faces

    heads = scanned(faces(300, 5_023))
    _, _, variances, total = oracle.gpa_model(heads, 20, "similarity")
    for shapes in heads, jax.numpy.float32(heads):
        assert_allclose(cpax.fit_model(shapes, num_modes=20).explained, variances / total, 1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("route", ["stream", "shards", "jit"])
def test_every_route_gives_the_same_model(force, route):
    shapes, weights, fit = np.float32(SCANS), None, cpax.fit_model
    force(host_bytes=2**14, chunk_bytes=2**13, small_bytes=2**10)
    if route == "shards":
        mesh = jax.make_mesh((4,), ("a",), devices=jax.devices("cpu"))
        shapes, weights = cpax.shard_shapes(shapes, mesh=mesh)
    elif route == "jit":
        fit = jax.jit(fit, static_argnames="num_modes")
    found = fit(shapes, num_modes=8, shape_weights=weights)
    check_in_any_pose(found, oracle.gpa_model(SCANS, 8, "similarity"), 1e-3)


@pytest.mark.slow
def test_holes_change_a_model_little(model):
    has = np.random.default_rng(0).random(SCANS.shape[:2]) > 0.2
    holed = np.where(has[..., None], SCANS, np.nan)
    found = cpax.fit_model(holed, num_modes=12, point_weights=has, transform=model.transform)
    assert oracle.shape_distance(found.mean, model.mean) < 3e-3
    assert_allclose(found.variances[:6], model.variances[:6], rtol=0.05)


def test_only_a_rigid_model_has_size_as_a_mode(model):
    along = np.einsum("kjd,jd->k", model.modes, model.mean) / np.linalg.norm(model.mean)
    assert abs(along[0]) == pytest.approx(float(model.transform == "rigid"), abs=0.02)
    scales = model.encode(UNSEEN).pose.scale
    assert (np.ptp(scales) < 1e-5) == (model.transform == "rigid")


def test_shapes_of_the_model_come_back_from_any_pose(model):
    coefficients = np.random.default_rng(0).normal(size=(12, 12)) * np.sqrt(model.variances)
    turns = Rotation.random(12, rng=0).as_matrix() * (1 if model.transform == "rigid" else 40)
    pose = cpax.Transform(np.float32(turns), np.float32([100, 200, -50]))
    shapes = np.array(model.decode(coefficients, pose))
    found = model.encode(shapes)
    assert_allclose(found.coefficients, coefficients, atol=2e-3)
    assert oracle.distance(found.pose.matrix, turns) < 1e-5
    broken = np.where(np.arange(68)[:, None] < 48, shapes, np.nan)
    assert oracle.distance(model.reconstruct(broken, noise=0), shapes) < 1e-4
    assert model.sample(jax.random.key(0), 12, pose).shape == (12, 68, 3)


def test_encode_is_the_optimum_of_the_posterior(x64, model):
    model, points = jax.tree.map(np.float64, model), UNSEEN[0]
    mask, size = np.arange(68) % 3 > 0, np.linalg.norm(model.mean) / 68**0.5
    start = oracle.best_matrix(model.mean, points, "rigid")

    def errors(x):
        scale = 1 if model.transform == "rigid" else x[6]
        turn = Rotation.from_rotvec(x[:3]).as_matrix() @ start
        moved = scale * (model.mean + np.tensordot(x[7:], model.modes, 1)) @ turn.T + x[3:6]
        return np.append((moved - points)[mask], 0.05 * size * scale * x[7:] / model.variances**0.5)

    guess = np.r_[0, 0, 0, points.mean(0), 1, [0] * 12]
    best = least_squares(errors, guess, xtol=1e-15, ftol=1e-15).x
    found = model.encode(np.where(mask[:, None], points, np.nan), noise=0.05)
    assert_allclose(found.coefficients, best[7:], atol=1e-5)
    assert_allclose(found.pose.translation, best[3:6], atol=1e-5)


@pytest.mark.slow
def test_derivatives_match_finite_differences_and_stay_finite(x64, model):
    model, points = jax.tree.map(np.float64, model), UNSEEN[:3].copy()
    points[0, :3], points[2] = np.nan, 0
    both = jax.jit(jax.value_and_grad(lambda x: jax.numpy.sin(model.reconstruct(x)).sum()))
    step, gradient = np.random.default_rng(0).normal(0, 1e-6, points.shape), both(points)[1]
    step[2] = 0
    assert np.isfinite(gradient).all()
    assert_allclose(
        np.vdot(gradient, 2 * step), both(points + step)[0] - both(points - step)[0], 1e-5
    )


def test_a_model_keeps_what_its_shapes_know():
    triangles, labels = np.array([[0, 1, 2]]), [f"p{index}" for index in range(68)]
    shapes = cpax.Shapes(SCANS, triangles, [""] * 90, labels=labels)
    for domain in None, DOMAIN:
        model = cpax.fit_model(shapes, domain, num_modes=12)
        assert_array_equal(model.triangles, triangles)
        assert model.labels == labels


def test_truncate_keeps_the_first_modes_and_their_shares(model):
    short = model.truncate(3)
    assert_array_equal(short.modes, model.modes[:3])
    assert_array_equal(short.explained, model.explained[:3])
    assert short.transform == model.transform


def test_results_print_in_a_few_lines(model):
    faces = cpax.synthetic_faces(7)
    solution = cpax.fit(faces.points, DOMAIN)
    for result, word in (model, "float32[12, 68, 3]"), (solution, "SUCCESS"), (faces, "68, 3]"):
        assert word in repr(result)
        assert len(repr(result).splitlines()) <= 9
    assert "ShapeModel" in repr(jax.tree.map(np.shape, model))
