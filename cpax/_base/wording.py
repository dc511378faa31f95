"""Advice in an error, in the words of the interface that the user called."""

from collections.abc import Sequence
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

ON_COMMAND_LINE = ContextVar("on_command_line", default=False)


def phrased(python: str, command_line: str) -> str:
    return command_line if ON_COMMAND_LINE.get() else python


def option(name: str, value: object = None) -> str:
    """An argument, perhaps with a value: `y_down=True` in Python, or `--y-down` in a shell."""
    flag = "--" + name.replace("_", "-")
    if value is None:
        return phrased(name, flag)
    return phrased(f"{name}={value!r}", flag if value is True else f"{flag} {value}")


def array_summary(value: Any) -> str:
    """An array as its type and shape, a number as itself, and a list as its first few items."""
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"[{', '.join([*map(repr, value[:3]), *['...'] * (len(value) > 3)])}]"
    if not hasattr(value, "shape") or not hasattr(value, "dtype"):
        return repr(value)
    if value.shape == ():
        with suppress(TypeError):  # A traced number has no value.
            return f"{value.item():.6g}"
    return f"{value.dtype}[{', '.join(map(str, value.shape))}]"


def record(owner: object, fields: dict[str, str]) -> str:
    """The `repr` of a result: on one line if it fits, and without the fields that are None."""
    parts = [f"{name}={text}" for name, text in fields.items() if text != "None"]
    line = f"{type(owner).__name__}({', '.join(parts)})"
    lines = "".join(f"\n    {part}," for part in parts)
    return line if len(line) <= 100 else f"{type(owner).__name__}({lines}\n)"
