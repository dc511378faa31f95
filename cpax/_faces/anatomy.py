"""The neutral face: a height field z(x, y) inside an outline, in centimetres.

The plane z = 0 passes in front of the ears. Functions of `x` and `y` work point by point.
"""

import numpy as np

CHIN_Y, MOUTH_Y, NOSE_Y, EYE_Y, TEMPLE_Y, CROWN_Y = -8.4, -3.8, -1.6, 3.0, 4.0, 12.6
EYE_X, EYE_HALF_WIDTH = 3.15, 1.45
MOUTH_HALF_WIDTH, MOUTH_HALF_GAP = 2.55, 0.07


def bell(t: np.ndarray, center: float | np.ndarray, radius: float | np.ndarray) -> np.ndarray:
    return np.exp(-(((t - center) / radius) ** 2))


def patch(x: np.ndarray, y: np.ndarray, cx: float, cy: float, rx: float, ry: float) -> np.ndarray:
    """A bell at (cx, cy) joined smoothly with its mirror image, of height about 1."""
    return (
        (bell(x, cx, rx) + bell(x, -cx, rx)) / (1 + np.exp(-4 * (cx / rx) ** 2)) * bell(y, cy, ry)
    )


def step(t: np.ndarray, width: float) -> np.ndarray:
    """A smooth rise from 0 to 1 as `t` passes zero."""
    return (1 + np.tanh(t / width)) / 2


def _arch(t: np.ndarray) -> np.ndarray:
    return np.maximum(1 - t**2, 0)


def _curve(t: np.ndarray, knots: list[tuple[float, float]], rounding: float) -> np.ndarray:
    """The polyline through `knots`, level beyond its ends, with its corners rounded off."""
    at, values = np.transpose(knots)
    bends = np.diff(np.diff(values) / np.diff(at), prepend=0, append=0)
    return values[0] + rounding * np.logaddexp(0, (t[..., None] - at) / rounding) @ bends


def half_width(y: np.ndarray) -> np.ndarray:
    """The x of the outline: an ellipse above the temples, and a squarer jaw below."""
    above = np.maximum(y - TEMPLE_Y, 0) / (CROWN_Y - TEMPLE_Y)
    below = np.maximum(TEMPLE_Y - y, 0) / (TEMPLE_Y - CHIN_Y)
    return 7.3 * np.sqrt(1 - above**2.2 - below**2.4)


def eye_lens(x: np.ndarray) -> np.ndarray:
    """1 at the middle of each eye, falling to 0 at its corners."""
    return _arch((np.abs(x) - EYE_X) / EYE_HALF_WIDTH)


