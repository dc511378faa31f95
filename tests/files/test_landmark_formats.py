"""The files of landmarking and tracking tools, most of which hold many shapes."""

import json

import numpy as np
import pytest
from file_samples import refusal, rows, write
from numpy.testing import assert_allclose, assert_array_equal

from cpax._files import load_shapes, pack_shapes
from cpax._files.formats import rows as wide_rows

SHAPES = np.random.default_rng(0).integers(-999, 999, (5, 4, 3)) / 8 + 0.0625
FLAT, UP = SHAPES[..., :2], np.array([1, -1])
NAMES, PARTS = ["ann", "bo 2", "#3", "d", "é"], ["nose", "left_ear", "right_ear", "tail"]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(wide_rows, "_BATCH_BYTES", 150)


def wide(pattern, shapes=SHAPES, labels=range(1, 5), separator=",", first=None):
    header = [
        pattern.format(a=a, A=a.upper(), p=p) for p in labels for a in "xyz"[: shapes.shape[2]]
    ]
    body = shapes.reshape(len(shapes), -1).tolist()
    if first is not None:
        header, body = [first, *header], [[n, *row] for n, row in zip(NAMES, body, strict=True)]
    return rows([header, *body], "", separator)


@pytest.mark.parametrize("shapes", [SHAPES, FLAT], ids=["3D", "2D"])
@pytest.mark.parametrize("separator", [",", ";", "\t", ", "])
@pytest.mark.parametrize(
    ("pattern", "labels"),
    [
        ("{a}{p}", "1234"),
        ("{A}_{p} (mm)", "0123"),
        ("{p}.{A}", "1234"),
        ("{p}_{a}", PARTS),
        ("{p}{A}", PARTS),
        ("{a}_{p}", PARTS),
        ("{A}{p}", PARTS),
        ("{a}{p}", PARTS),
        ("{p}{a}", PARTS),
    ],
)
def test_a_shape_on_each_row(tmp_path, pattern, labels, separator, shapes):
    for first, names in (("Id", NAMES), ("", NAMES), (None, [f"a.csv[{i}]" for i in range(5)])):
        found = load_shapes(
            write(tmp_path / "a.csv", wide(pattern, shapes, labels, separator, first))
        )
        assert_array_equal(found.points, shapes)
        assert (found.names, found.labels, found.point_weights) == (names, list(labels), None)


@pytest.mark.parametrize(("pattern", "other"), [("{A}{p}", "Year"), ("{p}{a}", "sex")])
@pytest.mark.parametrize("shapes", [SHAPES, FLAT], ids=["3D", "2D"])
def test_words_that_resemble_joined_axis_names_are_ignored(tmp_path, pattern, other, shapes):
    header, *body = wide(pattern, shapes, PARTS, first="ID").splitlines()
    path = write(tmp_path / "a.csv", f"{header},{other}\n" + "".join(f"{r},1\n" for r in body))
    actual = load_shapes(path, dims=shapes.shape[2])
    assert_array_equal(actual.points, shapes)
    assert (actual.names, actual.labels) == (NAMES, PARTS)


def test_joined_axis_names_do_not_override_named_axes(tmp_path):
    header = "pos_x,pos_y,pos_z,xmin,ymin,xmax,ymax,xerr,yerr\n"
    path = write(tmp_path / "a.csv", header + rows(np.tile(SHAPES[0], 3), "", ","))
    assert_array_equal(load_shapes(path).points, SHAPES[:1])


def test_error_advises_dims_only_if_it_applies(tmp_path):
    path = write(tmp_path / "a.csv", wide("{p}.{a}{a}.c", labels=PARTS))
    for options in ({}, {"dims": 3}):
        assert refusal(path, **options).endswith("x1, y1, x2, ... or nose_x, nose_y, ...")


