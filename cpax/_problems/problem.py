"""The Procrustes problem, CPA and PA alike. Its methods are all that the solvers see."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Inexact

from .._base.matrices import inner, matmul, total
from .._base.programs import jit
from .._base.staging import updated_if
from .._geometry.families import Family
from .._kernels.plan import Plan
from .._sources.source import OnDevice, Rows
from .._views.cameras import Cameras
from . import covariance, formed, frame, passes, starts
from .block import Block
from .condensed import Condensed
from .passes import Totals
from .sets import ShapeSet

Mean = Float[Array, "points e"]


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Problem:
    """Minimise the mean of |PR dᵢⱼ − A mⱼ|² over M, with the best A of a family for each view.

    Means and energies are in the set's units. This class goes by the moments of the shapes and the
    views. Its subclass `ByNodes` really projects, and `Incomplete` has weights for each shape.
    """

    shapes: ShapeSet
    cameras: Cameras
    family: Family

    is_incomplete: ClassVar[bool] = False
    # Whether `covariance` takes the aligned images about the mean, or else about zero.
    is_about_mean: ClassVar[bool] = False

    # Each of these methods is one pass over the shapes.

    def update(self, mean: Mean, with_trace: Array | None = None) -> tuple[Mean, Totals]:
        """The paper's Steps 1 and 2. The new mean is scaled so that the mean of AᵀA is I."""
        aligned, y2, totals = self._sum(passes.alternate, self.family, mean, with_trace)
        return _rescaled(self.family, aligned, y2), totals

    def residual(self, mean: Mean) -> tuple[Mean, Float[Array, "points d"]]:
        """G(M) = M (I + Y) / 2 − B, which is zero where `update` stands still, and the average.

        B and Y are the means of Dᵢ Y⁽³⁾ᵢ and Y⁽²⁾ᵢ.
        """
        aligned, y2, totals = self._sum(passes.alternate, self.family, mean, None)
        return (mean + matmul(mean, y2)) / 2 - aligned, totals.average

    def energy(self, mean: Mean, trace: Array | None = None) -> Float[Array, ""]:
        """The energy. Passing tr S saves a read, at the price of an error of about ε · tr S."""
        if trace is None:
            return self._sum(passes.energy, self.family, mean)
        return trace - self._sum(passes.explained, self.family, mean)

    def sweep(
        self, vectors: Inexact[Array, "k points"], with_trace: Array | None = None
    ) -> tuple[Inexact[Array, "k points"], Totals]:
        """S V as rows, where S is the mean of Dᵢ X Dᵢᵀ, or of Dᵢ H Dᵢᵀ for complex V."""
        return self._sum(passes.sweep, vectors, with_trace)

    def matrix(self) -> tuple[Inexact[Array, "points points"], Totals]:
        """S itself."""
        both, average = self._sum(passes.matrix)
        real, imaginary = (both + both.T) / 2, (both - both.T) / 2
        totals = Totals(jnp.sum(self.weights * jnp.diag(real)), average)
        return lax.complex(real, imaginary) if self.is_complex else real, totals

    def covariance(self, mean: Mean, vectors: Array) -> covariance.Moments:
        """Products with the second moment of the images, once aligned onto the mean."""
        return self._sum(covariance.second_moments, self.family, mean, vectors)

    def formed(self, mean: Mean) -> tuple[formed.Formed, Array] | None:
        """All of that second moment and its axes, if forming it is faster than products are."""
        axes = formed.axes_of(self.reference, self.weights)
        return self._sum(formed.form, self.family, mean, axes), axes

    def around(self, mean: Mean) -> tuple["Problem", Mean]:
        """The problem and the mean to ask for a `covariance`, given this problem's solution."""
        return self, mean

    def integrals(self, mean: Mean) -> list[Array]:
        """Y⁽²⁾ᵢ and Y⁽³⁾ᵢ, with a row for each shape."""
        return self.shapes.map(passes.integrals, self.cameras, self.family, mean)

    def has_one_mean(self) -> Any:
        """Whether the shapes have enough points in common to settle a mean."""
        return np.True_

    def _sum(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum of `function(block, cameras, *args)`."""
        return self.shapes.sum(function, self.cameras, *args)

    # Where to start, and how to finish.

    def start(self, init: Mean | None) -> Mean:
        """For a local solver: `init`, or else a default, improved on a sample of a large set."""
        if init is not None:
            return starts.usable(init, self.reference, self.weights, self.cameras)
        mean, sample = starts.default(self.reference, self.cameras), self._sample(1)
        return mean if sample is None else _alternated(sample, mean)

    @property
    def looks_ahead(self) -> bool:
        """Whether to extrapolate updates. On a small set that would only add to the compiling."""
        is_rigid = not self.cameras.is_identity and not self.family.is_linear(2)
        return is_rigid and self.plan.stride(self.images) is not None

    def search_start(self, init: Mean | None) -> Inexact[Array, "k points"]:
        """Vectors near `init`, or else near the optimum of a sample or of the average shape."""
        if init is not None:
            return starts.around(self.start(init), self.reference, self.is_complex)
        # Beside a pass from the host, even a small sample is worth more than it costs.
        if (sample := self._sample(1 if self.on_host else self.plan.good_sample)) is not None:
            return _swept(sample)
        average = self._sum(_average)
        return starts.of_shape(average, self.reference, self.weights, self.cameras, self.is_complex)

    def compute_handedness(self, mean: Mean, average: Array) -> Any:
        """For affine PA, negative if most shapes mirror the mean. With 0, the average decides."""
        zero: Any = np.zeros((), mean.dtype)
        if not self.cameras.is_identity or not self.family.mirrors:
            return zero
        return updated_if(
            ~frame.is_handedness_clear(mean, average, self.weights),
            lambda: self._sum(passes.compute_handedness, mean),
            zero,
        )

    def frame(self, mean: Mean, totals: Totals, handedness: Array) -> Mean:
        """The one mean that cpax returns, of all that differ from this one by a turn."""
        target = frame.target(self.reference, totals, lax.stop_gradient(self.norm(totals.average)))
        return frame.turned(
            mean, target, self.weights, self.cameras, self.family.mirrors, handedness
        )

    def no_totals(self) -> Totals:
        return Totals(jnp.zeros_like(self.weights[0]), jnp.zeros_like(self.reference))

    def least_energy(self, mean: Mean, totals: Totals) -> Float[Array, ""]:
        """The energy at no cost, if `update` stands still at this mean."""
        return totals.trace - jnp.sum(lax.stop_gradient(self.weights) * total(mean.T**2))

    # Smaller problems that are like this one.

    def condensed(self, init: Mean | None) -> tuple["Problem", Condensed] | None:
        """A problem of few points that has the same solution, if that pays."""
        if not isinstance(self.shapes.source, OnDevice) or not self.plan.condenses(self.images):
            return None
        small = Condensed.of(self.shapes, init)
        return dataclasses.replace(self, shapes=small.shapes), small

    def of_average(self, average: Array) -> tuple["Problem", Float[Array, ""]]:
        """The problem for the average shape alone, and its tr S."""
        gram = matmul(average.T * self.weights, average)
        alone = Problem(self._set_of(average, jnp.ones_like(gram[0, 0])), self.cameras, self.family)
        return alone, inner(gram, self.cameras.metric)

    def _set_of(self, shape: Array, unit: Array) -> ShapeSet:
        """A set of one shape, which is given in that unit."""
        one, source = jnp.ones_like(unit), OnDevice(shape[None] * unit, self.plan)
        return ShapeSet(source, Rows(one[None]), self.weights, one, unit, shape)

    def _sample(self, least: int) -> "Problem | None":
        stride = self.plan.stride(self.images, least)
        if stride is None:
            return None
        return dataclasses.replace(self, shapes=self.shapes.sample(stride))

    def void_unless(self, condition: Array) -> Self:
        """If the condition fails, every pass gives NaN, on which a solver stops at once."""
        unit = jnp.where(condition, self.shapes.unit, jnp.nan)
        return dataclasses.replace(self, shapes=dataclasses.replace(self.shapes, unit=unit))

    def without_source(self) -> Self:
        """What a compiled function may be handed of a streamed problem. It can make no pass."""
        source: Any = None if self.on_host else self.shapes.source
        return dataclasses.replace(self, shapes=dataclasses.replace(self.shapes, source=source))

    # Facts that cost no pass.

    @property
    def images(self) -> Any:
        """Something with the shape and the dtype of the array that a pass goes through."""
        return self.shapes.source.points

    @property
    def reference(self) -> Float[Array, "points d"]:
        return self.shapes.reference

    @property
    def weights(self) -> Float[Array, " points"]:
        """The points' weights, which sum to 1. They define the inner product of means."""
        return self.shapes.point_shares

    def norm(self, mean: Mean) -> Float[Array, ""]:
        return jnp.sqrt(jnp.sum(self.weights * total(mean.T**2)))

    @property
    def is_complex(self) -> bool:
        """Whether the mean of an eigenproblem is one complex eigenvector, or else `e` real ones."""
        return not self.family.mirrors

    @property
    def keeps_size(self) -> bool:
        """Whether aligned images still differ in size."""
        return not self.family.scales

    @property
    def rank(self) -> int:
        return 1 if self.is_complex else len(self.cameras.central)

    @property
    def plan(self) -> Plan:
        return self.shapes.source.plan

    @property
    def on_host(self) -> bool:
        return self.shapes.source.on_host

    @property
    def is_dense(self) -> bool:
        """Whether matrices over all pairs of points are cheap, and compiling is what takes time."""
        return not self.on_host and self.plan.solves_directly(self.images)

    @property
    def has_valid_weights(self) -> Bool[Array, ""]:
        return jnp.isfinite(self.weights.sum() + self.shapes.rows.shares.sum())

    @property
    def has_valid_views(self) -> Bool[Array, ""]:
        return jnp.isfinite(self.cameras.moment.sum())


def _average(block: Block, _: Cameras) -> Array:
    return block.average()


@jit
def _rescaled(family: Family, aligned: Array, y2: Array) -> Array:
    return family.rescaled(aligned, y2)


@jit
def _alternated(sample: Problem, mean: Mean) -> Mean:
    mean = lax.fori_loop(0, starts.SAMPLE_STEPS, lambda _, mean: sample.update(mean)[0], mean)
    return starts.roughened(mean, sample.norm(mean))


@jit
def _swept(sample: Problem) -> Array:
    mean = starts.default(sample.reference, sample.cameras)
    vectors = starts.around(mean, sample.reference, sample.is_complex)
    return sample.sweep(sample.weights * vectors)[0]
