"""COCO keypoints: x, y and a visibility for each point, in pixels from 0."""

from typing import Any

import numpy as np

from ..contents import Contents, File, upright
from ..errors import NoShapesError
from ..point_sets import select_point_sets
from .documents import numbers, parsed_json

Annotation = dict[str, Any]

_MAIN_SET = "keypoints"
# COCO-WholeBody stores these as `foot_kpts` and so on. The order is that of its 133 points.
_WHOLEBODY_SIZES = {"foot": 6, "face": 68, "lefthand": 21, "righthand": 21}
# COCO's visibility flags go up to 2, and those of some derived formats up to 3.
_MAX_VISIBILITY = 3


def is_coco(file: File) -> bool:
    return '"keypoints"' in file.text and '"image_id"' in file.text


def read_coco(file: File) -> Contents:
    with parsed_json(file.text, "COCO") as document:
        # A detector's results are a bare list, with scores in place of the visibilities.
        document = {"annotations": document} if isinstance(document, list) else document
        images = {image["id"]: image.get("file_name") for image in document.get("images", [])}
        annotations = [{"id": index} | item for index, item in enumerate(document["annotations"])]
        labels, main_size = _get_main_labels(annotations, document.get("categories", []))
        sizes = {_MAIN_SET: main_size} | {
            name: size
            for name, size in _WHOLEBODY_SIZES.items()
            if any(f"{name}_kpts" in item for item in annotations)
        }
        selected, notes = select_point_sets(sizes, _MAIN_SET, file.point_set)
        kept = [
            item
            for item in annotations
            if _get_score(item) > 0 and any(_get_values(item, name) for name in selected)
        ]
        if not kept:
            problem = f"has no annotation with a labelled keypoint in {', '.join(selected)}"
            raise NoShapesError(problem + "".join(f" ({note})" for note in notes))
        blocks = [_parse_keypoints(kept, name, sizes[name]) for name in selected]
        names = [str(images.get(item["image_id"]) or item["image_id"]) for item in kept]
    values = np.concatenate(blocks, axis=1)
    if _MAIN_SET not in selected:
        labels = []
    elif labels:
        labels += [f"{name}_{index}" for name in selected[1:] for index in range(sizes[name])]
    else:
        _check_visibility_range(blocks[0])
    if skipped_count := len(annotations) - len(kept):
        reason = "no labelled keypoint or a score of 0"
        notes.append(f"annotations with {reason} are skipped ({skipped_count:,})")
    scores = np.array([_get_score(item) for item in kept])
    return Contents(
        upright(values[..., :2]),
        labels=labels or None,
        names=names,
        confidences=np.clip(np.nan_to_num(values[..., 2]), 0, 1) * scores[:, None],
        axes="image",
        notes=notes,
        has_point_sets=True,
    )


def _get_values(annotation: Annotation, point_set: str) -> list[Any]:
    """The flat x, y, v values of a point set, or an empty list if it has no labelled keypoint."""
    values = annotation.get(_get_key(point_set)) or []
    if not isinstance(values, list):
        raise ValueError(f"{_describe_field(annotation, point_set)} is not a list of numbers")
    if values and isinstance(values[0], list):
        owner = f"a keypoint in {_describe_field(annotation, point_set)}"
        for keypoint in values:
            numbers(keypoint, 3, owner)
        values = [value for keypoint in values for value in keypoint]
    return values if annotation.get(f"{point_set}_valid", True) and any(values[2::3]) else []


def _get_key(point_set: str) -> str:
    return point_set if point_set == _MAIN_SET else f"{point_set}_kpts"


def _describe_field(annotation: Annotation, point_set: str) -> str:
    return f"{_get_key(point_set)!r} of annotation {annotation['id']}"


def _get_score(annotation: Annotation) -> float:
    """A detection's confidence, at most 1. Without a score, it is 1."""
    score = annotation.get("score")
    if not isinstance(score, int | float | None):
        raise ValueError(f"'score' of annotation {annotation['id']} is not a number")
    return 1 if score is None else min(score, 1)


def _get_main_labels(annotations: list[Annotation], categories: list[Any]) -> tuple[list[str], int]:
    """The category's keypoint names, which may be absent, and the number of keypoints."""
    names = {category["id"]: category.get("keypoints") or () for category in categories}
    labelled = [item for item in annotations if _get_values(item, _MAIN_SET)]
    category_ids = {item.get("category_id") for item in labelled}
    schemes = {tuple(map(str, names.get(category_id, ()))) for category_id in category_ids}
    if len(schemes) > 1:
        raise ValueError("its categories have different keypoints; save each in a file of its own")
    if not labelled:
        return [], 0
    labels, value_count = list(schemes.pop()), len(_get_values(labelled[0], _MAIN_SET))
    if labels and value_count != 3 * len(labels):
        raise ValueError(
            f"{_describe_field(labelled[0], _MAIN_SET)} has {value_count} numbers, but the "
            f"{len(labels)} keypoints of its category need {3 * len(labels)}; write x, y and a "
            "visibility for each, or correct the category's 'keypoints'"
        )
    return labels, value_count // 3


def _parse_keypoints(annotations: list[Annotation], point_set: str, size: int) -> np.ndarray:
    """x, y and v as `(n, size, 3)`, with zeros where an annotation lacks this point set."""
    keypoints = np.zeros((len(annotations), 3 * size))
    for row, annotation in zip(keypoints, annotations, strict=True):
        if values := _get_values(annotation, point_set):
            row[:] = numbers(values, 3 * size, _describe_field(annotation, point_set))
    return keypoints.reshape(len(annotations), size, 3)


def _check_visibility_range(keypoints: np.ndarray) -> None:
    """Reject x, y pairs read as triples, where no category gives the number of keypoints."""
    magnitudes = np.abs(np.nan_to_num(keypoints[keypoints[..., 2] != 0]))
    if magnitudes.size and magnitudes[:, 2].mean() > max(_MAX_VISIBILITY, magnitudes.mean() / 2):
        raise ValueError(
            "every third number in 'keypoints' must be a visibility or a score, but they reach "
            f"{magnitudes[:, 2].max():g}; write x, y and a visibility for each keypoint"
        )
