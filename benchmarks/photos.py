"""A model at work on the landmarks of photographs: accuracy on real faces, and speed."""

import os
from functools import partial
from pathlib import Path

import jax
import numpy as np

import cpax

from . import baselines
from .common import duration, faces, once, seconds, table
from .real import held_out_errors

WIDE = cpax.Domain(yaw=(-90, 90), pitch=(-30, 30), degrees=True)


def models():
    """20 modes over all poses, and 40 in 3D."""
    shapes = faces(2_000, 68)
    return cpax.fit_model(shapes, WIDE, num_modes=20), cpax.fit_model(shapes, num_modes=40)


def load(name):
    return dict(np.load(Path(os.environ["CPAX_DATA"], name)))


def boxes(points):
    return np.sqrt(np.prod(np.ptp(points, axis=1), axis=1))[:, None, None]


def spoiled(points, seed=0):
    """With noise of 1% of the box, and a tenth of the points off by a Gaussian of 25%."""
    rng = np.random.default_rng(seed)
    spreads = np.where(rng.random((*points.shape[:2], 1)) < 0.1, np.hypot(0.25, 0.01), 0.01)
    return points + rng.normal(size=points.shape) * spreads * boxes(points)


def cleaning_errors(model):
    """On AFLW2000 in percent of the box, for clean and for spoiled faces, plain and robust."""
    clean = load("aflw2000/aflw2000.npz")["points"][..., :2]
    fits = [model.reconstruct(x, robust=r) for x in (clean, spoiled(clean)) for r in (False, True)]
    errors = np.linalg.norm((np.asarray(fits) - clean) / boxes(clean), axis=-1)
    return 100 * errors.mean((1, 2)).reshape(2, 2)


def yaw_errors(solid):
    """The same in degrees."""
    aflw = load("aflw2000/aflw2000.npz")
    clean = aflw["points"][..., :2]
    poses = [solid.encode(x, robust=r).pose for x in (clean, spoiled(clean)) for r in (False, True)]
    yaws = np.degrees([pose.angles[:, 0] for pose in poses])
    return abs((yaws - aflw["yaw"] + 180) % 360 - 180).mean(1).reshape(2, 2)


def measure_grouped_outliers():
    """The robust fit's error on complete MERL-RAV faces in percent of the box, by corruption."""
    photos, rng = load("merl-rav/merl_rav.npz"), np.random.default_rng(0)
    is_known = np.isfinite(photos["train"]).all(-1)
    model = cpax.fit_model(photos["train"], num_modes=20, point_weights=is_known)
    clean = photos["test"][np.isfinite(photos["test"]).all((1, 2))]
    cases = {"none": clean}
    for shift in 0.3, 1, 3:  # In boxes, in a random direction.
        angles = rng.uniform(0, 2 * np.pi, (len(clean), 1))
        offsets = shift * boxes(clean) * np.stack([np.cos(angles), np.sin(angles)], axis=-1)
        cases[f"mouth, {shift}"] = clean + offsets * (np.arange(68) >= 48)[:, None]
    for count in 17, 25:
        is_zero = np.argsort(rng.random(clean.shape[:2])) < count
        cases[f"zeros, {count}"] = np.where(is_zero[..., None], 0, clean)
    fits = np.array([model.reconstruct(np.float32(x), robust=True) for x in cases.values()])
    errors = 100 * np.linalg.norm((fits - clean) / boxes(clean), axis=-1).mean((1, 2))
    return dict(zip(cases, errors, strict=True))


def adapted_errors(prior, count, seed, robust=False):
    """On MERL-RAV by pose, after that many of its training faces."""
    photos = load("merl-rav/merl_rav.npz")
    shapes = photos["train"][np.random.default_rng(seed).permutation(2_000)[:count]]
    has = np.isfinite(shapes).all(-1)
    model = cpax.fit_model(shapes, num_modes=20, point_weights=has, prior=prior)
    return np.array(held_out_errors(model, photos, robust))


def accuracy(flat, solid):
    row = table("AFLW2000", "Error", "Clean", "robust", "Spoiled", "robust")
    row("points, % of the box", *(f"{error:.2f}" for error in cleaning_errors(flat).flat))
    row("yaw, degrees", *(f"{error:.2f}" for error in yaw_errors(solid).flat))
    errors = measure_grouped_outliers()
    table("Grouped outliers in MERL-RAV", *errors)(*(f"{error:.2f}" for error in errors.values()))
    row = table("MERL-RAV", "Photographs", "Prior", "Frontal", "Half profile", "Profile")
    row(0, "yes", *(f"{e:.2f}" for e in held_out_errors(flat, load("merl-rav/merl_rav.npz"))))
    for count, robust in (10, False), (30, False), (30, True), (100, False):
        draws = np.array([adapted_errors(flat, count, seed, robust) for seed in range(8)])
        row(
            f"{count}{', fitted robustly' * robust}",
            "yes",
            *(f"{e.mean():.2f} (at worst {e.max():.2f})" for e in draws.T),
        )
    for name, prior in ("yes", flat), ("no", None):
        row("2,000", name, *(f"{error:.2f}" for error in adapted_errors(prior, 2_000, 0)))


def speed(flat, solid, count=100_000):
    turns = np.asarray(WIDE.monte_carlo(jax.random.key(0), count).rotations)
    photos = faces(count, 68, seed=1) @ turns[:, :2].mT
    masks = np.random.default_rng(0).random((count, 68)) > 0.2
    jobs = {
        "`reconstruct`": lambda x, _: flat.reconstruct(x),
        "with masks": flat.reconstruct,
        "robust, with masks": partial(flat.reconstruct, robust=True),
        "`complete`": flat.complete,
        "`log_prob`": lambda x, _: flat.log_prob(x),
        "its gradient, jitted": jax.jit(jax.grad(lambda x, _: flat.log_prob(x).sum())),
        "head pose": lambda x, _: solid.encode(x),
        "head pose with masks": solid.encode,
        "robust head pose": partial(solid.encode, robust=True),
    }
    row = table(f"{count:,} faces", "Call", "Warm", "First call", "One face", "Its first call")
    for name, job in jobs.items():
        many, one = (
            partial(job, *jax.device_put((photos, masks))),
            partial(job, photos[0], masks[0]),
        )
        (first, _), (single, _) = once(many), once(one)
        times = *seconds(many, repeats=3), first, *seconds(one, repeats=99), single
        row(name, *map(duration, times))

    few, (mean, modes, variances) = photos[:1_000], jax.device_get(jax.tree.leaves(solid)[:3])
    peer = partial(baselines.head_poses, few, mean, modes, variances, noise=0.02)
    ours = partial(solid.encode, few, noise=0.02)
    theirs, mine = (seconds(job, repeats=3)[0] for job in (peer, ours))
    gap = np.degrees(np.linalg.norm(ours().pose.rotation - peer(), axis=(1, 2)) / 2**0.5).max()
    print(f"\nHead poses of 1,000 faces: {duration(mine)}, and {duration(theirs)} by Gauss–Newton")
    print(f"in NumPy, or {theirs / mine:.1f} times as long. The largest gap is {gap:.2g}°.")


def main():
    flat, solid = models()
    if os.environ.get("CPAX_DATA"):
        accuracy(flat, solid)
    speed(flat, solid)
