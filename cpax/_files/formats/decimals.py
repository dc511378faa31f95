"""Plain decimal numbers from bytes, exactly, and several times faster than `numpy.loadtxt`.

Eight characters are read as one 64-bit word, so that each step is one array operation on all cells.
"""

import numpy as np

# So many bytes must come before the first cell, since words are read backwards from a cell's end.
MARGIN = 24
_MOST_CHARS = 19  # Any more could overflow 64 bits.
_POWERS = 10 ** np.arange(_MOST_CHARS + 1, dtype=np.uint64)
_LAST_BYTES = np.array([2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64)
_HAS_LONG_FLOATS = np.finfo(np.longdouble).nmant == 63


def _each_byte(value: int) -> np.uint64:
    return np.uint64(value * 0x0101010101010101)


def parse_decimals(
    chars: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The number in each cell or NaN for an empty one, and which cells hold something else."""
    first = chars.take(starts)
    if (is_space := first == ord(" ")).any():
        starts = np.minimum(starts + is_space, ends)
        first = chars.take(starts)
    is_negative = first == ord("-")
    lengths = ends - starts - is_negative
    words = np.ndarray(len(chars) - 7, "<u8", chars, strides=(1,))

    # All the digits as one whole number, in which the decimal point counts as a 0.
    digits, points, decimals, is_odd = _eight(words[ends - 8], lengths)
    for done in range(8, min(lengths.max(), _MOST_CHARS), 8):
        more, point, after, odd = _eight(words[ends - done - 8], lengths - done)
        digits += more * _POWERS[done]
        decimals += after + point * np.uint8(done)
        points, is_odd = points + point, is_odd | odd
    is_empty = starts == ends
    is_odd |= ((points > 1) | (lengths > _MOST_CHARS) | (lengths == points)) & ~is_empty

    scales = _POWERS.take(decimals, mode="clip")
    digits -= digits // (scales * np.uint64(10)) * scales * (points * np.uint8(9))
    # Under 2⁵³ both sides are exact, so their quotient is rounded correctly.
    values, is_long = digits.view(np.int64) / scales.view(np.int64), digits >= 2**53
    if is_long.any():
        values, is_doubtful = _long_quotients(digits, scales)
        is_odd |= is_long & is_doubtful
    np.negative(values, out=values, where=is_negative)
    values[is_empty] = np.nan
    return values, is_odd


def _eight(words: np.ndarray, lengths: np.ndarray) -> tuple[np.ndarray, ...]:
    """Of a word's last characters: the value, the points, the digits after one, and any others."""
    words ^= _each_byte(ord("0"))
    words &= _LAST_BYTES.take(lengths, mode="clip")
    others = (((words + _each_byte(0x76)) | words) >> 7) & _each_byte(1)  # 1 in each byte over 9
    words ^= others * (ord(".") ^ ord("0"))
    is_odd = (words & (others * 0xFF)) != 0
    after = np.bitwise_count(-others) >> 3
    points = np.bitwise_count(others)
    # Pairs of digits, then fours, then all eight.
    words = (words * (10 * 2**8 + 1) >> 8) & 0x00FF00FF00FF00FF
    words = (words * (100 * 2**16 + 1) >> 16) & 0x0000FFFF0000FFFF
    return words * (10_000 * 2**32 + 1) >> 32, points, after - points, is_odd


def _long_quotients(digits: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By way of x86's 64-bit mantissa, which rounds wrongly only halfway between two doubles."""
    if not _HAS_LONG_FLOATS:
        return digits / scales, np.ones(len(digits), bool)
    quotients = digits.astype(np.longdouble) / scales.astype(np.longdouble)
    lowest_bits = quotients.view(np.uint16)[:: quotients.itemsize // 2] & 0x7FF
    values = np.where(digits < 2**53, digits / scales, quotients.astype(np.float64))
    return values, lowest_bits == 0x400
