"""Each route of the plan, forced onto a tiny set, gives what brute force gives."""

import pkgutil

import jax
import numpy as np
import oracle
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import cpax
from cpax._kernels.plan import PLANS

ANGLES = [(-40, 60), (-20, 20), 0]
DOMAIN = cpax.Domain(*ANGLES, degrees=True)
NODES = oracle.grid("yxz", ANGLES, order=4)
FACES = cpax.synthetic_faces(131).points[:, ::3]
# So far away that a product which did not centre the shapes would have no digit left.
FAR = FACES + np.float32(np.random.default_rng(0).normal(0, 1e5, (131, 1, 3)))

ITERATED = {"direct_points": 0}
LARGE = ITERATED | {"small_bytes": 0}
TILES = {"tile_rows": 50, "tile_bytes": 2_000}
# The thresholds that send a tiny set down each route, and a function that only it calls.
ROUTES = {
    "direct": ({}, "_solvers.spectral.leading_columns"),
    "centred": (ITERATED, "_problems.block.centered"),
    "moved if far": (LARGE, "_problems.block.anchors"),
    "tiles if far": (LARGE | TILES | {"chunk_bytes": 999}, "_kernels.chunks.Chunks.write"),
    "always tiles": (ITERATED | TILES | {"huge_shape_bytes": 0}, "_kernels.chunks.Chunks.write"),
    "chunks": (LARGE | {"table_bytes": 0, "chunk_bytes": 9_999}, "_kernels.chunks.Chunks.is_new"),
    "sampled": (ITERATED | {"sampled_bytes": 0, "good_sample": 9}, "_sources.source.Rows.sample"),
    "streamed": ({"host_bytes": 9_999, "sampled_bytes": 0}, "_sources.stream.Stream.sum"),
}


@pytest.fixture
def calls_of(monkeypatch):
    """A list that grows whenever a private function of cpax is called or traced."""

    def calls_of(name):
        original, calls = pkgutil.resolve_name(f"cpax.{name}"), []

        def noting(*args, **kwargs):
            calls.append(args)
            return original(*args, **kwargs)

        monkeypatch.setattr(f"cpax.{name}", noting)
        return calls

    return calls_of


@pytest.mark.parametrize("route", ROUTES)
def test_a_fit_by_each_route(force, calls_of, route):
    changes, marker = ROUTES[route]
    # No other test has compiled with this plan. A GPU would otherwise use the fused contractions.
    force(most_views=575, fuses_centering=False, **changes)
    calls, transform = calls_of(marker), ["affine", "similarity"][list(ROUTES).index(route) % 2]
    # A sample is not centred, so it is a poor start far away, but still only a start.
    for shapes in (FACES, FAR):
        found = cpax.fit(shapes, DOMAIN, transform=transform)
        mean, energy, _ = oracle.eigen_solution(shapes, ANGLES, transform)
        assert oracle.distance(found.mean, mean) < 1e-4
        assert found.energy == pytest.approx(energy, rel=1e-3)
    assert calls


def test_a_change_of_plan_is_a_change_of_program(force, calls_of):
    cpax.fit(FACES, DOMAIN)
    calls = calls_of("_solvers.spectral.leading_columns")
    cpax.fit(FACES, DOMAIN)
    assert not calls
    force(direct_points=95)
    cpax.fit(FACES, DOMAIN)
    assert calls


def test_the_sizes_at_which_the_routes_begin():
    plan = PLANS["cpu"]

    def size(count, length):
        return jax.ShapeDtypeStruct((count, length, 3), np.float32)

    def routes(*counts):
        points = size(*counts)
        return {
            "direct": plan.solves_directly(points),
            plan.centering(points): True,
            "chunks": plan.pass_chunks(points).number > 1,
            "always tiles": plan.always_tiles(points),
            "condensed": plan.condenses(points),
            "sampled": plan.stride(points, plan.good_sample) is not None,
        }

    for counts, expected in {
        (90, 68): {"direct", "always"},
        (2_000, 68): {"direct", "if far"},
        (90, 468): {"always"},
        (2_000, 5_023): {"by tiles if far"},
        (500_000, 68): {"by tiles if far", "chunks", "sampled"},
        (3, 100_003): {"if far", "condensed"},
        (40, 370_000): {"by tiles if far", "always tiles"},
    }.items():
        assert {name for name, is_taken in routes(*counts).items() if is_taken} == expected


