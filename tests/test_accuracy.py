"""Float32 against an exact solve in NumPy's float64, and the solvers against each other."""

import itertools
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from scipy.spatial.transform import Rotation
from test_derivatives import quick_jit

import cpax

ANGLES = [(-40, 60), (-20, 20), 0]
optimized = partial(pytest.param, marks=pytest.mark.optimized)
SOLVERS = [cpax.Spectral(), cpax.Alternating(), cpax.Gradient()]


def check(shapes, angles=ANGLES, transform="affine", bound=1e-4, **options):
    shapes = np.float32(shapes)
    solution = cpax.fit(
        jnp.asarray(shapes), cpax.Domain(*angles, degrees=True), transform=transform, **options
    )
    mean, energy, trace = oracle.eigen_solution(shapes, angles, transform)
    assert solution.mean.dtype == np.float32
    assert oracle.distance(solution.mean, mean) < bound
    assert 0 <= solution.energy == pytest.approx(energy, abs=1e-3 * energy + 1e-6 * trace)
    if not options:
        found = cpax.energy(
            mean, jnp.asarray(shapes), cpax.Domain(*angles, degrees=True), transform=transform
        )
        assert 0 <= found == pytest.approx(energy, abs=1e-3 * energy + 1e-6 * trace)


def far(shapes, rng, count=1):
    size = np.linalg.norm(np.ptp(shapes[0], axis=0))
    return shapes + 100 * size * Rotation.random(count, rng=rng).as_matrix()[:, :1]


def not_quite_far(shapes, rng):
    """The kernels centre only beyond this distance, so it is where they round the most."""
    centered = shapes - shapes.mean(1, keepdims=True)
    return centered + 7.9 * abs(centered[0]).sum(-1).mean()


CHANGES = {
    "plain": lambda x, rng: x,
    "tiny": lambda x, rng: x * 1e-6,
    "huge": lambda x, rng: x * 1e6,
    "far": far,
    "not quite far": not_quite_far,
    "far apart": lambda x, rng: far(x, rng, len(x)),
    "planar": lambda x, rng: x * [1, 1, 0],
    "thin and tilted": lambda x, rng: x * [1, 2e-3, 1e-3] @ Rotation.random(rng=rng).as_matrix(),
    "noisy": lambda x, rng: x + rng.normal(0, 10, x.shape),
    "unaligned": lambda x, rng: x @ Rotation.from_rotvec(rng.normal(0, 1, (len(x), 3))).as_matrix(),
    "identical": lambda x, rng: np.broadcast_to(x[0], x.shape),
    "collapsed first": lambda x, rng: x * (np.arange(len(x)) > 0)[:, None, None],
}


def generate_accuracy_cases():
    """All combinations at the smallest size, and a pairwise covering set at the larger sizes."""
    transforms = ["affine", "similarity"]
    yield from itertools.product(transforms, [(90, None)], CHANGES)
    sizes = [(2_000, None), (90, 97), (20_003, None), (301, 1_531), (3, 100_003)]
    for size_index, size in enumerate(sizes):
        for change_index, change in enumerate(CHANGES):
            yield optimized(transforms[(size_index + change_index) % 2], size, change)


@pytest.mark.parametrize(("transform", "size", "change"), list(generate_accuracy_cases()), ids=str)
def test_float32_matches_float64(transform, size, change):
    shapes = CHANGES[change](cpax.synthetic_faces(*size).points, np.random.default_rng(0))
    check(shapes, transform=transform)


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("solver", SOLVERS[1:], ids=lambda s: type(s).__name__)
@pytest.mark.parametrize("size", [(90, None), optimized((301, 1_531))], ids=str)
def test_the_other_solvers_agree_in_float32(size, solver, change):
    shapes = CHANGES[change](cpax.synthetic_faces(*size).points, np.random.default_rng(0))
    check(shapes, solver=solver, bound=1e-3)


@pytest.mark.parametrize("change", ["not quite far", "far", "far apart", "identical"])
@pytest.mark.optimized
def test_half_a_million_shapes(change):
    check(CHANGES[change](cpax.synthetic_faces(500_000).points, np.random.default_rng(0)))


@pytest.mark.parametrize("repeats", [9_001, 300_001])
@pytest.mark.parametrize("transform", ["similarity", "rigid"])
@pytest.mark.optimized
def test_repeating_the_shapes_changes_nothing(faces, transform, repeats):
    """Sums of equal terms round the most, since every error has the same sign."""
    few = oracle.center(faces[:, ::7])
    found = cpax.fit_pa(jnp.tile(np.float32(few), (repeats, 1, 1)), transform=transform)
    mean = oracle.pa_mean(few, transform, few.mean(0))
    energy = oracle.pa_energy(mean, few, transform)
    assert oracle.distance(found.mean, mean) < 1e-5
    assert found.energy == pytest.approx(energy, abs=1e-3 * energy + 1e-6 * np.sum(mean**2))


