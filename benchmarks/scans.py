"""The 3D model of a set of scans, against GPA in NumPy and scikit-learn's randomised PCA."""

from functools import partial

import numpy as np

import cpax

from . import baselines
from .common import faces, scattered, seconds, size, table
from .real import COLUMNS, costs

MODES = 20


def job(shapes):
    return cpax.fit_model(shapes, num_modes=MODES).explained


def exact_shares(shapes):
    rows = baselines.tangent_rows(shapes.astype(float), 1e-11)
    values = np.linalg.eigvalsh(rows @ rows.T if len(rows) < rows.shape[1] else rows.T @ rows)
    return values[::-1][:MODES] / values.sum()


def main(sizes=((2_000, 5_023), (20_011, 68), (5_003, 469), (301, 26_719))):
    columns = *COLUMNS, "Errors", "Peer's rounds", "At its default"
    row = table(f"{MODES} modes of scans in 3D", "Shapes × points", *columns)
    for counts in sizes:
        shapes = scattered(faces(*counts))
        exact = exact_shares(shapes)

        def error(method, shapes=shapes, exact=exact):
            return abs(np.asarray(method(shapes)) / exact - 1).max()

        # The peer gets the fewest rounds of power iteration that bring it near cpax's accuracy.
        ours, default = error(job), partial(baselines.model_3d, num_modes=MODES)
        for rounds in range(4, 16):
            if (theirs := error(peer := partial(default, rounds=rounds))) < 2 * ours:
                break
        mine, usual = (seconds(partial(f, shapes), repeats=3)[0] for f in (job, default))
        as_it_comes = f"{usual / mine:.1f}, error {error(default):.0e}"
        errors = f"{ours:.0e}, {theirs:.0e}"
        row(size(counts), *costs(job, peer, shapes), errors, rounds, as_it_comes)