@pytest.mark.parametrize("transform", ["affine", "rigid"])
def test_condensed_shapes(force, calls_of, x64, transform):
    force(condensed_points=1)
    calls, shapes = calls_of("_problems.condensed._gram_factor"), np.float64(FACES[:3])
    w, s = np.random.default_rng(0).integers(0, 3, 23), np.array([0, 4, 5])
    options = {"point_weights": w, "shape_weights": s, "init": shapes[1, :, :2]}
    views = cpax.Views(*NODES, np.eye(3))
    # A committed array is not padded, so it stays a set of few shapes.
    found = cpax.fit(
        jax.device_put(shapes, jax.devices()[0]), views, transform=transform, **options
    )
    expected = oracle.cpa_mean(shapes, *NODES, np.eye(3), transform, w, s)
    assert oracle.distance(found.mean, expected) < 1e-8
    assert calls


def test_a_local_solver_that_starts_on_a_sample_and_takes_the_views_in_runs(force, calls_of):
    force(sampled_bytes=0, most_views=5, chunk_bytes=999)
    samples, runs = calls_of("_sources.source.Rows.sample"), calls_of("_geometry.families.phase")
    found = cpax.fit(FACES, cpax.Views(*NODES, np.eye(3)), transform="rigid")
    expected = oracle.cpa_mean(np.float64(FACES), *NODES, np.eye(3), "rigid")
    assert oracle.distance(found.mean, expected) < 1e-4
    assert samples
    assert max(real.size for real, _ in runs) <= 999 // 24
    assert {real.shape[1] for real, _ in runs} == {5}


@pytest.mark.parametrize(
    ("changes", "marker"),
    [
        (ITERATED | {"chunk_bytes": 99_999}, "_solvers.modes._of_formed"),
        ({"dense_coordinates": 0, "host_bytes": 9_999}, "_solvers.modes._advance"),
    ],
    ids=["whole covariance", "iterated on a stream"],
)
def test_a_model_by_each_route(force, calls_of, changes, marker):
    force(**changes)
    calls = calls_of(marker)
    found = cpax.fit_model(FACES, cpax.Views(*NODES, np.eye(3)), num_modes=4)
    mean, _, variances, total = oracle.cpa_model(np.float64(FACES), *NODES, np.eye(3), 4)
    assert oracle.distance(found.mean, mean) < 1e-5
    assert_allclose([*found.variances, found.total_variance], [*variances, total], rtol=1e-4)
    assert calls


@pytest.mark.parametrize("is_rough", [False, True])
def test_a_formed_covariance_takes_a_second_pass_only_if_it_is_rough(force, calls_of, is_rough):
    """Three shapes, many times over, hold 14 modes. The rest is rounding."""
    force(host_bytes=9_999)
    shapes, count = (np.tile(FACES[:3], (43, 1, 1)), 16) if is_rough else (FACES[:129], 16)
    passes = calls_of("_problems.problem.Problem.covariance")
    found = cpax.fit_model(shapes, cpax.Views(*NODES, np.eye(3)), num_modes=count)
    variances = oracle.cpa_model(np.float64(shapes), *NODES, np.eye(3), count)[2]
    assert_allclose(found.variances, variances[: 14 if is_rough else count], rtol=1e-3)
    assert len(passes) == is_rough


@pytest.mark.parametrize("first", ["plain", "flat", "thin", "a point", "unlike the rest"])
def test_a_formed_covariance_whatever_the_first_shape_and_the_points_of_no_weight(force, first):
    rng, shapes = np.random.default_rng(0), FAR.copy() / 1e3 + FACES
    shapes[0] = {
        "plain": FACES[0],
        "flat": FACES[0] @ [[1, 0, 1], [0, 1, 1], [0, 0, 0]],
        "thin": FACES[0] * [1, 1, 0.003] @ Rotation.random(random_state=1).as_matrix(),
        "a point": np.ones((23, 3)),
        "unlike the rest": rng.normal(0, 5, (23, 3)),
    }[first]
    w, s = rng.uniform(0.5, 2, 23), rng.uniform(0.5, 2, 131)
    w[4], s[0], shapes[:, 4] = 0, 1e-12 if first == "a point" else 1, rng.normal(0, 1e3, (131, 3))
    w[7], shapes[0, 7] = 1e-12, 9
    force(**ITERATED)
    views = cpax.Views(*NODES, np.eye(3))
    found = cpax.fit_model(shapes, views, num_modes=12, point_weights=w, shape_weights=s)
    kept = slice(first == "a point", None)
    mean, modes, variances, total = oracle.cpa_model(
        np.float64(shapes[kept]), *NODES, np.eye(3), 12, w, s[kept]
    )
    assert oracle.distance(found.mean, mean) < 1e-4
    assert_allclose([*found.variances, found.total_variance], [*variances, total], rtol=1e-4)
    assert oracle.distance(abs(found.modes), abs(modes)) < 2e-3


