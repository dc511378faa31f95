"""dlib's XML, as imglab writes it: a shape for each box, in pixels from 0."""

import re
from xml.parsers import expat

import numpy as np

from ..contents import Contents, File, upright
from ..errors import CUT_SHORT, LineError, NoShapesError, quote
from ..labels import natural_key
from ..text import parse_number

# dlib writes file names and comments without escaping them.
_BARE_AMPERSAND = re.compile(rb"&(?!(?:amp|lt|gt|quot|apos|#\d+|#x[\da-fA-F]+);)")
_TRUNCATION_ERRORS = (expat.errors.XML_ERROR_NO_ELEMENTS, expat.errors.XML_ERROR_UNCLOSED_TOKEN)


def is_dlib(file: File) -> bool:
    return "<dataset" in file.text and "<part" in file.text


def read_dlib(file: File) -> Contents:
    parser = expat.ParserCreate()
    images = [""]
    boxes: list[tuple[str, int, bool, dict[str, list[float]]]] = []

    def start(tag: str, attributes: dict[str, str]) -> None:
        line = parser.CurrentLineNumber
        if tag == "image":
            images.append(attributes.get("file", ""))
        elif tag == "box":
            is_ignored = attributes.get("ignore", "0").lower() in ("1", "true")
            boxes.append((images[-1], line, is_ignored, {}))
        elif tag == "part":
            name = attributes.get("name", "")
            if not name or not boxes or name in boxes[-1][3]:
                raise LineError(line, f"the part {quote(name)} needs a box, and a name of its own")
            boxes[-1][3][name] = [parse_number(attributes.get(a, ""), line) for a in "xy"]

    def refuse_entity(*_: object) -> None:
        problem = "declares an entity, which could expand without end; remove the DOCTYPE"
        raise LineError(parser.CurrentLineNumber, problem)

    parser.StartElementHandler, parser.EntityDeclHandler = start, refuse_entity
    try:
        parser.Parse(_BARE_AMPERSAND.sub(b"&amp;", file.data[:].lstrip()), True)
    except expat.ExpatError as error:
        reason = expat.ErrorString(error.code)
        fix = "check the tags and the declared encoding, and write ' as &apos; and < as &lt;"
        fix = CUT_SHORT if reason in _TRUNCATION_ERRORS else fix
        raise LineError(error.lineno, f"is not valid XML ({reason}): {fix}") from None
    except LookupError as error:
        raise ValueError(f"declares an {error}; save and declare it as UTF-8") from None
    kept = [(image, line, parts) for image, line, ignored, parts in boxes if parts and not ignored]
    if not kept:
        raise NoShapesError("has no box with parts that is not marked 'ignore'")
    names, lines, shapes = zip(*kept, strict=True)
    # dlib sorts the parts as text, so that 10 comes before 2.
    labels = sorted(set().union(*shapes), key=lambda label: (natural_key(label), label))
    if len(labels) > 100 * max(map(len, shapes)):
        raise ValueError("its boxes name their parts differently; use the same names in all")
    points = np.array([[parts.get(label, [np.nan] * 2) for label in labels] for parts in shapes])
    unused = len(boxes) - len(kept)
    return Contents(
        upright(points),
        labels=labels,
        names=names,
        lines=lines,
        axes="image",
        notes=[f"boxes with no parts or marked 'ignore' are left out ({unused:,})"] * bool(unused),
    )
