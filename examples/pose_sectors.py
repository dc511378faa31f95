"""One `vmap` call fits a template for each of 21 pose sectors, as for a multi-view detector."""

import itertools

import jax
import numpy as np

import cpax

YAWS = list(itertools.pairwise(range(-105, 106, 30)))
PITCHES = list(itertools.pairwise(range(-45, 46, 30)))


def main():
    faces = cpax.synthetic_faces(100).points
    sectors = np.array([(yaw, pitch) for pitch in PITCHES for yaw in YAWS], float)

    def fit_sector(sector):
        yaw, pitch = sector
        return cpax.fit(faces, cpax.Domain(yaw, pitch, degrees=True), transform="similarity")

    solutions = jax.jit(jax.vmap(fit_sector))(sectors)
    # A traced fit cannot raise. Each sector has a status of its own instead.
    if not np.all(solutions.converged):
        raise RuntimeError(f"some sectors failed, with the statuses {solutions.status}")

    errors = np.sqrt(np.asarray(solutions.energy) / faces.shape[1]).reshape(len(PITCHES), -1)
    print(f"Templates {solutions.mean.shape}. RMS point error in cm, by each sector's middle:")
    print("pitch \\ yaw" + "".join(f"{np.mean(yaw):6.0f}°" for yaw in YAWS))
    for pitch, row in zip(PITCHES, errors, strict=True):
        print(f"{np.mean(pitch):10.0f}°" + "".join(f"{error:7.2f}" for error in row))
    return faces, sectors, solutions


if __name__ == "__main__":
    main()
