"""Random people, drawn from the linear model that the neutral face and its variations make."""

from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from .._files.shapes import Shapes
from . import anatomy, mesh, variation

_FACES_PER_CHUNK = 4096


def synthetic_faces(num_faces: int, num_points: int | None = None, *, seed: int = 0) -> Shapes:
    """Generate 3D faces that vary in identity and expression.

    The faces are procedural. They have human proportions, but are no sample of real people.

    Args:
        num_faces: How many faces. Asking for more leaves the first ones unchanged.
        num_points: The number of vertices of a surface, at least 16; lids and lips need some
            5,000. `None` gives the 68 iBUG landmarks, which lie on that surface.
        seed: Picks the people, who are the same for every `num_points`.

    Returns:
        `points`, float32 `(num_faces, ℓ, 3)` in centimetres, with +y up and looking along +z.
        For a surface, `triangles` `(t, 3)` run counter-clockwise as seen from outside.

    Example:
        >>> cpax.synthetic_faces(10).points.shape
        (10, 68, 3)
    """
    _check_integer("num_faces", num_faces, 1)
    _check_integer("seed", seed, 0)
    if num_points is None:
        (x, y), triangles = anatomy.landmarks(), None
    else:
        _check_integer("num_points", num_points, mesh.MIN_POINTS)
        x, y, triangles = mesh.triangulate(int(num_points))
    points = _sample(np.random.default_rng(seed), num_faces, x, y)
    return Shapes(points, triangles, _Names(range(num_faces)))


def _check_integer(name: str, value: int, minimum: int) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < minimum:
        raise ValueError(f"{name} must be an integer of at least {minimum}, got {value!r}.")


def _sample(rng: np.random.Generator, num_faces: int, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    z = anatomy.depth(x, y)
    neutral = np.column_stack([x, y, z])
    expressions = variation.expressions(x, y, z)
    basis = np.concatenate(
        [neutral[None], variation.identities(x, y, z), expressions], dtype=np.float32
    ).reshape(-1, neutral.size)

    points = np.empty((num_faces, neutral.size), np.float32)
    for start in range(0, num_faces, _FACES_PER_CHUNK):
        chunk = points[start : start + _FACES_PER_CHUNK]
        weights = rng.standard_normal((len(chunk), len(basis)), np.float32)
        weights[:, 0] = 1
        # Muscles pull one way and only so far, and most are at rest in any one face.
        strengths = weights[:, -len(expressions) :]
        strengths[:] = np.clip(0.6 * (strengths - 0.2), 0, 1)
        np.matmul(weights, basis, out=chunk)
    return points.reshape(num_faces, -1, 3)


@dataclass(frozen=True)
class _Names(Sequence[str]):
    """Names made on demand, so that a million faces hold no million strings."""

    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: Any) -> Any:
        picked = self.numbers[index]
        return _Names(picked) if isinstance(picked, range) else f"face_{picked:06d}"
