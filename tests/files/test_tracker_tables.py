"""Tracker output: empty tables, several instances per frame, and tables without landmarks."""

import numpy as np
import pytest
from file_samples import refusal, rows, write
from numpy.testing import assert_array_equal

from cpax._files import Collection, Options, load_collection, load_shapes, pack_shapes

SHAPES = np.random.default_rng(0).integers(1, 999, (4, 3, 3)) / 8
OPENFACE_COLUMNS = ["frame", "face_id", "timestamp", "confidence", "success"]


def format_openface(shapes, keys=((1, 0), (2, 0), (3, 0), (4, 0))):
    """A table of 3D landmarks. `keys` has the frame and the face_id of each row."""
    header = OPENFACE_COLUMNS + [f"{axis}_{index}" for axis in "XYZ" for index in range(3)]
    body = [
        [*key, 0.0, 0.98, 1, *(shape * [1, -1, -1]).T.ravel()]
        for key, shape in zip(keys, shapes, strict=False)
    ]
    return rows([header, *body], "", ", ")


@pytest.mark.parametrize("counts", [(0, 2, 2), (1, 0, 3), (2, 2, 0), (4, 0, 0), (0, 1, 0)])
def test_load_skips_tables_without_rows(tmp_path, counts):
    directory, expected = tmp_path / "in", SHAPES[: sum(counts)]
    paths = [directory / f"video{index}.csv" for index in range(3)]
    for path, shapes in zip(paths, np.split(expected, np.cumsum(counts)[:-1]), strict=True):
        write(path, format_openface(shapes))
        write(directory / f"{path.stem}_of_details.txt", "Camera parameters:500,500,320,240\n")
    for actual in (load_shapes(directory), pack_shapes(directory, tmp_path / "stack.npy")):
        assert_array_equal(actual.points, expected)
        assert actual.files == np.repeat(paths, counts).tolist()
        assert len(set(actual.names)) == len(expected)
        assert actual.notes == [
            f"{path}: has a header but no rows, so it is skipped"
            for path, count in zip(paths, counts, strict=True)
            if not count
        ]


def test_skipped_first_file_does_not_change_output_axes(tmp_path):
    write(tmp_path / "a.csv", format_openface([]))
    write(tmp_path / "b.csv", format_openface(SHAPES))
    collection = Collection(tmp_path, Options(y_down=True))
    points = load_collection(collection).points
    assert_array_equal(collection.in_own_axes(points, collection.parts[0]), SHAPES)


def test_load_skips_empty_deeplabcut_table_and_keeps_confidences(tmp_path):
    header = [["scorer", *["net"] * 9], ["bodyparts", *"aaabbbccc"]]
    header.append(["coords", *["x", "y", "likelihood"] * 3])
    write(tmp_path / "a.csv", rows([*header, [0, 1, 2, 0.5, 3, 4, 0.25, 5, 6, 1]], "", ","))
    write(tmp_path / "b.csv", rows(header, "", ","))
    assert load_shapes(tmp_path).point_weights.tolist() == [[0.5, 0.25, 1]]


def test_load_rejects_collection_without_shapes(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.csv", format_openface([]))
    assert "b.csv: has a header but no rows, and no other file has a shape" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ([(1, 0), (1, 1), (2, 1), (3, 0)], ["1#0", "1#1", "2#1", "3#0"]),
        ([(1, 0), (2, 0), (3, 0), (4, 0)], ["1", "2", "3", "4"]),
    ],
)
def test_openface_names_include_face_id_if_frames_repeat(tmp_path, keys, expected):
    actual = load_shapes(write(tmp_path / "a.csv", format_openface(SHAPES, keys)))
    assert_array_equal(actual.points, SHAPES)
    assert actual.names == expected


@pytest.mark.parametrize(
    ("tracks", "expected"),
    [
        (["f", "m", "m", "f"], ["0#f", "0#m", "1#m", "1#f"]),
        (["", "", "", ""], ["0#1", "0#2", "1#1", "1#2"]),
        (["f", "", "m", "m"], ["0#f", "0", "1#m#1", "1#m#2"]),
    ],
)
def test_sleap_names_are_unique(tmp_path, tracks, expected):
    header = ["track", "frame_idx", "instance.score"]
    header += [f"{node}.{axis}" for node in ("head", "thorax", "tail") for axis in "xy"]
    body = [[tracks[i], i // 2, 0.9, *SHAPES[i, :, :2].ravel()] for i in range(4)]
    actual = load_shapes(write(tmp_path / "a.csv", rows([header, *body], "", ",")))
    assert_array_equal(actual.points, SHAPES[..., :2])
    assert actual.names == expected


def test_numbered_names_do_not_collide_with_existing_names(tmp_path):
    text = "".join(f"LM3=3\n{rows(SHAPES[0])}ID={name}\n" for name in ("a", "a#1", "a", "b"))
    assert load_shapes(write(tmp_path / "a.tps", text)).names == ["a#2", "a#1", "a#3", "b"]


@pytest.mark.parametrize(
    "features",
    [
        [f"gaze_{eye}_{axis}" for eye in "01" for axis in "xyz"] + ["gaze_angle_x", "gaze_angle_y"],
        [f"eye_lmk_{axis}_{index}" for axis in "xyXYZ" for index in range(4)],
        ["pose_Tx", "pose_Ty", "pose_Tz"],
        ["AU01_r", "AU01_c"],
    ],
)
def test_openface_without_landmarks_is_rejected(tmp_path, features):
    body = [[frame, 0, 0.5, 0.98, 1, *[0.25] * len(features)] for frame in (1, 2, 3)]
    path = write(tmp_path / "a.csv", rows([OPENFACE_COLUMNS + features, *body], "", ", "))
    assert "is OpenFace output without landmark columns" in refusal(path)


@pytest.mark.parametrize("change_case", [str.title, str.lower])
@pytest.mark.parametrize("separator", ["_", " "])
def test_openface_is_recognized_with_reformatted_header(tmp_path, change_case, separator):
    header, *body = format_openface(SHAPES, [(1, 0), (1, 1)]).splitlines(keepends=True)
    header = change_case(header).replace("_", separator)
    actual = load_shapes(write(tmp_path / "a.csv", "".join([header, *body])))
    assert_array_equal(actual.points, SHAPES[:2])
    assert actual.names == ["1#0", "1#1"]


def test_total_row_in_the_instance_column_is_rejected(tmp_path):
    text = "track,frame_idx,x1,y1,x2,y2,x3,y3\nm,0,1,2,3,4,5,6\nTotal,0,1,2,3,4,5,6\n"
    assert "line 3: is a row of totals" in refusal(write(tmp_path / "a.csv", text))