@pytest.mark.parametrize("transform", ["affine", "rigid"])
@pytest.mark.optimized
def test_very_many_views_of_a_narrow_range(faces, transform):
    rotations = np.array([oracle.view(yaw, 5) for yaw in (20, 20.3, 20.6)])
    views = cpax.Views(np.tile(rotations, (70_001, 1, 1)), center=rotations[1])
    found = cpax.fit(faces, views, transform=transform)
    mean = oracle.cpa_mean(faces, rotations, np.ones(3), rotations[1], transform)
    energy = oracle.cpa_energy(mean, faces, rotations, np.ones(3), transform)
    assert oracle.distance(found.mean, mean) < 1e-5
    assert found.energy == pytest.approx(energy, abs=1e-3 * energy + 1e-6 * np.sum(mean**2))


@pytest.mark.optimized
def test_a_model_of_very_many_views(faces):
    rotations = np.array([oracle.view(yaw, 5) for yaw in (20, 22, 25)])
    views = cpax.Views(np.tile(rotations, (70_001, 1, 1)), center=rotations[1])
    model = cpax.fit_model(faces, views, num_modes=4)
    mean, _, variances, _ = oracle.cpa_model(faces, rotations, np.ones(3), rotations[1], 4)
    assert oracle.distance(model.mean, mean) < 1e-5
    assert oracle.distance(model.variances, variances) < 1e-4


