import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import cpax

SEQUENCES = [a + b + c for a, b, c in itertools.product("xyz", repeat=3) if a != b != c]


def moment(rotations, masses):
    cameras = np.asarray(rotations)[:, :2]
    return np.average(cameras.mT @ cameras, axis=0, weights=np.asarray(masses))


@pytest.mark.parametrize("seq", [*SEQUENCES, *map(str.upper, SEQUENCES)])
def test_every_sequence_matches_scipy(x64, seq):
    # The middle range crosses a kink of |cos| and one of |sin|.
    angles = [(-30, 50), (-20, 125), (10, 80)]
    domain = cpax.Domain.from_euler(seq, angles, degrees=True)
    rotations, masses = oracle.grid(seq, angles)
    found = jax.jit(lambda d: (d.projection_moment, d.volume, d.center))(domain)
    assert_allclose(found[0], moment(rotations, masses), atol=1e-13)
    assert_allclose(found[1], masses.sum(), rtol=1e-13)
    center = Rotation.from_euler(seq, np.mean(angles, axis=1), degrees=True).as_matrix()
    assert_allclose(found[2], center, atol=1e-14)


@pytest.mark.parametrize("measure", ["haar", "uniform"])
@pytest.mark.parametrize(
    "angles",
    [
        [(-180, 180), (-170, 190), 20],
        [(100, 400), (-90, 270), 20],
        [(0, 1), (90, 135), 20],
        [(0, 90), 40, (-10, 10)],
    ],
)
def test_both_measures_and_their_quadrature(x64, measure, angles):
    domain = cpax.Domain(*angles, degrees=True, measure=measure)
    rotations, masses = oracle.grid("yxz", angles, measure == "haar" and np.ndim(angles[1]))
    assert_allclose(domain.projection_moment, moment(rotations, masses), atol=1e-13)
    assert_allclose(domain.volume, masses.sum(), rtol=1e-13)
    views = domain.gauss_legendre(20)
    assert_allclose(moment(views.rotations, views.weights), domain.projection_moment, atol=1e-13)


def test_short_sequences(x64):
    short = cpax.Domain.from_euler("YX", [(0, 1), (0, 0.5)])
    expected = moment(*oracle.grid("YX", np.degrees([(0, 1), (0, 0.5)])))
    assert_allclose(short.projection_moment, expected, atol=1e-13)


def test_all_rotations(x64):
    so3 = cpax.Domain.so3()
    assert_allclose(so3.projection_moment, np.eye(3) * 2 / 3, atol=1e-14)
    assert_allclose(so3.volume, 8 * np.pi**2)
    assert_allclose(so3.center, np.eye(3), atol=1e-15)
    # Under the Haar measure a rotation's trace has mean 0 and variance 1.
    traces = np.trace(so3.monte_carlo(jax.random.key(0), 100_000).rotations, axis1=1, axis2=2)
    assert_allclose([traces.mean(), traces.var()], [0, 1], atol=0.015)


def test_the_papers_integral_with_its_sign_corrected(x64):
    pi = np.pi
    domain = cpax.Domain.from_euler("xyz", [(-pi / 4, pi / 4)] * 3, measure="uniform")
    diagonal = [
        pi**2 / 8 + pi**3 / 16,
        pi / 8 + 3 * pi**3 / 32,
        -(pi**2) / 8 - pi / 8 + 3 * pi**3 / 32,
    ]
    assert_allclose(domain.volume * domain.projection_moment, np.diag(diagonal), atol=1e-13)


@pytest.mark.parametrize("pitch", [(20, 20), (90, 90), (89.99, 90), (89.99, 90.01), (0, 1e-4)])
def test_narrow_ranges_in_float32(pitch):
    domain = cpax.Domain(yaw=(30, 30), pitch=pitch, degrees=True)
    view = oracle.view(30, np.mean(pitch))
    assert_allclose(domain.projection_moment, moment([view], [1]), atol=1e-4)
    assert_allclose(domain.monte_carlo(jax.random.key(0), 5).rotations, [view] * 5, atol=3e-4)


