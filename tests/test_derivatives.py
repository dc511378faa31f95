"""Derivatives against finite differences and against a twin that unrolls the alternation."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest
from jax.flatten_util import ravel_pytree
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import cpax

FAMILIES = ["affine", "similarity", "rigid"]
# The families share their rule, and second derivatives take long to trace.
AFFINE_AND_SLOW = ["affine", *(pytest.param(f, marks=pytest.mark.slow) for f in FAMILIES[1:])]
RNG = np.random.default_rng(0)
SHAPES = cpax.synthetic_faces(3).points[:, ::7].astype(float)
PARAMS = {
    "shapes": SHAPES,
    "point_weights": RNG.uniform(0.5, 2, 10),
    "shape_weights": RNG.uniform(0.5, 2, 3),
    "bounds": np.array([[-0.4, 0.9], [-0.2, 0.5], [0.1, 0.3]]),
}
ROTATIONS = Rotation.from_rotvec(RNG.normal(0, 0.4, (4, 3))).as_matrix()
CUBE = np.array(list(itertools.product([-1.0, 1.0], repeat=3)))
DOMAIN = cpax.Domain(yaw=(-0.4, 0.9))

# These programs are large and their arrays tiny, so nearly all of the time would go to optimising.
QUICK = {"xla_backend_optimization_level": 0} if jax.default_backend() == "cpu" else {}
if jax.__version_info__ < (0, 11):
    QUICK["xla_cpu_use_fusion_emitters"] = False
quick_jit = functools.partial(jax.jit, compiler_options=QUICK)


def like(tree, seed):
    flat, unravel = ravel_pytree(tree)
    return unravel(np.random.default_rng(seed).normal(size=flat.shape).astype(flat.dtype))


def flat(function):
    return lambda x: ravel_pytree(function(x))[0]


def check(function, x, order=1, direction=None, one_sided=False):
    """Forward and reverse mode against central differences, in a random direction."""
    x, unravel = ravel_pytree(x)
    v = like(x, 1) if direction is None else ravel_pytree(direction)[0]
    f = flat(lambda x: function(unravel(x)))

    def first_order(x):
        value, pullback = jax.vjp(f, x)
        (gradient,) = pullback(like(value, 2))
        return value, gradient

    @quick_jit
    def everything(x):
        if order == 1:
            return first_order(x), (jax.jvp(f, (x,), (v,))[1], None)
        return jax.jvp(first_order, (x,), (v,))

    (value, gradient), tangents = everything(x)
    stencil = {0: -1.5, 1: 2, 2: -0.5} if one_sided else {-1: -0.5, 1: 0.5}
    nearby = {k: everything(x + k * 1e-4 * v)[0] for k in stencil}
    differences = [sum(c * nearby[k][i] for k, c in stencil.items()) / 1e-4 for i in range(order)]
    for found, expected in zip(tangents, differences, strict=False):
        assert oracle.distance(found, expected) < 1e-5
    assert_allclose(gradient @ v, like(value, 2) @ differences[0], rtol=1e-5)
    return gradient


def fitted(p, domain=None, **options):
    domain = cpax.Domain(*p["bounds"]) if domain is None else domain
    weights = {name: p.get(name) for name in ("point_weights", "shape_weights")}
    solution = cpax.fit(p["shapes"], domain, **weights, **options)
    return solution.mean, solution.energy


@pytest.mark.parametrize("transform", AFFINE_AND_SLOW)
def test_fit_to_second_order_in_everything(x64, transform):
    check(lambda p: fitted(p, transform=transform), PARAMS, order=2)


OWN_WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, (3, 10))
HAS = np.arange(30).reshape(3, 10) % 7 != 3


@pytest.mark.slow
@pytest.mark.parametrize("transform", FAMILIES)
def test_an_incomplete_fit_to_second_order_in_everything(x64, transform):
    def holed(p):
        shapes = jnp.where(HAS[..., None], p["shapes"], np.nan)
        own = {"shapes": shapes, "point_weights": p["point_weights"] * HAS}
        return fitted(p | own, transform=transform)

    check(holed, {**PARAMS, "point_weights": OWN_WEIGHTS}, order=2)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("transform", "own"), [("affine", False), ("similarity", True), ("rigid", False)]
)
def test_a_perspective_fit_to_second_order_in_everything(x64, transform, own):
    def seen(p):
        domain = cpax.Domain(*p["bounds"], distance=50 * p["distance"])
        views = domain if transform == "affine" else domain.gauss_legendre(2)
        return fitted(p, views, transform=transform)

    weights = {"point_weights": OWN_WEIGHTS} if own else {}
    check(seen, {**PARAMS, "distance": np.array([0.6, 1.3]), **weights}, order=2)


@pytest.mark.parametrize(
    "name", ["energy", *(pytest.param(n, marks=pytest.mark.slow) for n in ("fit", "others"))]
)
def test_a_missing_point_has_no_effect_on_any_gradient(x64, name):
    mean, views = SHAPES[0, :, :2], cpax.Views(ROTATIONS, distances=50)

    def loss(shapes, w):
        if name == "energy":
            return cpax.energy(mean, shapes, DOMAIN, point_weights=w)
        if name == "fit":
            return (cpax.fit(shapes, DOMAIN, point_weights=w).mean ** 3).sum()
        aligned = jnp.where(HAS[..., None], cpax.align_shapes(shapes, point_weights=w), 0)
        return (aligned**3).sum() + (
            cpax.residuals(mean, shapes, views, point_weights=w) ** 2
        ).sum()

    gradient = quick_jit(jax.value_and_grad(loss, (0, 1)))
    results = [
        gradient(np.where(HAS[..., None], SHAPES, gap), OWN_WEIGHTS * HAS)
        for gap in (np.nan, 1e30, 3.0)
    ]
    assert np.isfinite(ravel_pytree(results)[0]).all()
    assert not results[0][1][0][~HAS].any()
    for other in results[1:]:
        assert_allclose(ravel_pytree(other)[0], ravel_pytree(results[0])[0], rtol=1e-12)


@pytest.mark.slow
def test_a_rigid_fit_in_the_bounds_of_its_domain(x64):
    check(lambda bounds: fitted({**PARAMS, "bounds": bounds}, transform="rigid"), PARAMS["bounds"])


@pytest.mark.slow
def test_the_other_compositions_of_second_order(x64):
    def loss(high):
        mean, energy = fitted(PARAMS, cpax.Domain(yaw=(0, high)))
        return mean[0, 0] + energy

    h = 1e-3
    expected = (loss(1 + h) - 2 * loss(1.0) + loss(1 - h)) / h**2
    for mode in (jax.jacfwd, jax.grad):
        assert_allclose(quick_jit(mode(mode(loss)))(1.0), expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("transform", "solver"),
    [
        ("affine", None),
        pytest.param("similarity", cpax.Gradient(), marks=pytest.mark.slow),
        ("rigid", cpax.Alternating()),
    ],
)
def test_fit_matches_an_unrolled_twin(x64, transform, solver):
    def ours(p):
        views = cpax.Views(p["rotations"], p["masses"], np.eye(3))
        return fitted(p, views, transform=transform, solver=solver)

    def twin(p):
        w, s = p["point_weights"][:, None], jnp.outer(p["shape_weights"], p["masses"])
        shapes = p["shapes"] - (w * p["shapes"]).sum(1, keepdims=True) / w.sum()
        images, s = jnp.einsum("qab,njb->nqja", p["rotations"][:, :2], shapes), s / s.sum()
        target = jnp.einsum("nq,nja->ja", s, shapes[..., :2])

        def best(source, target, family):
            cross, gram = target.mT @ (w * source), source.T @ (w * source)
            if family == "affine":
                return cross @ jnp.linalg.inv(gram)
            a, b = cross[..., 0, 0] + cross[..., 1, 1], cross[..., 1, 0] - cross[..., 0, 1]
            scale = jnp.hypot(a, b) if family == "rigid" else jnp.trace(gram)
            return jnp.moveaxis(jnp.array([[a, -b], [b, a]]) / scale, (0, 1), (-2, -1))

        def step(mean, _):
            matrices = best(mean, images, transform)
            y2 = jnp.einsum("nq,nqab,nqac->bc", s, matrices, matrices)
            pull = jnp.einsum("nq,nqja->ja", s, images @ matrices)
            return pull @ jnp.linalg.inv(jnp.linalg.cholesky(y2)).T, None

        mean = jax.lax.scan(step, target, length=100)[0]
        errors = images - mean @ best(mean, images, transform).mT
        return mean @ best(mean, target, "rigid").T, jnp.sum(s[..., None, None] * w * errors**2)

    x = {**PARAMS, "rotations": ROTATIONS, "masses": np.array([1.0, 2, 3, 4])}
    found, expected = (quick_jit(jax.jacrev(flat(f)))(x) for f in (ours, twin))
    for name in x.keys() - {"bounds"}:
        assert oracle.distance(found[name], expected[name]) < 1e-7


@pytest.mark.parametrize("transform", AFFINE_AND_SLOW)
def test_energy_and_residuals(x64, transform):
    def function(p):
        options = {"transform": transform, "point_weights": p["point_weights"]}
        views = cpax.Views(p["rotations"])
        domain = views if transform == "rigid" else cpax.Domain(*p["bounds"])
        energy = cpax.energy(
            p["mean"], p["shapes"], domain, shape_weights=p["shape_weights"], **options
        )
        return energy / 100, cpax.residuals(p["mean"], p["shapes"], views, **options)

    check(function, {**PARAMS, "mean": SHAPES[0, :, ::2], "rotations": ROTATIONS}, order=2)


@pytest.mark.parametrize("shape", [CUBE[:4, 1:], CUBE], ids=["square", "cube"])
@pytest.mark.parametrize("transform", FAMILIES)
def test_align_at_equal_singular_values(x64, transform, shape):
    def function(x):
        return cpax.align(x[0], x[1], transform=transform, point_weights=x[2])

    check(function, (shape, shape, np.ones(len(shape))), order=2)


@pytest.mark.slow
def test_pa_in_3d(x64):
    def function(p):
        options = {"transform": "similarity", "normalize": True, "point_weights": p[1]}
        return cpax.fit_pa(p[0], **options)[:2]

    check(function, (SHAPES @ ROTATIONS[:3], PARAMS["point_weights"]))


@pytest.mark.slow
def test_sampled_pa(x64):
    def function(p):
        return cpax.fit_sampled_pa(jax.random.key(0), p[0], cpax.Domain(*p[1]), 20)[:2]

    check(function, (SHAPES, PARAMS["bounds"]))


@pytest.mark.parametrize(
    ("shape", "bounds"),
    [(SHAPES[0, :8], PARAMS["bounds"]), (CUBE * [1, 1, 0], [[-1, 1], [-1, 1], [0, 1]])],
    ids=["tied discarded eigenvalues", "tied leading eigenvalues"],
)
@pytest.mark.slow
def test_a_single_shape(x64, shape, bounds):
    bounds = np.array(bounds, float)
    if shape[0, 2] == 0:  # Stretch the square until its two eigenvalues are equal.
        shape = shape / np.sqrt(np.diag(cpax.Domain(*bounds).projection_moment))
    check(fitted, {"shapes": shape, "bounds": bounds})


@pytest.mark.slow
def test_ranges_of_width_zero_and_weights_of_zero(x64):
    x = {**PARAMS, "bounds": np.array([[0.3, 0.3], [0.2, 0.2], [0.0, 0.0]])}
    x["point_weights"] = x["point_weights"] * (np.arange(10) % 4 > 0)
    x["shape_weights"] = x["shape_weights"] * [0, 1, 1]
    inwards = jax.tree.map(abs, like(x, 1))
    inwards["bounds"] = np.array([[-1.0, 2], [0.5, 1], [0, 1]])
    check(fitted, x, order=2, direction=inwards, one_sided=True)


@pytest.mark.parametrize("transform", FAMILIES)
@pytest.mark.slow
def test_float32_in_any_units(transform):
    @quick_jit
    def gradients(p, unit):
        def scaled(p):
            mean, energy = fitted({**p, "shapes": p["shapes"] * unit}, transform=transform)
            return mean / unit, energy / unit**2

        return jax.jacrev(scaled)(p)

    narrow = {**PARAMS, "bounds": np.array([[-0.4, 0.9], [0.2, 0.2], [0.1, 0.3]])}
    with jax.enable_x64(True):
        expected = jax.tree.map(np.asarray, gradients(narrow, 1.0))
    for unit in (1e-6, 1.0, 1e6):
        found = gradients(jax.tree.map(np.float32, narrow), unit)
        assert max(jax.tree.leaves(jax.tree.map(oracle.distance, found, expected))) < 1e-3


@pytest.mark.parametrize("transform", FAMILIES)
def test_a_masked_nan_and_a_collapsed_shape_poison_nothing(transform):
    batch = np.float32(SHAPES * [[[1]], [[0]], [[1]]])
    batch[2, 4] = np.nan
    mask = np.float32(np.isfinite(batch[..., 0]))

    def loss(batch, mask, mean):
        there, back = (
            cpax.align(*pair, transform=transform, point_weights=mask)
            for pair in ((batch, mean), (mean, batch))
        )
        return sum(jnp.sum(jnp.sin(part)) for part in (*there, *back))

    value, gradients = jax.value_and_grad(loss, (0, 1, 2))(batch, mask, np.float32(SHAPES[0]))
    assert np.isfinite(ravel_pytree((value, gradients))[0]).all()
    assert not gradients[0][2, 4].any()
    assert gradients[0][2, 3].all()


@pytest.mark.parametrize("solver", [cpax.Spectral(), cpax.Alternating()])
def test_no_number_comes_back_where_there_is_no_derivative(solver):
    @quick_jit
    @jax.jacrev
    def jacobian(shape):
        solution = cpax.fit(shape, cpax.Domain.so3(), solver=solver)
        return solution.mean[0, 0], solution.energy

    assert np.isnan(jacobian(CUBE * [2, 1, 1])).all()
    assert np.isfinite(jacobian(CUBE * [2, 1, 0.9])).all()


def test_a_failed_solve_has_no_derivative():
    def loss(shapes):
        return cpax.fit(shapes, DOMAIN, solver=cpax.Alternating(max_steps=1), throw=False).mean[
            0, 0
        ]

    assert np.isnan(quick_jit(jax.grad(loss))(SHAPES)).all()


def test_vmap_over_sets_gives_each_its_own_status(faces):
    sets = np.float32([faces, faces * np.nan, faces[::-1] * 2])
    found = jax.vmap(lambda shapes: cpax.fit(shapes, DOMAIN))(sets)
    assert found.status.tolist() == [
        cpax.Status.SUCCESS,
        cpax.Status.NONFINITE,
        cpax.Status.SUCCESS,
    ]
    assert_allclose(found.mean[2], 2 * cpax.fit(faces, DOMAIN).mean, atol=1e-3)


@pytest.mark.slow
def test_every_order_of_jit_vmap_and_grad(x64):
    def loss(high):
        return cpax.fit(SHAPES, cpax.Domain(yaw=(0, high))).mean[0, 0]

    highs = np.array([0.5, 1.0])
    expected = [(loss(h + 1e-5) - loss(h - 1e-5)) / 2e-5 for h in highs.tolist()]

    def grad(function):
        return jax.grad(lambda x: function(x).sum())

    for a, b, c in itertools.permutations([jax.jit, jax.vmap, grad]):
        function = a(b(c(loss)))
        # The orders with `jit` in the middle stand for eager calls. The rest can compile quickly.
        found = (function if b is jax.jit else quick_jit(function))(highs)
        assert_allclose(found, expected, rtol=1e-5)


@pytest.mark.parametrize("transform", ["affine", "rigid"])
def test_domains_stack_and_new_bounds_do_not_recompile(faces, caplog, transform):
    domains = [cpax.Domain(yaw=(0, high), pitch=(-0.1, high)) for high in (0.5, 0.9)]
    means = [cpax.fit(faces, domains[0], transform=transform).mean]
    with jax.log_compiles():
        means.append(cpax.fit(faces, domains[1], transform=transform).mean)
    assert not caplog.records
    stacked = jax.tree.map(lambda *leaves: jnp.stack(leaves), *domains)
    found = jax.vmap(lambda domain: cpax.fit(faces, domain, transform=transform).mean)(stacked)
    assert_allclose(found, means, atol=1e-4)
