"""The paper's second experiment: ninety faces, tested at 45° of yaw (Fig. 7, Table 2).

The paper's PA sees only frontal views. The added one gets as many projections, one for each face,
but drawn from CPA's range, which separates the effect of the range from that of integrating it.
Its figures are means over many draws, and its picture is of the first.
"""

import argparse
from pathlib import Path

import jax
import numpy as np
from matplotlib.figure import Figure

import cpax
import cpax.plot

EYES = slice(36, 42), slice(42, 48)
INNER_MOUTH_CORNERS = [60, 64]
DRAWS = 200


@jax.enable_x64(True)
def main(path=None, output="."):
    if path:
        faces = cpax.load_shapes(path).points.astype(float)
    else:
        faces = np.delete(cpax.synthetic_faces(90).points, INNER_MOUTH_CORNERS, 1).astype(float)
    if faces.shape[1:] not in ((66, 3), (68, 3)):
        raise ValueError(f"{path} must hold 66 or 68 facial landmarks in 3D, not {faces.shape[1:]}")
    domain = cpax.Domain(yaw=(0, 90), degrees=True)

    cpa = cpax.fit(faces, domain)
    draws = [cpax.fit_sampled_pa(jax.random.key(seed), faces, domain, 1) for seed in range(DRAWS)]
    means = {
        "PA, frontal": [cpax.fit_pa(faces[..., :2]).mean],
        "PA, same range": [draw.mean for draw in draws],
        "CPA": [cpa.mean],
    }

    tests = np.asarray(cpax.project(faces, cpax.Domain(yaw=45, degrees=True).center))[:, 0]
    fitted = {
        name: np.array([cpax.align(mean, tests, transform="affine").apply(mean) for mean in own])
        for name, own in means.items()
    }
    right, left = (faces[:, eye].mean(axis=1) for eye in EYES)
    pupil_distances = np.linalg.norm(right - left, axis=-1, keepdims=True)
    errors = {
        name: np.linalg.norm(shapes - tests, axis=-1) / pupil_distances
        for name, shapes in fitted.items()
    }

    print(f"CPA's energy: {cpa.energy:.6f}\n")
    print(f"Table 2: point errors of {len(faces)} faces at 45°, in pupil distances")
    print(f"{'':15}{'Mean':>9}{'Std':>9}{'Max':>9}{'Mean square':>13}")
    for name, e in errors.items():
        std, most = e.std(axis=(1, 2)).mean(), e.max(axis=(1, 2)).mean()
        print(f"{name:15}{e.mean():9.5f}{std:9.5f}{most:9.5f}{np.mean(e**2):13.6f}")

    Path(output).mkdir(parents=True, exist_ok=True)
    figure_7(tests, fitted).savefig(Path(output, "figure_7.png"), dpi=150)
    print("Wrote", Path(output, "figure_7.png"))
    return {"cpa": jax.device_get(cpa), "errors": errors}


def figure_7(tests, fitted):
    figure = Figure(figsize=(8, 8), layout="constrained")
    shown = np.arange(4) * (len(tests) // 4)
    for row, (name, shapes) in zip(figure.subfigures(len(fitted)), fitted.items(), strict=True):
        row.suptitle(name)
        for ax, index in zip(row.subplots(1, len(shown)), shown, strict=True):
            cpax.plot.shape(tests[index], ax=ax, color="black", linewidth=1, label="Test face")
            cpax.plot.shape(
                shapes[0, index], ax=ax, color="C3", linestyle="--", label="Fitted mean"
            )
    figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=2)
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", nargs="?", help="3D facial landmarks (default: generated faces)")
    parser.add_argument("-o", "--output", default=".", help="the folder for the figure")
    main(**vars(parser.parse_args()))
