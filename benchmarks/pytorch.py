"""What the bridge to PyTorch costs, and how it compares with native autograd and with roma."""

import jax
import numpy as np
import roma
import torch

import cpax
import cpax.torch

from .common import DOMAIN, distance, duration, faces, once, scattered, seconds, size, table

DEVICE = "cuda" if jax.default_backend() == "gpu" else "cpu"


def stepper(function, host, weights):
    """One forward and backward pass of a weighted sum of the function's result."""
    points = torch.tensor(host, device=DEVICE, requires_grad=True)
    weights = torch.tensor(weights, device=DEVICE, dtype=points.dtype)

    def step():
        (gradient,) = torch.autograd.grad(function(points), points, weights)
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return gradient

    return step


def noise_like(array):
    return np.random.default_rng(0).standard_normal(np.shape(array), "f")


def calls(library, model, template):
    """Functions of the shapes, through `cpax` or `cpax.torch`. The loss is on the first result."""
    return {
        "`fit`": lambda x: library.fit(x, DOMAIN),
        "`fit_pa`": library.fit_pa,
        "`energy`": lambda x: [library.energy(template[:, :2], x, DOMAIN)],
        "`align`": lambda x: library.align(x, template, transform="similarity"),
        "`align_shapes`": lambda x: [library.align_shapes(x)],
        "`log_prob`": lambda x: [model.log_prob(x)],
    }


def overhead(sizes=((32, 68), (200, 5_023))):
    columns = "Call", "Shapes", "First call", "JAX", "PyTorch", "Extra", "Gradients differ by"
    row = table("Forward and backward, against the same under jax.jit", *columns)
    for shape in sizes:
        host = faces(*shape)
        model = cpax.fit_model(host[..., :2], num_modes=20)
        frozen = cpax.torch.ShapeModel(model).to(DEVICE)
        bridged = calls(cpax.torch, frozen, torch.tensor(host[0], device=DEVICE))
        for name, function in calls(cpax, model, host[0]).items():
            given = host[..., :2].copy() if "log_prob" in name else host
            weights = noise_like(jax.eval_shape(function, given)[0])

            @jax.jit
            def both(points, weights, function=function):
                _, pull_back, result = jax.vjp(
                    lambda x: ((r := function(x))[0], r), points, has_aux=True
                )
                return result, *pull_back(weights)

            arrays = jax.device_put((given, weights))
            step = stepper(lambda x, call=bridged[name]: call(x)[0], given, weights)
            cold, gradient = once(step)
            own, ours = seconds(lambda arrays=arrays: both(*arrays), step, repeats=41)
            extra = f"{(ours - own) * 1e3:.2f} ms" if own < 2.5e-3 else f"{ours / own - 1:.0%}"
            error = distance(gradient.cpu(), both(*arrays)[1])
            row(name, size(shape), *map(duration, (cold, own, ours)), extra, f"{error:.0e}")


def by_svd(shapes):
    """The projector's two factors, as the top singular vectors of the whitened, centred shapes."""
    root = torch.linalg.cholesky(torch.tensor(np.asarray(DOMAIN.projection_moment)).to(shapes))
    columns = ((shapes - shapes.mean(1, keepdim=True)) @ root).transpose(0, 1).flatten(1)
    return torch.linalg.svd(columns, full_matrices=False).U[:, :2]


def by_cpax(shapes):
    return torch.linalg.qr(cpax.torch.fit(shapes, DOMAIN).mean).Q


def peers():
    columns = "Job", "Shapes", "Peer", "Time", "cpax", "Ratio", "Peer's error", "cpax's error"
    row = table("Forward and backward. Errors are of the gradient, against float64", *columns)

    def compare(job, peer, host, weights, *functions):
        steps = [stepper(function, host, weights) for function in functions]
        expected = stepper(functions[0], np.float64(host), weights)().cpu()
        theirs, ours = seconds(*steps)
        errors = (f"{distance(step().cpu(), expected):.0e}" for step in steps)
        times = duration(theirs), duration(ours), f"{theirs / ours:.1f}"
        row(job, size(host.shape[:2]), peer, *times, *errors)

    host = faces(200, 5_023)
    probe = torch.tensor(host[0, :, 0] - host[0, :, 0].mean(), device=DEVICE)

    def projected(basis_of):
        """What the mean's plane does to a vector, which no choice of frame changes."""
        return lambda x: (basis := basis_of(x)) @ (probe.to(x) @ basis)

    pair = projected(by_svd), projected(by_cpax)
    compare("`fit`", "`torch.linalg.svd`", host, noise_like(probe), *pair)
    for shape in (32, 68), (20_000, 68), (200, 5_023):
        host = scattered(faces(*shape))
        target = torch.tensor(host[0], device=DEVICE)

        def by_roma(x, target=target):
            return roma.rigid_points_registration(x, target.to(x)[None])[0]

        def by_align(x, target=target):
            return cpax.torch.align(x, target, transform="rigid").matrix

        compare("rigid `align`", "roma", host, noise_like(host[:, :3]), by_roma, by_align)


def main():
    overhead()
    peers()
