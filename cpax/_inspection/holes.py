"""Filling in incomplete shapes from one whole shape, so that they can be judged like the others."""

import numpy as np

from .consensus import Consensus, lengths, median, normalized, turned_onto


def compute_consensus(
    sample: np.ndarray, confidences: np.ndarray, shares: np.ndarray, template: np.ndarray | None
) -> tuple[Consensus, np.ndarray]:
    """The consensus of incomplete shapes, and the shapes with their missing points imputed.

    `template` is the initial consensus. Without one, the shapes must be connected.
    """
    points = pieced_together(sample, confidences) if template is None else template
    for _ in range(2):  # The initial consensus may have come from faulty shapes.
        imputed = filled(sample, confidences, points)
        points = (consensus := Consensus.of(imputed, shares, confidences > 0)).points
    return consensus, imputed


def filled(shapes: np.ndarray, trust: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """Each point as far as it is trusted, and for the rest that of `whole` as it fits the shape.

    The fit passes over wild points and follows a mirrored shape, so that both faults still show.
    """
    wholes, trust = np.broadcast_to(whole, shapes.shape), trust[..., None]
    mirror = np.array([-1, 1, 1])[: shapes.shape[-1]]
    (own, gap), (mirrored, mirrored_gap) = (
        _fitted(side, shapes, trust[..., 0]) for side in (wholes, wholes * mirror)
    )
    fitted = np.where((mirrored_gap < gap / 2)[:, None, None], mirrored, own)
    return trust * shapes + (1 - trust) * fitted


def pieced_together(shapes: np.ndarray, trust: np.ndarray) -> np.ndarray:
    """One whole shape, grown from the fullest of some that link up."""
    has = trust > 0
    fullest = has.sum(axis=1).argmax()
    whole, is_placed = shapes[fullest].copy(), has[fullest].copy()
    for _ in range(len(shapes)):
        overlaps = (has & is_placed).sum(axis=1) * (has & ~is_placed).any(axis=1)
        if not overlaps.any():
            break
        row = overlaps.argmax()
        moved = _fitted(shapes[row, None], whole[None], trust[row, None] * is_placed)[0][0]
        is_new = has[row] & ~is_placed
        whole[is_new], is_placed = moved[is_new], is_placed | is_new
    return whole


def _fitted(sources: np.ndarray, targets: np.ndarray, trust: np.ndarray) -> tuple[np.ndarray, ...]:
    """The sources, moved by a similarity that fits most trusted points, and their median gaps."""
    weights = trust
    for _ in range(3):
        shares = weights / weights.sum(axis=1, keepdims=True)
        part, size = normalized(targets, shares)
        moved = turned_onto(normalized(sources, shares)[0], part, shares)
        moved = moved * size[:, None, None] + shares[:, None] @ targets
        gaps = lengths(moved - targets)
        usual = median(gaps.T, trust.T > 0)
        weights = trust * (gaps <= 3 * usual[:, None] + 1e-9 * size[:, None])
    return moved, usual
