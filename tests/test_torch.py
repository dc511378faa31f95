"""`cpax.torch`, against finite differences, native autograd and cpax itself."""

import doctest
import io
import operator
import os
import pickle
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cpax
from cpax._jobs import pooling
from cpax._model.units import check_units

torch = pytest.importorskip("torch")
bridged = cpax.torch

pytestmark = pytest.mark.torch

DOMAIN = cpax.Domain(yaw=(-1, 1), pitch=(-0.3, 0.3))
DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


def tensor(array, dtype=torch.float64, requires_grad=True):
    return torch.tensor(np.asarray(array), dtype=dtype, device=DEVICE, requires_grad=requires_grad)


def gradcheck(function, *inputs, check=torch.autograd.gradcheck):
    torch.manual_seed(0)
    assert check(function, inputs, fast_mode=True, nondet_tol=1e-9)


def close(found, expected, tol=1e-5):
    found, expected = (torch.as_tensor(a).detach().cpu().double() for a in (found, expected))
    assert (found - expected).norm() <= tol * expected.norm()


def matrix(source, target):
    return bridged.align(source, target, transform="affine").matrix


def native_matrix(source, target):
    source, target = (points - points.mean(-2, keepdim=True) for points in (source, target))
    return torch.linalg.solve(source.mT @ source, source.mT @ target).mT


def gradient(function, points, *rest):
    return torch.autograd.grad(function(points, *rest).square().sum(), points)[0]


@pytest.fixture(scope="module")
def few(faces):
    return faces[:4, ::8]


@pytest.fixture(scope="module")
def model():
    faces = cpax.synthetic_faces(30).points[:, ::8, :2]
    found = cpax.fit_model(faces, num_modes=4, transform="rigid")
    return cpax.ShapeModel(
        **vars(found) | {"labels": list("abcdefghé"), "triangles": np.eye(3, dtype=int)}
    )


def test_fit_has_gradients_for_shapes_weights_and_bounds(few):
    def mean_and_energy(shapes, point_weights, shape_weights, yaw, pitch):
        domain = cpax.Domain(yaw=yaw, pitch=(-pitch, pitch), degrees=True)
        weights = {"point_weights": point_weights, "shape_weights": shape_weights}
        return bridged.fit(shapes, domain, **weights)[:2]

    inputs = [tensor(a) for a in (few, np.linspace(1, 2, 9), [1, 2, 3, 1], [-40, 60], 20)]
    gradcheck(mean_and_energy, *inputs)
    assert not jax.config.jax_enable_x64
    with jax.enable_x64(True):
        domain = cpax.Domain(yaw=(-40, 60), pitch=(-20, 20), degrees=True)
        expected = cpax.fit(
            few, domain, point_weights=np.linspace(1, 2, 9), shape_weights=[1, 2, 3, 1]
        )
        close(mean_and_energy(*inputs)[0], np.array(expected.mean), 1e-12)


@pytest.mark.slow
@pytest.mark.parametrize(
    "function",
    [
        lambda x, w: bridged.fit_pa(x, point_weights=w[0]).mean,
        lambda x, w: bridged.energy(x[0, :, :2], x, DOMAIN, point_weights=w),
        lambda x, w: bridged.align(x, x[0], transform="rigid", point_weights=w).inverse().apply(x),
        lambda x, w: bridged.align_shapes(x[..., :2], shape_weights=w[:, 0]),
    ],
    ids=["fit_pa", "energy", "align", "align_shapes"],
)
def test_the_other_functions_pass_gradcheck(few, function):
    gradcheck(function, tensor(few), tensor(np.linspace(1, 2, 36).reshape(4, 9)))


def test_views_and_distances_made_from_tensors_have_gradients():
    rotations = np.float64(DOMAIN.gauss_legendre(2).rotations)[:2]

    def function(weights, distance, angle):
        near = cpax.Domain.from_euler("y", [(0, angle)], distance=distance)
        assert "bounds" in repr(near)
        return cpax.Views(rotations, weights).moment * near.distance[0] * near.volume

    gradcheck(function, tensor([1, 2]), tensor(30), tensor(0.5))


def test_second_derivatives_are_right(few):
    gradcheck(
        matrix, tensor(few[..., :2]), tensor(few[0, :, 1:]), check=torch.autograd.gradgradcheck
    )


@pytest.mark.slow
def test_second_derivatives_of_a_fit_are_right(few):
    gradcheck(
        lambda x: bridged.fit(x, DOMAIN).mean, tensor(few), check=torch.autograd.gradgradcheck
    )


