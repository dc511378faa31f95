"""The rule that stands for a domain takes few nodes, and is as good as one of many."""

import itertools

import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import cpax
from cpax._kernels.plan import Plan
from cpax._views.quadrature import GaussLegendre, Smoothness

FACES = oracle.center(np.float64(cpax.synthetic_faces(7).points))
SETS = {
    "faces": FACES,
    "one face": FACES[[0] * 7],
    "flat": FACES * [1, 1, 0.02],
    "long": FACES * [1, 1, 3],
    "posed": FACES
    @ Rotation.from_rotvec(np.random.default_rng(0).normal(0, 0.3, (7, 3))).as_matrix(),
}
RANGES = [[(-5, 5), (-3, 3), 0], [(-25, 20), (0, 30), 0], [(-60, 60), (-20, 20), 0]]


# On so wide a range the rigid energy of the long set has a kink, which no order resolves.
WIDE = [(name, [(-90, 90), (-30, 30), 0]) for name in SETS if name != "long"]


@pytest.mark.parametrize(("name", "angles"), [*itertools.product(SETS, RANGES), *WIDE], ids=str)
def test_rigid_energies_and_models_in_float32(name, angles):
    shapes, domain = np.float32(SETS[name]), cpax.Domain(*angles, degrees=True)
    nodes, center = oracle.grid("yxz", angles, order=24), oracle.view(*map(np.mean, angles))
    solution = cpax.fit(shapes, domain, transform="rigid")
    energy = oracle.cpa_energy(np.float64(solution.mean), SETS[name], *nodes, "rigid")
    assert solution.energy == pytest.approx(energy, rel=1e-4, abs=1e-6 * np.sum(SETS[name][0] ** 2))
    fine = cpax.fit(shapes, cpax.Views(*nodes, center), transform="rigid")
    assert oracle.distance(solution.mean, fine.mean) < 1e-4
    model = cpax.fit_model(shapes, domain, num_modes=30)
    fine = cpax.fit_model(shapes, cpax.Views(*nodes, center), num_modes=30)
    count = np.sum(np.asarray(fine.variances) > 1e-7 * float(fine.variances[0]))
    assert oracle.distance(model.mean, fine.mean) < 1e-5
    assert_allclose(np.asarray(model.variances)[:count], np.asarray(fine.variances)[:count], 3e-4)


@jax.jit
def summed(domain, margin):
    """How many nodes have weight, how many were made, and their mean of (PR)ᵀPR."""

    def term(nodes):
        metric = jax.numpy.einsum("q,qea,qeb->ab", nodes.weights, *[nodes.cameras] * 2)
        return (nodes.weights > 0).sum(), len(nodes.weights) + 0 * metric[0, 0], metric

    return GaussLegendre(domain).sum(term, Plan(), Smoothness(0.0, margin, 12.0))


@pytest.mark.parametrize(
    ("seq", "angles"),
    [
        *(("yxz", [(-30, 40), pitch, (0, 9)]) for pitch in [(-20, 20), (0, 100), (-100, 100)]),
        ("zyx", [(-30, 50), (-20, 125), (10, 80)]),
        ("ZYZ", [(0, 360), (-10, 30), 20]),
    ],
)
def test_traced_bounds_get_a_rule_with_a_piece_between_any_two_kinks(x64, seq, angles):
    used, made, metric = summed(cpax.Domain.from_euler(seq, angles, degrees=True), 2.0)
    rotations, masses = oracle.grid(seq, angles)
    assert_allclose(metric, np.average(rotations[:, :2].mT @ rotations[:, :2], 0, masses), 0, 1e-12)
    assert used <= made < used + max(Plan().node_runs) / 2


def test_the_order_follows_the_range_and_the_integrand(x64):
    def count(angles, margin):
        return summed(cpax.Domain(*angles[:2], (0, 9), degrees=True), margin)[0]

    assert count(RANGES[0], 1.0) < count(RANGES[1], 1.0) < count(RANGES[2], 1.0) < 24**2 / 3
    assert count(RANGES[2], 1.0) < count(RANGES[2], 0.3) < count(RANGES[2], 0.0) == 24**2


def test_faces_take_a_tenth_of_the_most_nodes(force, monkeypatch):
    force(most_views=574)  # No other test has compiled with this plan.
    counts, orders = [], GaussLegendre.orders

    def noting(*args):
        jax.debug.callback(lambda found: counts.append(int(found.prod())), orders(*args))
        return orders(*args)

    monkeypatch.setattr(GaussLegendre, "orders", noting)
    domain = cpax.Domain(*RANGES[2], degrees=True)
    cpax.energy(FACES[0, :, :2], np.float32(FACES), domain, transform="rigid")
    jax.effects_barrier()
    assert 0 < max(counts) < 24**2 / 10
