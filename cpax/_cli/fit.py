"""`cpax fit`."""

from argparse import Namespace
from functools import partial
from pathlib import Path

import jax
import numpy as np

import cpax

from .._base.wording import option
from .._files import check_format, check_model_path, list_files
from .._files.formats import MESH_WRITERS
from .._files.output import write_shapes
from .files import Writer, check_outputs, counted, input_files, report, source, write_all
from .manifest import check_replaceable
from .options import VIEW_OPTIONS
from .results import list_derived_paths, places_to_check, result_paths
from .specimens import Specimens
from .tables import check_table_path
from .task import Task

_AMBIGUOUS, _FLAT = 0.8, 1e-3


def run(args: Namespace) -> None:
    is_3d = vars(args)["3d"]
    with jax.enable_x64(args.float64):
        prior = None if args.prior is None else cpax.ShapeModel.load(args.prior)
    if prior is not None:
        args.modes = args.modes or max(len(prior.modes), 1)
        args.transform = args.transform or prior.transform
    elif args.prior_weight is not None:
        raise ValueError("--prior-weight is the weight of a model; name one with --prior")
    transform = args.transform or ("similarity" if args.modes or is_3d else "affine")
    _check_method(args, transform, is_3d)
    _check_formats(args, is_3d)
    targets, aligned = {}, [args.aligned]
    if args.aligned is not None and Path(args.aligned).suffix.lower() != ".npy":
        targets = result_paths(list_files(source(args)), Path(args.aligned).expanduser())
        aligned = [*places_to_check(targets)]
    check_outputs([args.output, args.table, *aligned], args.plot, input_files(args))
    if not args.overwrite:
        check_replaceable(list_derived_paths(targets, args.aligned))
    with jax.enable_x64(args.float64):
        _fit(args, transform, prior, targets)


def _check_method(args: Namespace, transform: str, is_3d: bool) -> None:
    for name in filter(vars(args).get, VIEW_OPTIONS if is_3d else ()):
        raise ValueError(f"{option(name)} is for a 2D mean over views; leave it out, or --3d")
    if args.modes and transform == "affine":
        raise ValueError("a model from --modes is similarity or rigid; leave out --transform")
    if args.modes and args.solver not in (None, "spectral"):
        raise ValueError("a model from --modes picks its own solver; leave out --solver")
    if args.solver == "spectral" and (transform == "rigid" or (is_3d and transform != "affine")):
        where = " in 3D" * is_3d
        raise ValueError(
            f"--solver spectral does not apply to --transform {transform}{where}; leave it out"
        )
    if args.aligned is not None and args.no_align:
        raise ValueError("--aligned writes what --no-align turns off; leave one out")


def _check_formats(args: Namespace, is_3d: bool) -> None:
    check_table_path(args.table)
    if args.output is None:
        return
    suffix = Path(args.output).suffix.lower()
    if args.modes:
        check_model_path(args.output)
    elif suffix == ".npz":
        raise ValueError(f"{args.output}: .npz is for a model; add --modes, or use .npy or .csv")
    elif suffix in MESH_WRITERS and not is_3d:
        raise ValueError(f"{args.output}: a mesh is for a 3D mean; add --3d, or use .npy or .csv")
    else:
        check_format(args.output)


def _fit(
    args: Namespace, transform: str, prior: cpax.ShapeModel | None, targets: dict[Path, Path]
) -> None:
    task = Task.load(args, transform, in_memory=args.solver == "gradient", prior=prior)
    _check_task(task, targets)
    solution, model = task.learn(args.modes, prior) if args.modes else (task.solve(), None)
    facts, lines = task.summary()
    facts |= {"energy": None, "num_steps": None, "ambiguity": None, "ambiguous": False}
    if solution is not None:
        energy, steps = float(solution.energy), int(solution.num_steps)
        ratio = _compute_ambiguity(task, solution)
        facts |= {"energy": energy, "num_steps": steps, "ambiguity": ratio}
        facts["ambiguous"] = ratio is not None and ratio > _AMBIGUOUS
        method = "PA in 3D" if task.is_3d else "PA" if task.domain is None else "CPA"
        lines.append(f"Energy     {energy:.6g} ({transform} {method}, {counted(steps, 'step')})")

    if model is not None:
        shares = facts["explained"] = model.explained.tolist()
        lines.append(
            f"Model      {counted(len(shares), 'mode')}, {sum(shares):.1%} of the variance"
        )
    if prior is not None:
        facts["prior_weight"] = task.prior_weight
        lines.append(f"Prior      {args.prior}, with the weight of {task.prior_weight:g} shapes")
    if facts["ambiguous"]:
        advice = "" if task.domain is None else " A narrower range of views may settle it."
        lines.append(f"Another mean fits nearly as well (eigenvalue ratio {ratio:.2f}).{advice}")

    result = model or solution
    assert result is not None
    mean = target = np.asarray(result.mean, float)
    if model is not None and solution is not None and prior is None and not task.is_3d:
        target = np.asarray(cpax.align(solution.mean, mean, transform="rigid").apply(solution.mean))
    specimens = Specimens(task, mean, model, target)
    writers = _writers(args, specimens, result.mean, targets)
    write_all(writers, list_derived_paths(targets, args.aligned), args.overwrite)
    report(args, facts, lines)


def _compute_ambiguity(task: Task, solution: cpax.Solution) -> float | None:
    if np.ndim(task.options["point_weights"]) == 2:  # Incomplete shapes give no eigenproblem.
        return None
    ambiguity = solution.ambiguity
    if ambiguity is None and task.options["transform"] != "rigid" and not task.scales_first:
        ambiguity = task.solve(solver=cpax.Spectral(), throw=False).ambiguity
    return None if ambiguity is None else float(ambiguity)


def _check_task(task: Task, targets: dict[Path, Path]) -> None:
    spans = np.linalg.svd(task.screening.found.consensus, compute_uv=False)
    if task.is_3d and task.options["transform"] == "affine" and spans[-1] < _FLAT * spans[0]:
        raise ValueError("the shapes are flat, and an affine fit in 3D would invent a depth")
    kept = {task.shapes.files[row] for row in task.screening.rows} if targets else set()
    for file in sorted((targets.keys() & task.collection.files) - kept):
        if targets[file].exists():
            raise ValueError(
                f"{targets[file]}: is from an earlier run, and its shape is now dropped; delete "
                "it, or choose another folder"
            )


def _writers(
    args: Namespace, specimens: Specimens, mean: jax.Array, targets: dict[Path, Path]
) -> dict[Path, Writer]:
    task, model = specimens.task, specimens.model

    def draw(path: Path) -> None:
        from .pictures import draw_fit

        draw_fit(path, specimens)

    def save_mean(path: Path) -> None:
        write_shapes(path, task.in_files_axes(mean), task.shapes.triangles)

    writers: dict[Path, Writer] = {args.plot: draw, args.table: specimens.write_table}
    if targets:
        for part, rows in specimens.files():
            writers[targets[part.path]] = partial(specimens.write_file, part, rows)
    else:
        writers[args.aligned] = specimens.write_stack
    return writers | {args.output: model.save if model else save_mean}