@pytest.mark.parametrize("size", [(301, 1_531), (3, 10_001), (9, 150_001), (70_001, 11)], ids=str)
@pytest.mark.optimized
def test_gradients_on_sets_that_take_the_tuned_paths(size):
    def compute_loss(shapes):
        solution = cpax.fit(shapes, cpax.Domain(yaw=(-0.4, 0.9)))
        return jnp.sum(solution.mean * np.float32(pull)) + solution.energy / 100

    gradient, reference = (jit(jax.grad(compute_loss)) for jit in (jax.jit, quick_jit))
    shapes = cpax.synthetic_faces(size[0], size[1] if size[1] > 68 else None).points
    shapes, rng = shapes[:, :: shapes.shape[1] // size[1]][:, : size[1]], np.random.default_rng(0)
    pull = rng.normal(size=(size[1], 2)) + shapes[0, :, ::2] / 5
    for changed in (shapes, shapes + 1_000, shapes + np.float32(rng.normal(0, 10, shapes.shape))):
        with jax.enable_x64(True):
            expected = np.asarray(reference(np.float64(changed)))
        assert oracle.distance(gradient(changed), expected) < 1e-3

    def loss(shapes):
        mean, energy, _ = oracle.eigen_solution(shapes, [np.degrees([-0.4, 0.9]), 0, 0], "affine")
        return np.sum(mean * np.float32(pull)) + energy / 100

    step = 1e-4 * expected / abs(expected).max()
    difference = (loss(changed + step) - loss(changed - step)) / 2
    assert difference == pytest.approx(np.sum(step * expected), rel=1e-4)


@pytest.mark.parametrize("count", [3, 4])
def test_a_few_points(faces, count):
    check(faces[:, [0, 8, 16, 30][:count]])


@pytest.mark.optimized
def test_a_few_huge_meshes_of_very_different_sizes():
    shapes = cpax.synthetic_faces(3, 100_003).points
    check(shapes * [[[0]], [[1e5]], [[1e5]]])
    found = cpax.fit(
        shapes * [[[1]], [[1]], [[1e5]]],
        cpax.Domain(*ANGLES, degrees=True),
        shape_weights=[1, 1, 0],
    )
    expected = oracle.eigen_solution(shapes[:2], ANGLES, "affine")[0]
    assert oracle.distance(found.mean, expected) < 1e-4


@pytest.mark.parametrize("sizes", [1.9, 7.9])
@pytest.mark.optimized
def test_a_few_dense_meshes_some_way_from_the_origin(sizes):
    shapes = oracle.center(cpax.synthetic_faces(9, 26_719).points)
    check(shapes + sizes * abs(shapes[0]).sum(-1).mean())


def test_pure_noise():
    check(np.random.default_rng(0).normal(size=(90, 68, 3)))


@pytest.mark.parametrize("change", ["plain", "not quite far", "far apart", "thin and tilted"])
@pytest.mark.optimized
def test_meshes_that_go_by_tiles(change):
    check(CHANGES[change](cpax.synthetic_faces(9, 150_001).points, np.random.default_rng(0)))


@pytest.mark.parametrize("transform", ["affine", "similarity"])
@pytest.mark.optimized
def test_an_energy_near_zero_on_a_dense_mesh(transform):
    check(cpax.synthetic_faces(3, 100_003).points[[0] * 3], [20, 10, 0], transform)


@pytest.mark.parametrize("transform", ["affine", "similarity"])
def test_an_average_that_hides_the_optimum(transform):
    """The shapes are A ± B, so A's coordinates are exact eigenvectors, but not the top ones."""
    rng = np.random.default_rng(0)
    axes = np.linalg.qr(oracle.center(rng.normal(size=(68, 6))))[0]
    signs = np.resize([1, -1], 90)[:, None, None]
    shapes = np.float32(axes[:, :3] * [3, 2, 1] + signs * axes[:, 3:] * [9, 6, 1])
    found = cpax.fit(shapes, cpax.Domain(*ANGLES, degrees=True), transform=transform)
    assert found.energy == pytest.approx(oracle.eigen_solution(shapes, ANGLES, transform)[1], 1e-4)


def test_float64_input_is_centred_before_it_is_rounded(faces):
    domain = cpax.Domain(*ANGLES, degrees=True)
    expected = oracle.eigen_solution(faces, ANGLES, "affine")[0]
    assert oracle.distance(cpax.fit(faces + 1e9, domain).mean, expected) < 1e-5


@pytest.mark.optimized
def test_a_real_cloud_far_from_the_origin(data):
    cloud = cpax.load_shapes(data / "trimesh-models/points_cloudcompare.xyz").points
    expected = oracle.eigen_solution(oracle.center(cloud), ANGLES, "affine")[0]
    assert (
        oracle.distance(cpax.fit(cloud, cpax.Domain(*ANGLES, degrees=True)).mean, expected) < 1e-5
    )


@pytest.mark.parametrize("wide", [False, True], ids=["float32", "float64"])
@pytest.mark.parametrize("transform", ["affine", "similarity", "rigid"])
@pytest.mark.optimized
def test_solvers_agree_on_the_whole_head_where_the_front_is_a_saddle(data, transform, wide):
    heads = cpax.load_shapes(data / "ict-facekit/obj").points
    for yaw in (90, 120):
        domain = cpax.Domain(yaw=(-yaw, yaw), degrees=True)
        with jax.enable_x64(wide):
            solvers = SOLVERS[transform == "rigid" :]
            means = [cpax.fit(heads, domain, transform=transform, solver=s).mean for s in solvers]
        if transform != "rigid":
            means.append(oracle.eigen_solution(heads, [(-yaw, yaw), 0, 0], transform)[0])
        for mean in means[:-1]:
            assert oracle.distance(mean, means[-1]) < (1e-6 if wide else 1e-3)


def test_shapes_without_extent(faces):
    domain = cpax.Domain(*ANGLES, degrees=True)
    for solver in SOLVERS:
        point = cpax.fit(np.ones_like(faces), domain, solver=solver)
        assert not np.any(point.mean)
        assert point.energy == 0
        line = cpax.fit(faces[[0] * 7] * [0, 1, 0], domain, solver=solver)
        assert np.linalg.matrix_rank(line.mean, rtol=1e-5) == 1
        assert line.energy < 1e-6 * np.sum(line.mean**2)


@pytest.mark.optimized
def test_gradients_of_shapes_that_have_nothing_in_common():
    """Their average makes a useless preconditioner, and the two best means all but tie."""
    domain = cpax.Domain(yaw=(-60, 60), pitch=(-20, 20), degrees=True)
    function = jax.grad(lambda x: jnp.sum(cpax.fit(x, domain, transform="similarity").mean ** 3))
    gradient, reference = jax.jit(function), quick_jit(function)
    for seed in range(6):
        shapes = np.float32(np.random.default_rng(seed).normal(size=(3, 12_000, 3)))
        with jax.enable_x64(True):
            expected = np.asarray(reference(np.float64(shapes)))
        assert oracle.distance(gradient(shapes), expected) < 1e-3


@pytest.mark.optimized
def test_the_rigid_energy_of_a_thousand_flat_faces():
    """Their equal shares, added in order, would shift the mean's size and with it the energy."""
    shapes = cpax.synthetic_faces(1_000).points * np.float32([1, 1, 0])
    domain = cpax.Domain(yaw=(-30, 30), degrees=True)
    found = float(cpax.fit(shapes, domain, transform="rigid").energy)
    with jax.enable_x64(True):
        expected = float(cpax.fit(np.float64(shapes), domain, transform="rigid").energy)
    assert found == pytest.approx(expected, rel=2e-4)
