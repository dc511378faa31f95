"""XLA runs its work in other threads, which must neither block one another nor outlive a call."""

import re
import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import cpax
from cpax._base.host import rounded

DOMAIN = cpax.Domain(yaw=(-1, 1))
FACES = cpax.synthetic_faces(20_000).points

TWO_BATCHES = """
import os
if hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
import jax, numpy as np, cpax
faces = cpax.synthetic_faces(8_000).points[..., :2]
model = cpax.fit_model(faces[:90], num_modes=20)
points = faces.reshape(2_000, 4, 68, 2)
weights = np.random.default_rng(0).uniform(0.1, 1, (2, 2_000, 68)).astype("f")
each = jax.vmap(model.reconstruct)
both = jax.jit(lambda points, weights: [each(points, weights[0]), each(points, weights[1])])
for _ in range(3):
    found = np.asarray(both(points, weights))
np.testing.assert_allclose(found[1, 7], model.reconstruct(points[7], weights[1, 7]), atol=1e-3)
"""


@pytest.mark.optimized
def test_two_batches_of_reconstructions_do_not_wait_for_each_other(uncached_environment):
    command = [sys.executable, "-c", TWO_BATCHES]
    assert subprocess.run(command, timeout=120, env=uncached_environment).returncode == 0


def model_of(shapes):
    return cpax.fit_model(shapes, DOMAIN, num_modes=3)


BATCHED = {
    "gradient of a fit": (jax.grad(lambda x: cpax.fit(x, DOMAIN).mean[0, 0]), (9, 68, 3)),
    "rigid fit of huge meshes": (lambda x: cpax.fit_pa(x, transform="rigid"), (2, 10_000, 3)),
    "model of meshes": (model_of, (9, 200, 3)),
    "reconstruct": (lambda x: model_of(x).reconstruct(x[..., :2]), (9, 68, 3)),
}


@pytest.mark.parametrize("name", BATCHED)
def test_vmap_batches_no_lapack_call(name):
    function, shape = BATCHED[name]
    twice = jax.jit(jax.vmap(jax.vmap(function)))
    text = twice.trace(np.zeros((5, 7, *shape), "f")).lower(lowering_platforms=("cpu",)).as_text()
    matrices = re.findall(r"custom_call @lapack.* : \(tensor<([\dx]+)x", text)
    assert matrices
    assert {size.count("x") for size in matrices} == {1}


@pytest.fixture(scope="module")
def model():
    return model_of(FACES[:90])


TURN = cpax.Transform(jax.numpy.eye(3)[::-1], jax.numpy.ones(3))
CALLS = {
    "align_shapes": (lambda m, x: cpax.align_shapes(x), FACES),
    "align": (lambda m, x: cpax.align(x, FACES[0], transform="rigid"), FACES),
    "apply": (lambda m, x: TURN.apply(x), FACES),
    "fit": (lambda m, x: cpax.fit(x, DOMAIN, throw=False).mean, FACES),
    "decode": (lambda m, x: m.decode(x), FACES.reshape(-1, 3)[:100_000]),
    "pose": (lambda m, x: m.decode(np.ones(3), cpax.Transform(np.eye(2), x)), FACES[:500, :, :2]),
    "reconstruct": (lambda m, x: m.reconstruct(x), FACES[..., :2]),
    "from_unit_cube": (lambda m, x: DOMAIN.from_unit_cube(x), FACES % 1),
    "shard_shapes": (lambda m, x: cpax.shard_shapes(x), FACES),
    "Views": (lambda m, x: cpax.Views(np.tile(np.eye(3), (len(x), 1, 1)), x), FACES[:, 0, 0] ** 2),
}


@pytest.mark.parametrize("name", CALLS)
def test_an_input_may_change_once_the_call_has_returned(model, name):
    call, values = CALLS[name]
    expected = [np.array(leaf) for leaf in jax.tree.leaves(call(model, values))]
    shared = rounded(np.float64(values), np.dtype(np.float32))  # Aligned, so JAX does not copy it.
    found = jax.tree.leaves(call(model, shared))
    assert all(leaf.is_ready() for leaf in found if isinstance(leaf, jax.Array))
    shared[...] = 0
    for leaf, wanted in zip(found, expected, strict=True):
        assert_allclose(leaf, wanted, rtol=1e-5, atol=1e-5)
