"""Ordinary PA and the shape model, against other libraries and against vectorised NumPy.

It needs the `peers` extra.
"""

import warnings

import jax
import jax.numpy as jnp
import numpy as np

import cpax

from . import baselines
from .common import (
    DOMAIN,
    distance,
    duration,
    extra_memory,
    faces,
    once,
    scattered,
    seconds,
    shape_distance,
    table,
)


def race(row, job, ours, error, peers):
    """Time our job warm, then each peer: once if it takes seconds, and else warm too."""
    (our_time,), our_error = seconds(ours), error(ours())
    for name, peer in peers.items():
        their_time, result = once(peer)
        their_time = their_time if their_time > 2 else seconds(peer, repeats=5)[0]
        times = duration(our_time), duration(their_time), f"{their_time / our_time:,.1f}"
        row(job, name, *times, f"{our_error:.0e}", f"{error(result):.0e}")


def menpo_gpa(images):
    from menpo.shape import PointCloud
    from menpo.transform import GeneralizedProcrustesAnalysis

    return GeneralizedProcrustesAnalysis([PointCloud(image) for image in images])


def menpo_model(images, num_modes):
    from menpo.model import PCAModel

    aligned = [move.aligned_source() for move in menpo_gpa(images).transforms]
    return PCAModel(aligned, max_n_components=num_modes)


def landmark_pa(row):
    from ktch.landmark import GeneralizedProcrustesAnalysis
    from procrustes import generalized

    images = np.ascontiguousarray(baselines.projections(faces(90, 68), 100).mT, float)
    exact = baselines.similarity_gpa_2d(images)

    def ktch():
        analysis = GeneralizedProcrustesAnalysis(n_dim=2)
        return analysis.fit_transform(images.reshape(len(images), -1)).mean(0).reshape(-1, 2)

    def qc():
        units = images / np.linalg.norm(images, axis=(1, 2), keepdims=True)
        return np.mean(generalized(list(units))[0], axis=0)

    race(
        row,
        "similarity `fit_pa`, 9,000 × 68 × 2 from NumPy",
        lambda: cpax.fit_pa(images, transform="similarity").mean,
        lambda mean: shape_distance(mean, exact, scale=True),
        {
            "menpo": lambda: menpo_gpa(images).mean_aligned_shape().points,
            "ktch": ktch,
            "qc-procrustes": qc,
            "NumPy, textbook": lambda: baselines.textbook_gpa(np.float32(images), 2e-5, scale=True),
            "NumPy, tuned": lambda: baselines.similarity_gpa_2d(np.float32(images)),
        },
    )


def mesh_pa(row):
    meshes = scattered(faces(2_000, 5_023))
    exact = baselines.rigid_gpa_3d(np.float64(meshes), 1e-10)
    race(
        row,
        "rigid `fit_pa`, 2,000 × 5,023 × 3 from NumPy",
        lambda: cpax.fit_pa(meshes, transform="rigid").mean,
        lambda mean: shape_distance(mean, exact),
        {
            "NumPy, textbook": lambda: baselines.textbook_gpa(meshes, 2e-5, scale=False),
            "NumPy, tuned": lambda: baselines.rigid_gpa_3d(meshes, 2e-5),
        },
    )


def sampled_pa(row):
    shapes, key = faces(90, 68), jax.random.key(0)
    exact = baselines.exact_cpa(shapes, DOMAIN.projection_moment)[0]
    race(
        row,
        "`fit_sampled_pa`, 90 faces × 1,000 views",
        lambda: cpax.fit_sampled_pa(key, shapes, DOMAIN, 1_000).mean,
        lambda mean: shape_distance(mean, exact),
        {
            "NumPy, textbook": lambda: baselines.textbook_sampled_pa(shapes, 1_000),
            "NumPy, tuned": lambda: baselines.sampled_pa(shapes, 1_000),
        },
    )


def model_race(row, job, shapes, name, peer):
    """The error is the variance that the modes miss beyond what the exact ones do, as a share."""
    with jax.enable_x64(True):
        exact = cpax.fit_model(np.float64(shapes), DOMAIN.gauss_legendre(32), num_modes=100)
        exact = jax.tree.map(np.asarray, exact)
    modes, variances = exact.modes.reshape(len(exact.modes), -1), exact.variances

    def error(found):
        basis = np.linalg.qr(np.asarray(found, float).reshape(20, -1).T)[0]
        kept = variances @ np.sum((modes @ basis) ** 2, axis=1)
        return abs(variances[:20].sum() - kept) / (exact.total_variance - variances[:20].sum())

    race(
        row,
        job,
        lambda: cpax.fit_model(shapes, DOMAIN, num_modes=20).modes,
        error,
        {name: lambda: peer(exact.mean)},
    )


def turned_like(modes, mean, target):
    """A peer's modes, in the frame of our mean."""
    u, _, vt = np.linalg.svd(mean.T @ target)
    return modes.reshape(len(modes), -1, 2) @ u @ vt


def models(row):
    landmarks, meshes = faces(90, 68), faces(2_000, 5_023)

    def menpo(target):
        model = menpo_model(np.float64(baselines.projections(landmarks, 100).mT), 20)
        return turned_like(model.components, model.mean().points, target)

    def sklearn(target):
        return turned_like(*baselines.sampled_model(meshes, 10, 20), target)

    model_race(row, "`fit_model`, 90 × 68", landmarks, "menpo, 100 views", menpo)
    model_race(row, "`fit_model`, 2,000 × 5,023", meshes, "scikit-learn, 10 views", sklearn)
    memory = extra_memory(lambda x: cpax.fit_model(x, DOMAIN, num_modes=20), jnp.asarray(meshes))
    return memory / meshes.nbytes


def reconstruction(row):
    from menpo.model import PCAModel
    from menpo.shape import PointCloud
    from menpo.transform import AlignmentSimilarity

    model = cpax.fit_model(faces(2_000, 68), DOMAIN, num_modes=20)
    photos = np.ascontiguousarray(
        baselines.projections(faces(1_000, 68, seed=1), 100).mT * 20 + 300, float
    )
    mean, modes = PointCloud(np.float64(model.mean)), np.float64(model.modes).reshape(20, -1)
    theirs = PCAModel.init_from_components(modes, np.float64(model.variances), mean, 2_000, True)

    def menpo():
        clouds = map(PointCloud, photos)
        moves = (AlignmentSimilarity(cloud, mean) for cloud in clouds)
        return [
            m.pseudoinverse().apply(theirs.reconstruct(m.aligned_source())).points for m in moves
        ]

    def error(found):
        return distance(np.asarray(found) - 300, photos - 300)

    race(
        row,
        "`reconstruct`, 100,000 × 68 from NumPy",
        lambda: model.reconstruct(photos),
        error,
        {"menpo": menpo},
    )


def main():
    warnings.filterwarnings("ignore", module="menpo|procrustes|ktch")
    row = table(
        "Peers", "Job", "Peer", "Our time", "Its time", "Times faster", "Our error", "Its error"
    )
    landmark_pa(row)
    mesh_pa(row)
    sampled_pa(row)
    memory = models(row)
    reconstruction(row)
    print(f"\n`fit_model` of 2,000 × 5,023 needs {memory:.0%} of its input in extra memory.")