PLAIN = wide("{a}{p}")
SAVED = {
    "title, BOM and CRLF": "\ufeffStudy 4\r\n\r\n" + PLAIN.replace("\n", "\r\n") + ",,,\r\n",
    "units": PLAIN.replace("\n", "\n" + ",".join(["mm"] * 12) + "\n", 1),
    "decimal commas": PLAIN.replace(",", ";").replace(".", ","),
    "spaces": "# " + PLAIN.replace(",", "  "),
    "spaces and decimal commas": PLAIN.replace(",", " ").replace(".", ","),
    "quoted": rows([[f'"{cell}"' for cell in row.split(",")] for row in PLAIN.split()], "", ","),
    "trailing separators": PLAIN.replace("\n", ",\n"),
    "other columns": rows([f"{row},sex,stage_x".split(",") for row in PLAIN.split()], "", ","),
    "R's row names": wide("{a}{p}", separator="\t", first="").removeprefix("\t"),
    "R's row numbers": rows(
        [[f'"{i}"' * bool(i), *row.split(",")] for i, row in enumerate(PLAIN.split())]
    ),
    "all x first": rows(
        [
            [f"{a}_{p}" for a in "xyz" for p in (10, 2, 30, 4)],
            *SHAPES[:, [2, 0, 3, 1]].mT.reshape(5, -1),
        ]
    ),
}


@pytest.mark.parametrize("form", SAVED)
def test_wide_tables_as_people_save_them(tmp_path, form):
    assert_array_equal(load_shapes(write(tmp_path / "a.txt", SAVED[form])).points, SHAPES)


@pytest.mark.parametrize("header", ["RawCoord{}", "V{}", "{}", None])
def test_columns_that_name_no_axes_need_dims(tmp_path, header):
    top = "" if header is None else rows([["Id", *map(header.format, range(12))]], "", "\t")
    path = write(tmp_path / "a.txt", top + wide("", separator="\t", first="").partition("\n")[2])
    assert "dims=3" in refusal(path)
    assert_array_equal(load_shapes(path, dims=3).points, SHAPES)
    assert load_shapes(path, dims=2).names == NAMES


def test_morphoj_needs_no_dims_where_the_count_shows_them(tmp_path):
    top = rows([["Id", "Centroid Size", *(f"ProcCoord{i}" for i in range(1, 9))]], "", "\t")
    body = rows(
        [[name, 1.5, *shape.ravel()] for name, shape in zip(NAMES, FLAT, strict=True)], "", "\t"
    )
    assert_array_equal(load_shapes(write(tmp_path / "a.txt", top + body)).points, FLAT)


@pytest.mark.parametrize("gap", ["", "NA", "NaN", "null"])
def test_gaps_and_confidences_in_a_wide_table(tmp_path, gap):
    values = np.dstack([FLAT, np.full((5, 4), 0.5)])
    values[1, 0, :2] = values[4, 3] = np.nan
    text = wide("{p}_{a}", values, PARTS, first="name").replace("_z", "_score").replace("nan", gap)
    path = write(tmp_path / "a.csv", text)
    assert "line 3: a value is missing at point 0 (nose) of shape 1 (bo 2)" in refusal(path)
    shapes = load_shapes(path, allow_missing=True)
    assert_array_equal(shapes.points, values[..., :2])
    assert_array_equal(shapes.point_weights, 0.5 * np.isfinite(values[..., 0]))


@pytest.mark.parametrize(
    ("kind", "present", "absent"),
    [
        ("visibility", 2, 0),
        ("visible", True, False),
        ("occluded", 0, 1),
        ("status", "ok", "missing"),
    ],
)
def test_marks_in_a_wide_table(tmp_path, kind, present, absent):
    values, expected = np.dstack([FLAT, np.full((5, 4), present, object)]), FLAT.copy()
    values[1, 2] = values[3] = 0, 0, absent
    expected[1, 2] = expected[3] = np.nan
    text = wide("{p}_{a}", values, PARTS).replace("_z", f"_{kind}")
    assert_array_equal(
        load_shapes(write(tmp_path / "a.csv", text), allow_missing=True).points, expected
    )


