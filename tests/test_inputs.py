"""Legitimate input in unusual forms gives what the usual form gives."""

import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose

import cpax

DOMAIN = cpax.Domain(yaw=(-1, 1))
FACES = cpax.synthetic_faces(7).points


class Column:
    """Like a pandas Series: it has a dtype, but is no array."""

    dtype, shape = np.dtype(np.float32), (7,)

    def __array__(self, dtype=None, copy=None):
        return np.ones(7, np.float32)


@pytest.mark.parametrize(
    "change",
    [
        {"shapes": FACES.tolist()},
        {"shapes": FACES.astype(">f4")},
        {"shape_weights": Column()},
        {"shape_weights": np.full(7, 8e37, np.float32)},
        {"shape_weights": np.full(7, 2**32)},
    ],
    ids=["list", "big-endian", "column", "huge weights", "long integers"],
)
def test_forms_of_the_same_input(change):
    found = cpax.fit(**{"shapes": FACES, "domain": DOMAIN} | change)
    assert oracle.distance(found.mean, cpax.fit(FACES, DOMAIN).mean) < 1e-5


def test_a_first_shape_that_is_tiny():
    shapes = FACES * np.float32([1e-10, *[1] * 6])[:, None, None]
    expected = oracle.eigen_solution(shapes, [np.degrees([-1, 1]), 0, 0], "affine")[0]
    assert oracle.distance(cpax.fit(shapes, DOMAIN).mean, expected) < 1e-4


def test_a_thin_source_is_not_flat():
    face = FACES[0, :, :2]
    matrix = cpax.align(face * np.float32([1e-4, 1]), face, transform="affine").matrix
    assert_allclose(matrix * np.float32([1e-4, 1]), np.eye(2), atol=1e-4)


def test_float32_shapes_stay_float32_beside_float64(x64):
    mean = np.float64(FACES[0, :, :2])
    far = cpax.energy(mean + 1e8, FACES, DOMAIN)
    assert far.dtype == np.float32
    assert_allclose(far, cpax.energy(mean, FACES, DOMAIN), rtol=1e-4)
    assert cpax.align_shapes(FACES, shape_weights=np.ones(7)).dtype == np.float32


def test_weights_beyond_float32_are_named():
    for weight in (1e-50, 1e50):
        with pytest.raises(ValueError, match="beyond the range of float32"):
            cpax.align(FACES, FACES[0], transform="rigid", point_weights=np.full(68, weight))


def test_a_nan_is_named_before_normalising_spreads_it():
    shapes = FACES.copy()
    shapes[2, 40, 1] = np.nan
    with pytest.raises(ValueError, match="shape 2, point 40"):
        cpax.fit_pa(shapes, normalize=True)


def test_sampling_from_invalid_traced_views_fails():
    def sampled(weights):
        views = cpax.Views([oracle.view(0), oracle.view(30)], weights, np.eye(3))
        return cpax.fit_sampled_pa(jax.random.key(0), FACES, views, 5)

    solution = jax.jit(sampled)(np.array([2.0, -1]))
    assert solution.status == cpax.Status.INVALID_DOMAIN
    assert np.isnan(solution.mean).all()
