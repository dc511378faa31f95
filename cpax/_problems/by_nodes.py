"""The problem that really projects: PA of images that are formed a chunk at a time."""

import dataclasses
from collections.abc import Callable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float

from .._base.matrices import divide, einsum, matmul, product
from .._base.programs import jit
from .._geometry.families import Family
from .._sources.source import Rows, first_index
from .._views.cameras import Cameras
from .._views.projectors import Perspective, RandomViews, Run, images
from .._views.quadrature import Nodes
from . import passes
from .block import Block
from .passes import Totals
from .planes import ImageBlock, IncompleteBlock, Planes
from .problem import Mean, Problem
from .sets import ShapeSet

Projector = RandomViews | Perspective


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class ByNodes(Problem):
    """The shapes are 3D, `views` makes 2D images of them, and the cameras are the identity."""

    views: Projector
    image: Float[Array, "points 2"]  # One of the set's reference.
    is_valid: Bool[Array, ""]
    # In perspective, the average 3D shape. It gives a start, and the frame of an orthographic fit.
    average: Float[Array, "points 3"] | None

    @classmethod
    def of(cls, shapes: ShapeSet, views: Projector, family: Family, is_solved: bool) -> Self:
        """`is_solved` says whether a mean will be sought, which needs the average."""
        rows, image, is_valid = _first_image(shapes.rows, shapes.reference, views)
        shapes, average = dataclasses.replace(shapes, rows=rows), None
        if is_solved and isinstance(views, Perspective):
            average = shapes.sum(_average)
        cameras = jax.tree.map(jnp.asarray, Cameras.identity(2, image.dtype))
        return cls(shapes, cameras, family, views, image, is_valid, average)

    def integrals(self, mean: Mean) -> list[Array]:
        return self.shapes.map(_integrals, self.views, self.shapes.unit, self.family, mean)

    def _sum(self, function: Callable[..., Any], *args: Any) -> Any:
        unit, args = self.shapes.unit, (self.cameras, *args)
        return self.shapes.sum(_sum_images, self.views, unit, Partial(function), args)

    def compute_handedness(self, mean: Mean, average: Array) -> Any:
        """0: a projection from behind is a mirror image, so the views decide."""
        return np.zeros((), mean.dtype)

    def frame(self, mean: Mean, totals: Totals, handedness: Array) -> Mean:
        if self.average is None:
            return super().frame(mean, totals, handedness)
        assert isinstance(self.views, Perspective)
        twin = Problem(self.shapes, self.views.cameras, self.family)
        return twin.frame(mean, totals._replace(average=self.average), handedness)

    def _sample(self, least: int) -> Problem | None:
        """Fewer images: of the average shape, or else the first views of some or all shapes."""
        stride, count = self.plan.stride(self.images, least), self.views.count
        if stride is None:
            return None
        if isinstance(self.views, RandomViews):
            views = dataclasses.replace(self.views, count=max(1, count // stride))
            shapes = self.shapes.sample(max(1, stride // count))
            return dataclasses.replace(self, shapes=shapes, views=views)
        if self.is_incomplete:
            return dataclasses.replace(self, shapes=self.shapes.sample(stride))
        # Shapes in scattered poses have no average to speak of.
        average, reference = self.average, self.shapes.reference
        assert average is not None
        shape = jnp.where(self.norm(average) > self.norm(reference) / 2, average, reference)
        return dataclasses.replace(self, shapes=self._set_of(shape, self.shapes.unit))

    def formed(self, mean: Mean) -> None:
        return None

    def condensed(self, init: Array | None) -> None:
        return None

    @property
    def images(self) -> Any:
        count = self.shapes.source.points.shape[0] * self.views.count
        return jax.ShapeDtypeStruct((count, *self.image.shape), self.image.dtype)

    @property
    def reference(self) -> Array:
        return self.image

    @property
    def has_valid_views(self) -> Array:
        return self.is_valid


@jit
def _first_image(rows: Rows, reference: Array, views: Projector) -> tuple[Rows, Array, Array]:
    """With the shapes numbered if their views need that, and whether the views are valid."""
    if isinstance(views, Perspective):
        return rows, matmul(reference, views.cameras.central.T), views.is_valid
    nodes = views.nodes(first_index(rows.shares)[None], jnp.arange(1), reference.dtype)
    is_valid = jnp.isfinite(sum(array.sum() for array in jax.tree.leaves(nodes)))
    numbered = rows._replace(places=jnp.arange(len(rows.shares), dtype=jnp.int32))
    return numbered, matmul(reference, nodes.cameras[0, 0].T), is_valid


def _average(block: Block | IncompleteBlock) -> Array:
    def term(planes: Planes, weights: Array | None, rows: Rows) -> Array:
        if weights is not None:
            planes = [plane * divide(weights, block.point_shares) for plane in planes]
        return jnp.stack([matmul(rows.shares, plane) for plane in planes], axis=1)

    return block.sum_planes(term, 3 * len(block.point_shares))


def _sum_images(
    block: Block | IncompleteBlock, views: Projector, unit: Array, function: Partial, args: tuple
) -> Any:
    plan, shares = block.plan, block.point_shares

    def on_nodes(nodes: Nodes, shapes: tuple, function: Partial, args: tuple) -> Any:
        return function(_image_block(nodes, *shapes), *args)

    def on_shapes(planes: Planes, weights: Array | None, rows: Rows) -> Any:
        shapes = planes, weights, rows.shares, shares, unit, plan
        counted = [plane * (rows.shares > 0)[:, None] for plane in planes]
        return views.sum(on_nodes, Run(counted, rows.places, unit, plan), shapes, function, args)

    return _one_by_one(block).sum_planes(on_shapes, _work(block, views))


def _integrals(
    block: Block | IncompleteBlock, views: Projector, unit: Array, family: Family, mean: Mean
) -> list[Array]:
    def on_nodes(nodes: Nodes, shapes: tuple, mean: Mean) -> list[Array]:
        _, gram, cross, _ = passes.moments(_image_block(nodes, *shapes), mean)
        best = family.best(cross, gram.reshape(2, 2, -1))
        y2, best = (
            array.reshape(2, 2, -1, len(nodes.weights)) * nodes.weights
            for array in (product(best.swapaxes(0, 1), best), best)
        )
        return [jnp.moveaxis(y2.sum(-1), -1, 0), einsum("qad,abnq->ndb", nodes.cameras, best)]

    def on_shapes(planes: Planes, weights: Array | None) -> list[Array]:
        shapes = planes, weights, jnp.ones_like(planes[0][:, 0]), block.point_shares, unit, plan
        return views.sum(on_nodes, Run(planes, None, unit, plan), shapes, mean)

    plan = block.plan
    return _one_by_one(block).map_planes(on_shapes, _work(block, views))


def _image_block(
    nodes: Nodes,
    planes: Planes,
    weights: Array | None,
    shares: Array,
    point_shares: Array,
    unit: Array,
    plan: Any,
) -> ImageBlock | IncompleteBlock:
    masses = jnp.outer(shares, nodes.weights)
    # Left alone, XLA would centre the shapes anew for each view.
    seen = images(lax.optimization_barrier(planes), nodes, unit, masses > 0)
    seen = [plane.reshape(-1, len(point_shares)) for plane in seen]
    rows = Rows(masses.ravel())
    if weights is None:
        return ImageBlock(seen, rows, point_shares, plan)
    weights = jnp.repeat(weights, len(nodes.weights), axis=0)
    return IncompleteBlock.of_planes(seen, weights, rows, point_shares, plan)


def _work(block: Block | IncompleteBlock, views: Projector) -> int:
    """The numbers in a run of one shape's images, and twice that for what is made of them."""
    shares = block.point_shares
    return 6 * len(shares) * views.run_length(block.plan, 2 * shares.nbytes)


def _one_by_one(block: Any) -> Any:
    """It is the images that fill a product's rows, so a chunk may hold a single shape."""
    return block._replace(plan=dataclasses.replace(block.plan, least_rows=1))
