"""Brute force in NumPy: every projection is formed and fitted on its own. It uses none of cpax."""

import itertools

import numpy as np
from scipy.spatial.transform import Rotation


def grid(seq, angles, haar=True, order=12):
    """Rotations and weights that integrate over a range in degrees, with Haar kinks split off."""
    nodes, weights = np.polynomial.legendre.leggauss(order)
    rules = []
    for index, angle in enumerate(angles):
        if np.ndim(angle) == 0:
            rules.append((np.radians([angle]), np.ones(1)))
            continue
        low, high = angle
        edges = np.radians([low, *(k for k in range(-720, 721, 90) if low < k < high), high])
        half = np.diff(edges)[:, None] / 2
        x, w = (edges[:-1, None] + half * (1 + nodes)).ravel(), (half * weights).ravel()
        if haar and index == 1:
            w = w * abs(np.sin(x) if seq[0] == seq[-1] else np.cos(x))
        rules.append((x, w))
    points = list(itertools.product(*(x for x, _ in rules)))
    masses = np.prod(list(itertools.product(*(w for _, w in rules))), axis=1)
    return Rotation.from_euler(seq, points).as_matrix(), masses


def view(yaw=0, pitch=0, roll=0):
    return Rotation.from_euler("yxz", [yaw, pitch, roll], degrees=True).as_matrix()


def project(shapes, rotations):
    return np.einsum("qab,njb->nqja", rotations[:, :2], shapes)


def center(points, w=None):
    w = np.ones(points.shape[-2]) if w is None else np.asarray(w)
    return points - (w / w.sum(-1, keepdims=True))[..., None, :] @ points


def photograph(shapes, rotations, distances, w=None):
    """Through pinhole cameras that look at each shape's centroid."""
    turned = np.einsum("qab,njb->nqja", rotations, center(shapes, w))
    return turned[..., :2] / (1 - turned[..., 2:] / np.reshape(distances, (-1, 1, 1)))


def best_matrix(source, target, transform, w=None):
    """The A that takes centred `source` nearest to centred `target`."""
    root = 1 if w is None else np.sqrt(w)[..., None]
    source, target = root * center(source, w), root * center(target, w)
    if transform == "affine":
        return (np.linalg.pinv(source) @ target).mT
    u, s, vt = np.linalg.svd(target.mT @ source)
    sign = np.sign(np.linalg.det(u @ vt))
    u[..., -1] *= sign[..., None]
    s[..., -1] *= sign
    scale = s.sum(-1) / (source**2).sum((-2, -1)) if transform == "similarity" else 1
    return np.asarray(scale)[..., None, None] * (u @ vt)


def residuals(mean, images, transform, w=None):
    return center(images, w) - center(mean, w) @ best_matrix(mean, images, transform, w).mT


def pa_energy(mean, images, transform, w=None, weights=None):
    squares = (residuals(mean, images, transform, w) ** 2).sum(-1)
    return np.average((squares * (1 if w is None else w)).sum(-1), weights=weights)


def pa_mean(images, transform, target, w=None, weights=None):
    """The optimum in the documented frame: by SVD of all the images, and for the rest by steps."""
    images = center(images, w)
    weights = np.ones(len(images)) if weights is None else weights
    weights, root = weights / weights.sum(), np.ones(images.shape[1]) if w is None else np.sqrt(w)
    stack = (np.sqrt(weights)[:, None, None] * images).mT.reshape(-1, images.shape[1])
    mean = target
    if transform == "affine":
        mean = stack.T @ np.linalg.svd(stack * root, full_matrices=False)[0][:, : target.shape[1]]
    for _ in range(5000):
        matrices = best_matrix(mean, images, transform, w)
        y2 = np.einsum("m,mab,mac->bc", weights, matrices, matrices)
        values, vectors = np.linalg.eigh(y2)
        pull = np.einsum("m,mja->ja", weights, images @ matrices)
        previous, mean = mean, pull @ (vectors / np.sqrt(values)) @ vectors.T
        if distance(mean, previous) < 1e-13:
            break
    if transform == "affine":
        u, _, vt = np.linalg.svd((root[:, None] * mean).T @ (root[:, None] * center(target, w)))
        return mean @ u @ vt
    return mean @ best_matrix(mean, target, "rigid", w).T


def incomplete_mean(images, transform, start, w, weights):
    """Least squares for each image and then for each point, with a row of `w` for each image."""
    mean, masses = start, weights[:, None] * w / (weights @ w.sum(1))
    for _ in range(5000):
        matrices = best_matrix(mean, images, transform, w)
        shifted = mean @ matrices.mT + residuals(mean, images, transform, w)
        y2 = np.einsum("mj,mbc->jbc", masses, matrices.mT @ matrices)
        sides = np.einsum("mj,mja->ja", masses, shifted @ matrices)
        values, vectors = np.linalg.eigh(y2.sum(0))
        previous, mean = mean, center(np.linalg.solve(y2, sides[..., None])[..., 0], masses.sum(0))
        mean = mean @ (vectors * np.sqrt(values)) @ vectors.T
        if distance(mean, previous) < 1e-13:
            break
    return mean


def _flattened(shapes, rotations, masses, s):
    images = project(shapes, rotations).reshape(-1, shapes.shape[1], 2)
    return images, np.outer(np.ones(len(shapes)) if s is None else s, masses).ravel()


