"""When integrating over the views pays: `cpax compare`, and models from few or many views."""

import jax
import numpy as np

import cpax
from cpax._cli.compare import tables
from cpax._cli.sampling import measure, standard_methods

from .common import DOMAIN, faces, table

SEEDS = 10


def pictures(shapes, count, seed):
    """So many random views of each shape."""
    views = DOMAIN.monte_carlo(jax.random.key(seed), len(shapes) * count)
    cameras = np.asarray(views.rotations)[:, :2].reshape(len(shapes), count, 2, 3)
    return (shapes[:, None] @ cameras.mT).reshape(-1, shapes.shape[1], 2)


def models():
    unseen = pictures(faces(500, 68, seed=99), 4, 99)

    def error(*arguments):
        fitted = cpax.fit_model(*arguments, num_modes=20).reconstruct(unseen)
        return np.sqrt(np.mean((fitted - unseen) ** 2) / unseen.var(axis=1).mean())

    title = "Held-out RMS error of 20 modes, as a share of the radius"
    row = table(title, "Faces", "One view of each", "Ten views", "Integrated")
    for count in 10, 90, 2_000:
        sets = [faces(count, 68, seed) for seed in range(5)]
        errors = [
            [
                error(pictures(shapes, 1, seed)),
                error(pictures(shapes, 10, seed)),
                error(shapes, DOMAIN),
            ]
            for seed, shapes in enumerate(sets)
        ]
        row(f"{count:,}", *(f"{mean:.2%}" for mean in np.mean(errors, axis=0)))


def main():
    results = measure(standard_methods(90), faces(90, 66), DOMAIN, SEEDS, (1e-2, 1e-3, 1e-4))
    print("\n90 faces of 66 points\n", *tables(results, SEEDS), sep="\n")
    models()
