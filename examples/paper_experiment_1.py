"""The paper's first experiment: one mesh over 0 to 90° of yaw (Figs. 4 and 5, Table 1)."""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import cpax
import cpax.plot

COUNTS = (1, 2, 4, 8, 16, 32, 64, 128, 256)


@jax.jit
def train_and_test_pa(seed, weights, points, domain, test_views):
    """PA on random views: its test energy, its mean, and the average of its views."""
    views = domain.monte_carlo(jax.random.key(seed), len(weights))
    mean = cpax.fit_pa(cpax.project(points, views)[0], shape_weights=weights).mean
    return cpax.energy(mean, points, test_views), mean, cpax.Views(views.rotations, weights).center


@jax.enable_x64(True)
def main(path=None, output=".", repeats=50, counts=COUNTS):
    """`counts` are PA's numbers of training views. They include 2, for Fig. 5 and Table 1."""
    mesh = cpax.load_shapes(path) if path else cpax.synthetic_faces(1, 453)
    points = mesh.points[0].astype(np.float64)
    domain = cpax.Domain(yaw=(0, 90), degrees=True)
    every_degree = cpax.Views([yaw_rotation(yaw) for yaw in range(91)])

    def pa(seed, count):
        # Spare views get no weight, so that one compiled program serves every count.
        weights = (np.arange(max(counts)) < count).astype(float)
        return train_and_test_pa(seed, weights, points, domain, every_degree)

    cpa = cpax.fit(points, domain)
    cpa_energy = float(cpax.energy(cpa.mean, points, every_degree))
    pa_energies = {n: np.array([pa(seed, n)[0] for seed in range(repeats)]) for n in counts}
    ratios = {count: energies.mean() / cpa_energy for count, energies in pa_energies.items()}
    print(f"CPA's energy: {cpa.energy:.8f} on the domain, {cpa_energy:.8f} on the test views\n")
    print(f"Fig. 4: PA's test energy over CPA's, as a mean of {repeats} repeats")
    for count, ratio in ratios.items():
        print(f"{count:4} views {ratio:7.3f}")

    median_seed = int(np.argsort(pa_energies[2])[repeats // 2])
    _, pa_mean, pa_center = pa(median_seed, 2)
    templates = {"PA, 2 views": (pa_mean, pa_center), "CPA": (cpa.mean, domain.center)}
    spacing = mean_spacing(points)
    errors = {
        name: np.linalg.norm(cpax.residuals(mean, points, every_degree)[0], axis=-1) / spacing
        for name, (mean, _) in templates.items()
    }
    print(f"\nTable 1: point errors, in distances to the nearest neighbour ({spacing:.4g})")
    print(f"{'':12}{'Mean':>7}{'Std':>7}{'Max':>7}")
    for name, error in errors.items():
        print(f"{name:12}{error.mean():7.3f}{error.std():7.3f}{error.max():7.3f}")

    Path(output).mkdir(parents=True, exist_ok=True)
    figures = {
        "figure_4.png": figure_4(pa_energies, cpa_energy),
        "figure_5.png": figure_5(points, mesh.triangles, templates, errors),
    }
    for name, figure in figures.items():
        figure.savefig(Path(output, name), dpi=150)
        print("Wrote", Path(output, name))
    return {"cpa": jax.device_get(cpa), "ratios": ratios, "errors": errors}


def yaw_rotation(degrees):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return np.array([[cos, 0, sin], [0, 1, 0], [-sin, 0, cos]])


def mean_spacing(points):
    """The mean distance from a point to its nearest neighbour."""
    return np.mean([np.partition(np.linalg.norm(points - p, axis=1), 1)[1] for p in points])


def figure_4(pa_energies, cpa_energy):
    figure = Figure(figsize=(5.5, 3.6), layout="constrained")
    ax = figure.subplots()
    counts, energies = list(pa_energies), np.array(list(pa_energies.values()))
    ax.plot(counts, energies.mean(axis=1), "o-", label="PA, mean")
    band = np.percentile(energies, [10, 90], axis=1)
    ax.fill_between(counts, *band, alpha=0.2, label="PA, 10th to 90th percentile")
    ax.axhline(cpa_energy, color="black", linestyle="--", label="CPA")
    ax.set(xscale="log", xlabel="Training views", ylabel="Energy on the test views")
    ax.set_xticks(counts, counts)
    ax.minorticks_off()
    ax.legend(frameon=False)
    return figure


def figure_5(points, triangles, templates, errors, yaw=45):
    figure = Figure(figsize=(8, 7), layout="constrained")
    seen = points @ yaw_rotation(yaw).T
    vmax = max(error[yaw].max() for error in errors.values())
    for (top, bottom), name in zip(figure.subplots(2, 2).T, templates, strict=True):
        mean, center = map(np.asarray, templates[name])
        cpax.plot.shape(mean, triangles=triangles, depth=points @ center[2], ax=top)
        top.set_title(f"{name}: mean")
        surface = {"triangles": triangles, "depth": seen[:, 2]}
        cpax.plot.errors(seen[:, :2], errors[name][yaw], **surface, ax=bottom, vmax=vmax)
        bottom.set_title(f"{name}: error at {yaw}°")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="a mesh with +y up (default: a generated face)")
    parser.add_argument("-o", "--output", default=".", help="the folder for the figures")
    parser.add_argument("--repeats", type=int, default=50, help="PA's draws for each size")
    main(**vars(parser.parse_args()))
