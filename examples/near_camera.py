"""A selfie is far from orthographic. Two models of the same heads fit close-ups side by side.

python examples/near_camera.py [landmarks in centimetres] [picture]
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np

import cpax

ANGLES = {"yaw": (-60, 60), "pitch": (-20, 20), "degrees": True}
NEAR = cpax.Domain(**ANGLES, distance=(25, 50))
DOMAINS = {"Orthographic model": cpax.Domain(**ANGLES), "Model for 25 to 50 cm": NEAR}


def main(source=None, picture="near_camera.png"):
    heads = cpax.synthetic_faces(800).points if source is None else cpax.load_shapes(source).points
    known, unseen = np.split(heads, [len(heads) * 2 // 3])
    photos = np.asarray(cpax.project(unseen, NEAR.monte_carlo(jax.random.key(0), 20)))
    photos = photos.reshape(-1, *photos.shape[2:])
    sizes = np.sqrt(photos.var(axis=1).sum(-1))

    fits, errors = {}, {}
    for name, domain in DOMAINS.items():
        fits[name] = np.asarray(cpax.fit_model(known, domain, num_modes=20).reconstruct(photos))
        errors[name] = 100 * np.linalg.norm(fits[name] - photos, axis=-1) / sizes[:, None]
        print(f"{name}: a mean error of {errors[name].mean():.2f}% of a face's radius")

    # A photograph of the kind that troubles the orthographic model: nine in ten do so less.
    flat = errors["Orthographic model"]
    shown = np.argsort(flat.mean(axis=1))[len(photos) * 9 // 10]
    figure, axes = plt.subplots(1, 2, figsize=(9, 4.2), layout="constrained")
    for ax, name in zip(axes, DOMAINS, strict=True):
        cpax.plot.shape(photos[shown], ax=ax, color="0.7")
        scale = {"vmax": flat[shown].max(), "label": "Error, in % of the radius"}
        cpax.plot.errors(fits[name][shown], errors[name][shown], ax=ax, **scale)
        ax.set_title(f"{name}\n{errors[name].mean():.2f}% over all photographs")
    figure.savefig(picture, dpi=100)
    plt.close(figure)
    return {name: error.mean() for name, error in errors.items()}


if __name__ == "__main__":
    main(*sys.argv[1:])
