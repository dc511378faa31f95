"""COCO keypoints, detection results and COCO-WholeBody."""

import json

import numpy as np
import pytest
from file_samples import refusal, write
from numpy.testing import assert_array_equal

from cpax._files import load_shapes

PIXELS = np.random.default_rng(0).integers(40, 999, (3, 133, 2)) / 4
EXPECTED = PIXELS * [1, -1]
TRIPLES = np.dstack([PIXELS, np.full((3, 133), 2)])
WHOLEBODY_SLICES = {
    "face": slice(23, 91),
    "lefthand": slice(91, 112),
    "righthand": slice(112, 133),
    "foot": slice(17, 23),
}


def build_annotations(keypoints):
    return [
        {"image_id": index, "category_id": 1, "keypoints": values.tolist()}
        for index, values in enumerate(keypoints)
    ]


def write_dataset(path, annotations, keypoint_count):
    category = {"id": 1, "keypoints": [f"p{index}" for index in range(keypoint_count)]}
    return write(path, json.dumps({"annotations": annotations, "categories": [category]}))


def build_wholebody_annotations():
    annotations = build_annotations(TRIPLES[:, :17].reshape(3, -1))
    for annotation, triples in zip(annotations, TRIPLES, strict=True):
        for name, indices in WHOLEBODY_SLICES.items():
            annotation |= {f"{name}_kpts": triples[indices].ravel().tolist(), f"{name}_valid": True}
    return annotations


@pytest.mark.parametrize(
    ("keypoints", "keypoint_count", "expected"),
    [
        (PIXELS[:, :6].reshape(3, -1), 6, "has 12 numbers, but the 6 keypoints of its category"),
        (TRIPLES[:, :7].reshape(3, -1), 6, "has 21 numbers, but the 6 keypoints of its category"),
        (PIXELS[:, :6].reshape(3, -1), 0, "every third number in 'keypoints' must be a visibility"),
        (PIXELS[:, :6], 6, "a keypoint in 'keypoints' of annotation 0 is"),
    ],
)
def test_wrong_number_of_values_is_rejected(tmp_path, keypoints, keypoint_count, expected):
    path = write_dataset(tmp_path / "a.json", build_annotations(keypoints), keypoint_count)
    assert expected in refusal(path)


@pytest.mark.parametrize("keypoint_count", [0, 6])
def test_nested_triples_load(tmp_path, keypoint_count):
    path = write_dataset(tmp_path / "a.json", build_annotations(TRIPLES[:, :6]), keypoint_count)
    assert_array_equal(load_shapes(path).points, EXPECTED[:, :6])


def test_keypoint_scores_above_one_load(tmp_path):
    keypoints = np.dstack([PIXELS, np.full((3, 133), 15)]).reshape(3, -1)
    actual = load_shapes(write(tmp_path / "a.json", json.dumps(build_annotations(keypoints))))
    assert_array_equal(actual.points, EXPECTED)


def test_detection_score_multiplies_confidences(tmp_path):
    keypoints = np.dstack([PIXELS[:, :3], [[1, 0.5, 0.25]] * 3]).reshape(3, -1)
    results = build_annotations(keypoints)
    for result, score in zip(results, (0.01, 0, 2.5), strict=True):
        result["score"] = score
    actual = load_shapes(write(tmp_path / "a.json", json.dumps(results)))
    assert_array_equal(actual.points, EXPECTED[[0, 2], :3])
    assert actual.point_weights.tolist() == [[0.01, 0.005, 0.0025], [1, 0.5, 0.25]]
    assert "a score of 0 are skipped (1)" in actual.notes[0]


@pytest.mark.parametrize(
    ("point_set", "indices"),
    [*WHOLEBODY_SLICES.items(), ("keypoints", slice(17)), ("all", slice(133))],
)
def test_point_set_selects_wholebody_points(tmp_path, point_set, indices):
    path = write_dataset(tmp_path / "a.json", build_wholebody_annotations(), 17)
    actual = load_shapes(path, point_set=point_set)
    assert_array_equal(actual.points, EXPECTED[:, indices])
    assert actual.notes == []


def test_note_names_the_omitted_wholebody_sets(tmp_path):
    actual = load_shapes(write_dataset(tmp_path / "a.json", build_wholebody_annotations(), 17))
    assert_array_equal(actual.points, EXPECTED[:, :17])
    (note,) = actual.notes
    assert "only 17 of 133 points are read; point_set can be 'keypoints', 'foot', 'face'" in note


def test_invalid_faces_are_skipped_or_missing(tmp_path):
    annotations = build_wholebody_annotations()
    annotations[0]["keypoints"] = [0] * 51
    annotations[1]["face_valid"] = False
    path = write_dataset(tmp_path / "a.json", annotations, 17)
    assert_array_equal(load_shapes(path, point_set="face").points, EXPECTED[[0, 2], 23:91])
    expected = EXPECTED.copy()
    expected[0, :17] = expected[1, 23:91] = np.nan
    actual = load_shapes(path, point_set="all", allow_missing=True)
    assert_array_equal(actual.points, expected)
    assert [actual.labels[index] for index in (16, 17, 23)] == ["p16", "foot_0", "face_0"]


def test_file_without_labelled_keypoints_is_skipped(tmp_path):
    write_dataset(tmp_path / "a.json", build_annotations(np.zeros((1, 18))), 6)
    write_dataset(tmp_path / "b.json", build_annotations(TRIPLES[:, :6]), 6)
    actual = load_shapes(tmp_path)
    assert_array_equal(actual.points, EXPECTED[:, :6])
    assert "a.json: has no annotation with a labelled keypoint" in actual.notes[0]