def test_forward_mode_raises_and_drops_no_tangent():
    forward_ad = torch.autograd.forward_ad
    with forward_ad.dual_level(), pytest.raises(NotImplementedError):
        bridged.wrap(jnp.sin)(forward_ad.make_dual(torch.ones(2), torch.ones(2)))


def test_wrap_takes_pytrees_options_integers_and_complex_numbers():
    @bridged.wrap
    def function(pair, index, *, power):
        return {"z": pair["z"][index] ** power * pair["x"], "best": pair["x"].argmax(), "no": None}

    z, x, index = tensor([1 + 2j, 3 - 1j], torch.complex128), tensor([2, 5]), torch.tensor([1, 0])
    found = function({"z": z, "x": x}, index, power=2)
    assert (found["best"].item(), found["no"], found["z"].device) == (1, None, z.device)
    torch.testing.assert_close(found["z"], z[index] ** 2 * x)
    gradcheck(lambda z, x: function({"z": z.conj(), "x": x}, index, power=2)["z"], z, x)
    assert bridged.wrap(jnp.negative)(torch.tensor(2**40)) == -(2**40)


def test_wrap_follows_a_custom_vjp_and_ignores_unused_results():
    halved = jax.custom_vjp(lambda x: x)
    halved.defvjp(lambda x: (x, None), lambda _, g: (g / 2,))
    x = tensor([0.0, 1.0])
    bridged.wrap(lambda x: (halved(x), jnp.sqrt(x)))(x)[0].sum().backward()
    assert x.grad.tolist() == [0.5, 0.5]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_any_float_type_is_computed_in_float32_under_autocast(few, dtype):
    source, target = tensor(few, dtype), tensor(few[0], dtype, False)
    with torch.autocast(DEVICE, torch.bfloat16):
        found = matrix(source, target)
    found.square().sum().backward()
    assert (found.dtype, source.grad.dtype, found.device) == (torch.float32, dtype, source.device)
    exact = source.double(), target.double()
    close(found, native_matrix(*exact))
    close(source.grad, gradient(native_matrix, *exact), max(torch.finfo(dtype).eps, 1e-4))


def test_layouts_batch_sizes_and_grad_modes(few):
    planes, target = (
        tensor(few.transpose(2, 1, 0), torch.float32),
        tensor(few[0], torch.float32, False),
    )
    whole = planes.permute(2, 1, 0)
    for source in whole, whole.contiguous()[1:], whole[:1].expand(4, 9, 3):
        close(gradient(matrix, source, target), gradient(native_matrix, source, target), 1e-4)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            found = matrix(whole, target)
        assert not found.requires_grad
        close(found, native_matrix(whole, target))


def test_float64_is_not_rounded(few):
    far = tensor(few + 1e6)
    close(matrix(far, few[0]), native_matrix(tensor(few), tensor(few[0])), 1e-9)
    assert matrix(far.float(), few[0]).dtype == torch.float64


def test_a_change_in_place_is_refused_or_does_no_harm(few):
    source, target = tensor(few), few[0].copy()
    expected = gradient(native_matrix, source, tensor(target))
    changed = source * 1
    loss = matrix(changed, target).square().sum()
    changed.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()

    found = matrix(source, target)
    loss = found.clone().square().sum()
    target[:] = 0
    found.detach().zero_()
    loss.backward()
    close(source.grad, expected, 1e-9)

    x = tensor([1.0, 2.0])
    same, total = bridged.wrap(lambda x: (x, jnp.exp(x.sum())))(x)
    loss = total * 1
    same.detach().zero_(), total.detach().zero_()
    loss.backward()
    assert x.tolist() == [1, 2]
    close(x.grad, [np.exp(3)] * 2)


@pytest.mark.slow
def test_a_compiled_function_runs(few, model):
    prior = bridged.ShapeModel(model).to(DEVICE)
    project = bridged.wrap(cpax.project)

    def loss(shapes, yaw):
        flat = bridged.align(2 * shapes, shapes[0], transform="affine").apply(shapes)[..., :2]
        energy = bridged.energy(flat[0], shapes, cpax.Domain(yaw=(-yaw, yaw)))
        energy = energy + project(shapes, cpax.Domain(yaw=(0, 1)).gauss_legendre(2)).sum()
        return energy + prior.decode(flat[:, :4, 0]).sum()

    inputs = tensor(few, torch.float32), tensor(0.5, torch.float32)
    compiled = torch.compile(loss, backend="aot_eager")
    for pair in zip(
        *(torch.autograd.grad(f(*inputs), inputs) for f in (compiled, loss)), strict=True
    ):
        close(*pair)


