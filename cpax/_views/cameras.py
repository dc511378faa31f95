"""All that a fit needs to know of its views. PA is CPA with one camera, the identity."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float

from .._base.matrices import between, matmul
from .._base.programs import jit
from .._base.staging import is_known
from .angles import euler_rotation
from .domain import Domain, check_domain
from .quadrature import GaussLegendre, Nodes
from .views import FORM, Views

_ASIDE = euler_rotation("yx", list(np.radians([30, 30])))


class Cameras(NamedTuple):
    """Matrices PR that take a shape of `d` coordinates to an image of `e`."""

    moment: Float[Array, "d d"]  # As `Views.moment`.
    central: Float[Array, "e d"]
    # The central camera turned aside, which settles the mirror of an edge-on mean.
    oblique: Float[Array, "e d"]
    # How to sum over the views, or None if the moment is enough.
    rule: Nodes | GaussLegendre | None

    @classmethod
    def of(cls, domain: Domain | Views, dtype: np.dtype, needs_rule: bool) -> "Cameras":
        check_domain(domain)
        if isinstance(domain, Views):
            return _of_views(domain, dtype)
        (bounds, _), static = domain.tree_flatten()
        if is_known(bounds):
            cameras = _of_known(static, np.asarray(bounds, float).tobytes(), dtype)
        else:
            cameras = _of_traced(domain, dtype)
        if not needs_rule:
            return cameras
        return cameras._replace(rule=GaussLegendre(jax.tree.map(lambda a: a.astype(dtype), domain)))

    @classmethod
    def identity(cls, dim: int, dtype: np.dtype) -> "Cameras":
        eye: Any = np.eye(dim, dtype=dtype)
        moment: Any = FORM[:2, :2].astype(dtype) if dim == 2 else eye
        return cls(moment, eye, eye, Nodes(eye[None], eye[0, :1]))

    def work(self, length: int) -> int:
        """About how many numbers the views add for each shape of that length, in a pass."""
        return 0 if self.rule is None else self.rule.work

    @property
    def is_identity(self) -> bool:
        return len(self.central) == len(self.moment)

    @property
    def metric(self) -> Float[Array, "d d"]:
        """The paper's X."""
        return (self.moment + self.moment.T) / 2

    @property
    def twist(self) -> Float[Array, "d d"]:
        """K, such that X + iK is the mean of r rᴴ."""
        return (self.moment - self.moment.T) / 2

    @property
    def hermitian(self) -> Complex[Array, "d d"]:
        """H = X + iK."""
        return lax.complex(self.metric, self.twist)

    def conformal_part(self, cross: Float[Array, "d 2 n"]) -> Float[Array, "d 2 n"]:
        """The mean of (PR)ᵀ Z, where Z is twice the part of PR · cross that turns and scales."""
        eye, turn = np.array([[[1, 0], [0, 1]], [[0, 1], [-1, 0]]], cross.dtype)
        return between(self.metric, cross, eye) + between(self.twist, cross, turn)


def _around(moment: Array, center: Array, dtype: np.dtype) -> Cameras:
    oblique = matmul(_ASIDE.astype(center.dtype), center)
    return Cameras(moment.astype(dtype), center[:2].astype(dtype), oblique[:2].astype(dtype), None)


def _of_domain(domain: Domain, dtype: np.dtype) -> Cameras:
    return _around(domain._moment(), domain._center(), dtype)


_of_traced = jit(_of_domain)


@lru_cache(256)
def _of_known(static: tuple, bounds: bytes, dtype: np.dtype) -> Cameras:
    """In NumPy, which keeps the integrals over the angles out of the compiled program."""
    rows: Any = np.frombuffer(bounds).reshape(3, 2)
    return _of_domain(Domain.tree_unflatten(static, (rows, None)), dtype)


@jit
def _of_views(views: Views, dtype: np.dtype) -> Cameras:
    nodes = Nodes.of(views.rotations, views.weights, views._nearness()).astype(dtype)
    nodes = nodes._replace(weights=nodes.weights / nodes.weights.sum())
    return _around(views.moment, views.center, dtype)._replace(rule=nodes)
