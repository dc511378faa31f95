"""`cpax pack`."""

from argparse import Namespace

from .._files import pack_shapes
from .._files.formats.marks import is_guess
from .files import counted, describe, loading_options, say, source
from .signals import writing


def run(args: Namespace) -> None:
    with writing:
        packed = pack_shapes(source(args), args.output, allow_missing=True, **loading_options(args))
    lines = [f"Packed {describe(packed.points)} into {args.output}", *packed.notes]
    if (weights := packed.point_weights) is not None:
        is_missing = is_guess(weights)
        if missing_count := int(is_missing.sum()):
            lines.append(f"Stored {counted(missing_count, 'missing point')} as NaN")
        if not (is_missing | (weights == weights.max())).all():
            lines.append("A stack holds no confidences; to use them, fit the files themselves")
    say("\n".join(lines))
