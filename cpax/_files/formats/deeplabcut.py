"""DeepLabCut's tables: several header rows, then a frame on each row, in pixels with y down."""

from collections import defaultdict

import numpy as np

from ..contents import Contents, File, upright
from ..errors import LineError, quote
from .marks import weights_from
from .rows import Columns, read_body, top_rows

# The "individual" that holds points of the arena, which belong to no animal.
_ARENA = "single"


def is_deeplabcut(file: File) -> bool:
    return len({"scorer", "bodyparts", "coords"} & {row[0] for _, row in top_rows(file)[1]}) > 1


def read_deeplabcut(file: File) -> Contents:
    separator, rows = top_rows(file)
    header = {cells[0]: (line, cells) for line, cells in reversed(rows)}
    for name in {"bodyparts", "coords"} - header.keys():
        raise ValueError(f"lacks DeepLabCut's header row {name!r}; export the table again")
    (line, kinds), parts = header["coords"], header["bodyparts"][1]
    owners = header.get("individuals", (0, [""] * len(kinds)))[1]
    if min(len(owners), len(parts)) < len(kinds) or "x" not in kinds:
        raise LineError(line, "the header's rows do not match; export the table again")
    first = kinds.index("x")  # The frame, or a path in up to three columns, comes before it.
    animals: dict[str, dict[tuple[str, str], int]] = defaultdict(dict)
    for column in range(first, len(kinds)):
        if kinds[column] in ("x", "y", "z", "likelihood"):
            animals[owners[column]][parts[column], kinds[column]] = column
    has_arena = len(animals) > 1 and animals.pop(_ARENA, None) is not None
    labels = list(dict.fromkeys(part for animal in animals.values() for part, _ in animal))
    axes = ["x", "y", "z"][: 2 + ("z" in kinds)]
    wanted = [(part, k) for part in labels for k in axes + ["likelihood"] * ("likelihood" in kinds)]
    for owner, animal in animals.items():
        for part, kind in (key for key in wanted if key not in animal):
            raise LineError(
                line, f"{quote(f'{owner} {part}')} has no {kind}; export the table again"
            )

    columns = [animal[key] for animal in animals.values() for key in wanted]
    body = read_body(file, line, Columns(separator, len(parts), columns, range(first), {}))
    values = body.values.reshape(len(body.lines) * len(animals), len(labels), -1)
    frames = map("/".join, zip(*body.names, strict=True)) if first else [""] * len(body.lines)
    names = [f"{frame}#{owner}" if owner else frame for frame in frames for owner in animals]
    lines = np.repeat(body.lines, len(animals))
    notes = [f"the points of {_ARENA!r}, which is no animal, are left out"] * has_arena
    is_there = ~np.isnan(values[..., 0]).all(axis=1)
    if len(animals) > 1 and is_there.any():
        values, lines = values[is_there], lines[is_there]
        names = np.array(names)[is_there].tolist()
    points, has_scores = values[..., : len(axes)], values.shape[-1] > len(axes)
    return Contents(
        upright(points) if len(axes) == 2 else points,
        labels=labels,
        names=names,
        confidences=weights_from({"likelihood"}, values[..., -1]) if has_scores else None,
        lines=lines.tolist(),
        axes="image" if len(axes) == 2 else "unknown",
        notes=notes,
    )
