"""`cpax reconstruct`."""

import os
import sys
from argparse import Namespace
from collections import Counter
from functools import partial
from itertools import accumulate, compress
from pathlib import Path

import numpy as np

import cpax

from .._files import Collection, Options, Part, Shapes, list_files, load_collection
from .._model.shape_model import in_order_of
from .._model.units import check_units
from .compiling import hurry_if_small
from .files import (
    Writer,
    check_outputs,
    counted,
    describe_column_choice,
    loading_options,
    notes,
    report,
    source,
    write_all,
)
from .fits import Fits
from .manifest import check_replaceable
from .mirrors import facing_away, find_mirrored_file, is_mirrored, mirror_evidence
from .results import list_derived_paths, places_to_check, result_paths, save_result
from .tables import check_table_path


def run(args: Namespace) -> None:
    files = list_files(source(args))
    repeated, times = Counter(map(os.path.abspath, files)).most_common(1)[0]
    if times > 1:
        raise ValueError(f"{repeated}: is listed twice; name each file once")
    targets = {} if args.output is None else result_paths(files, Path(args.output).expanduser())
    check_table_path(args.table)
    outputs = [*places_to_check(targets), args.table]
    check_outputs(outputs, args.plot, [Path(args.model).expanduser(), *files])
    derived_paths = list_derived_paths(targets, args.output)
    if not args.overwrite:
        check_replaceable(derived_paths)
    model = cpax.ShapeModel.load(args.model)
    args.dims = 2 if model.mean.shape[1] == 2 else args.dims
    collection = Collection(source(args), Options(**loading_options(args), allow_missing=True))
    shapes = load_collection(collection)
    model, dim = in_order_of(shapes.labels, model), shapes.points.shape[2]
    hurry_if_small(shapes.points, passes=30 * (model.mean.shape[1] - 1))
    # A tracker leaves frames with no point at all. They stay empty, and do not stop the others.
    is_seen = ~np.isnan(shapes.points).any(-1).all(-1)
    _check_shapes(shapes, model, is_seen)
    mean = np.asarray(model.mean, float)[:, :dim]
    points = np.where(is_seen[:, None, None], shapes.points, mean)
    # The model itself weighs a missing point by 0, and is faster if the other weights are shared.
    weights = shapes.point_weights
    if weights is not None:
        weights = np.where(is_seen[:, None], weights, 1) if weights[weights > 0].std() else None
    encoding = model.encode(points, weights, noise=args.noise, robust=not args.no_robust)

    ends = accumulate(part.count for part in collection.parts)
    rows = [slice(end - part.count, end) for part, end in zip(collection.parts, ends, strict=True)]
    possibly_mirrored = []
    if not args.no_mirror_check:
        if dim < model.mean.shape[1]:
            evidence, finding = facing_away(encoding.pose), "it shows the model from behind"
        else:
            evidence = mirror_evidence(model, points, weights)
            finding = "its mirror image fits far better"
        file_evidence = [evidence[own][is_seen[own]] for own in rows]
        if part := find_mirrored_file(collection.parts, file_evidence):
            advice = _mirror_advice(part, args.y_down, is_mirrored(evidence[is_seen]))
            raise ValueError(f"{part.path}: {finding}; {advice}")
        possibly_mirrored = list(compress(shapes.names, is_seen & (evidence > 0)))
    fits = Fits.of(model, shapes, encoding, is_robust=not args.no_robust)
    triangles = model.triangles if shapes.triangles is None else shapes.triangles

    def draw(path: Path) -> None:
        from .pictures import draw_reconstruction

        names = list(compress(shapes.names, is_seen))
        errors = (fits.distances / fits.sizes[:, None])[is_seen]
        pairs = points[is_seen], fits.points[is_seen]
        draw_reconstruction(path, names, *pairs, errors, mean, triangles)

    results = fits.points
    if args.keep:
        results = np.where(np.isnan(fits.distances)[..., None], results, shapes.points)
    # Files whose rows are in different orders correspond only by their labels.
    is_labelled = any(part.order is not None for part in collection.parts)
    save = partial(save_result, collection, shapes.labels, triangles, is_labelled)
    savers = {
        targets[part.path]: partial(save, part, results[own])
        for part, own in zip(collection.parts, rows, strict=True)
        if targets
    }
    writers: dict[Path, Writer] = {args.plot: draw, args.table: fits.write_table, **savers}
    write_all(writers, derived_paths, args.overwrite)
    for note in notes(collection, args.y_down):
        print("cpax:", note, file=sys.stderr)
    column_notes = describe_column_choice(collection)
    facts = {"dimension": dim, "possibly_mirrored": possibly_mirrored, "notes": column_notes}
    lines = [*fits.lines(), *column_notes]
    if possibly_mirrored:
        listing = ", ".join(possibly_mirrored[:5] + ["..."] * (len(possibly_mirrored) > 5))
        lines.append(
            f"Past profile or mirrored: {counted(len(possibly_mirrored), 'shape')} ({listing})"
        )
    report(args, fits.facts() | facts if args.json else {}, lines)


def _check_shapes(shapes: Shapes, model: cpax.ShapeModel, is_seen: np.ndarray) -> None:
    points, (count, dim) = shapes.points, model.mean.shape
    if points.shape[1] != count:
        raise ValueError(
            f"the model is for {count} points, but {shapes.files[0]} has {points.shape[1]}"
        )
    for shape, point, _ in np.argwhere(np.isinf(points))[:1]:
        raise ValueError(f"{shapes.names[shape]}: point {point} is infinite; mark it with NaN")
    counts = ~np.isnan(points).any(-1, keepdims=True)
    counts &= np.asarray(model.point_weights)[:, None] > 0
    low = points.astype(float).min(1, where=counts, initial=np.inf)
    is_few = ~((points > low[:, None]) & counts).any((1, 2)) | (counts.sum((1, 2)) < dim)
    for shape in np.flatnonzero(is_few & (is_seen | ~is_seen.any()))[:1]:
        least = "two" if dim == 2 else "three"
        raise ValueError(f"{shapes.names[shape]}: has fewer than {least} distinct points to fit")
    check_units(model, points, counts[..., 0])


def _mirror_advice(part: Part, y_down: bool, is_common: bool) -> str:
    fix = "leave out --y-down" if y_down else "for image coordinates, add --y-down"
    if part.axes != "unknown":
        way = "down" if part.axes == "image" else "up"
        fix = f"check that y points {way}, and that left and right are in the model's order"
    if not is_common:
        fix = "it is unlike most others in that, so check it, or go on with --no-mirror-check"
    return fix