def lids(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The y of the lower and of the upper lid's edge."""
    return EYE_Y - 0.42 * eye_lens(x), EYE_Y + 0.6 * eye_lens(x)


def brow(x: np.ndarray) -> np.ndarray:
    """The y of the eyebrows."""
    return EYE_Y + 1.1 + 0.95 * bell(np.abs(x), 3.3, 2.7)


def brow_span(x: np.ndarray) -> np.ndarray:
    """1 along the eyebrows, falling to 0 beyond their ends."""
    return step(np.abs(x) - 1.0, 0.5) * step(5.6 - np.abs(x), 0.5)


def nose_base(x: np.ndarray) -> np.ndarray:
    """The y at which the nose meets the upper lip."""
    return NOSE_Y + 0.7 - 0.8 * bell(x, 0, 1.9)


def mouth_lens(x: np.ndarray) -> np.ndarray:
    """1 at the middle of the mouth, falling to 0 at its corners."""
    return _arch(x / MOUTH_HALF_WIDTH)


def lips(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The y of the lower and of the upper lip's outer edge."""
    lens, cupids_bow = mouth_lens(x), 0.17 * bell(x, 0, 0.4)
    return MOUTH_Y - 1.05 * lens, MOUTH_Y + 0.92 * lens - cupids_bow


def _head(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    rim = _curve(y, [(-9.4, 8.4), (-6.6, 3.9), (-4.6, 1.6), (0, 0.3), (4, 0)], 0.5)
    front = _curve(y, [(-7, 9.2), (-3.5, 9.2), (0, 8.9), (3, 9.1), (5.5, 9.6), (9, 9.5)], 0.6)
    chin = np.sqrt(_arch(np.maximum(CHIN_Y + 1.5 - y, 0) / 1.5))
    crown = _arch(np.maximum(y - 5, 0) / (CROWN_Y - 5)) ** 0.42
    across = np.minimum(np.abs(x) / half_width(y), 1)
    section = (1 - across ** (2.15 + 0.5 * step(y + 1.5, 3))) ** 0.5
    relief = (
        0.55 * patch(x, y, 4.6, 0.5, 1.8, 1.9)  # cheekbones
        + 0.3 * patch(x, y, 3.2, -1.2, 1.4, 1.7)  # cheeks
        + 0.55 * patch(x, y, 0, -3.4, 2.3, 1.9)  # teeth
        + 0.4 * patch(x, y, 0, -6.9, 1.8, 1.0)  # chin
        - 0.15 * patch(x, y, 0, -5.5, 1.7, 0.5)  # the fold above the chin
    )
    return rim + ((front - rim) * chin * crown + relief) * section


def _nose(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    ridge = _curve(y, [(NOSE_Y, 0), (-0.95, 2.25), (-0.2, 2.45), (3.1, 0.3), (5, 0)], 0.2)
    width = _curve(y, [(-1.8, 0.6), (-0.4, 1.3), (2.6, 0.9), (4.5, 1.3)], 0.4)
    bridge = ridge * np.exp(-(np.abs(x / width) ** 2.3))
    wings = 1.15 * np.exp(-((((np.abs(x) - 1.05) / 0.8) ** 2 + ((y + 0.85) / 0.72) ** 2) ** 2))
    nostrils = 0.35 * patch(x, y, 0.8, NOSE_Y + 0.3, 0.4, 0.22)
    return np.cbrt(bridge**3 + wings**3) - nostrils


def _eyes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    lower, upper = lids(x)
    lens = np.sqrt(eye_lens(x))
    opening = step(y - lower, 0.06) * step(upper - y, 0.06) * lens
    return (
        -1.05 * patch(x, y, 2.7, EYE_Y + 0.1, 1.75, 1.35)  # sockets
        + 0.75 * patch(x, y, EYE_X, EYE_Y, 1.2, 0.95)  # eyeballs
        - 0.2 * opening
        - 0.14 * opening * step(0.45 - np.hypot(np.abs(x) - EYE_X, y - EYE_Y - 0.1), 0.12)  # irises
        - 0.09 * bell(y, upper + 0.38, 0.13) * lens  # the upper lids' creases
        + 0.17 * bell(y, brow(x), 0.42) * brow_span(x)
    )


def _mouth(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    lower, upper = lips(x)
    lens = mouth_lens(x)
    above = step(y - MOUTH_Y, MOUTH_HALF_GAP)
    height = np.where(y > MOUTH_Y, upper - MOUTH_Y, MOUTH_Y - lower) + 0.05
    outward = np.abs(y - MOUTH_Y) / height
    beyond = np.maximum(outward - 1, 0) * height
    lip = np.sqrt(_arch(1 - np.minimum(outward / 0.65, 1)))
    top = 0.42 * lip * np.exp(-beyond / 0.55)
    bottom = 0.42 * lip * bell(np.maximum(outward, 0.5), 0.5, 0.6)
    return (
        lens * (above * top + (1 - above) * bottom)
        - 0.2 * bell(y, MOUTH_Y, 0.11) * step(MOUTH_HALF_WIDTH - np.abs(x), 0.2)  # the parting
        - 0.15 * patch(x, y, MOUTH_HALF_WIDTH, MOUTH_Y, 0.5, 0.55)  # corners
        - 0.08 * patch(x, y, 0, MOUTH_Y + 1.25, 0.35, 0.55)  # philtrum
    )


def depth(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The z of the neutral face."""
    return _head(x, y) + _nose(x, y) + _eyes(x, y) + _mouth(x, y)


def landmarks() -> tuple[np.ndarray, np.ndarray]:
    """The x and the y of the 68 landmarks in iBUG order, each `(68,)`."""
    side = np.array([2.8, 0.7, -1.3, -3.2, -4.9, -6.2, -7.2, -7.9])
    reach = half_width(side) * np.array([0.985, 0.98, 0.975, 0.965, 0.95, 0.91, 0.84, 0.66])
    jaw = np.r_[-reach, 0, reach[::-1]], np.r_[side, CHIN_Y + 0.27, side[::-1]]

    x = np.linspace(1.2, 5.5, 5)
    x = np.r_[-x[::-1], x]
    brows = x, brow(x)

    bridge = np.zeros(4), np.linspace(EYE_Y + 0.1, -0.55, 4)
    x = np.linspace(-1.4, 1.4, 5)
    nostrils = x, nose_base(x)

    # Eyes and lips run clockwise from the corner at -x: along the top, and back below.
    x = EYE_HALF_WIDTH * np.array([-1, -0.36, 0.36, 1, 0.36, -0.36])
    x = np.r_[x - EYE_X, x + EYE_X]
    eyes = x, np.where(np.arange(12) % 6 > 3, *lids(x))

    x = MOUTH_HALF_WIDTH * np.array(
        [-1, -0.62, -0.24, 0, 0.24, 0.62, 1, 0.66, 0.32, 0, -0.32, -0.66]
    )
    outer_lips = x, np.where(np.arange(12) > 6, *lips(x))
    x = MOUTH_HALF_WIDTH * np.array([-0.86, -0.3, 0, 0.3, 0.86, 0.3, 0, -0.3])
    inner_lips = x, MOUTH_Y + MOUTH_HALF_GAP * np.array([0, 1, 1, 1, 0, -1, -1, -1])

    x, y = np.hstack([jaw, brows, bridge, nostrils, eyes, outer_lips, inner_lips])
    return x, y
