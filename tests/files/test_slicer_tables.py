"""The control point tables that 3D Slicer exports as CSV and TSV."""

import numpy as np
import pytest
from file_samples import refusal, rows, write
from numpy.testing import assert_array_equal

from cpax._files import load_shapes

LPS = np.random.default_rng(0).integers(-999, 999, (4, 3)) / 8
POINTS = {"lps": LPS, "ras": LPS * [-1, -1, 1]}
LABELS = ["F-1", "F-2", "F-3", "F-4"]


def format_table(system, separator=",", defined=(1, 1, 1, 1), descriptions=("",) * 4):
    """The second point is hidden in the display."""
    header = ["label", *system, "defined", "selected", "visible", "locked", "description"]
    body = [
        [LABELS[i], *POINTS[system][i], defined[i], 1, int(i != 1), 0, descriptions[i]]
        for i in range(4)
    ]
    return rows([header, *body], "", separator)


@pytest.mark.parametrize("system", POINTS)
@pytest.mark.parametrize("separator", [",", "\t"])
@pytest.mark.parametrize("descriptions", [("",) * 4, ("tip", "", "", ""), ("a 1", "b", "c", "d")])
def test_table_loads_as_lps(tmp_path, system, separator, descriptions):
    path = write(tmp_path / "a.csv", format_table(system, separator, descriptions=descriptions))
    for options in ({}, {"dims": 3, "y_down": True, "allow_missing": True}):
        actual = load_shapes(path, **options)
        assert_array_equal(actual.points, [LPS])
        assert (actual.labels, actual.point_weights) == (LABELS, None)


@pytest.mark.parametrize("header", ["label,r,a,s", "Name,R (mm),A (mm),S (mm)"])
def test_four_ras_columns_are_converted(tmp_path, header):
    body = [[label, *point] for label, point in zip(LABELS, POINTS["ras"], strict=True)]
    path = write(tmp_path / "a.csv", f"{header}\n" + rows(body, "", ","))
    assert_array_equal(load_shapes(path).points, [LPS])


def test_undefined_point_is_missing(tmp_path):
    path = write(tmp_path / "a.csv", format_table("ras", defined=(1, 1, 0, 1)))
    assert "line 4: a value is missing at point 2 (F-3)" in refusal(path)
    expected = LPS.copy()
    expected[2] = np.nan
    assert_array_equal(load_shapes(path, allow_missing=True).points, [expected])


def test_xyz_columns_take_precedence(tmp_path):
    path = write(tmp_path / "a.csv", "x,y,z,r,a,s\n" + rows(np.c_[LPS, 2 * LPS], "", ","))
    assert_array_equal(load_shapes(path).points, [LPS])
