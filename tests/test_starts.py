"""No order or weighting of the shapes leads a solver to report success away from the optimum."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import cpax

ANGLES = [(-60, 60), (-20, 20), 0]
DOMAIN = cpax.Domain(*ANGLES, degrees=True)
FACES = cpax.synthetic_faces(4_096).points
ROWS = np.arange(4_096)
VALID = {"every 16th is padding": ROWS % 16 > 0, "rows 1 to 9 count": (ROWS > 0) & (ROWS < 10)}
LINEAR = [
    ("affine", cpax.Spectral(), 1e-4),
    ("similarity", cpax.Spectral(), 1e-4),
    ("affine", cpax.Alternating(), 1e-3),
    ("affine", cpax.Gradient(), 1e-3),
]
linear_fits = pytest.mark.parametrize(("transform", "solver", "bound"), LINEAR, ids=str)


@pytest.fixture(autouse=True)
def _from_samples(force):
    """Small sets would be solved directly, which needs no start."""
    force(direct_points=0, sampled_bytes=0)


def in_halves(is_large):
    """Half a face on points 0 to 33, or three times that on the others, and zero elsewhere."""
    half, shapes = oracle.center(FACES[:, :34]), np.zeros_like(FACES)
    shapes[~is_large, :34], shapes[is_large, 34:] = half[~is_large], 3 * half[is_large]
    return shapes


@linear_fits
@pytest.mark.parametrize("padding", VALID)
def test_padding_changes_nothing(transform, solver, bound, padding):
    valid = VALID[padding]
    shapes = FACES * valid[:, None, None]
    found = cpax.fit(shapes, DOMAIN, transform=transform, solver=solver, shape_weights=valid)
    mean, energy, _ = oracle.eigen_solution(FACES[valid], ANGLES, transform)
    assert oracle.distance(found.mean, mean) < bound
    assert found.energy == pytest.approx(energy, rel=1e-3)


@linear_fits
def test_a_few_shapes_among_collapsed_ones_that_count(transform, solver, bound):
    shapes = FACES * np.isin(ROWS, [5, 1_001])[:, None, None]
    found = cpax.fit(shapes, DOMAIN, transform=transform, solver=solver, shape_weights=ROWS >= 0)
    assert oracle.distance(found.mean, oracle.eigen_solution(shapes, ANGLES, transform)[0]) < bound


@linear_fits
@pytest.mark.parametrize("order", ["in turn", "sorted", "one giant"])
def test_two_kinds_of_shape_that_share_no_point(transform, solver, bound, order):
    is_large = {"in turn": ROWS % 2 > 0, "sorted": ROWS > 2_047, "one giant": ROWS == 77}[order]
    shapes = in_halves(is_large)
    shapes[is_large] *= (2_048 / is_large.sum()) ** 0.5
    found = cpax.fit(shapes, DOMAIN, transform=transform, solver=solver, shape_weights=ROWS >= 0)
    energy = oracle.eigen_solution(shapes, ANGLES, transform)[1]
    assert found.energy == pytest.approx(energy, rel=1e-3)


@pytest.mark.parametrize("transform", ["affine", "similarity"])
@pytest.mark.parametrize(
    "sizes",
    [pytest.param((1.05, 1.05, 0.1), marks=pytest.mark.slow), (3, 3, 3), (2, 0.5, 0.1)],
    ids=str,
)
def test_spectral_finds_what_its_start_lacks_altogether(transform, sizes):
    """Pairs ±B cancel in the average, which is the start, and are orthogonal to it."""
    domain, signs = cpax.Domain.so3(), np.resize([1, -1], 10)[:, None, None]
    for seed in range(40 if sizes[0] == 1.05 else 5):
        axes = np.linalg.qr(oracle.center(np.random.default_rng(seed).normal(size=(5_000, 6))))[0]
        hidden = axes[:, 3:] * sizes
        shapes = np.float32(np.vstack([[axes[:, :3] * [1, 0.9, 0.5]] * 10, signs * hidden]))
        angles = [(-180, 180), (-90, 90), 0]
        energy = oracle.eigen_solution(shapes, angles, transform)[1]
        assert cpax.fit(shapes, domain, transform=transform).energy == pytest.approx(energy, 1e-4)


@pytest.mark.parametrize("transform", ["similarity", "rigid"])
def test_padding_in_3d_procrustes_analysis(transform):
    valid = ROWS[:128] % 4 > 0
    found = cpax.fit_pa(
        FACES[:128] * valid[:, None, None], transform=transform, shape_weights=valid
    )
    shapes = np.float64(FACES[:128][valid])
    assert oracle.distance(found.mean, oracle.pa_mean(shapes, transform, shapes.mean(0))) < 1e-4


@pytest.mark.parametrize("source", ["streamed", "sharded", "sampled views"])
def test_padding_wherever_the_shapes_lie(source, force):
    valid = VALID["every 16th is padding"]
    padded, fit = FACES * valid[:, None, None], functools.partial(cpax.fit, domain=DOMAIN)
    expected, weights = oracle.eigen_solution(FACES[valid], ANGLES, "affine")[0], valid
    if source == "streamed":
        force(host_bytes=2**20)
    elif source == "sharded":
        padded, weights = cpax.shard_shapes(padded, valid)
    else:
        fit = functools.partial(cpax.fit_sampled_pa, jax.random.key(0), domain=DOMAIN, num_views=1)
        expected = fit(jnp.asarray(FACES), shape_weights=valid).mean
    found = fit(padded, shape_weights=weights)
    assert oracle.distance(found.mean, expected) < 1e-4
    assert found.num_steps <= 2  # The padding did not cost the start either.
