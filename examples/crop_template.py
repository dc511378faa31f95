"""A five-point template in pixels, for cropping faces in a range of poses.

Face recognition warps each photograph by the similarity that takes five landmarks nearest to a
template. The usual template is a frontal face. The similarity CPA mean is the one that fits best
over the poses that a camera really sees, here one that stands to the side.
"""

import jax
import numpy as np
import torch

import cpax
import cpax.torch

NAMES = "right eye", "left eye", "nose", "right mouth corner", "left mouth corner"
PARTS = range(36, 42), range(42, 48), [30], [48], [54]  # Of the 68 landmarks.
SIZE = 112
# Where the five points' centroid goes, and their RMS distance from it, as shares of the crop.
CENTER, RADIUS = (0.5, 0.64), 0.21


def five_points(faces):
    return torch.stack([faces[:, list(part)].mean(1) for part in PARTS], 1)


def y_down(points):
    return points * torch.tensor([1, -1])


def template(shapes, domain):
    """`(5, 2)`: x to the right and y down, in a crop of `SIZE` pixels."""
    mean = cpax.torch.fit(shapes, domain, transform="similarity").mean
    radius = mean.square().sum(1).mean().sqrt()
    return SIZE * (torch.tensor(CENTER) + RADIUS * y_down(mean) / radius)


def main(yaw=(10, 70)):
    shapes = five_points(torch.tensor(cpax.synthetic_faces(400).points))
    domain = cpax.Domain(yaw=yaw, pitch=(-20, 20), degrees=True)
    templates = {"frontal": template(shapes[:300], cpax.Domain())}
    templates["for the range"] = template(shapes[:300], domain)
    print(f"{'Pixels':20}" + "".join(f"{name:>16}" for name in templates))
    for name, *places in zip(NAMES, *templates.values(), strict=True):
        print(f"{name:20}" + "".join(f"{x:10.1f}{y:6.1f}" for x, y in places))

    views = domain.monte_carlo(jax.random.key(0), 50)
    seen = 20 * y_down(torch.tensor(np.array(cpax.project(shapes[300:], views)))) + 300
    errors = {}
    for name, points in templates.items():
        # `warp.matrix` and `warp.translation`, side by side, are what OpenCV's warpAffine takes.
        warp = cpax.torch.align(seen, points, transform="similarity")
        errors[name] = (warp.apply(seen) - points).norm(dim=-1).mean().item()
    print(f"{'Mean error':20}" + "".join(f"{error:16.2f}" for error in errors.values()))
    return templates, errors


if __name__ == "__main__":
    main()
