"""Columns that say whether a point is there, and how sure its position is."""

import re

import numpy as np

CONFIDENCE = {"conf", "confidence", "score", "likelihood", "probability", "prob", "weight"}
VISIBILITY = {"visibility", "visible", "vis", "presence", "present", "valid", "defined"}
ABSENCE = {"missing", "occluded", "hidden"}
STATUS = {"status", "state"}
MARKS = CONFIDENCE | VISIBILITY | ABSENCE | STATUS

# A point whose confidence is under this share of the best in its shape is a tracker's guess.
_LEAST_CONFIDENCE = 0.1
_FLAGS = dict.fromkeys(["true", "yes", "y", "t"], "1") | dict.fromkeys(
    ["false", "no", "n", "f"], "0"
)
_ABSENT = re.compile(
    r"missing|occluded|hidden|absent|lost|skipped|preview|failed|invalid|n/?a|none"
    r"|(un|not[ _]?)(defined|set|placed|found|visible|tracked|detected|labell?ed)"
)
_PRESENT = re.compile(
    r"ok|good|valid|present|defined|set|placed|found|visible|tracked|detected|labell?ed|observed"
    r"|manual|auto(matic)?|measured|estimated|interpolated|done"
)


def as_number(name: set[str], cell: str) -> str:
    """A cell of a column with these words in its name, with a number for any word that it knows."""
    word = cell.lower()
    if name & STATUS and (_ABSENT.fullmatch(word) or _PRESENT.fullmatch(word)):
        return "-1" if _ABSENT.fullmatch(word) else ""
    return _FLAGS.get(word, cell)


def weights_from(name: set[str], values: np.ndarray) -> np.ndarray:
    """A weight for each point from such a column's numbers. An empty cell leaves it at 1."""
    if name & STATUS:
        if len(np.unique(values[values >= 0])) > 1:
            raise ValueError(
                "the codes in its status column may mark missing points; name it 'visible' if 0 "
                "means missing, name it 'missing' if 1 does, or delete it"
            )
        return 1.0 - (values < 0)
    if name & ABSENCE:
        return 1.0 - (values > 0)
    weights = np.where(np.isnan(values), 1, np.maximum(values, 0))
    if name & CONFIDENCE:
        return weights
    # COCO counts visibility up to 2. MediaPipe leaves it at 0 for all the points of a face.
    is_unset = not weights.any() and name & {"visibility", "v"}
    return np.ones_like(weights) if is_unset else np.minimum(weights, 1)


def is_guess(weights: np.ndarray) -> np.ndarray:
    """Which points of each shape have no weight, or next to none."""
    return weights <= _LEAST_CONFIDENCE * weights.max(axis=-1, keepdims=True)
