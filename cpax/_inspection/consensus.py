"""What most shapes of a set are like, from a sample that may itself hold bad ones."""

from typing import NamedTuple

import numpy as np

# The first guess is the most central of this many shapes.
_CANDIDATES = 24


class Consensus(NamedTuple):
    """Lengths are in units of a shape's size, which is its root-mean-square radius."""

    points: np.ndarray  # (points, d), centred and of size 1
    shares: np.ndarray  # (points,), the point weights over their sum
    distance: float  # the median shape's root-mean-square distance from it
    median_gaps: np.ndarray  # (points,), each point's median distance from its place
    high_gaps: np.ndarray  # (points,), the distance that it stays within in nine shapes of ten

    @classmethod
    def of(cls, sample: np.ndarray, shares: np.ndarray, has: np.ndarray) -> "Consensus":
        """The pointwise median of the aligned shapes, starting from the most central of them.

        Points that a shape does not have were filled in, and serve only to align it.
        """
        shapes, sizes = normalized(sample, shares)
        shapes, has = (array[(sizes > 0) | ~sizes.any()] for array in (shapes, has))
        has = has | ~has.any(axis=0)
        few = shapes[:: -(-len(shapes) // _CANDIDATES)] * np.sqrt(shares)[:, None]
        cross = np.tensordot(few, few, (1, 1)).swapaxes(1, 2)
        cosines = np.sum(rotation(cross) * cross, (-2, -1))
        central = np.median(1 - cosines, axis=1).argmin()
        points = shapes[central * -(-len(shapes) // _CANDIDATES)]
        for _ in range(2):
            turned = turned_onto(shapes, points, shares)
            points = normalized(median(turned, has[..., None]), shares)[0]
        gaps = lengths(turned_onto(shapes, points, shares) - points)
        distance = np.median(np.sqrt(gaps**2 @ shares))
        last = has.sum(axis=0) - 1
        return cls(points, shares, distance, *_ranked(gaps, has, last // 2, last * 9 // 10))


def median(values: np.ndarray, has: np.ndarray) -> np.ndarray:
    """Along the first axis, of the values that are there."""
    count = has.sum(axis=0)
    return _ranked(values, has, (count - 1) // 2, count // 2).mean(axis=0)


def _ranked(values: np.ndarray, has: np.ndarray, *ranks: np.ndarray) -> np.ndarray:
    return np.take_along_axis(np.sort(np.where(has, values, np.inf), axis=0), np.stack(ranks), 0)


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...d,...d->...", vectors, vectors))


def normalized(shapes: np.ndarray, shares: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Shapes centred and of size 1, or all zero if they have no size, and their sizes."""
    shapes = np.asarray(shapes, np.float64)
    # This leaves exact zeros of a collapsed shape, and a huge stand-in does not round the rest.
    shapes = shapes - np.median(shapes[..., :: -(-shapes.shape[-2] // 9), :], -2, keepdims=True)
    shapes -= shares[..., None, :] @ shapes
    sizes = np.sqrt(np.sum(shares * lengths(shapes) ** 2, axis=-1))
    return shapes / np.where(sizes > 0, sizes, 1)[..., None, None], sizes


def rotation(cross: np.ndarray) -> np.ndarray:
    """The proper rotations R that maximise ⟨R, cross⟩."""
    left, _, right = np.linalg.svd(cross)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[..., None]
    return left @ right


def turned_onto(shapes: np.ndarray, target: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Centred shapes, each turned to lie nearest the target."""
    return shapes @ rotation(shapes.swapaxes(-1, -2) @ (shares[..., None] * target))
