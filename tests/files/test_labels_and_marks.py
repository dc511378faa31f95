"""What a table says besides its coordinates: labels, missing points, confidences and y's way."""

import json

import numpy as np
import pytest
from file_samples import obj, refusal, rows, write
from numpy.testing import assert_array_equal

import cpax
from cpax._files import load_shapes, pack_shapes, save_shapes

POINTS = np.random.default_rng(0).integers(1, 999, (12, 2)) / 4
IN_ORDER, AS_TEXT = list(range(12)), sorted(range(12), key=lambda i: str(i + 1))


def labelled(label, order=IN_ORDER, header="name,x,y\n"):
    return header + rows([[label.format(i + 1), *POINTS[i]] for i in order], "", ",")


@pytest.mark.parametrize(
    ("label", "header"),
    [
        ("p{}", "name,x,y\n"),
        ("p{}", ""),
        ("p{}", "Feature,x,y\n"),
        ("{}", "id,x,y\n"),
        ("{}", ",x,y\n"),
    ],
)
@pytest.mark.parametrize("odd", range(3))
def test_rows_are_matched_by_label(tmp_path, label, header, odd):
    for index in range(3):
        write(
            tmp_path / f"{index}.csv",
            labelled(label, AS_TEXT if index == odd else IN_ORDER, header),
        )
    shapes = load_shapes(tmp_path)
    assert_array_equal(shapes.points, [POINTS] * 3)
    assert shapes.labels == [label.format(i + 1) for i in IN_ORDER]
    assert load_shapes(tmp_path, landmarks=[9, 0]).labels == [label.format(10), label.format(1)]


def test_a_lone_file_keeps_its_order_unless_a_program_sorted_it_as_text(tmp_path):
    for order, expected in ((IN_ORDER[::-1], POINTS[::-1]), (AS_TEXT, POINTS)):
        assert_array_equal(
            load_shapes(write(tmp_path / "a.csv", labelled("p{}", order))).points, [expected]
        )


@pytest.mark.parametrize("labels", [("skull7-{}", "skull10-{:02}"), ("a_n{}x", "b2_n{}x")])
def test_each_specimen_may_have_a_prefix_of_its_own(tmp_path, labels):
    write(tmp_path / "a.csv", labelled(labels[0]))
    write(tmp_path / "b.csv", labelled(labels[1], IN_ORDER[::-1]))
    assert_array_equal(load_shapes(tmp_path).points, [POINTS] * 2)


@pytest.mark.parametrize("misspelled_files", [(0,), (1,), (0, 2), (1, 2)])
def test_numbers_match_points_despite_a_misspelled_prefix(tmp_path, misspelled_files):
    for index, order in enumerate((IN_ORDER, IN_ORDER[::-1], AS_TEXT)):
        labels = [f"USNM17{index}_LM1-{point + 1}" for point in range(12)]
        if index in misspelled_files:
            labels[index + 7 :] = [label.replace("USNM", "UNSM") for label in labels[index + 7 :]]
        points = [{"label": labels[i], "position": [*POINTS[i], 0]} for i in order]
        write(tmp_path / f"{index}.mrk.json", json.dumps({"markups": [{"controlPoints": points}]}))
    assert_array_equal(load_shapes(tmp_path).points[..., :2], [POINTS] * 3)


def test_numbers_do_not_match_points_if_both_files_have_several_prefixes(tmp_path):
    for name, prefixes in (("a", ("upper", "lower")), ("b", ("lower", "upper"))):
        body = [[f"{prefixes[i // 6]}{i}", *POINTS[i]] for i in IN_ORDER]
        write(tmp_path / f"{name}.csv", "name,x,y\n" + rows(body, "", ","))
    assert "b.csv: lacks the point 'upper0'" in refusal(tmp_path)


