"""Unique names for the shapes of one file."""

from collections import Counter
from collections.abc import Sequence


def deduplicate_names(names: Sequence[str]) -> Sequence[str]:
    """Append #1, #2 and so on to each name that occurs more than once."""
    totals = Counter(names)
    if len(totals) == len(names):
        return names
    last_number = Counter[str]()
    unique_names = []
    for name in names:
        unique_name = name
        while totals[name] > 1 and unique_name in totals:
            last_number[name] += 1
            unique_name = f"{name}#{last_number[name]}"
        unique_names.append(unique_name)
    return unique_names
