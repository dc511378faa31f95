"""Bad input raises an error that names the cause, or sets a status where it cannot raise."""

import jax
import jax.numpy as jnp
import numpy as np
import oracle
import pytest

import cpax

DOMAIN = cpax.Domain(yaw=(-1, 1))
FACES = cpax.synthetic_faces(7).points


def spoiled(value, shapes=FACES):
    shapes = shapes.copy()
    shapes[5, 31, 2] = value
    return shapes


STATIC_MISTAKES = [
    ({"shapes": FACES[..., :2]}, r"shapes must have shape \(n, points, 3\), not \(7, 68, 2\)"),
    ({"shapes": FACES.mT}, "swap the last two axes"),
    ({"shapes": FACES[None]}, "jax.vmap"),
    ({"shapes": FACES[:0]}, "empty"),
    ({"shapes": FACES.astype(complex)}, "real numbers"),
    ({"shapes": [FACES[0], FACES[1, :66]]}, "differ in length"),
    ({"shapes": cpax.synthetic_faces(1)}, r"\.points"),
    ({"domain": np.eye(3)}, r"cpax.Views\(rotations\)"),
    ({"transform": "projective"}, "transform must be one of"),
    ({"transform": "rigid", "solver": cpax.Spectral()}, "not an eigenproblem"),
    ({"solver": cpax.Spectral}, "solver must be"),
    ({"init": FACES[0]}, r"init must have shape \(points, 2\)"),
    ({"init": FACES[0, :5, :2]}, "init has 5 points, but the shapes have 68"),
    ({"point_weights": np.ones(7)}, r"point_weights must have shape \(68,\)"),
    ({"shape_weights": np.ones(68)}, r"shape_weights must have shape \(7,\)"),
]
VALUE_MISTAKES = [
    ({"shapes": spoiled(np.nan)}, "NaN at shape 5, point 31", "NONFINITE"),
    ({"shapes": spoiled(np.inf)}, "inf at shape 5, point 31", "NONFINITE"),
    ({"shapes": spoiled(np.nan, np.float64(FACES))}, "NaN at shape 5, point 31", "NONFINITE"),
    ({"point_weights": np.arange(68) - 1}, r"point_weights\[0\] is -1", "INVALID_WEIGHTS"),
    ({"point_weights": np.zeros(68, int)}, "point_weights are all zero", "INVALID_WEIGHTS"),
    ({"shape_weights": -np.ones(7)}, "shape_weights must be finite and not neg", "INVALID_WEIGHTS"),
    ({"shape_weights": np.zeros(7)}, "shape_weights are all zero", "INVALID_WEIGHTS"),
]


@pytest.mark.parametrize(("change", "message"), STATIC_MISTAKES)
def test_wrong_arguments_raise_eagerly_and_under_jit(change, message):
    def call():
        return cpax.fit(**{"shapes": FACES, "domain": DOMAIN, **change})

    for function in (call, jax.jit(call)):
        with pytest.raises(ValueError, match=message):
            function()


@pytest.mark.parametrize(("change", "message", "status"), VALUE_MISTAKES)
def test_wrong_values_raise_or_set_the_status(change, message, status):
    arguments = {"shapes": FACES, "domain": DOMAIN, **change}
    with pytest.raises(ValueError, match=message):
        cpax.fit(**arguments)
    with pytest.raises(ValueError, match=message):
        cpax.energy(FACES[0, :, :2], **arguments)
    solution = cpax.fit(**arguments, throw=False)
    assert solution.status == cpax.Status[status]
    assert np.isnan(solution.mean).all()
    assert np.isnan(solution.energy)


@pytest.mark.parametrize("solver", [cpax.Spectral(), cpax.Alternating(), cpax.Gradient()])
def test_a_nan_stops_a_traced_solver_at_once(solver):
    solution = jax.jit(lambda x: cpax.fit(x, DOMAIN, solver=solver))(spoiled(np.nan))
    assert solution.status == cpax.Status.NONFINITE
    assert solution.num_steps <= 1
    assert np.isnan(solution.mean).all()