def test_a_large_rigid_fit_needs_fewer_passes_for_looking_ahead(force):
    force(sampled_bytes=0)
    wide = oracle.grid("yxz", [(-90, 90), (-30, 30), 0], order=5)
    views = cpax.Views(*wide, np.eye(3))
    found = cpax.fit(FACES, views, transform="rigid", init=FACES[0, :, :2])
    force(sampled_bytes=2**30)
    plain = cpax.fit(FACES, views, transform="rigid", init=FACES[0, :, :2])
    expected = oracle.cpa_mean(np.float64(FACES), *wide, np.eye(3), "rigid")
    assert oracle.distance(found.mean, expected) < 2e-5
    assert found.num_steps < plain.num_steps


def test_gradient_with_a_chunked_solve(force, calls_of):
    """The derivative's solve goes by chunks, and the squares by plain reductions."""

    def loss(mean, energy):
        return (mean**3).sum() + energy

    force(**LARGE, chunk_bytes=9_999, kept_bytes=0, square_bands=None)
    chunked = calls_of("_kernels.chunks.compensated_sum")
    gradient = jax.jit(jax.grad(lambda x: loss(*cpax.fit(x, DOMAIN)[:2])))(FACES)
    step = 1e-4 * np.random.default_rng(0).normal(size=FACES.shape)
    above, below = (
        loss(*oracle.eigen_solution(FACES + s, ANGLES, "affine")[:2]) for s in (step, -step)
    )
    assert np.sum(step * gradient) == pytest.approx((above - below) / 2, rel=1e-3)
    assert chunked


def test_reconstruction_by_chunks(force, calls_of):
    rng = np.random.default_rng(0)
    modes = np.linalg.qr(rng.normal(size=(46, 3)))[0].T.reshape(3, 23, 2)
    parts = oracle.center(FACES[0, :, :2]), modes, [3, 2, 1], 7, np.ones(23)
    model = cpax.ShapeModel(*map(np.float32, parts))
    whole = FACES[..., :2]
    holed = np.where(rng.random((131, 23, 1)) < 0.1, np.nan, whole)
    expected = [model.reconstruct(points) for points in (whole, holed)]
    force(chunk_bytes=2_000)
    calls = calls_of("_kernels.chunks.Chunks.write")
    for points, wanted in zip((whole, holed), expected, strict=True):
        assert oracle.distance(model.reconstruct(points), wanted) < 1e-4
    assert calls


@pytest.mark.parametrize("family", ["affine", "rigid"])
def test_projecting_every_node_agrees_with_the_moments(force, x64, family):
    force(chunk_bytes=2_000)
    shapes = np.float64(FACES[:5])
    found = cpax.fit(shapes, cpax.Views(*NODES, distances=np.inf), transform=family)
    expected = cpax.fit(shapes, cpax.Views(*NODES), transform=family)
    assert oracle.distance(found.mean, expected.mean) < 1e-8
    assert found.energy == pytest.approx(float(expected.energy), rel=1e-9)


def test_what_only_walks_a_set_streams_too(force, calls_of):
    mean, key = FACES[0, :, :2], jax.random.key(0)

    def results():
        return (
            cpax.integrals(mean, FACES, DOMAIN),
            cpax.fit_sampled_pa(key, FACES, DOMAIN, 3)[:2],
        )

    expected = results()
    force(host_bytes=9_999, sampled_bytes=0)
    sums, maps = calls_of("_sources.stream.Stream.sum"), calls_of("_sources.stream.Stream.map")
    assert max(jax.tree.leaves(jax.tree.map(oracle.distance, results(), expected))) < 1e-4
    assert sums
    assert maps
