"""Errors that name a file, and the line where there is one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CUT_SHORT = "the file is cut short or damaged; copy or export it again"


class LineError(ValueError):
    """A fault on one line of the file being read."""

    def __init__(self, line: int, problem: str):
        super().__init__(problem)
        self.line = line


class NoShapesError(ValueError):
    """A valid file of a multi-shape format that has no shapes. A collection skips it."""


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Put the path before any `ValueError` raised inside, so that readers need not know it."""
    try:
        yield
    except ValueError as error:
        place = f"{path}, line {error.line}" if isinstance(error, LineError) else path
        raise ValueError(f"{place}: {' '.join(str(error).split())}") from None


def quote(text: str) -> str:
    """A piece of a file, made short and printable."""
    text = text.strip()
    return repr(text if len(text) <= 40 else text[:40] + "...")
