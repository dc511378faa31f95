"""How faces differ: displacement fields over the neutral face, in centimetres.

Each function takes neutral points as `x`, `y` and `z`, each `(ℓ,)`, and returns `(modes, ℓ, 3)`.
"""

import numpy as np

from . import anatomy
from .anatomy import EYE_X, EYE_Y, MOUTH_HALF_GAP, MOUTH_Y, bell, patch, step

# A patch (cx, cy, rx, ry), and one standard deviation of its motion outwards, up and forwards.
# Each motion that is not zero is a mode of its own.
_FEATURES = {
    "forehead": ((0, 9, 7, 4), (0.25, 0.35, 0.35)),
    "brows": ((3.2, 5.2, 2.8, 1.4), (0.1, 0.18, 0.16)),
    "brow tails": ((5.4, 4.8, 1.6, 1.3), (0, 0.13, 0)),
    "eyes": ((EYE_X, EYE_Y, 2.6, 2.2), (0.16, 0.14, 0.16)),
    "outer eye corners": ((4.7, EYE_Y, 1.3, 1.2), (0.07, 0.09, 0)),
    "bridge": ((0, 2.2, 1.1, 1.8), (0, 0, 0.18)),
    "nose": ((0, -0.8, 2.0, 2.0), (0, 0.2, 0.18)),
    "nose tip": ((0, -0.6, 1.0, 1.1), (0, 0.1, 0.13)),
    "nose wings": ((1.4, -1.0, 1.0, 1.1), (0.15, 0.07, 0)),
    "cheekbones": ((5.2, 0.5, 2.2, 2.2), (0.18, 0, 0.2)),
    "cheeks": ((4.6, -3.0, 2.0, 2.4), (0.2, 0, 0.22)),
    "mouth": ((0, MOUTH_Y, 3.4, 2.0), (0, 0.17, 0.2)),
    "mouth corners": ((2.6, MOUTH_Y, 1.5, 1.5), (0.17, 0.08, 0)),
    "jaw": ((6, -5, 3, 3), (0.32, 0.25, 0)),
    "chin": ((0, -8, 3.6, 2.6), (0.2, 0.25, 0.3)),
}


def _field(
    x: np.ndarray | float = 0, y: np.ndarray | float = 0, z: np.ndarray | float = 0
) -> np.ndarray:
    return np.stack(np.broadcast_arrays(x, y, z), axis=-1, dtype=np.float32)


def _move(weight: np.ndarray, x: np.ndarray, out: float, up: float, forward: float) -> np.ndarray:
    return _field(out * weight * np.tanh(x / 1.2), up * weight, forward * weight)


def identities(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """One standard deviation of each way in which people differ."""
    eye, mouth = patch(x, y, EYE_X, EYE_Y, 2.0, 1.2), patch(x, y, 0, MOUTH_Y, 2.8, 1.4)
    lip = (y - MOUTH_Y) * mouth
    proportions = [
        0.035 * _field(x, y, z - 6),  # size
        _field(x=0.035 * x),  # width
        _field(y=0.032 * y),  # length
        _field(z=0.04 * (z - 6)),  # depth
        _field(z=0.005 * (y**2 - 25)),  # a dished or a convex profile
        _field(y=0.1 * (y - EYE_Y) * eye),  # eye height
        _field(y=0.16 * np.maximum(lip, 0), z=0.16 * np.maximum(lip, 0)),  # upper lip
        _field(y=0.16 * np.minimum(lip, 0), z=-0.16 * np.minimum(lip, 0)),  # lower lip
    ]
    features = [
        _move(patch(x, y, *where), x, *motion)
        for where, deviations in _FEATURES.values()
        for motion in np.diag(deviations)
        if motion.any()
    ]
    asymmetries = [
        field
        for k in range(1, 5)
        for wave in [0.08 / k * np.cos(k * np.pi * (y - anatomy.CHIN_Y) / 14)]
        for field in (_field(x=wave), _field(y=wave * x / 5), _field(z=wave * x / 5))
    ]
    return np.stack(proportions + features + asymmetries)


def expressions(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Each expression at its strongest."""
    corners, lips = patch(x, y, 2.8, MOUTH_Y, 1.8, 1.7), patch(x, y, 0, MOUTH_Y, 2.8, 1.5)
    brows = bell(y, anatomy.brow(x) + 0.4, 1.3) * step(6.2 - np.abs(x), 1.0)
    smile = _move(corners, x, 0.6, 0.7, -0.45) + _move(
        patch(x, y, 4, -0.6, 2, 1.8), x, 0.1, 0.25, 0.3
    )
    return np.stack(
        [
            _open_jaw(x, y, z),
            smile,
            _move(corners, x, 0.1, 0.2, -0.1) * np.tanh(x)[:, None],  # smirk
            _move(corners, x, 0.05, -0.35, 0),  # sad
            _field(x=-0.25 * x * lips, z=0.55 * lips),  # pucker
            _move(patch(x, y, 1.2, -2, 1.6, 1.4), x, 0.05, 0.25, 0),  # sneer
            _move(brows, x, 0, 0.7, 0.05),  # raised brows
            _move(brows * bell(x, 0, 3.2), x, -0.3, -0.4, 0.1),  # frown
            _blink(x, y),
        ]
    )


def _open_jaw(x: np.ndarray, y: np.ndarray, z: np.ndarray) -> np.ndarray:
    """A small turn about the x axis, which parts the lips and stretches the cheeks."""
    lens = anatomy.mouth_lens(x)
    gap = np.clip((MOUTH_Y - y) / MOUTH_HALF_GAP, -1, 1)
    turn = 0.17 * (lens * (1 + gap) / 2 + (1 - lens) * step(MOUTH_Y - y, 1.8))
    return _field(y=-turn * z, z=turn * y - 1.5 * lens * (1 - gap**2))


def _blink(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    lower, upper = anatomy.lids(x)
    drop = 0.7 * (np.clip(y, lower, upper) - lower) * bell(np.maximum(y, upper), upper, 0.8)
    return _field(y=-drop, z=0.1 * drop)
