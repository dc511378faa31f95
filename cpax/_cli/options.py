"""Every command's options. Only the standard library is imported, so `--help` answers at once."""

import argparse
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import NoReturn

ANGLES = ("yaw", "pitch", "roll")
VIEW_OPTIONS = (*ANGLES, "measure", "distance", "no_align")
DEFAULT_VIEWS = {"yaw": [-60.0, 60.0], "pitch": [-20.0, 20.0]}
TARGETS = (1e-2, 1e-3)
_NEGATIVE = re.compile(r"-([xyz]|[\d.]+(e[-+]?\d+)?)", re.IGNORECASE)


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"cpax: {message}; see `{self.prog} --help`\n")


def parse(argv: Sequence[str]) -> Namespace:
    parser = _Parser(prog="cpax", description="Continuous Procrustes Analysis of 3D shapes.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_options, summary) in {
        "demo": (_demo, "Fit generated faces, and draw the result."),
        "fit": (
            _fit,
            "Find the mean shape or a shape model, in 2D over views or in 3D.",
        ),
        "reconstruct": (_reconstruct, "Clean and complete landmarks or scans with a shape model."),
        "compare": (_compare, "Measure what sampling the views costs in error, time and memory."),
        "pack": (_pack, "Parse a collection once, into a stack that later runs map from disk."),
    }.items():
        add_options(commands.add_parser(name, help=summary, description=summary))
    # argparse takes `-y` and `-1e1` for options, unless they start with a space.
    return parser.parse_args([f" {arg}" if _NEGATIVE.fullmatch(arg) else arg for arg in argv])


def _demo(parser: ArgumentParser) -> None:
    parser.add_argument("--plot", metavar="FILE", help="where to draw (default: a new PNG here)")


def _fit(parser: ArgumentParser) -> None:
    _add_problem(parser, transforms=("affine", "similarity", "rigid"))
    parser.add_argument(
        "--3d", action="store_true", help="find the mean or the model in 3D, with no views"
    )
    parser.add_argument(
        "--modes",
        metavar="K",
        type=_count_or_share,
        help="learn a shape model with K modes, or with a share of the variance such as 0.95",
    )
    parser.add_argument("--prior", metavar="MODEL", help="learn from this model too, and adapt it")
    parser.add_argument(
        "--prior-weight",
        metavar="N",
        type=_weight,
        help="how many shapes the prior counts for (default: 30)",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        help="the mean as .npy or .csv, or in 3D as .obj or .ply; or the model as .npz",
    )
    parser.add_argument(
        "--aligned",
        metavar="PATH",
        type=_path,
        help="the aligned shapes, as a .npy stack or in a folder",
    )
    _add_overwrite(parser)
    _add_table(parser, "size, turn, distance from the mean, faults")
    _add_report(parser, "the mean, and a model's modes and spectrum")


def _reconstruct(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a file from `cpax fit --modes`")
    parser.add_argument("paths", nargs="+", metavar="LANDMARKS", help="files, folders or globs")
    _add_axes(parser)
    parser.add_argument("--keep", action="store_true", help="only fill in the missing points")
    parser.add_argument(
        "--no-robust", action="store_true", help="let points far from the fit keep their say"
    )
    parser.add_argument(
        "--no-mirror-check", action="store_true", help="go on where the mirror image fits better"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="PATH",
        type=_path,
        help="a folder for the results, or a file for one input",
    )
    parser.add_argument(
        "--noise",
        metavar="SHARE",
        type=_noise,
        help="a coordinate's scatter as a share of the size, such as 0.02 (default: estimated)",
    )
    _add_overwrite(parser)
    _add_table(parser, "error, size, angles, distrusted points")
    _add_report(parser, "the worst fits, and each point's error")


def _compare(parser: ArgumentParser) -> None:
    _add_problem(parser, transforms=("affine", "similarity"))
    parser.add_argument(
        "--seeds", metavar="N", type=_count, default=20, help="draws of each size (default: 20)"
    )
    parser.add_argument(
        "--within",
        nargs="+",
        metavar="PERCENT",
        type=_percentage,
        default=TARGETS,
        help="the errors to reach (default: 1 0.1)",
    )
    _add_report(parser, "error against time and memory")


def _pack(parser: ArgumentParser) -> None:
    _add_loading(parser)
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the .npy stack")


def _add_loading(parser: ArgumentParser) -> argparse._ArgumentGroup:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="files, folders or globs")
    group = parser.add_argument_group("loading")
    group.add_argument(
        "--landmarks", metavar="POINTS", help="the points to keep: a file, or such as 0-99,120"
    )
    for name, axis in (("up", "+y"), ("front", "+z")):
        text = f"the files' {name} axis (default: {axis})"
        group.add_argument(f"--{name}", metavar="AXIS", type=str.strip, default=axis, help=text)
    _add_axes(group)
    return group


