"""Every public function through every interface, on sets that nothing was tuned to.

It writes docs/survey.csv. Times are in milliseconds, and a first call starts from empty caches.
"""

import csv
import tempfile
from functools import partial
from itertools import chain
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import cpax

from .common import DOMAIN, NEAR, distance, faces, machine, once, read, scattered, seconds

OUTPUT = Path(__file__).parents[1] / "docs" / "survey.csv"
KEY = jax.random.key(0)
LANDMARKS, MESHES, SMALL = (50_021, 68), (601, 6_007), (89, 68)
# Every call is made on the landmarks, and the main ones on the other two sets.
MAIN = "fit", "fit, rigid", "align, rigid", "fit_model", "2D: reconstruct", "2D: log_prob"
FOR_SCANS = "fit, incomplete", "fit, perspective", "align_shapes", "fit_pa", "fit_model, 3D"
CHOSEN = {SMALL: MAIN, MESHES: MAIN + FOR_SCANS}
LOPSIDED = [(1, 1_000_003), (31, 400_003), (2_000_003, 5)]
TIMES = "first_ms", "eager_ms", "jitted_ms", "from_numpy_ms", "float64_ms"
COLUMNS = "call", "shapes", "points", *TIMES, "reads", "extra_memory", "error", "machine"


def jobs(host):
    """Functions of the shapes. The first array of each result is what its error is measured on."""
    count, num_points, _ = host.shape
    rng, mean = np.random.default_rng(0), host[0, :, :2].copy()
    weights = {
        "point_weights": rng.random(num_points, "f"),
        "shape_weights": rng.random(count, "f"),
    }
    views = np.asarray(DOMAIN.gauss_legendre(1).rotations)
    rig = jax.tree.map(np.asarray, DOMAIN.gauss_legendre(8))
    model = jax.tree.map(np.asarray, cpax.fit_model(host[:200], DOMAIN, num_modes=20))
    moves = jax.tree.map(np.asarray, cpax.align(host, host[0], transform="rigid"))
    solid = jax.tree.map(np.asarray, cpax.fit_model(host[:200], num_modes=20))
    known = rng.random(host.shape[:2]) > 0.2
    fit, similarity = partial(cpax.fit, domain=DOMAIN), {"transform": "similarity"}
    return {
        "fit": fit,
        "fit, weights": partial(fit, **weights),
        "fit, similarity": partial(fit, **similarity),
        "fit, rigid": partial(fit, transform="rigid"),
        "fit, Views": partial(fit, domain=rig),
        "fit, Alternating": partial(fit, solver=cpax.Alternating()),
        "fit, Gradient": partial(fit, solver=cpax.Gradient()),
        "fit, incomplete": partial(fit, point_weights=known),
        "fit, perspective": partial(fit, domain=NEAR),
        "energy": lambda x: cpax.energy(mean, x, DOMAIN),
        "integrals": lambda x: cpax.integrals(mean, x, DOMAIN).y3,
        "project": lambda x: cpax.project(x, views),
        "residuals": lambda x: cpax.residuals(mean, x, views),
        "align, affine": lambda x: cpax.align(x, host[0], transform="affine"),
        "align, rigid": lambda x: cpax.align(x, host[0], transform="rigid"),
        "Transform.apply": moves.apply,
        "align_shapes": cpax.align_shapes,
        "fit_pa": cpax.fit_pa,
        "fit_pa, rigid, normalize": partial(cpax.fit_pa, transform="rigid", normalize=True),
        "fit_sampled_pa, 4 views": lambda x: cpax.fit_sampled_pa(KEY, x, DOMAIN, 4),
        "fit_model": lambda x: cpax.fit_model(x, DOMAIN, num_modes=20).variances,
        "fit_model, 3D": lambda x: cpax.fit_model(x, num_modes=20).variances,
        "2D: fit_model, incomplete": lambda x: (
            cpax.fit_model(x, num_modes=20, point_weights=known).variances
        ),
        "2D: fit_model, a prior": lambda x: cpax.fit_model(x, num_modes=20, prior=model).variances,
        "2D: reconstruct": model.reconstruct,
        "2D: complete, a mask each": lambda x: model.complete(x, known),
        "2D: reconstruct, robust": partial(model.reconstruct, robust=True),
        "2D: log_prob": model.log_prob,
        "2D: head pose": lambda x: solid.encode(x).pose.matrix,
    }