def test_a_nan_is_found_in_a_large_set():
    shapes = spoiled(np.nan, cpax.synthetic_faces(40_000).points)[::-1]
    for array in (shapes, jnp.asarray(shapes)):
        with pytest.raises(ValueError, match="NaN at shape 39994, point 31"):
            cpax.fit(array, DOMAIN)


def test_a_nan_is_named_by_the_other_functions():
    mean, view = FACES[0, :, :2], np.eye(3)
    for call in (
        lambda x: cpax.project(x, view),
        lambda x: cpax.residuals(mean, x, view),
        lambda x: cpax.integrals(mean, x, DOMAIN),
    ):
        with pytest.raises(ValueError, match="NaN at shape 5, point 31"):
            call(spoiled(np.nan))
    with pytest.raises(ValueError, match="mean holds NaN at point 0"):
        cpax.energy(mean * np.nan, FACES, DOMAIN)
    with pytest.raises(ValueError, match="init holds NaN at point 0"):
        cpax.fit(FACES, DOMAIN, init=mean * np.nan)
    with pytest.raises(ValueError, match="gauss_legendre"):
        cpax.project(FACES, DOMAIN)


def test_traced_degrees_set_the_status():
    solution = jax.jit(lambda yaw: cpax.fit(FACES, cpax.Domain(yaw=(-yaw, yaw))))(60.0)
    assert solution.status == cpax.Status.INVALID_DOMAIN


def test_running_out_of_steps():
    solver = cpax.Alternating(max_steps=2)
    with pytest.raises(RuntimeError, match="Alternating did not converge in 2 steps"):
        cpax.fit(FACES, DOMAIN, solver=solver)
    solution = cpax.fit(FACES, DOMAIN, solver=solver, throw=False)
    assert solution.status == cpax.Status.MAX_STEPS
    assert not solution.converged
    assert np.isfinite(solution.mean).all()


@pytest.mark.parametrize("options", [{"tol": 0}, {"max_steps": 0}, {"optimizer": "adam"}])
def test_wrong_solver_options(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        cpax.Gradient(**options)


@pytest.mark.parametrize(
    ("solver", "transform"),
    [
        (cpax.Alternating(max_steps=1), "affine"),
        (cpax.Alternating(tol=0.5), "rigid"),
        (cpax.Gradient(max_steps=1), "affine"),
        (cpax.Spectral(max_steps=1), "similarity"),
    ],
    ids=str,
)
def test_an_early_stop_gives_the_energy_of_the_mean_that_it_returns(solver, transform):
    noisy = np.float32(FACES + np.random.default_rng(0).normal(0, 3, FACES.shape))
    found = cpax.fit(noisy, DOMAIN, transform=transform, solver=solver, throw=False)
    nodes = oracle.grid("yxz", [np.degrees([-1, 1]), 0, 0])
    expected = oracle.cpa_energy(np.float64(found.mean), noisy, *nodes, transform)
    assert found.energy == pytest.approx(expected, rel=1e-5)


def test_a_pitch_that_was_meant_as_degrees():
    for pitch in ((-3, 3), 2, (0, 1.6)):
        with pytest.raises(ValueError, match=r"pitch=.* is beyond ±90°.*degrees=True"):
            cpax.Domain(pitch=pitch)
    traced = jax.jit(lambda pitch: cpax.fit(FACES, cpax.Domain(pitch=(-pitch, pitch))).status)
    assert traced(3.0) == cpax.Status.INVALID_DOMAIN
    assert traced(np.pi / 2) == cpax.Status.SUCCESS
    assert cpax.Domain(pitch=(-172, 172), degrees=True).bounds[1, 1] == pytest.approx(3, abs=0.01)


class Masking:
    """A stack whose slices are masked arrays, as those of a netCDF variable are."""

    shape, dtype = FACES.shape, FACES.dtype

    def __getitem__(self, rows):
        return np.ma.masked_equal(spoiled(-999), -999)[rows]


@pytest.mark.parametrize(
    "shapes",
    [Masking()[:], list(Masking()[:]), [list(shape) for shape in Masking()[:]], Masking()],
    ids=["array", "list", "lists", "stack"],
)
def test_a_masked_value_is_never_used(shapes):
    with pytest.raises(ValueError, match="NaN at shape 5, point 31"):
        cpax.fit(shapes, DOMAIN)
