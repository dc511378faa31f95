"""Matching the points of two files by their labels."""

import os
import re
from collections.abc import Sequence
from string import digits

import numpy as np

from .errors import quote


def natural_key(text: str) -> list[str | int]:
    """Sorts 2 before 10."""
    return [int(x) if i % 2 else x for i, x in enumerate(re.split(r"(\d+)", text.casefold()))]


def common_order(labels: Sequence[str]) -> Sequence[str]:
    """The first file's order, unless it is p1, p10, p11, p2, which only a program would choose."""
    are_numbered = all(key.isdecimal() for key in _without_prefix(labels))
    return (
        sorted(labels, key=natural_key)
        if are_numbered and list(labels) == sorted(labels)
        else labels
    )


def matching_order(labels: Sequence[str], wanted: Sequence[str], other: str) -> np.ndarray | None:
    """Where each wanted label is among `labels`, or None if they are all in place."""
    if list(labels) == list(wanted):
        return None
    ours, theirs = ([label.casefold() for label in side] for side in (labels, wanted))
    bare = _without_prefix(ours), _without_prefix(theirs)
    if len(set(bare[0]) & set(bare[1])) > len(set(ours) & set(theirs)):
        ours, theirs = bare
    if set(ours) != set(theirs):
        ours, theirs = _get_matching_numbers(labels, wanted) or (ours, theirs)
    if ours == theirs:
        return None
    places = {key: place for place, key in enumerate(ours)}
    for absent in (label for label, key in zip(wanted, theirs, strict=True) if key not in places):
        known = set(theirs)
        extra = [label for label, key in zip(labels, ours, strict=True) if key not in known]
        instead = f", and has {quote(extra[0])} instead" if extra else ""
        raise ValueError(
            f"lacks the point {quote(absent)} of {other}{instead}; give the points the same labels "
            "in every file"
        )
    if len(places) < len(ours) or len(set(theirs)) < len(theirs):
        raise ValueError(
            f"its labels are in another order than in {other}, and some repeat; give each point a "
            "label of its own"
        )
    return np.array([places[key] for key in theirs])


def has_single_prefix(labels: Sequence[str]) -> bool:
    """Whether the labels differ only in a trailing number."""
    return len({label.rstrip(digits) for label in labels}) == 1


def _get_matching_numbers(
    labels: Sequence[str], reference: Sequence[str]
) -> tuple[list[str], list[str]] | None:
    """The trailing numbers of both files' labels, if those alone identify the same points.

    They do if one file has a single prefix. The other's prefixes may then be misspelled. If both
    have several, as in `upper1` and `lower2`, the prefixes may distinguish the points.
    """
    if not has_single_prefix(labels) and not has_single_prefix(reference):
        return None
    ours, theirs = (
        [re.sub(r"^0+\B", "", label[len(label.rstrip(digits)) :]) for label in side]
        for side in (labels, reference)
    )
    are_unique = all(ours) and len(set(ours)) == len(ours)
    return (ours, theirs) if are_unique and sorted(ours) == sorted(theirs) else None


def _without_prefix(labels: Sequence[str]) -> list[str]:
    """What is left of `skull7-01` or `skull7_nose` without the start that all labels share."""
    shared = os.path.commonprefix(list(labels))  # noqa: RUF071 (these are not paths)
    start = len(shared.rstrip("0123456789"))
    if not all(label[start:].isdecimal() for label in labels):
        start = len(re.sub(r"[^\W_]+$", "", shared))
        return [label[start:] for label in labels]
    numbers = [int(label[start:]) for label in labels]
    # Bare numbers without gaps only count rows: from 0, from 1, or on from another file.
    is_count = not start and max(numbers) - min(numbers) == len(numbers) - 1
    first = min(numbers) - 1 if is_count else 0
    return [str(number - first) for number in numbers]