def test_a_lost_frame_keeps_its_place(tmp_path):
    lines = PLAIN.split()
    path = write(tmp_path / "a.csv", "\n".join([*lines[:3], "," * 11, *lines[3:]]))
    assert_array_equal(
        load_shapes(path, allow_missing=True).points, np.insert(SHAPES, 2, np.nan, 0)
    )


def test_dims_leaves_a_table_of_points_as_it_is(tmp_path):
    text = "id,frame,face,pos_x,pos_y,score\n" + rows(
        [[i, 0, 0, *FLAT[0, i], 1] for i in range(4)], "", ","
    )
    assert_array_equal(load_shapes(write(tmp_path / "a.csv", text), dims=2).points, FLAT[:1])


def test_several_files_of_several_shapes(tmp_path):
    write(tmp_path / "in/a.csv", wide("{p}_{a}", SHAPES, PARTS, first="id"))
    write(tmp_path / "in/b.csv", wide("{p}_{a}", SHAPES[:, ::-1], PARTS[::-1], first="id"))
    for shapes in (load_shapes(tmp_path / "in"), pack_shapes(tmp_path / "in", tmp_path / "a.npy")):
        assert_array_equal(shapes.points, [*SHAPES, *SHAPES])
        assert (shapes.names[5], shapes.files[5].name) == ("b.csv:ann", "b.csv")
    write(tmp_path / "in/c.csv", rows(SHAPES[0]))
    assert "a.csv: is a stack among single shapes" in refusal(tmp_path / "in")


def test_openface(tmp_path):
    header = [
        "frame",
        "confidence",
        "success",
        "gaze_0_x",
        "gaze_0_y",
        "eye_lmk_x_0",
        "eye_lmk_y_0",
    ]
    header += [f"{axis}_{point}" for axis in "xyXYZ" for point in range(4)]
    body = [
        [i + 1, 0.9, int(i != 2), 0, 0, 1, 1, *(2 * s[:, :2]).T.ravel(), *s.T.ravel()]
        for i, s in enumerate(SHAPES)
    ]
    path = write(tmp_path / "a.csv", rows([header, *body], "", ", "))
    for dims, expected in (
        (2, 2 * FLAT * UP),
        (3, SHAPES * [1, -1, -1]),
        (None, SHAPES * [1, -1, -1]),
    ):
        expected[2] = np.nan
        shapes = load_shapes(path, dims=dims, allow_missing=True, y_down=True)
        assert_array_equal(shapes.points, expected)
        assert shapes.names == list("12345")


def test_deeplabcut_predictions(tmp_path):
    values = np.dstack([FLAT, np.linspace(0.05, 1, 20).reshape(5, 4)])
    header = [["scorer", *["net"] * 12], ["bodyparts", *np.repeat(PARTS, 3)]]
    header.append(["coords", *["x", "y", "likelihood"] * 4])
    body = [[frame, *row.ravel()] for frame, row in enumerate(values)]
    shapes = load_shapes(write(tmp_path / "a.csv", rows(header + body, "", ",")))
    assert_array_equal(shapes.points, FLAT * UP)
    assert_array_equal(shapes.point_weights, values[..., 2])
    assert (shapes.names, shapes.labels) == (list("01234"), PARTS)


def test_deeplabcut_labels_of_several_animals(tmp_path):
    table = [
        ["scorer", "", "", *["me"] * 18],
        ["individuals", "", "", *["m1"] * 8, *["m2"] * 8, "single", "single"],
        ["bodyparts", "", "", *np.repeat(PARTS * 2, 2), "corner", "corner"],
        ["coords", "", "", *"xy" * 9],
        ["data", "v", "1.png", *FLAT[:2].ravel(), 1, 1],
        ["data", "v", "2.png", *[""] * 10, *FLAT[2, 1:].ravel(), "", ""],
    ]
    shapes = load_shapes(write(tmp_path / "a.csv", rows(table, "", ",")), allow_missing=True)
    expected = FLAT[:3] * UP
    expected[2, 0] = np.nan
    assert_array_equal(shapes.points, expected)
    assert shapes.names == ["data/v/1.png#m1", "data/v/1.png#m2", "data/v/2.png#m2"]


