"""The fast parser of wide tables gives what `float` gives, to the last bit, or declines."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cpax._files.formats.decimals import MARGIN, parse_decimals


def parsed(cells):
    lengths = np.array([len(cell.encode()) for cell in cells])
    ends = MARGIN + np.cumsum(lengths + 1) - 1
    chars = np.frombuffer(("0" * MARGIN + ",".join(cells) + "\n").encode(), np.uint8)
    return parse_decimals(chars, ends - lengths, ends)


@pytest.mark.parametrize("pattern", ["{:.0f}", "{:.3f}", " {:.6f}", "{:.11f}", "{!r}"])
def test_numbers_are_exact(pattern):
    rng = np.random.default_rng(0)
    numbers = rng.choice([-1, 1], 50_000) * 10 ** rng.uniform(0, 4, 50_000)
    cells = list(map(pattern.format, numbers.tolist()))
    values, is_odd = parsed(cells)
    assert is_odd.mean() < (0.001 if np.finfo(np.longdouble).nmant == 63 or "f" in pattern else 1)
    assert_array_equal(values[~is_odd], np.array(cells, float)[~is_odd])


def test_anything_else_is_declined():
    rng, letters = np.random.default_rng(0), list("0123456789" * 6 + "...--+e /:_é")
    cells = ["".join(rng.choice(letters, size)) for size in rng.integers(0, 26, 20_000)]
    for cell, value, is_odd in zip(cells, *parsed(cells), strict=True):
        if not is_odd:
            assert re.fullmatch(r" ?(-?(\d+\.?\d*|\.\d+))?", cell)
            assert_array_equal(value, float(cell.strip() or "nan"))
