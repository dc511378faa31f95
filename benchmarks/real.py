"""Incomplete shapes and pinhole cameras, against the same methods in well-vectorised NumPy."""

import os
from functools import partial
from pathlib import Path

import jax
import numpy as np

import cpax

from . import baselines
from .common import (
    DOMAIN,
    NEAR,
    duration,
    extra_memory,
    faces,
    once,
    seconds,
    shape_distance,
    size,
    table,
)

COLUMNS = "Warm", "From NumPy", "Extra memory", "First call", "Times faster than NumPy"


def costs(job, peer, *arrays):
    """The cells of `COLUMNS`. The peer's threads linger, so the two take turns by the batch."""
    on_device = jax.device_put(arrays)
    jax.clear_caches()
    first, _ = once(lambda: job(*on_device))
    jobs = partial(job, *on_device), partial(job, *arrays)
    batches = [
        [*seconds(*jobs, repeats=3), *seconds(partial(peer, *arrays), repeats=1)] for _ in range(3)
    ]
    warm, from_host, theirs = np.median(batches, axis=0)
    memory = extra_memory(job, *on_device) / sum(array.nbytes for array in arrays)
    ratios = f"{theirs / warm:.1f}, from NumPy {theirs / from_host:.1f}"
    return duration(warm), duration(from_host), f"{memory:.0%}", duration(first), ratios


def errors(job, peer, *arrays):
    """Of both means, against the peer in float64."""
    exact = peer(*(array.astype(float) for array in arrays), tol=1e-11)
    return ", ".join(f"{shape_distance(f(*arrays), exact):.0e}" for f in (job, peer))


def incomplete(sizes=((100_000, 68), (2_000, 5_023), (30_011, 301))):
    row = table("A fifth of the points missing", "Shapes × points", *COLUMNS, "Errors")

    def job(shapes, weights):
        return cpax.fit(shapes, DOMAIN, point_weights=weights).mean

    def peer(shapes, weights, tol=2e-5):
        return baselines.incomplete_cpa(shapes, weights, moment, tol)

    with jax.enable_x64(True):
        moment = np.asarray(DOMAIN.projection_moment)
    for counts in sizes:
        weights = np.float32(np.random.default_rng(0).random(counts) > 0.2)
        arrays = np.where(weights[..., None] > 0, faces(*counts), np.nan), weights
        row(size(counts), *costs(job, peer, *arrays), errors(job, peer, *arrays))


def perspective(sizes=((20_000, 68), (400, 5_023), (3_001, 469))):
    views = NEAR.gauss_legendre(4)
    row = table("At 25 to 50 cm, on 64 nodes", "Shapes × points", *COLUMNS, "Errors", "Domain")

    def job(shapes):
        return cpax.fit(shapes, views).mean

    def peer(shapes, tol=None):
        return baselines.perspective_cpa(shapes, views)[0]

    for counts in sizes:
        shapes = faces(*counts)
        (whole,) = seconds(partial(cpax.fit, jax.device_put(shapes), NEAR), repeats=3)
        row(size(counts), *costs(job, peer, shapes), errors(job, peer, shapes), duration(whole))


def photographs():
    shapes = np.load(Path(os.environ["CPAX_DATA"], "merl-rav/merl_rav.npz"))["train"]
    arrays = np.float32(shapes), np.float32(np.isfinite(shapes).all(-1))

    def job(shapes, weights):
        return cpax.fit_model(shapes, num_modes=20, point_weights=weights)

    row = table("20 modes of MERL-RAV, by EM", "Shapes × points", *COLUMNS, "Means differ by")
    peer = partial(baselines.em_model, count=20)
    theirs = peer(*arrays)[0].view(np.float32).reshape(-1, 2)
    gap = shape_distance(job(*arrays).mean, theirs, scale=True)
    row(size(shapes.shape[:2]), *costs(job, peer, *arrays), f"{gap:.0e}")


def held_out_errors(model, faces, robust=False):
    """In percent of the box, on the labelled points that the model is not given, by pose."""
    test, is_given = faces["test"], faces["test_given"]
    fitted = model.reconstruct(np.where(is_given[..., None], test, np.nan), robust=robust)
    gaps = np.where(is_given, np.nan, np.linalg.norm(fitted - test, axis=-1))
    box = np.sqrt(np.prod(np.nanmax(test, 1) - np.nanmin(test, 1), axis=1))
    errors = 100 * np.nanmean(gaps, axis=1) / box
    return [errors[faces["test_pose"] == pose].mean() for pose in range(3)]


def accuracy():
    photos = np.load(Path(os.environ["CPAX_DATA"], "merl-rav/merl_rav.npz"))
    has = np.isfinite(photos["train"]).all(-1)
    complete = photos["train"][has.all(1)]
    row = table("Held-out points of MERL-RAV", "Learned from", "Frontal", "Half", "Profile")
    for shapes, weights in (complete, None), (photos["train"], has):
        model = cpax.fit_model(shapes, num_modes=20, point_weights=weights)
        row(f"{len(shapes):,} faces", *(f"{e:.2f}" for e in held_out_errors(model, photos)))

    columns = "Shapes", "Missing", "Least", "Mean", "Most", "Total"
    row = table("20 variances with holes, over those without", *columns)
    for name, shapes, domain in ("MERL-RAV", complete, None), ("ICT", faces(1_000, 68), DOMAIN):
        fit = partial(cpax.fit_model, shapes, domain, num_modes=20)
        for share in 0.2, 0.5:
            found = fit(point_weights=np.random.default_rng(0).random(shapes.shape[:2]) > share)
            ratios, total = found.variances / fit().variances, found.total_variance
            cells = ratios.min(), ratios.mean(), ratios.max(), total / fit().total_variance
            row(f"{len(shapes):,} {name}", f"{share:.0%}", *(f"{cell:.2f}" for cell in cells))


def main():
    incomplete()
    perspective()
    if os.environ.get("CPAX_DATA"):
        photographs()
        accuracy()