def _add_axes(group: argparse._ActionsContainer) -> None:
    group.add_argument(
        "--y-down",
        action="store_true",
        help="y points down, as in images, in the files whose format does not say",
    )
    group.add_argument(
        "--layout",
        metavar="ORDER",
        help="an array's axes of shapes (n), points (p) and dimensions (d), such as pdn for R's",
    )
    group.add_argument(
        "--dims",
        type=int,
        choices=(2, 3),
        help="for a table of shapes that has both, or does not say",
    )
    group.add_argument(
        "--point-set",
        metavar="NAME",
        help="for files with several sets of points: face in COCO-WholeBody, curves in TPS, or all",
    )


def _add_problem(parser: ArgumentParser, transforms: Sequence[str]) -> None:
    _add_loading(parser).add_argument(
        "--point-weights", metavar="FILE|area", help="a weight for each point, or its surface area"
    )
    default = " ".join(f"--{name} {low:g} {high:g}" for name, (low, high) in DEFAULT_VIEWS.items())
    views = parser.add_argument_group(
        "views",
        "Each angle is one value or LOW HIGH, in degrees, and 0 if left out. With no angle at all, "
        f"the views are {default}.",
    )
    for name, text in zip(ANGLES, ("turning", "nodding", "tilting the image"), strict=True):
        angle = partial(_number, "an angle")
        views.add_argument(f"--{name}", nargs="+", metavar="DEG", type=angle, help=text)
    views.add_argument(
        "--measure",
        choices=("haar", "uniform"),
        help="haar, the default, weights pitch by its cosine",
    )
    views.add_argument(
        "--distance",
        nargs="+",
        metavar=("NEAR", "FAR"),
        type=partial(_number, "a distance"),
        help="of a pinhole camera, in the shapes' units; FAR may be inf (default: orthographic)",
    )
    fitting = parser.add_argument_group("fitting")
    fitting.add_argument(
        "--transform",
        choices=transforms,
        help="what maps the mean onto a view (default: affine; in 3D or for a model, similarity)",
    )
    fitting.add_argument(
        "--solver",
        choices=("spectral", "alternating", "gradient"),
        help="default: the fastest that applies",
    )
    fitting.add_argument(
        "--suspects",
        choices=("stop", "mask", "drop", "keep"),
        default="stop",
        help="what to do with shapes that seem faulty; mask treats their faulty points as missing "
        "(default: stop if they change the result)",
    )
    fitting.add_argument("--no-align", action="store_true", help="keep each shape's own pose")
    fitting.add_argument("--float64", action="store_true", help="compute in double precision")


def _add_overwrite(parser: ArgumentParser) -> None:
    text = "in an output directory, also replace files that cpax did not write"
    parser.add_argument("--overwrite", action="store_true", help=text)


def _add_table(parser: ArgumentParser, columns: str) -> None:
    text = f"a row for each shape, as .csv or .tsv: its name, {columns} and scores"
    parser.add_argument("--table", metavar="FILE", help=text)


def _add_report(parser: ArgumentParser, picture: str) -> None:
    parser.add_argument("--plot", metavar="FILE", help=f"draw {picture}, as .png, .pdf or .svg")
    parser.add_argument("--json", action="store_true", help="print the results as JSON")


def _number(kind: str, text: str) -> float:
    with suppress(ValueError):
        return float(text)
    raise ArgumentTypeError(f"{text!r} is not {kind} (paths go before the views)")


def _path(text: str) -> str:
    if not text:  # As from a variable that is not set.
        raise ArgumentTypeError("the path is empty")
    return text


def _number_where(is_valid: Callable[[float], bool], kind: str, text: str) -> float:
    with suppress(ValueError):
        if is_valid(float(text)):
            return float(text)
    raise ArgumentTypeError(f"{text.strip()!r} is not {kind}")


def _percentage(text: str) -> float:
    return _number_where(lambda x: 0 < x < 100, "a percentage between 0 and 100", text) / 100


def _weight(text: str) -> float:
    return _number_where(lambda x: 0 < x < float("inf"), "a positive number", text)


def _noise(text: str) -> float:
    return _number_where(lambda x: 0 <= x < 1, "a share of the size, such as 0.02", text)


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f"{text.strip()!r} is not a whole number of at least 1")
    return int(text)


def _count_or_share(text: str) -> int | float:
    with suppress(ValueError, ArgumentTypeError):
        return float(text) if "." in text and 0 < float(text) <= 1 else _count(text)
    raise ArgumentTypeError(f"{text.strip()!r} is neither a count nor a share such as 0.95")
