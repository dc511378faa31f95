import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from cpax._files import load_shapes

# Gaps at the start, in the middle, and in all of the rows that a table's layout is read from.
POINTS = np.random.default_rng(0).integers(1, 999, (40, 2)) / 4
POINTS[[0, 7, *range(20, 40)]] = np.nan


def table(row, gap, header=""):
    cells = [[gap if np.isnan(value) else value for value in point] for point in POINTS]
    return header + "".join(row.format(*point, i=i) + "\n" for i, point in enumerate(cells))


def ljson(gap):
    points = [gap if np.isnan(x) else [-y, x] for x, y in POINTS.tolist()]
    return json.dumps({"landmarks": {"points": points}})


FILES = {
    "nan.csv": table("{},{}", "NaN"),
    "empty.csv": table("{},{}", "") + "\n\n",
    "header.csv": table("{},{}", "", "A title,\n,\nx,y\n"),
    "pandas.csv": table("{i},{},{}", "", ",x,y\n"),
    "labels.csv": table("p{i};{};{}", "", "name;x;y\n").replace(".", ","),
    "blank rows.csv": table("p{i},{},{}", "", "name,x,y\n") + ",,\n,,\n",
    "tabs.tsv": table("{}\t{}", ""),
    "r.txt": table("{} {}", "NA", "x y\n"),
    "pairs.ljson": ljson([None, None]),
    "nulls.ljson": ljson(None),
    "a.pts": "n_points: 40\n{\n" + "".join(f"{x + 1} {1 - y}\n" for x, y in POINTS) + "}",
}


@pytest.mark.parametrize("name", FILES)
def test_missing_points_keep_their_places(tmp_path, name):
    (tmp_path / name).write_text(FILES[name])
    assert_array_equal(load_shapes(tmp_path / name, allow_missing=True).points, [POINTS])


def test_arrays_may_hold_nan_but_not_infinity(tmp_path):
    np.savez(tmp_path / "a.npz", POINTS)
    assert_array_equal(load_shapes(tmp_path / "a.npz", allow_missing=True).points, [POINTS])
    np.savez(tmp_path / "a.npz", np.where(POINTS[3] == POINTS, np.inf, POINTS))
    with pytest.raises(ValueError, match="point 3"):
        load_shapes(tmp_path / "a.npz", allow_missing=True)


@pytest.mark.parametrize("cell", ["inf", "3mm"])
def test_a_spoiled_number_is_not_a_missing_one(tmp_path, cell):
    (tmp_path / "a.csv").write_text(f"x,y\n1.5,2\n3,{cell}\n5,6.5\n")
    with pytest.raises(ValueError, match="line 3"):
        load_shapes(tmp_path / "a.csv", allow_missing=True)
