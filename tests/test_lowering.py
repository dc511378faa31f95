"""What can be checked of the GPU's path without a GPU or its compiler."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import cpax


def domain(x):
    return cpax.Domain(*x["bounds"])


def views(x):
    return cpax.Views(x["rotations"], x["shapes"][:4, 0, 0])


def model(x):
    modes = x["shapes"][:3, :, :2]
    return cpax.ShapeModel(x["mean"], modes, modes[:, 0, 0], modes[0, 0, 0], x["w"])


KEY = jax.random.key(0)
FUNCTIONS = {
    "domain": lambda x: (
        domain(x).volume,
        domain(x).projection_moment,
        domain(x).monte_carlo(KEY, 9),
    ),
    "project": lambda x: cpax.project(x["shapes"], views(x)),
    "residuals": lambda x: cpax.residuals(x["mean"], x["shapes"], views(x), point_weights=x["w"]),
    "energy": lambda x: cpax.energy(x["mean"], x["shapes"], domain(x), transform="rigid"),
    "integrals": lambda x: cpax.integrals(x["mean"], x["shapes"], domain(x)),
    "align": lambda x: [
        cpax.align(x["shapes"], x["shapes"][0], transform=family).inverse().apply(x["shapes"])
        for family in ("affine", "similarity", "rigid")
    ],
    "fit": lambda x: cpax.fit(x["shapes"], domain(x), point_weights=x["w"])[:2],
    "fit by Gradient": lambda x: cpax.fit(
        x["shapes"], views(x), transform="rigid", solver=cpax.Gradient()
    )[:2],
    "fit_pa": lambda x: cpax.fit_pa(x["shapes"], transform="similarity", normalize=True)[:2],
    "fit_sampled_pa": lambda x: cpax.fit_sampled_pa(
        KEY, x["shapes"], domain(x), 9, transform="similarity"
    )[:2],
    "align_shapes": lambda x: cpax.align_shapes(x["shapes"]),
    "fit_model": lambda x: [
        cpax.fit_model(jax.lax.stop_gradient(shapes), cpax.Domain((0, 1)), num_modes=5)
        for shapes in (x["shapes"], x["shapes"][:, :68])
    ],
    "incomplete": lambda x: [
        cpax.fit(x["shapes"], cpax.Domain((0, 1)), point_weights=x["own"])[:2],
        cpax.fit_model(
            jax.lax.stop_gradient(x["shapes"][..., :2]),
            num_modes=5,
            point_weights=jax.lax.stop_gradient(x["own"]),
        ),
    ],
    "perspective": lambda x: cpax.fit(x["shapes"], cpax.Domain((0, 1), distance=x["w"][:2]))[:2],
    "ShapeModel": lambda x: (model(x).reconstruct(x["shapes"][..., :2]), model(x).sample(KEY, 2)),
}
SIZES = {
    "shapes": (1_000, 501, 3),
    "mean": (501, 2),
    "w": (501,),
    "own": (1_000, 501),
    "bounds": (3, 2),
    "rotations": (4, 3, 3),
}


# These take the longest to trace.
SLOW = ("fit by Gradient", "fit_pa", "align_shapes", "incomplete", "perspective")


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in SLOW)) for name in FUNCTIONS]
)
def test_cuda_lowering_has_full_precision_and_no_callbacks(name):
    """NVIDIA GPUs round a float32 product to 10 bits unless it asks for the highest precision."""

    def loss(x):
        return sum(jnp.sum(leaf**2) for leaf in jax.tree.leaves(FUNCTIONS[name](x)))

    arguments = {key: jax.ShapeDtypeStruct(shape, np.float32) for key, shape in SIZES.items()}
    export = jax.export.export(jax.jit(jax.value_and_grad(loss)), platforms=["cuda"])
    text = export(arguments).mlir_module()
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    assert products or name in ("project", "residuals", "align")  # These are all elementwise.
    full = r"precision = \[HIGHEST, HIGHEST\]|lhs_precision_type = f32, rhs_precision_type = f32"
    assert [line for line in products if not re.search(full, line)] == []
    assert not [call for call in re.findall(r"custom_call @(\w+)", text) if "callback" in call]
