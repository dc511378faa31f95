"""The affine fit in PyTorch: as a user would write it, and as a float64 reference."""

import numpy as np
import torch

from ..common import DOMAIN


def _get_moment(shapes):
    return torch.tensor(np.asarray(DOMAIN.projection_moment), device=shapes.device)


def fit_by_decomposition(shapes):
    """The mean and the energy, by `eigh` for landmarks and by `svd_lowrank` for meshes."""
    factor = torch.linalg.cholesky(_get_moment(shapes).to(shapes) / len(shapes))
    centered = shapes - shapes.mean(1, keepdim=True)
    rows = (factor.T @ centered.mT).flatten(0, 1)
    if rows.shape[1] <= 100:
        values, vectors = torch.linalg.eigh(rows.T @ rows)
        mean = vectors[:, -2:] * values[-2:].sqrt()
    else:
        _, singular_values, vectors = torch.svd_lowrank(rows, q=4, niter=1)
        mean = vectors[:, :2] * singular_values[:2]
    return mean, torch.linalg.vector_norm(rows) ** 2 - mean.square().sum()


def fit_in_float64(shapes, num_iterations=8):
    """The mean and the energy by subspace iteration, converting one chunk of shapes at a time."""
    num_shapes, num_points, _ = shapes.shape
    moment = _get_moment(shapes).double() / num_shapes
    chunks = shapes.split(max(2**28 // (3 * num_points), 1))

    def apply_moment_operator(basis):
        columns, result = torch.kron(basis.contiguous(), torch.eye(3).to(basis)), 0
        for chunk in chunks:
            rows = chunk.double().flatten(1)
            coefficients = (rows @ columns).unflatten(1, (-1, 3)) @ moment
            sums = (rows.T @ coefficients.flatten(1)).reshape(num_points, 3, -1, 3)
            result = result + sums.diagonal(dim1=1, dim2=3).sum(-1)
        return result - result.mean(0)

    products = torch.cat([shapes[0], shapes[1, :, :1]], 1).detach().double()
    for _ in range(num_iterations):
        basis = torch.linalg.qr(products - products.mean(0)).Q
        products = apply_moment_operator(basis)
    values, vectors = torch.linalg.eigh(basis.T @ products)
    mean, trace = products @ vectors[:, -2:] / values[-2:].sqrt(), 0
    for chunk in chunks:
        centered = (chunk - chunk.mean(1, keepdim=True, dtype=torch.float64)).flatten(0, 1)
        trace = trace + (centered @ moment * centered).sum()
    return mean, trace - mean.square().sum()


def compute_loss(mean, energy):
    """A loss in JAX or PyTorch that no rotation or reflection of the mean changes."""
    squares = (mean**2).sum(1)
    return (squares**2).sum() / squares.mean() + energy


def compute_gradient(fit, shapes):
    """The gradient of `compute_loss(*fit(shapes))`."""
    shapes = shapes.detach().requires_grad_()
    return torch.autograd.grad(compute_loss(*fit(shapes)), shapes)[0]


def compute_relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())
