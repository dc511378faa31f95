"""Which axis of an array counts the shapes (n), the points (p) and the dimensions (d)."""

import math
import re
from collections.abc import Callable

import numpy as np

from ..._base.wording import option

# Of real shapes, an affine map of one leaves at most this share of the others unexplained.
_ALIKE = 0.15


def checked_layout(layout: object) -> str | None:
    """Three letters, from those or from words such as "points,dims,shapes"."""
    if layout is None:
        return None
    text = " ".join(map(str, layout)) if isinstance(layout, tuple | list) else str(layout)
    parts = re.findall(r"[a-z]+", text.lower())
    letters = (parts[0] if len(parts) == 1 else "".join(p[0] for p in parts)).replace("s", "n")
    if sorted(letters) != ["d", "n", "p"]:
        raise ValueError(
            f"{option('layout')} is {layout!r}; give the order of n for shapes, p for points and d "
            "for dimensions, such as npd, or pdn for an array from R"
        )
    return letters


def choose_layout(
    shape: tuple[int, ...], given: str | None, sample: Callable[[], np.ndarray]
) -> str:
    """The layout of an array. `sample` gives some of it, with all of its middle axis."""
    if given is not None:
        layout = given if len(shape) == 3 else given.replace("n", "")
        if shape[layout.index("d")] not in (2, 3):
            raise ValueError(f"its shape {shape} does not fit {option('layout', given)}")
        return layout
    usual = "pd" if shape[-1] in (2, 3) else "dp"
    if len(shape) == 2:
        return usual
    if shape[1] not in (2, 3) or shape[0] <= 2:
        return f"n{usual}"
    # This may also be R's order. Read rightly, the shapes resemble one another.
    values = np.asarray(sample(), np.float64)
    (misfit, share), (r_misfit, r_share) = _misfit(values), _misfit(values.T)
    if usual == "pd":  # Triangles are always alike, so only R's reading can be tested.
        if not r_share < _ALIKE / 3:
            return "npd"
    elif _wins(misfit, share, r_misfit, r_share):
        return "ndp"
    elif _wins(r_misfit, r_share, misfit, share):
        return "pdn"
    points = shape[1] if usual == "pd" else shape[2]
    raise ValueError(
        f"its shape {shape} may be {shape[0]} shapes of {points} points, or in R's order "
        f"{shape[2]} of {shape[0]}; say which with {option('layout', f'n{usual}')} or "
        f"{option('layout', 'pdn')}"
    )


def _misfit(shapes: np.ndarray) -> tuple[float, float]:
    """What affine images of one shape leave of `(n, d, p)`: for each number, and as a share.

    Both are NaN where there are too few shapes or points to leave anything.
    """
    count, dim, points = shapes.shape
    freedom = (count - 1) * dim * (points - 1 - dim)
    rows = shapes.reshape(-1, points)
    is_known = np.isfinite(rows)
    if freedom <= 0:
        return math.nan, math.nan
    guess = (np.sum(rows, 1, where=is_known) / np.maximum(is_known.sum(1), 1))[:, None]
    for _ in range(1 if is_known.all() else 10):  # Each round fills in the gaps better.
        rows = np.where(is_known, rows, guess)
        centres = rows.mean(axis=1, keepdims=True)
        left, values, right = np.linalg.svd(rows - centres, full_matrices=False)
        guess, squares = centres + left[:, :dim] * values[:dim] @ right[:dim], values**2
    if not squares.sum():
        return math.inf, 1.0
    return squares[dim:].sum() / freedom, squares[dim:].sum() / squares.sum()


def _wins(misfit: float, share: float, other_misfit: float, other_share: float) -> bool:
    return share < _ALIKE and (
        not other_share < max(_ALIKE, 3 * share) or 2 * misfit < other_misfit
    )