def test_labels_that_differ_are_refused(tmp_path):
    write(tmp_path / "a.csv", labelled("p{}"))
    write(tmp_path / "b.csv", labelled("p{}").replace("p5,", "p13,"))
    assert "b.csv: lacks the point 'p5' of a.csv, and has 'p13' instead" in refusal(tmp_path)
    for slip in ("p4,", ","):
        write(tmp_path / "b.csv", labelled("p{}").replace("p5,", slip))
        assert "b.csv: lacks the point 'p5'" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("column", "present", "absent"),
    [
        ("visibility", 2, 0),
        ("Visible", "TRUE", "FALSE"),
        ("is_missing", 0, 1),
        ("status", "defined", "missing"),
        ("State", "ok", "Not placed"),
        ("likelihood", 1, 0),
        ("confidence", 1, -1),
    ],
)
def test_a_column_may_mark_a_point_as_missing(tmp_path, column, present, absent):
    cells = [[0, 0, absent] if i == 3 else [*POINTS[i], present] for i in IN_ORDER]
    path = write(tmp_path / "a.csv", f"x,y,{column}\n" + rows(cells, "", ","))
    assert "line 5: a value is missing at point 3" in refusal(path)
    shapes, is_there = load_shapes(path, allow_missing=True), np.arange(12) != 3
    assert_array_equal(shapes.points, [np.where(is_there[:, None], POINTS, np.nan)])
    assert_array_equal(shapes.point_weights, [is_there])
    assert_array_equal(load_shapes(path, landmarks="0-2").points, [POINTS[:3]])


def test_confidences_follow_their_points_and_multiply_other_weights(tmp_path):
    scores, weights = np.linspace(0.01, 1, 12), np.arange(12.0)
    for name, order in (("a", IN_ORDER), ("b", AS_TEXT)):
        cells = [[f"p{i}", *POINTS[i], scores[i]] for i in order]
        write(tmp_path / f"{name}.csv", "name,x,y,likelihood\n" + rows(cells, "", ","))
    write(tmp_path / "c.csv", rows(POINTS))
    found = load_shapes(tmp_path, point_weights=weights).point_weights
    assert_array_equal(found, [scores * weights, scores * weights, weights])
    with pytest.raises(ValueError, match="point 0 of shape 0 has next to no confidence"):
        pack_shapes(tmp_path, tmp_path / "a.npy")


def test_a_visibility_that_is_never_set_says_nothing(tmp_path):
    path = write(
        tmp_path / "a.csv", "x,y,visibility\n" + rows([[*p, 0.0] for p in POINTS], "", ",")
    )
    assert load_shapes(path).point_weights is None


def test_the_mark_of_a_hidden_point_in_pts(tmp_path):
    path = write(tmp_path / "a.pts", "n_points: 3\n{\n-1.000 -1.000\n-1 5\n-3 -4\n}")
    shapes = load_shapes(path, allow_missing=True)
    assert_array_equal(shapes.points, [[[np.nan] * 2, [-2, -4], [-4, 5]]])
    save_shapes(path, [[-2, 2]])
    assert load_shapes(path).points.tolist() == [[[-2, 2]]]


@pytest.mark.parametrize("name", ["a.csv", "a.npy", "a.pts", "a.obj"])
@pytest.mark.parametrize("dim", [2, 3])
def test_y_down_applies_unless_the_format_says(tmp_path, name, dim):
    points, path = (
        np.c_[POINTS, np.arange(12) / 7][:, : 3 if "obj" in name else dim],
        tmp_path / name,
    )
    write(path, obj(points)) if "obj" in name else save_shapes(path, points)
    expected = points * ([1, 1] if (name, dim) == ("a.pts", 2) else [1, -1, 1][: points.shape[1]])
    assert_array_equal(load_shapes(path, y_down=True).points, [expected])
    assert_array_equal(pack_shapes(path, tmp_path / "b.npy", y_down=True).points, [expected])


@pytest.mark.parametrize("table", ["a.csv", "c.csv"])
def test_pixels_in_a_table_beside_a_pts_file(tmp_path, table):
    upright = 20 * np.float64(cpax.synthetic_faces(2).points[..., :2]) + [300, -300]
    save_shapes(tmp_path / "b.pts", upright[0])
    for signs, y_down in (([1, -1], True), ([1, 1], False)):
        save_shapes(tmp_path / table, upright[1] * signs)
        assert (load_shapes(tmp_path, y_down=y_down).points[..., 1] < 0).all()
        assert f"{table} is upside down beside b.pts" in refusal(tmp_path, y_down=not y_down)
