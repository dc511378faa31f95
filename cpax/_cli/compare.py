"""`cpax compare`."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

from .files import check_outputs, counted, input_files, report, write_all
from .sampling import EXACT, Cost, Result, Run, measure, standard_methods
from .task import Task


def run(args: Namespace) -> None:
    check_outputs([], args.plot, input_files(args))
    with jax.enable_x64(args.float64):
        task = Task.load(args, args.transform or "affine", in_memory=True, is_timed=True)
        if task.domain is None:
            raise ValueError("these shapes are 2D, and have no views to sample; give 3D shapes")
        methods = standard_methods(len(task.points), bool(args.distance))
        results = measure(
            methods, task.points, task.domain, args.seeds, args.within, **task.options
        )

    def draw(path: Path) -> None:
        from .pictures import draw_comparison

        draw_comparison(path, results)

    write_all({args.plot: draw})
    facts, lines = task.summary()
    facts |= {"seeds": args.seeds, "methods": {k: _as_data(v) for k, v in results.items()}}
    report(args, facts, [*lines, "", *tables(results, args.seeds)])


def _as_data(result: Result) -> dict[str, Any]:
    costs = {f"{target:g}": cost and cost._asdict() for target, cost in result.costs.items()}
    return {"runs": [run._asdict() for run in result.runs], "time_to_error": costs}


def tables(results: dict[str, Result], seeds: int) -> list[str]:
    """What was measured of PA beside exact CPA, then every run, and the time to each target."""
    width, targets = max(map(len, results)) + 2, results[EXACT].costs
    lines = [*_verdicts(results), ""]
    lines += [
        f"{'Method':{width}}{'Views':>16}{'Error':>11}{'Held out':>10}{'Time':>11}{'Memory':>12}"
    ]
    lines += [
        f"{name:{width}}{run.setting:>16}{run.error:11.4%}{_held_out(run):>10}"
        f"{_duration(run.seconds):>11}{run.extra_bytes / 1e6:9.2f} MB"
        for name, result in results.items()
        for run in result.runs
    ]
    lines += [
        f"The error is the mean's, over {counted(seeds, 'seed')}. Times are warm and include "
        "drawing the views.",
        "Held out: how far a fifth of the shapes lie from the mean of the rest, over their radius.",
        "",
        f"{'Time to reach':{width}}" + "".join(f"{_percent(target):>13} " for target in targets),
    ]
    lines += [
        f"{name:{width}}" + "".join(f"{_cell(cost):>14}" for cost in result.costs.values())
        for name, result in results.items()
    ]
    if any(c and c.extrapolated for result in results.values() for c in result.costs.values()):
        lines.append("* Not measured: extrapolated from the largest run by the 1/sqrt(N) law.")
    return [*map(str.rstrip, lines)]


def _verdicts(results: dict[str, Result]) -> Iterator[str]:
    """Only what was measured."""
    (exact,), rivals = results[EXACT].runs, {n: r for n, r in results.items() if n.endswith(" PA")}
    yield f"Exact CPA takes {_duration(exact.seconds)}."
    for target in results[EXACT].costs:
        parts = []
        for name, result in rivals.items():
            if not (cost := result.costs[target]) or cost.extrapolated:
                parts.append(f"{name} was not there at {_duration(result.runs[-1].seconds)}")
            else:
                ratio = cost.seconds / exact.seconds
                parts.append(f"{name} takes {ratio:,.{int(ratio < 10)}f} times as long")
        yield f"To come within {_percent(target)} of its mean, {', and '.join(parts)}."
    if exact.held_out_error is not None:
        yield (
            f"On held-out shapes its error is {_held_out(exact)}. That of PA on one random view of "
            f"each shape is {_held_out(results['sampled PA'].runs[0])}."
        )


def _held_out(run: Run) -> str:
    return "-" if run.held_out_error is None else f"{run.held_out_error:.3%}"


def _cell(cost: Cost | None) -> str:
    if cost is None:
        return "not reached "
    return _duration(cost.seconds) + ("*" if cost.extrapolated else " ")


def _duration(seconds: float) -> str:
    return f"{1e3 * seconds:.3g} ms" if seconds < 0.999 else f"{seconds:,.1f} s"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