def tps(shapes, key="LM", scales=("2",) * 5, more=""):
    parts = zip(shapes, scales, NAMES, strict=False)
    return "".join(f"{key}=4\n{rows(s)}{more}ID={n}\nSCALE={scale}\n\n" for s, scale, n in parts)


@pytest.mark.parametrize(("key", "shapes"), [("LM", FLAT), ("lm", SHAPES), ("LM3", SHAPES)])
def test_tps(tmp_path, key, shapes):
    stored, expected = shapes.copy(), shapes.copy()
    stored[1, 2], stored[2, 0], expected[[1, 2], [2, 0]] = -1, np.nan, np.nan
    more = f"CURVES=1\nPOINTS=2\n{rows(shapes[0, :2])}IMAGE=a.jpg\nCOMMENT=LM=3, 12 mm\n"
    for scales, factor in ((["2"] * 5, 2), (["2", "", "2", "2", "2"], 1)):
        path = write(tmp_path / "a.TPS", tps(stored, key, scales, more))
        found = load_shapes(path, allow_missing=True, y_down=True)
        assert_array_equal(found.points, factor * expected)
        assert found.names == NAMES


def test_tps_files_with_and_without_scales_do_not_mix(tmp_path):
    write(tmp_path / "a.tps", tps(FLAT[:1]))
    write(tmp_path / "b.tps", tps(FLAT[:1]))
    assert load_shapes(tmp_path).names == ["a.tps", "b.tps"]
    write(tmp_path / "c.tps", tps(FLAT[:1], scales=[""]))
    assert "a.tps has a SCALE, but not in c.tps" in refusal(tmp_path)


def markups(points, prefix, **more):
    marks = [{"label": f"{prefix}-{i + 1}", "position": p} for i, p in enumerate(points.tolist())]
    marks[2] |= {"positionStatus": "missing", "position": ""}
    return json.dumps({"markups": [{"type": "Fiducial", "controlPoints": marks, **more}]})


def fcsv(points, system, ending):
    head = f"# Markups fiducial file version = 5.2\n# CoordinateSystem = {system}\n"
    head += "# columns = id,x,y,z,ow,ox,oy,oz,vis,sel,lock,label,desc,associatedNodeID\n"
    tails = [f'0,0,0,1,1,1,0,"F, {i + 1}",,{ending.format(3 if i == 2 else 2)}' for i in range(4)]
    return head + rows([[7, *p, tail] for p, tail in zip(points, tails, strict=True)], "", ",")


def test_slicers_files_all_load_as_lps_in_millimetres(tmp_path):
    lps, ras = SHAPES[0], SHAPES[0] * [-1, -1, 1]
    write(tmp_path / "a.mrk.json", markups(lps, "skull1"))
    write(
        tmp_path / "b.json", markups(1000 * ras, "s2", coordinateSystem="RAS", coordinateUnits="um")
    )
    write(tmp_path / "c.fcsv", fcsv(lps, "LPS", ",{},0"))
    write(tmp_path / "d.fcsv", fcsv(ras, "0", "\r,{},0"))
    write(tmp_path / "e.fcsv", fcsv(np.where(np.arange(4)[:, None] == 2, np.nan, lps), "1", ""))
    shapes = load_shapes(tmp_path, allow_missing=True)
    assert_allclose(shapes.points, [np.where(np.arange(4)[:, None] == 2, np.nan, lps)] * 5)
    assert shapes.labels == [f"skull1-{i}" for i in "1234"]


@pytest.mark.parametrize("name", ["s3.json", "s3.mrk.json.gz", "s3.xlsx"])
def test_a_damaged_file_in_a_series_is_not_passed_over(tmp_path, name):
    for index in "12":
        write(tmp_path / f"s{index}.json", markups(SHAPES[0], "F"))
    write(tmp_path / name, '{"@schema": ')
    assert name in refusal(tmp_path, allow_missing=True)


