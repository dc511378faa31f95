"""JSON, for the formats that are written in it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ..errors import CUT_SHORT, LineError, quote


@contextmanager
def parsed_json(text: str, program: str) -> Iterator[Any]:
    """The document. Looking in it for what is not there becomes an error that says so."""
    try:
        yield json.loads(text)
    except json.JSONDecodeError as error:
        raise LineError(error.lineno, f"is not valid JSON ({error.msg}): {CUT_SHORT}") from None
    except RecursionError:
        raise ValueError(f"is nested far deeper than {program} is; export it again") from None
    except (LookupError, TypeError, AttributeError):
        raise ValueError(f"has no landmarks where {program} keeps them; export it again") from None


def numbers(value: Any, count: int, owner: str) -> np.ndarray:
    """A list of so many numbers, with NaN for null."""
    kinds = (int, float, type(None))
    if isinstance(value, list) and len(value) == count and all(type(v) in kinds for v in value):
        try:
            return np.array(value, np.float64)
        except OverflowError:
            pass
    raise ValueError(f"{owner} is {quote(json.dumps(value))}; give it {count} numbers")