def measure(name, job, host):
    shapes = jnp.asarray(host)
    jax.clear_caches()
    cold, result = once(lambda: job(shapes))
    compiled = jax.jit(job).lower(shapes).compile()
    repeats = int(np.clip(0.5 / once(lambda: job(shapes))[0], 1, 9))
    calls = [
        partial(f, x) for f, x in ((read, shapes), (job, shapes), (compiled, shapes), (job, host))
    ]
    unit, eager, jitted, from_numpy = seconds(*calls, repeats=repeats)
    with jax.enable_x64(True):
        wide = jnp.asarray(host, float)
        _, (in_float64, expected) = once(lambda: job(wide)), once(lambda: job(wide))
        error = distance(jax.tree.leaves(result)[0], jax.tree.leaves(expected)[0])
    memory = compiled.memory_analysis().temp_size_in_bytes / host.nbytes
    figures = {
        "reads": f"{eager / unit:.1f}",
        "extra_memory": f"{memory:.2f}",
        "error": f"{error:.0e}",
    }
    return row(name, host.shape, cold, eager, jitted, from_numpy, in_float64) | figures


def row(name, shape, *times):
    cells = {column: f"{1e3 * time:.2f}" for column, time in zip(TIMES, times, strict=False)}
    return {"call": name, "shapes": shape[0], "points": shape[1], "machine": machine()} | cells


def every_call(shape):
    host = faces(*shape)
    for name, job in jobs(host).items():
        if name in CHOSEN.get(shape, [name]):
            yield measure(name, job, host[..., :2].copy() if name.startswith("2D") else host)


def harder_sets():
    host, fit = faces(*MESHES), partial(cpax.fit, domain=DOMAIN)
    yield measure("fit, unaligned", fit, scattered(host))
    noise = np.random.default_rng(0).standard_normal(host.shape, "f")
    yield measure("fit, noise of 10 cm", fit, host + 10 * noise)
    yield measure("fit, 100 sizes from the origin", fit, host + 3_000)
    for shape in LOPSIDED:
        yield measure("fit", fit, faces(*shape))


def the_rest():
    """What is only called eagerly, or makes no pass over a set."""
    count, points = LANDMARKS
    host, cube = faces(count, points), np.random.default_rng(0).random((count, 3), "f")
    model, moves = (
        cpax.fit_model(host[:200], DOMAIN, num_modes=20),
        cpax.align(host, host[0], transform="affine"),
    )
    coefficients, rotations = model.encode(host[..., :2])[0], DOMAIN.from_unit_cube(cube)
    calls = {
        "inspect_shapes": lambda: cpax.inspect_shapes(host).distance,
        "Domain.projection_moment": lambda: DOMAIN.projection_moment,
        "Domain.gauss_legendre(223)": lambda: DOMAIN.gauss_legendre(223),
        "Domain.monte_carlo": lambda: DOMAIN.monte_carlo(KEY, count),
        "Domain.from_unit_cube": lambda: DOMAIN.from_unit_cube(cube),
        "Views": lambda: cpax.Views(rotations),
        "Transform.inverse": moves.inverse,
        "Transform.angles": lambda: moves.angles,
        "decode": lambda: model.decode(coefficients),
        "sample": lambda: model.sample(KEY, count),
        "shard_shapes": lambda: cpax.shard_shapes(host),
        "synthetic_faces": lambda: cpax.synthetic_faces(count).points,
        "save_shapes, load_shapes": lambda: saved(cpax.save_shapes, host, "set.npy"),
        "ShapeModel.save, load": lambda: saved(lambda path, m: m.save(path), model, "model.npz"),
    }
    for name, call in calls.items():
        jax.clear_caches()
        yield row(name, LANDMARKS, once(call)[0], *seconds(call, repeats=5))


def saved(save, value, name):
    with tempfile.TemporaryDirectory() as folder:
        save(path := Path(folder, name), value)
        if path.suffix == ".npz":
            return cpax.ShapeModel.load(path)
        return np.array(cpax.load_shapes(path).points)


def main():
    with OUTPUT.open("w", newline="", buffering=1) as file:
        writer = csv.DictWriter(file, COLUMNS, lineterminator="\n")
        writer.writeheader()
        writer.writerows(
            chain(*map(every_call, (LANDMARKS, MESHES, SMALL)), harder_sets(), the_rest())
        )
    print(f"Wrote {OUTPUT}")
