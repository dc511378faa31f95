"""How much a few shapes change what is learned from a set."""

import numpy as np

from .consensus import lengths, normalized, turned_onto

_LEADING = 3


def influence(
    consensus: np.ndarray, shares: np.ndarray, others: np.ndarray, few: np.ndarray, part: float
) -> tuple[float, float]:
    """The relative change in the mean, and the largest in the leading variances of shape.

    `others` and `few` are samples of the two groups, and the few make up `part` of the set. The
    estimate needs no fit, and so is the same for every range of views.
    """
    (others, sizes), (few, few_sizes) = normalized(others, shares), normalized(few, shares)
    others, few = (turned_onto(shapes, consensus, shares) for shapes in (others, few))
    mean = normalized(others.mean(axis=0), shares)[0]
    # A least-squares mean counts each shape by the square of its size.
    masses = few_sizes**2 / np.mean(sizes**2)
    cosines = np.sum(few * mean, axis=-1) @ shares
    mass = 1 - part + part * masses.mean()
    pull = part * np.tensordot(masses * cosines, few - cosines[:, None, None] * mean, 1) / len(few)
    change = np.hypot(mass**0.5 - 1, np.sqrt(np.mean(lengths(pull / mass) ** 2)))

    rows = (np.concatenate([others, few]) - mean).reshape(len(others) + len(few), -1)
    rows -= np.outer(rows @ mean.ravel(), mean.ravel()) / np.sum(mean**2)
    gram, is_few = rows @ rows.T / len(mean), np.arange(len(rows)) >= len(others)
    before, after = (
        _variances(gram, np.where(is_few, share / len(few), (1 - share) / len(others)))
        for share in (0, part)
    )
    return float(change), float(np.max(abs(after - before) / (before + 1e-4 * before[0] + 1e-8)))


def _variances(gram: np.ndarray, weights: np.ndarray) -> np.ndarray:
    centring = np.sqrt(weights)[:, None] * (np.eye(len(gram)) - weights)
    return np.linalg.eigvalsh(centring @ gram @ centring.T)[::-1][:_LEADING]