def test_roll_gets_one_node_and_a_kink_gets_its_own():
    def count(**angles):
        return len(cpax.Domain(**angles, degrees=True).gauss_legendre(5).weights)

    assert count(yaw=(0, 9), pitch=(-90, 90), roll=(0, 90)) == 25
    assert count(pitch=(0, 100)) == 10


def test_traced_bounds_give_the_same_rule(x64):
    def found(high):
        return cpax.Domain.from_euler("yx", [0, (-2.0, high)]).gauss_legendre(16).projection_moment

    highs = np.array([-1.9, 0.0, 3.0])
    expected = [moment(*oracle.grid("yxz", [0, np.degrees([-2, h]), 0])) for h in highs]
    assert_allclose(jax.vmap(found)(highs), expected, atol=1e-13)


@pytest.mark.parametrize("seq", ["yxz", "ZYZ"])
def test_monte_carlo_error_falls_as_the_root_of_the_count(seq):
    domain = cpax.Domain.from_euler(seq, [(-60, 90), (-30, 140), (0, 50)], degrees=True)
    keys, counts = jax.random.split(jax.random.key(0), 200), [16, 4096]
    errors = [
        np.sqrt(np.mean((moments - domain.projection_moment) ** 2))
        for moments in (
            jax.vmap(lambda k, n=n: domain.monte_carlo(k, n).projection_moment)(keys)
            for n in counts
        )
    ]
    assert np.log(errors[1] / errors[0]) / np.log(256) == pytest.approx(-0.5, abs=0.03)


def test_views_center_on_the_rotation_nearest_their_average(x64):
    rotations, weights = Rotation.random(5, rng=0), [1, 2, 3, 0, 9]
    views = cpax.Views(rotations.as_matrix(), weights)
    assert_allclose(views.center, rotations.mean(weights).as_matrix(), atol=1e-12)
    assert_allclose(views.weights, np.divide(weights, 15))


def test_invalid_traced_ranges_give_nan():
    found = jax.vmap(lambda h: cpax.Domain(yaw=(0, h)).volume)(jnp.array([1.0, -1.0, 60.0]))
    assert_allclose(found, [1, np.nan, np.nan])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cpax.Domain(yaw=(-60, 60)), r"yaw=\(-60, 60\).*degrees=True"),
        (lambda: cpax.Domain(pitch=45), "pitch=45.*degrees=True"),
        (lambda: cpax.Domain(yaw=(0, 361), degrees=True), "wider than a full turn"),
        (lambda: cpax.Domain(roll=(1, 0)), "roll.*reversed"),
        (lambda: cpax.Domain(yaw=(0, np.nan)), "not finite"),
        (lambda: cpax.Domain(yaw=(0, 1, 2)), "yaw must be a number or"),
        (lambda: cpax.Domain(yaw="left"), "real numbers"),
        (lambda: cpax.Domain(measure="flat"), "measure must be one of"),
        (lambda: cpax.Domain.from_euler("xxy", [0, 0, 0]), "twice in a row"),
        (lambda: cpax.Domain.from_euler("xYz", [0, 0, 0]), "seq must be"),
        (lambda: cpax.Domain.from_euler("xyz", [0, 0]), "for each axis"),
        (lambda: cpax.Domain().gauss_legendre(0), "order must be a whole number"),
        (lambda: cpax.Domain().gauss_legendre(10**6), "limit"),
        (lambda: cpax.Domain.from_euler("zyx", [(0, 1)] * 3).gauss_legendre(999), "limit"),
        (lambda: cpax.Domain().monte_carlo(jax.random.key(0), 10**12), "limit"),
        (lambda: cpax.Domain().monte_carlo(0, 10), "jax.random.key"),
        (lambda: cpax.Views(np.zeros((4, 3))), r"shape \(q, 3, 3\)"),
        (lambda: cpax.Views([np.eye(3), -np.eye(3)]), "matrix 1 is a mirror"),
        (lambda: cpax.Views(2 * np.eye(3)), "orthonormal"),
        (lambda: cpax.Views(np.eye(3), [-1]), "not negative"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