def cpa_energy(mean, shapes, rotations, masses, transform, w=None, s=None):
    images, weights = _flattened(shapes, rotations, masses, s)
    return pa_energy(mean, images, transform, w, weights)


def cpa_mean(shapes, rotations, masses, central, transform, w=None, s=None):
    images, weights = _flattened(shapes, rotations, masses, s)
    target = np.average(shapes, axis=0, weights=s) @ central[:2].T
    return pa_mean(images, transform, target, w, weights)


def distance(a, b):
    """The size of a − b relative to that of b."""
    return np.linalg.norm(np.asarray(a, float) - np.asarray(b, float)) / np.linalg.norm(b)


def shape_distance(a, b):
    """`distance`, once a is turned or mirrored onto b."""
    u, _, vt = np.linalg.svd(np.asarray(a, float).T @ np.asarray(b, float))
    return distance(np.asarray(a, float) @ u @ vt, b)


def eigen_solution(shapes, angles, transform):
    """The mean, its energy and tr S, by a dense eigensolver, for sets too large to project."""
    shapes = center(np.asarray(shapes, float))
    rotations, masses = grid("yxz", angles)
    rows = rotations[:, 0] + 1j * rotations[:, 1]
    moment = np.einsum("q,qa,qb->ab", masses / masses.sum(), rows, rows.conj())
    values, vectors = np.linalg.eigh(moment.real if transform == "affine" else moment)
    factor = vectors * np.sqrt(values.clip(0) / len(shapes))
    stack = shapes.transpose(1, 0, 2).reshape(-1, 3) @ factor
    stack = stack.reshape(shapes.shape[1], -1)
    rank, wide = 2 if transform == "affine" else 1, stack.shape[0] < stack.shape[1]
    values, vectors = np.linalg.eigh(stack @ stack.conj().T if wide else stack.conj().T @ stack)
    mean = vectors[:, -rank:] * np.sqrt(values[-rank:]) if wide else stack @ vectors[:, -rank:]
    central = view(*(np.mean(angle) for angle in angles))
    target = shapes.mean(0) @ central[:2].T
    if transform == "affine":
        cross = mean.T @ target
        singular = np.linalg.svd(cross, compute_uv=False)
        if singular[1] < 0.1 * singular[0]:
            cross = mean.T @ shapes.mean(0) @ (view(30, 30) @ central)[:2].T
        mean = mean * [np.sign(np.linalg.det(cross)), 1]
    else:
        mean = np.hstack([mean.real, mean.imag])
    return mean @ best_matrix(mean, target, "rigid").T, max(values[:-rank].sum(), 0), values.sum()


def pca_model(images, target, count, w=None, weights=None):
    """The mean, the modes, their variances and the total, by aligning and storing every image."""
    w = np.ones(images.shape[1]) if w is None else w
    m = pa_mean(images, "similarity", target, w, weights)
    aligned = center(images, w) @ best_matrix(images, m, "similarity", w).mT
    aligned, m, w = aligned.reshape(len(images), -1), m.ravel(), np.repeat(w, 2)
    weights = np.ones(len(images)) / len(images) if weights is None else weights / weights.sum()
    mean = weights @ aligned
    scale = np.sqrt((w @ m**2) / (w @ mean**2))
    rows = (aligned - mean) * scale * np.sqrt(weights)[:, None]
    rows -= np.outer(rows @ (w * m), m) / (w @ m**2)
    u, s, _ = np.linalg.svd(rows * np.sqrt(w), full_matrices=False)
    modes = (u[:, :count].T @ rows / s[:count, None]).reshape(count, -1, 2)
    return scale * mean.reshape(-1, 2), modes, s[:count] ** 2, np.sum(s**2)


def cpa_model(shapes, rotations, masses, central, count, w=None, s=None):
    images, weights = _flattened(shapes, rotations, masses, s)
    target = np.average(shapes, axis=0, weights=s) @ central[:2].T
    return pca_model(images, target, count, w, weights)


def gpa_model(shapes, count, transform, w=None, s=None):
    """As geomorph does it: equal sizes, turns onto the mean, and the tangent space. Then PCA."""
    w = np.ones(shapes.shape[1]) if w is None else w
    s = np.ones(len(shapes)) / len(shapes) if s is None else s / s.sum()
    shapes = center(np.asarray(shapes, float), w)
    if transform == "similarity":
        sizes = np.sqrt(np.einsum("njd,j,njd->n", shapes, w, shapes))
        shapes = shapes * ((s @ sizes) / sizes)[:, None, None]
    mean, previous = np.tensordot(s, shapes, 1), np.inf
    while distance(previous, mean) > 1e-13:
        u, _, vt = np.linalg.svd(shapes.mT @ (w[:, None] * mean))
        u[..., -1] *= np.sign(np.linalg.det(u @ vt))[:, None]
        aligned = shapes @ (u @ vt)
        mean, previous = np.tensordot(s, aligned, 1), mean
    m, w = mean.ravel(), np.repeat(w, shapes.shape[2])
    rows = (aligned.reshape(len(shapes), -1) - m) * np.sqrt(s)[:, None]
    if transform == "similarity":
        rows -= np.outer(rows @ (w * m), m) / (w @ m**2)
    u, values, _ = np.linalg.svd(rows * np.sqrt(w), full_matrices=False)
    modes = (u[:, :count].T @ rows / values[:count, None]).reshape(count, *mean.shape)
    return mean, modes, values[:count] ** 2, np.sum(values**2)
