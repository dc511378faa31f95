"""The kernels and the direct eigensolver on their own, against NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.tree_util import Partial
from numpy.testing import assert_allclose, assert_array_equal

from cpax._base.elimination import solve_definite
from cpax._base.summation import compensated_sum, sums
from cpax._kernels import products, squares
from cpax._kernels.chunks import Chunks
from cpax._kernels.plan import Plan
from cpax._solvers.direct import leading_columns

pytestmark = pytest.mark.usefixtures("x64")

RNG = np.random.default_rng(0)
POINTS = RNG.normal(size=(19, 13, 3)) + RNG.normal(0, 9, (19, 1, 3))
SHAPE_SHARES, POINT_SHARES = RNG.dirichlet(np.ones(19)), RNG.dirichlet(np.ones(13))
CENTROIDS = np.einsum("j,njd->dn", POINT_SHARES, POINTS)
CENTRED = POINTS - CENTROIDS.T[:, None]
# Neither count divides into its chunks, so the last of each overlaps its neighbour.
TILES = {"tile_rows": 5, "tile_bytes": 1_000}
PRODUCTS = pytest.mark.parametrize(
    ("plan", "far"),
    [
        (Plan(), None),
        (Plan(**TILES), 1.0),
        (Plan(**TILES, huge_shape_bytes=0), None),
    ],
    ids=["whole", "far", "huge"],
)


@PRODUCTS
def test_gather(plan, far):
    vectors = RNG.normal(size=(2, 13))
    vectors = np.vstack([vectors - vectors.mean(1, keepdims=True), POINT_SHARES])
    table = jax.jit(products.gather)(POINTS, vectors, plan, far)
    assert_allclose(table[:, :9], np.einsum("njd,kj->ndk", POINTS, vectors).reshape(19, 9))
    assert not table[:, 9:].any()


@PRODUCTS
def test_scatter(plan, far):
    table, third = RNG.normal(size=(19, 8)), Partial(lambda sums: sums[..., 2])
    rows = jax.jit(products.scatter)(POINTS, table, third, plan, far, CENTROIDS)
    is_tiled = far is not None or plan.huge_shape_bytes == 0
    assert_allclose(rows, table.T @ (CENTRED if is_tiled else POINTS)[..., 2])


@pytest.mark.parametrize("bands", [None, 1, 8])
def test_spread_and_its_slope(bands):
    plan, metric = Plan(chunk_bytes=0, square_bands=bands), jnp.cov(RNG.normal(size=(3, 9)))
    fitted = RNG.normal(size=(13, 2)), RNG.normal(size=(3, 2, 19))

    def spread(points):
        shares, *terms = jax.device_put(((SHAPE_SHARES, POINT_SHARES), CENTROIDS, fitted))
        return squares.spread(points, shares, plan, metric, *terms)

    rest = CENTRED - np.einsum("jk,dkn->njd", *fitted)
    slope = 2 * np.einsum("n,j,nja,ab->njb", SHAPE_SHARES, POINT_SHARES, rest, metric)
    value, gradient = jax.jit(jax.value_and_grad(spread))(POINTS)
    assert_allclose(value, np.sum(slope * rest) / 2)
    assert_allclose(gradient, slope)


def test_gram_by_chunks():
    rows, axes = POINTS[:4, :, 0], RNG.normal(size=(4, 4))
    found = jax.jit(squares.gram)(rows, POINT_SHARES, axes, Plan(chunk_bytes=320))
    assert_allclose(found, axes @ rows * POINT_SHARES @ (axes @ rows).T)


@pytest.mark.parametrize("most", [1, 4, 19])
def test_chunks_cover_each_item_once(most):
    chunks, values = Chunks.up_to(most, 19), jnp.asarray(POINTS[..., 0])
    assert chunks.size <= most
    assert_allclose(chunks.sum(lambda v, w: w @ v, values, SHAPE_SHARES), SHAPE_SHARES @ values)
    assert_array_equal(chunks.map(jnp.negative, values.T, axis=1), -values.T)


def test_long_sums_do_not_drift():
    tenth = np.float32(0.1)
    assert_allclose(compensated_sum(lambda _: jnp.asarray(tenth), 100_000), 1e4, rtol=1e-7)
    assert_allclose(jax.jit(sums)([np.full(100_001, tenth)])[0], 10_000.1, rtol=1e-5)


@pytest.mark.parametrize("dtype", [np.float64, np.complex128])
@pytest.mark.parametrize(
    "spectrum", [(9, 5, 1), (9, 9, 9), (1, 1 - 1e-9, 0.5), (1, 1e-9, 1e-12), (1, 0, 0), (0, 0, 0)]
)
def test_leading_columns(spectrum, dtype):
    noise = RNG.normal(size=(2, 13, 3))
    vectors = np.linalg.qr(noise[0] if dtype == np.float64 else noise[0] + 1j * noise[1])[0]
    factor = vectors * np.sqrt(spectrum) / np.sqrt(POINT_SHARES)[:, None]
    matrix = factor @ factor.conj().T
    columns, values = jax.jit(leading_columns, static_argnums=2)(matrix, POINT_SHARES, 3)
    assert_allclose(values, spectrum, rtol=1e-8, atol=1e-14)
    assert_allclose(columns.T @ columns.conj(), matrix, atol=1e-12 * abs(matrix).max())


@pytest.mark.parametrize(("size", "count"), [(3, 5), (8, 5), (23, 5), (23, 1)])
def test_many_definite_systems_are_solved_as_by_numpy(size, count):
    rng = np.random.default_rng(0)
    roots, sides = rng.normal(size=(count, size, 2 * size)), rng.normal(size=(count, size, 2))
    found = solve_definite(*(np.moveaxis(np.float32(a), 0, -1) for a in (roots @ roots.mT, sides)))
    expected = np.linalg.solve(roots @ roots.mT, sides)
    np.testing.assert_allclose(np.moveaxis(found, -1, 0), expected, atol=1e-5)
