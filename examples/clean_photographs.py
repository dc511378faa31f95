"""From 3D faces and 30 photographs to cleaned landmarks and head poses.

The 3D faces bring the poses. The photographs bring the labeller's convention: where on the jaw or
the brow each point goes. Without them, cleaning moves good points to the 3D faces' convention.

Both are generated here. For your own, use `cpax.load_shapes(folder, allow_missing=True).points`.
"""

import jax
import numpy as np

import cpax

POSES = cpax.Domain(yaw=(-90, 90), pitch=(-30, 30), degrees=True)


def photographs(count, seed):
    """Landmarks of new people, by a labeller who puts the jaw and the brows elsewhere."""
    faces = cpax.synthetic_faces(count, seed=seed).points
    faces[:, 1:16] += 0.35 * (faces[:, 2:17] - faces[:, 1:16])
    faces[:, 17:27, 1] += 0.4 * (-1) ** np.arange(10)
    turns = np.asarray(POSES.monte_carlo(jax.random.key(seed), count).rotations)
    return 20 * faces @ turns[:, :2].mT + 300, np.degrees(
        np.arctan2(-turns[:, 2, 0], turns[:, 2, 2])
    )


def main():
    faces = cpax.synthetic_faces(500).points
    general = cpax.fit_model(faces, POSES, num_modes=20)
    solid = cpax.fit_model(faces, num_modes=40)
    adapted = cpax.fit_model(photographs(30, seed=1)[0], num_modes=20, prior=general)

    # A detector's output: all points a little off, a tenth far off, and some missing.
    (true, yaws), rng = photographs(200, seed=2), np.random.default_rng(0)
    spreads = rng.choice([2, 60, np.nan], (*true.shape[:2], 1), p=[0.85, 0.1, 0.05])
    detected = true + spreads * rng.normal(size=true.shape)

    shapes = {
        "as detected": detected,
        "least squares": general.reconstruct(detected),
        "robust": general.reconstruct(detected, robust=True),
        "robust and adapted": adapted.reconstruct(detected, robust=True),
    }
    errors = {name: np.nanmean(np.linalg.norm(x - true, axis=-1)) for name, x in shapes.items()}
    for name, error in errors.items():
        print(f"{name:20}{error:6.2f} pixels")
    found = np.degrees(solid.encode(detected, robust=True).pose.angles[:, 0])
    errors["yaw"] = np.mean(abs(found - yaws))
    print(f"{'yaw':20}{errors['yaw']:6.2f} degrees")
    return errors


if __name__ == "__main__":
    main()
