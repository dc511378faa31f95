"""Selection among the named point sets of a file, such as COCO-WholeBody's face or TPS curves."""

from collections.abc import Mapping

from .._base.wording import option
from .errors import quote

ALL_POINT_SETS = "all"


def select_point_sets(
    sizes: Mapping[str, int], default: str | None, requested: str | None
) -> tuple[list[str], list[str]]:
    """Return the names of the point sets to concatenate, and a note if the default omits any.

    Args:
        sizes: the number of points in each set of the file, in the order of concatenation.
        default: the set to read if `requested` is None, or None if the user must choose.
        requested: the `point_set` argument of `load_shapes`.
    """
    name = default if requested is None else requested
    choices = f"{option('point_set')} can be {', '.join(map(quote, sizes))} or {ALL_POINT_SETS!r}"
    if name is None:
        raise ValueError(f"has several point sets, and none is the default; {choices}")
    if name not in sizes:
        if name == ALL_POINT_SETS:
            return list(sizes), []
        raise ValueError(f"has no point set {quote(str(name))}; {choices}")
    if requested is not None or len(sizes) == 1:
        return [name], []
    return [name], [f"only {sizes[name]} of {sum(sizes.values())} points are read; {choices}"]
