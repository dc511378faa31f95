"""What sampling costs: each method's error, time and memory as its views grow in number."""

import math
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from tqdm import tqdm

import cpax

from .._base.programs import compiler_options
from .._jobs.baselines import MAX_PROJECTIONS
from .._views.domain import MAX_VIEWS
from .judging import Judge
from .options import TARGETS

EXACT = "exact CPA"
SQUARE_ROOT = 0.5
_LONGEST_CALL = 0.15  # seconds
_MOST_RUNS = 6
_HELD_OUT_SEEDS = 5


class Method(NamedTuple):
    """`fit(count, key, points, domain, **options)`, whose error falls about as count ** -rate."""

    fit: Callable[..., cpax.Solution]
    setting: str
    first: int = 1
    most: int = 1
    rate: float = SQUARE_ROOT


class Run(NamedTuple):
    size: int
    setting: str
    error: float  # the root mean square over the seeds
    seconds: float
    extra_bytes: int
    held_out_error: float | None = None


class Cost(NamedTuple):
    seconds: float
    extrapolated: bool


class Result(NamedTuple):
    runs: list[Run]
    costs: dict[float, Cost | None]  # for each target, or None if it was not reached


def standard_methods(num_shapes: int, has_distance: bool = False) -> dict[str, Method]:
    """Each draws its views inside the timed call."""

    def on(views: Callable[..., Any]) -> Callable[..., cpax.Solution]:
        return lambda count, key, points, domain, **options: cpax.fit(
            points, views(domain, key, count), **options
        )

    def sampled(count: int, key: Any, points: Any, domain: Any, **options: Any) -> cpax.Solution:
        return cpax.fit_sampled_pa(key, points, domain, count, **options)

    random = Method(sampled, "{:,} a shape", most=MAX_PROJECTIONS // num_shapes)
    rule = on(lambda domain, _, order: domain.gauss_legendre(order))
    return {
        EXACT: Method(
            on(lambda domain, *_: domain), "as needed" if has_distance else "closed form"
        ),
        "Gauss-Legendre": Method(rule, "order {}", first=3, most=32, rate=math.inf),
        "Monte Carlo": Method(on(cpax.Domain.monte_carlo), "{:,} in all", 2_000, MAX_VIEWS // 10),
        "sampled PA": random,
        "low-discrepancy PA": random._replace(fit=partial(sampled, low_discrepancy=True), rate=0.8),
    }


def measure(
    methods: dict[str, Method],
    points: Any,
    domain: cpax.Domain,
    seeds: int,
    targets: Sequence[float] = TARGETS,
    **options: Any,
) -> dict[str, Result]:
    """Run each method with ever more views, until it meets every target or grows too slow.

    All share `options`, and so the solver.
    """
    keys = [jax.random.key(seed) for seed in range(seeds)]
    weights = options.pop("point_weights", None)
    data = jax.device_put((points, domain, weights))
    everyone = np.ones(len(points), points.dtype)

    def lowered(name: str, size: int) -> Any:
        def mean(key: Any, points: Any, domain: Any, weights: Any, chosen: Any) -> Any:
            both = {"point_weights": weights, "shape_weights": chosen}
            return methods[name].fit(size, key, points, domain, **both, **options).mean

        return jax.jit(mean).lower(keys[0], *data, everyone)

    runs: dict[str, list[Run]] = {name: [] for name in methods}
    judge = None
    # Compiling is most of the wait, so a round's programs compile together. They are timed alone.
    with ThreadPoolExecutor() as pool, tqdm(unit=" runs", disable=None, leave=False) as progress:
        while sizes := {n: s for n in methods if (s := _next_size(methods[n], runs[n], targets))}:
            jobs = [pool.submit(lowered(*job).compile, compiler_options()) for job in sizes.items()]
            judge = judge or Judge(points, domain, weights, options.get("transform", "affine"))
            programs = [job.result() for job in jobs]
            for (name, size), program in zip(sizes.items(), programs, strict=True):
                runs[name].append(_run(methods[name], size, program, keys, data, judge))
                progress.update()
    return {
        name: Result(own, {target: _cost(methods[name], own, target) for target in targets})
        for name, own in runs.items()
    }


def _run(method: Method, size: int, program: Any, keys: list, data: Any, judge: Judge) -> Run:
    everyone, training = jax.device_put((np.ones_like(judge.is_held), 1 - judge.is_held))

    def timed(key: Any) -> tuple[Any, float]:
        start = time.perf_counter()
        return program(key, *data, everyone).block_until_ready(), time.perf_counter() - start

    means, times = map(list, zip(*map(timed, keys), strict=True))
    repeats = int(np.clip(0.1 / times[-1], 4, 50))
    times += [timed(keys[0])[1] for _ in range(repeats - len(keys))]
    memory: Any = program.memory_analysis()
    return Run(
        size,
        method.setting.format(size),
        math.sqrt(np.mean([judge.error(mean) ** 2 for mean in means])),
        float(np.median(times[1:])),
        memory.temp_size_in_bytes + memory.output_size_in_bytes,
        judge.held_out_error(program(key, *data, training) for key in keys[:_HELD_OUT_SEEDS]),
    )


def _next_size(method: Method, runs: list[Run], targets: Sequence[float]) -> int | None:
    """Aims just past the next target, so that no method is charged for views it does not need."""
    if not runs:
        return method.first
    last = runs[-1]
    unmet = [target for target in targets if target < min(run.error for run in runs)]
    if not unmet or len(runs) == _MOST_RUNS:
        return None
    wanted = max(1.5 * (last.error / max(unmet)) ** (1 / method.rate), 1.5)
    affordable = min(_LONGEST_CALL / last.seconds, method.most / last.size)
    if affordable < min(wanted, 4):
        return None
    return min(math.ceil(last.size * min(wanted, affordable)), method.most)


def _cost(method: Method, runs: list[Run], target: float) -> Cost | None:
    if enough := [run.seconds for run in runs if run.error <= target]:
        return Cost(min(enough), extrapolated=False)
    if method.rate != SQUARE_ROOT or method.most == 1:
        return None
    return Cost(runs[-1].seconds * (runs[-1].error / target) ** 2, extrapolated=True)