def test_failures_raise_as_in_eager_calls(few):
    spoilt = few.copy()
    spoilt[2, 5, 1] = np.nan
    with pytest.raises(ValueError, match="NaN at shape 2, point 5"):
        matrix(tensor(spoilt), few[0])
    with pytest.raises(ValueError, match=r"must have shape \(n, points, 3\)"):
        bridged.fit(tensor(few[..., :2]), DOMAIN)
    with pytest.raises(ValueError, match="is reversed"):
        cpax.Domain(yaw=tensor([1, -1]))
    with pytest.raises(ValueError, match=r"point_weights\[0\] is -1"):
        bridged.energy(
            few[0, :, :2], tensor(few, requires_grad=False), DOMAIN, point_weights=-torch.ones(9)
        )


@pytest.mark.slow
def test_failures_with_a_finite_result_raise_too(few, model):
    shapes, hasty = tensor(few, requires_grad=False), cpax.Alternating(max_steps=1)
    assert not bridged.fit(shapes, DOMAIN, solver=hasty, throw=False).converged
    with pytest.raises(RuntimeError, match="did not converge"):
        bridged.wrap(lambda x: cpax.fit(x, DOMAIN, solver=hasty).mean)(shapes)
    prior, weights = bridged.ShapeModel(model), torch.ones(4, 9)
    with pytest.raises(ValueError, match="noise must be positive"):
        prior.log_prob(shapes[..., :2], weights, noise=0.0)
    weights[3, 1:] = 0
    with pytest.raises(ValueError, match="shape 3 has fewer than three points"):
        prior.log_prob(shapes[..., :2], weights, noise=0.1)


def test_cpax_itself_points_to_the_bridge(few):
    for shapes in tensor(few), tensor(few, torch.bfloat16, False):
        with pytest.raises(ValueError, match=r"cpax\.torch"):
            cpax.fit(shapes, DOMAIN)
    with pytest.raises(ValueError, match=r"domain holds a PyTorch tensor"):
        cpax.fit(few, cpax.Domain(yaw=tensor([0, 1])))


def test_a_device_that_jax_lacks_gets_advice():
    from cpax._torch.exchange import jax_device

    with pytest.raises(ValueError, match="move them to the CPU"):
        bridged.wrap(jnp.sin)(torch.ones(2, device="meta"))
    if jax.default_backend() == "cpu":
        with pytest.raises(RuntimeError, match=r'pip install "jax\[cuda1\d\]"'):
            jax_device(torch.device("cuda", 0))


def test_the_module_is_frozen_and_is_stored_whole(model, tmp_path):
    module = bridged.ShapeModel(model)
    assert not list(module.parameters())
    assert module.to(torch.float64).modes.dtype == torch.float64

    def reloaded(thing):
        torch.save(thing, buffer := io.BytesIO())
        return torch.load(io.BytesIO(buffer.getvalue()), weights_only=True)

    template = cpax.ShapeModel(*jax.tree.leaves(model), triangles=0 * model.triangles)
    blank = jax.tree.map(np.ones_like, template)
    other = bridged.ShapeModel(blank)
    other.load_state_dict(reloaded(module.state_dict()))
    assert blank.mean.min() == 1
    module.save(tmp_path / "model.npz")
    for copy in other, reloaded(module), bridged.ShapeModel.load(tmp_path / "model.npz"):
        for name, value in vars(copy.to_jax()).items():
            np.testing.assert_array_equal(value, getattr(model, name))


def test_half_precision_loses_no_variance_and_overflows_nowhere(model):
    module = bridged.ShapeModel(model)
    module.total_variance.fill_(1e5)
    assert (module.half().modes.dtype, module.total_variance) == (torch.float16, 1e5)
    close(module.explained, np.array(model.variances) / 1e5)
    assert bridged.wrap(jnp.square)(torch.tensor(300.0).half()) == 90_000


def test_the_search_for_a_failures_cause_leaves_the_input_alone(few):
    @bridged.wrap
    def function(x, rotation):
        x *= 100
        return x.at[0].get() * cpax.Views(rotation).moment

    x = torch.ones(2)
    with pytest.raises(ValueError, match="is a mirror"):
        function(x, -torch.eye(3))
    assert x.tolist() == [1, 1]