def coco():
    marks = np.dstack([FLAT, [[2, 1, 2, 2]] * 5])
    marks[1, 3] = marks[2] = 0
    items = [
        {"id": i, "image_id": i // 2, "category_id": 1, "keypoints": row.ravel().tolist()}
        for i, row in enumerate(marks)
    ]
    images = [{"id": i, "file_name": f"{i}.jpg"} for i in range(3)]
    return {"images": images, "annotations": items, "categories": [{"id": 1, "keypoints": PARTS}]}


def test_coco(tmp_path):
    shapes = load_shapes(write(tmp_path / "a.json", json.dumps(coco())), allow_missing=True)
    expected = FLAT[[0, 1, 3, 4]] * UP
    expected[1, 3] = np.nan
    assert_array_equal(shapes.points, expected)
    assert_array_equal(shapes.point_weights, np.isfinite(expected[..., 0]))
    assert (shapes.names, shapes.labels) == (["0.jpg#1", "0.jpg#2", "1.jpg", "2.jpg"], PARTS)


def dlib(*boxes):
    images = "".join(f"<image file='{i}.jpg'>\n{box}</image>" for i, box in enumerate(boxes))
    return (
        f"<?xml version='1.0' encoding='ISO-8859-1'?>\n<dataset><images>{images}</images></dataset>"
    )


def box(points, order, more=""):
    parts = (f"<part name='{5 * i}' x='{points[i, 0]}' y='{points[i, 1]}'/>\n" for i in order)
    return f"<box {more}>{''.join(parts)}</box>"


def test_dlib(tmp_path):
    text = dlib(
        box(FLAT[0], [0, 2, 3, 1]), box(FLAT[4], [0], "ignore='1'") + box(FLAT[1], [0, 2, 3])
    )
    shapes, expected = (
        load_shapes(write(tmp_path / "a.xml", text), allow_missing=True),
        FLAT[:2] * UP,
    )
    expected[1, 1] = np.nan
    assert_array_equal(shapes.points, expected)
    assert (shapes.names, shapes.labels) == (["0.jpg", "1.jpg"], ["0", "5", "10", "15"])


@pytest.mark.parametrize(
    ("stored", "encoding", "expected"),
    [
        ("R&D & co", "ISO-8859-1", "R&D & co"),
        ("R&amp;D &#233;", "ISO-8859-1", "R&D é"),
        ("é", "ISO-8859-1", "é"),
        ("é", "UTF-8", "é"),
    ],
)
def test_dlib_file_names_are_decoded(tmp_path, stored, encoding, expected):
    text = dlib(box(FLAT[0], range(4))).replace("0.jpg", stored).replace("ISO-8859-1", encoding)
    shapes = load_shapes(write(tmp_path / "a.xml", text.encode(encoding)))
    assert_array_equal(shapes.points, FLAT[:1] * UP)
    assert shapes.names == [expected]


ENTITIES = "".join(f"<!ENTITY e{i + 1} '{f'&e{i};' * 10}'>" for i in range(20))
BAD = [
    ("a.csv", PLAIN[:-30], "line 6: has 9 cells where 12"),
    ("a.csv", PLAIN + PLAIN, "line 7: 'x1' is not a finite number"),
    ("a.csv", PLAIN.replace("\n", ",7\n").replace(",7\n", "\n", 1), "line 2: has 13 cells"),
    ("a.csv", PLAIN.replace("z4", "w4"), "point '4' has no column for z"),
    ("a.csv", PLAIN.replace("z4", "X4"), "too many columns"),
    ("a.csv", PLAIN.split()[0], "no rows"),
    ("a.csv", wide("{a}{p}", first="id").replace("é", "Mean"), "line 6: is a row of totals"),
    ("a.tps", tps(FLAT)[:50], "line 1: this specimen lacks"),
    ("a.tps", tps(FLAT).replace("LM=4", "LM=3", 1), "line 5: no more points are due"),
    ("a.tps", tps(FLAT).replace("LM=4", "LM=99999999999", 1), "line 6: 99999999995 more points"),
    ("a.tps", tps(FLAT[:1]) + tps(SHAPES[:1]), "line 9: 'ann' has 4 points in 3D"),
    ("a.tps", tps(FLAT, scales=["0"]), "line 7: the scale '0'"),
    ("a.tps", tps(FLAT).replace("LM=", "LM ", 1), "line 2: has numbers, but no line such as LM="),
    ("a.csv", wide("{p}_{a}", FLAT, PARTS).replace("l_y", "l_yy"), "'tail' has no column for y"),
    ("a.csv", wide("{A}{p}", FLAT, PARTS).replace("Ytail", "Ytial"), "'tail' has no column for y"),
    ("a.csv", wide("{A}{p}", FLAT, PARTS).replace("Yleft", "left"), "'left_ear' has no column"),
    ("a.fcsv", fcsv(SHAPES[0], "IJK", ""), "'IJK'; save it as LPS or RAS"),
    ("a.fcsv", rows(SHAPES[0], "", ","), "LPS or RAS"),
    ("a.mrk.json", markups(SHAPES[0], "F", coordinateUnits="m"), "mm or um"),
    ("a.mrk.json", markups(FLAT[0], "F"), "point 0 is"),
    ("a.mrk.json", markups(SHAPES[0], "F")[:-9], "line 1: is not valid JSON"),
    ("a.mrk.json", "[" * 10**6, "nested far deeper"),
    ("a.json", '{"epochs": 3}', "does not hold Slicer's markups or COCO keypoints"),
    ("a.json", json.dumps(coco()).replace("2.0]}]", "2.0, 5]}]"), "annotation 4"),
    ("a.xml", dlib(box(FLAT[0], [0, 1, 1])), "line 5: the part '5' needs"),
    ("a.xml", dlib(box(FLAT[0], [0, 1]))[:-9], "is not valid XML"),
    ("a.xml", dlib(box(FLAT[0], [0, 1])).replace("0.jpg", "O'Neil"), "write ' as &apos;"),
    ("a.xml", dlib(box(FLAT[0], [0, 1])).replace("ISO-8859-1", "none"), "unknown encoding: none"),
    ("a.xml", f"<!DOCTYPE d [<!ENTITY e0 'ha'>{ENTITIES}]><dataset><part/>&e20;", "an entity"),
]


@pytest.mark.parametrize(("name", "text", "cause"), BAD, ids=[cause for *_, cause in BAD])
def test_bad_files(tmp_path, name, text, cause):
    message = refusal(write(tmp_path / name, text), allow_missing=True)
    assert message.startswith(str(tmp_path / name))
    assert cause in message


@pytest.mark.parametrize(
    ("name", "count"), [("openface.csv", 12), ("coco_300w.json", 2), ("dlib.xml", 18)]
)
def test_real_faces_load_upright_and_unmirrored(data, name, count):
    faces = load_shapes(data / "landmark-files" / name, dims=2).points
    assert faces.shape == (count, 68, 2)
    assert (faces[:, 27, 1] > faces[:, 8, 1]).all()
    assert (faces[:, 36, 0] < faces[:, 45, 0]).all()


def test_real_openface_heads_face_the_camera(data):
    heads = load_shapes(path := data / "landmark-files/openface.csv").points
    table = np.genfromtxt(path, delimiter=",", names=True, case_sensitive=True)
    assert_array_equal(heads[:, 30, 0], table["X_30"])
    assert (heads[:, 27, 1] > heads[:, 8, 1]).all()
    assert (heads[:, 30, 2] > heads[:, 0, 2]).all()


def test_real_trilobites(data):
    shapes = load_shapes(data / "landmark-files/trilobites.tps", allow_missing=True)
    assert shapes.points.shape == (300, 16, 2)
    assert (shapes.names[0], shapes.points[0, 0].tolist()) == (
        "1020_Liu_1977",
        [3.671741, -0.849694],
    )
    assert np.sum(shapes.point_weights == 0) == 34
