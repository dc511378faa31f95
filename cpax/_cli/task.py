"""From the options that `fit` and `compare` share to the shapes, the views and the solver."""

import dataclasses
from argparse import Namespace
from typing import Any, Self

import numpy as np

import cpax

from .._base.matrices import divide
from .._base.wording import option
from .._files import Collection, Options, Shapes, load_collection
from .._files.formats.marks import is_guess
from .._geometry.families import family_named
from .._jobs.explaining import check_links
from .._jobs.fit_model import PRIOR_WEIGHT, fit_with_model
from .._jobs.pooling import check_prior
from .._jobs.poses import aligned_on_reading
from .._kernels.plan import Plan
from .._model.shape_model import in_order_of
from .._sources.stacks import Mapped, Subset
from .compiling import hurry_if_small
from .files import describe, describe_column_choice, loading_options, notes, source
from .mirrors import is_mirrored, mirror_evidence
from .options import ANGLES, DEFAULT_VIEWS, VIEW_OPTIONS
from .screening import Screening, screen

# So many shapes are enough to tell a set from its mirror image.
_WEIGHED = 256
_PRIOR_LINK_ADVICE = (
    "--prior supplies points only to shapes of its own dimension that fit in memory, so add a "
    "shape that has them"
)


@dataclasses.dataclass(frozen=True)
class Task:
    """A mean in the shapes' own dimension has no domain.

    `points` may be a lazy stack that is larger than memory.
    """

    collection: Collection
    shapes: Shapes
    points: Any
    screening: Screening
    angles: dict[str, Any]
    domain: cpax.Domain | None
    options: dict[str, Any]  # For `fit`, `fit_pa` and `fit_sampled_pa`.
    is_aligned: bool
    is_connected: bool  # Whether the shapes determine a mean without the prior.
    args: Namespace

    @classmethod
    def load(
        cls,
        args: Namespace,
        transform: str,
        in_memory: bool,
        is_timed: bool = False,
        prior: cpax.ShapeModel | None = None,
    ) -> Self:
        angles = _angles(args)
        camera: Any = {"measure": args.measure or "haar", "distance": _distance(args.distance)}
        domain = cpax.Domain(**angles, degrees=True, **camera)
        collection = Collection(source(args), Options(**loading_options(args)), keep_missing=True)
        shapes = load_collection(collection)
        dim = shapes.points.shape[-1]
        is_3d = dim == 3
        for name in filter(vars(args).get, () if is_3d else ("3d", *VIEW_OPTIONS)):
            raise ValueError(f"{option(name)} is for 3D shapes, and these are 2D; leave it out")
        has_views = is_3d and not vars(args).get("3d")
        weights = _weights(collection, shapes.points)
        if not is_timed:
            is_plain = not args.distance and (weights is None or weights.ndim == 1)
            is_plain &= (has_views or not is_3d) and args.suspects != "mask"
            passes = 1 if is_plain and args.solver in (None, "spectral") else 30
            hurry_if_small(shapes.points, bool(args.modes), passes)
        solver = args.solver and getattr(cpax, args.solver.title())()
        least = family_named(transform).least_points(2 if has_views else dim)
        least, link_advice = max(least, dim), ""
        if prior is not None:
            prior, link_advice = in_order_of(shapes.labels, prior), _PRIOR_LINK_ADVICE
            check_prior(prior, 1, transform, (shapes.points.shape[1], 2 if has_views else dim))
            if has_views or Plan.current().streams(shapes.points):
                prior = None  # `fit_model` then learns a model of the shapes alone first.
        screening = screen(collection, shapes, weights, least, args.suspects, prior, link_advice)
        weights = screening.weights
        is_connected = prior is None or _is_connected(weights, least)
        options = {"transform": transform, "solver": solver, "point_weights": weights}
        points = _in_precision(screening.points, args.float64, in_memory)
        if is_aligned := is_3d and is_connected and not args.no_align and points.shape[0] > 1:
            points = aligned_on_reading(points, weights, screening.is_majority)
            points = points[:] if in_memory else points
        views = domain if has_views else None
        return cls(
            collection,
            shapes,
            points,
            screening,
            angles,
            views,
            options,
            is_aligned,
            is_connected,
            args,
        )

    @property
    def is_3d(self) -> bool:
        """Whether the mean is."""
        return self.domain is None and self.points.shape[2] == 3

    @property
    def scales_first(self) -> bool:
        """Whether the shapes get one size and are then only turned, as for a 3D model."""
        return self.is_3d and self.options["transform"] == "similarity"

    @property
    def has_all_points(self) -> bool:
        return self.args.landmarks is None

    @property
    def precision(self) -> type:
        return np.float64 if self.args.float64 else np.float32

    def solve(self, **changes: Any) -> cpax.Solution:
        options = self.options | changes
        if self.domain is not None:
            return cpax.fit(self.points, self.domain, **options)
        if not self.scales_first:
            return cpax.fit_pa(self.points, **options)
        options["transform"] = "rigid"
        found = cpax.fit_pa(self.points, normalize=True, **options)
        # That scales the weighted sum of squares to 1, and a size is the root of their mean.
        weights = options["point_weights"]
        weights = np.atleast_2d(np.ones(self.points.shape[1]) if weights is None else weights)
        total = np.sum(divide(np.sum(weights**2, 0, float), np.sum(weights, 0, float)))
        size = float(self.screening.mean_size * np.sqrt(total))
        return found._replace(mean=np.asarray(found.mean) * size, energy=found.energy * size**2)

    def learn(
        self, num_modes: int | float, prior: cpax.ShapeModel | None
    ) -> tuple[cpax.Solution | None, cpax.ShapeModel]:
        """With a prior, the solution is that of the shapes alone, or None if they have none."""
        transform, weights = self.options["transform"], self.options["point_weights"]
        shapes = dataclasses.replace(self.shapes, points=self.points, point_weights=weights)
        if prior is None:
            found, model = fit_with_model(self.points, self.domain, num_modes, transform, weights)
            model = dataclasses.replace(model, triangles=shapes.triangles, labels=shapes.labels)
            return found or self.solve(), model
        prior = in_order_of(shapes.labels, prior)
        if prior.mean.shape == self.points.shape[1:]:
            rows = slice(0, None, -(-self.points.shape[0] // _WEIGHED))
            own = weights[rows] if np.ndim(weights) == 2 else None
            if is_mirrored(mirror_evidence(prior, np.asarray(self.points[rows]), own)):
                fix = "leave out --y-down" if self.args.y_down else "for pixels, add --y-down"
                raise ValueError(f"the shapes' mirror images fit the prior far better; {fix}")
        options = {"prior": prior, "prior_weight": self.prior_weight, "transform": transform}
        solution = self.solve() if self.is_connected else None
        return solution, cpax.fit_model(shapes, self.domain, num_modes=num_modes, **options)

    @property
    def prior_weight(self) -> float:
        return self.args.prior_weight or PRIOR_WEIGHT

    def in_files_axes(self, points: Any) -> np.ndarray:
        """3D points go back to the axes that they came in. 2D points keep +y up."""
        points = np.asarray(points)
        if points.shape[-1] == 2:
            return points
        return self.collection.in_own_axes(points, self.collection.parts[0])

    def depth(self) -> np.ndarray | None:
        """Each point's z from the central view, to light a mesh with."""
        if self.domain is None:
            return None
        return self.screening.found.consensus @ np.asarray(self.domain.center)[2]

    def summary(self) -> tuple[dict[str, Any], list[str]]:
        """As data and as lines."""
        remarks = notes(self.collection, self.args.y_down) + describe_column_choice(self.collection)
        facts: dict[str, Any] = dict(
            zip(("num_shapes", "num_points", "dimension"), self.points.shape, strict=True),
            transform=self.options["transform"],
            views=None,
            alignment=None,
            notes=remarks,
        )
        facts["axes"], axes = self._axes()
        lines = [f"Shapes     {describe(self.points)}", f"Axes       {axes}"]
        if self.domain is not None:
            facts["views"] = {**self.angles, "measure": self.domain.measure}
            ranges = [
                f"{name} {' to '.join(f'{angle:g}' for angle in np.ravel(value))}"
                for name, value in self.angles.items()
            ]
            lines.append(f"Views      {', '.join(ranges)} degrees ({self.domain.measure} measure)")
            if self.domain.distance is not None:
                ends = np.asarray(self.domain.distance).tolist()
                # JSON has no infinity.
                facts["views"]["distance"] = [end if np.isfinite(end) else None for end in ends]
                span = " to ".join(f"{end:g}" for end in dict.fromkeys(ends))
                lines.append(f"Camera     a pinhole at a distance of {span}, in the shapes' units")
        if self.is_aligned:
            turns = self.screening.turns()
            median, largest = float(np.median(turns)), float(turns.max())
            name = self.shapes.names[self.screening.rows[turns.argmax()]]
            facts["alignment"] = {"median_turn": median, "largest_turn": largest, "largest": name}
            lines.append(
                f"Aligned    by a median turn of {median:.2f} degrees; "
                f"the largest is {largest:.2f}, for {name}"
            )
        more_facts, more_lines = self.screening.summary()
        return facts | more_facts, [*lines, *more_lines, *(f"Note       {n}" for n in remarks)]

    def _axes(self) -> tuple[dict[str, Any], str]:
        """The axes that were assumed. A set that has others shows it by its proportions."""
        extent = np.ptp(self.screening.found.consensus, axis=0).tolist()
        sizes = dict(zip(("width", "height", "depth"), extent, strict=False))
        listing = ", ".join(f"{name} {size:.4g}" for name, size in sizes.items())
        if len(extent) == 2:
            return {"up": "+y", **sizes}, f"up is +y; the median shape has {listing}"
        up, front = self.args.up, self.args.front
        text = f"up is {up} and front is {front}; the median shape has {listing}"
        return {"up": up, "front": front, **sizes}, text


def _angles(args: Namespace) -> dict[str, Any]:
    given = {name: vars(args)[name] for name in ANGLES if vars(args)[name]} or DEFAULT_VIEWS
    for name, values in given.items():
        if len(values) > 2:
            raise ValueError(f"--{name} takes one angle or LOW HIGH, not {len(values)} values")
    return {name: values if len(values) == 2 else values[0] for name, values in given.items()}


def _distance(values: list[float] | None) -> Any:
    if values and len(values) > 2:
        raise ValueError(f"--distance takes one distance or NEAR FAR, not {len(values)} values")
    return values[0] if values and len(values) == 1 else values


def _weights(collection: Collection, points: np.ndarray) -> np.ndarray | None:
    """The weights that were asked for, times any that the files give each shape."""
    own, shared = collection.own_weights, collection.shared_weights
    if own is not None:
        own = own * ~is_guess(own)
    elif isinstance(points, np.memmap):  # Nothing has read a mapped stack yet.
        step = Plan.current().host_rows(points)
        for start in range(0, len(points), step):
            if np.isnan((part := points[start : start + step]).min()):
                own = np.ones(points.shape[:2], bool) if own is None else own
                own[start : start + step] = ~np.isnan(part).any(axis=-1)
    if own is None or shared is None:
        return shared if own is None else own
    # A point that is to have no say must not pass for missing.
    return own * np.maximum(shared, 1e-9 * shared.max())


def _is_connected(weights: np.ndarray | None, least: int) -> bool:
    if weights is not None and weights.ndim == 2:
        try:
            check_links(weights, None, least)
        except ValueError:
            return False
    return True


def _in_precision(points: Any, float64: bool, in_memory: bool) -> Any:
    """The library computes in its input's type, so narrow stacks are widened as they are read."""
    dtype = np.dtype(np.float64) if float64 else points.dtype
    if not isinstance(points, np.memmap | Subset):
        return points.astype(dtype, copy=False)
    if in_memory or points.shape[0] <= Plan.current().host_rows(points):
        return np.array(points[:], dtype)
    return points if points.dtype == dtype else Mapped(points, lambda x, _: x.astype(dtype), dtype)