def test_the_backward_pass_frees_the_residuals_or_finds_them_again():
    function, x = bridged.wrap(lambda a: jnp.sin(a @ a).sum()), tensor(np.eye(7))
    losses = [function(x) for _ in range(20)]
    before = len(jax.live_arrays())
    torch.autograd.backward(losses)
    assert len(jax.live_arrays()) < before - 15
    with torch.autograd.graph.saved_tensors_hooks(torch.clone, torch.clone):
        close(20 * torch.autograd.grad(function(x), x)[0], x.grad, 1e-12)


def test_a_wrapped_function_pickles_and_tells_true_from_one():
    assert pickle.loads(pickle.dumps(bridged.wrap(operator.neg)))(torch.ones(())) == -1
    scaled = bridged.wrap(lambda x, option: x * (2 if option is True else 3))
    assert [scaled(torch.ones(()), option) for option in (1, True, np.int64(1))] == [3, 2, 3]


def test_the_module_decodes_samples_flips_and_truncates(model):
    module = bridged.ShapeModel(model).to(DEVICE)
    small = module.flip().truncate(2)
    close(small.decode(torch.ones(2)), np.array(model.flip().truncate(2).decode(np.ones(2))))
    assert (small.labels, small.mean.device) == (model.labels, module.mean.device)
    first, again, other = (module.sample(999, generator=torch.manual_seed(s)) for s in (1, 1, 2))
    assert first.equal(again)
    assert not first.equal(other)
    close(first.var(0).sum(), module.variances.sum(), 0.15)


@pytest.mark.slow
def test_the_module_infers_as_the_model_does(few, model):
    module, points = bridged.ShapeModel(model).to(DEVICE), np.float32(few[..., :2])
    points[1, 3] = np.nan
    given = tensor(points, torch.float32, False)
    close(module.complete(given), np.array(model.complete(points)))
    close(module(given), np.array(model.reconstruct(points)))
    close(module.encode(given).pose.scale, np.ones(4))
    close(module.log_prob(given), np.array(model.log_prob(points)), 1e-4)
    gradcheck(module.double().log_prob, tensor(few[..., :2]), tensor(np.linspace(1, 2, 9)))


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_memory_does_not_grow_over_many_steps(few):
    source, target = tensor(few, torch.float32), tensor(few[0], torch.float32, False)

    def after(steps):
        for _ in range(steps):
            gradient(matrix, source, target)
        with open("/proc/self/statm") as pages:
            return int(pages.read().split()[1]) * os.sysconf("SC_PAGE_SIZE"), len(jax.live_arrays())

    (early, arrays), (late, more_arrays) = after(500), after(10_000)
    assert late - early < 2**21
    assert more_arrays <= arrays


@pytest.mark.slow
def test_only_the_bridge_imports_pytorch_and_it_leaves_the_card_to_it():
    code = """import os, sys, cpax
cpax.Domain(yaw=(0, 1)), cpax.plot
assert "torch" not in sys.modules and "XLA_PYTHON_CLIENT_PREALLOCATE" not in os.environ
cpax.torch
assert os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] == "false"
"""
    environment = {k: v for k, v in os.environ.items() if "PREALLOCATE" not in k}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["wrap", "ShapeModel"])
def test_the_docstrings_examples_run(name):
    names = {"cpax": cpax, "torch": torch}
    test = doctest.DocTestParser().get_doctest(getattr(bridged, name).__doc__, names, name, None, 0)
    assert doctest.DocTestRunner().run(test)[:2] == (0, len(test.examples))


@pytest.mark.slow
def test_the_prior_makes_up_for_few_labels():
    from examples import torch_regressor

    without, with_prior = torch_regressor.main(300).values()
    assert with_prior < 0.7 * without


@pytest.mark.slow
def test_the_crop_template_is_upright_and_fits_its_range_better():
    from examples import crop_template

    templates, errors = crop_template.main()
    assert errors["for the range"] < 0.7 * errors["frontal"]
    for points in templates.values():
        assert 0 < points.min() < points.max() < crop_template.SIZE
        assert points[0, 0] < points[1, 0]
        assert points[0, 1] < points[2, 1] < points[3, 1]


def test_the_checks_of_a_prior_raise_under_wrap(few, model):
    def checked(points, weight):
        pooling.check_prior(model, weight, "rigid", (9, 2))
        check_units(model, points, None)
        return points

    points = tensor(few[..., :2], torch.float32, False)
    assert bridged.wrap(checked)(points, 1.0).equal(points)
    with pytest.raises(ValueError, match="prior_weight must be"):
        bridged.wrap(checked)(points, -1.0)
    with pytest.raises(ValueError, match="use its units"):
        bridged.wrap(checked)(10 * points, 1.0)
