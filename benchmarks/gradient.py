"""`value_and_grad` through `fit`, against a fit and against autodiff through an SVD."""

import jax
import jax.numpy as jnp
import numpy as np

import cpax

from .common import DOMAIN, distance, duration, extra_memory, faces, seconds, size, table


def through_svd(shapes):
    """The affine mean as one would first write it."""
    shapes = shapes - shapes.mean(1, keepdims=True)
    factor = jnp.linalg.cholesky(DOMAIN.projection_moment / len(shapes))
    with jax.default_matmul_precision("highest"):
        stack = (shapes @ factor).mT.reshape(-1, shapes.shape[1])
        _, values, vectors = jnp.linalg.svd(stack, full_matrices=False)
        mean = vectors[:2].T * values[:2]
        u, _, vt = jnp.linalg.svd(mean.T @ shapes.mean(0)[:, :2])
        return mean @ u @ vt


def gradient_of(output):
    def loss(shapes, target):
        return jnp.sum((output(shapes) - target) ** 2)

    return jax.jit(jax.value_and_grad(loss))


def measure(row, shape, name, peer=None):
    host = faces(*shape)
    shapes, target = jnp.asarray(host), host[0, :, :2] if name == "mean" else np.float32(0)
    ours = gradient_of(lambda shapes: getattr(cpax.fit(shapes, DOMAIN), name))
    with jax.enable_x64(True):
        expected = np.asarray(ours(np.float64(host), target)[1])
    fit, both = seconds(lambda: cpax.fit(shapes, DOMAIN), lambda: ours(shapes, target), repeats=21)
    against = ""
    if peer:
        (theirs,) = seconds(lambda: peer(shapes, target), repeats=3)
        against = (
            f"{theirs / both:.0f} (its error {distance(peer(shapes, target)[1], expected):.0e})"
        )
    memory = extra_memory(ours, shapes, target) / shapes.nbytes
    error = distance(ours(shapes, target)[1], expected)
    row(
        size(shape),
        name,
        duration(both),
        f"{both / fit:.1f}",
        f"{memory:.0%}",
        f"{error:.0e}",
        against,
    )


def main():
    columns = "Loss on", "Warm", "Fits", "Extra memory", "Error", "Times faster than SVD autodiff"
    row = table("value_and_grad in the shapes", "Shapes × points", *columns)
    measure(row, (2_000, 5_023), "mean")
    measure(row, (2_000, 5_023), "energy")
    measure(row, (100_000, 68), "mean")
    measure(row, (200, 5_023), "mean", gradient_of(through_svd))
