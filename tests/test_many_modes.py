"""Float32 models with many modes, whose variances span seven powers of ten."""

import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import cpax
from benchmarks.common import DOMAIN, faces

NODES = oracle.grid("yxz", [(-60, 60), (-20, 20), 0], order=3)
VIEWS = cpax.Views(*NODES, np.eye(3))


def check(shapes, *models):
    """A mode with a near twin may turn towards it, so modes are judged by what they hold."""
    most = max(len(model.variances) for model in models)
    mean, modes, variances, total = oracle.cpa_model(np.float64(shapes), *NODES, np.eye(3), most)
    for model in models:
        count = len(model.variances)
        assert oracle.distance(model.mean, mean) < 1e-5
        assert_allclose(model.variances, variances[:count], rtol=1e-3)
        assert_allclose(model.total_variance, total, rtol=1e-4)
        ours = np.float64(model.modes).reshape(count, -1)
        assert_allclose(ours @ ours.T, np.eye(count), atol=2e-5)
        overlaps = modes[:count].reshape(count, -1) @ ours.T
        assert_allclose(variances[:count] @ overlaps**2, variances[:count], rtol=1e-3)
        squared_sines = 1 - np.diag(overlaps) ** 2 / np.sum(ours**2, axis=1)
        assert np.median(squared_sines) < 1e-6
    return [len(model.variances) for model in models]


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.optimized
def test_real_heads(data, seed):
    heads, counts = faces(90, 468, seed), [20, 50, 100, 200]
    assert check(heads, *(cpax.fit_model(heads, VIEWS, num_modes=k) for k in counts)) == counts


@pytest.mark.optimized
def test_nearly_all_of_the_variance_of_real_heads(data):
    heads = faces(90, 468)
    _, _, variances, total = oracle.cpa_model(np.float64(heads), *NODES, np.eye(3), 100)
    count = np.argmax(np.cumsum(variances) >= 0.999 * total) + 1
    assert check(heads, cpax.fit_model(heads, VIEWS, num_modes=0.999)) == [count]


@pytest.mark.optimized
def test_under_jit():
    meshes = cpax.synthetic_faces(100, 300).points
    assert check(meshes, jax.jit(lambda x: cpax.fit_model(x, VIEWS, num_modes=70))(meshes)) == [70]


@pytest.mark.parametrize(
    "num_points",
    [100, pytest.param(1_500, marks=pytest.mark.optimized)],
    ids=["whole covariance", "iterated"],
)
def test_more_modes_than_the_rank(num_points):
    """Each shape's aligned views span five dimensions, and the scale takes one from them all."""
    for seed in range(4):
        meshes = cpax.synthetic_faces(3, num_points, seed=seed).points
        assert len(cpax.fit_model(meshes, DOMAIN, num_modes=30).variances) == 14


@pytest.mark.optimized
def test_many_landmarks_whose_first_shape_is_thin_and_tilted():
    shapes = oracle.center(np.float64(cpax.synthetic_faces(2_400).points))
    shapes /= np.sqrt((shapes**2).sum(2).mean())
    shapes[0] = shapes[0] * [1, 1, 0.002] @ Rotation.random(random_state=1).as_matrix()
    shapes = np.float32(shapes)
    assert check(shapes, cpax.fit_model(shapes, VIEWS, num_modes=20)) == [20]
