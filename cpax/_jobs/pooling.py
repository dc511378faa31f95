"""Learning from shapes and from a model together.

The model is stood in for by a few shapes that have exactly its mean and its covariance. Any fit of
the enlarged set then pools the two, the gap between their means included.
"""

import dataclasses
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from .._base import checks
from .._base.matrices import divide, einsum
from .._base.programs import jit
from .._base.suspicions import is_found
from .._base.wording import phrased
from .._geometry.align import moves_onto
from .._geometry.families import FAMILIES
from .._model.shape_model import ShapeModel
from .inputs import Inputs


def check_prior(prior: Any, weight: Any, transform: str, shape: tuple[int, int]) -> None:
    """`shape` is that of the mean that is to be learned."""
    if not isinstance(prior, ShapeModel):
        raise ValueError(f"prior must be a cpax.ShapeModel, not {type(prior).__name__}")
    if prior.mean.shape != shape:
        has, wanted = ("{} points in {}D".format(*size) for size in (prior.mean.shape, shape))
        fix = f"; use a 2D prior, or for a 3D model {phrased('give no domain', 'add --3d')}"
        raise ValueError(
            f"the prior has {has}, and this model {wanted}"
            + fix * (prior.mean.shape == (shape[0], 3))
        )
    if transform != prior.transform:
        raise ValueError(
            f"the prior is a {prior.transform} model, so this cannot be a {transform} one"
        )
    if np.shape(weight) or is_found(lambda value: ~((value > 0) & (value < np.inf)), weight):
        raise ValueError(f"prior_weight must be one positive finite number, not {weight}")


@jit
def sized_as(prior: ShapeModel, model: ShapeModel) -> ShapeModel:
    """Fitting shapes onto a mean by similarity shrinks them, and so the model that they give."""
    sizes = (jnp.sum(model.point_weights[:, None] * m.mean**2) for m in (prior, model))
    growth = divide(*sizes) if model.transform == "similarity" else 1
    return dataclasses.replace(
        model,
        mean=model.mean * growth**0.5,
        variances=model.variances * growth,
        total_variance=model.total_variance * growth,
    )


def stand_ins(model: ShapeModel) -> Float[Array, "n points d"]:
    """Each is one deviation from the mean along every mode, with signs from a Hadamard matrix.

    So all are of one size, and aligning them again changes nothing but the scale of the whole.
    """
    signs = np.ones((1, 1), np.int8)
    while len(signs) <= len(model.modes):
        signs = np.block([[signs, signs], [signs, -signs]])
    factors = signs[:, 1 : len(model.modes) + 1] * jnp.sqrt(model.variances)
    return model.mean + einsum("nk,kjd->njd", factors, model.modes)


def unexplained_share(model: ShapeModel) -> Array:
    """The variance beyond a model's modes, over the squared size of its mean."""
    squares = jnp.sum(model.point_weights[:, None] * model.mean**2)
    return divide(jnp.maximum(model.total_variance - jnp.sum(model.variances), 0), squares)


@jit
def summarized(model: ShapeModel) -> tuple[Array, Array]:
    return stand_ins(model), unexplained_share(model)


@jit
def pooled(
    inputs: Inputs, unexplained: Any, prior: ShapeModel, share: Array
) -> tuple[Inputs, Array]:
    """The shapes in the prior's frame, and then its stand-ins, which get that share of the weight.

    Also pools the variance that neither holds, as an `unexplained_share`.
    """
    dtype, weights = inputs.dtype, inputs.point_weights
    weights = prior.point_weights if weights is None else weights
    points, others = inputs.points.astype(dtype), stand_ins(prior).astype(dtype)
    moves = moves_onto(prior.mean.astype(dtype), points, weights, FAMILIES[prior.transform])
    shares = checks.shares_of(inputs.shape_weights, len(points), dtype)
    shares = jnp.append(shares * (1 - share), jnp.full(len(others), share / len(others)))
    if inputs.is_incomplete:
        # A mere mask keeps the prior's weights, of which a 0 must not pass for a missing point.
        shared = jnp.maximum(prior.point_weights, 1e-9 * prior.point_weights.max())
        is_mask = jnp.all((weights == 0) | (weights == 1))
        weights = (weights * jnp.where(is_mask, shared, 1)).astype(dtype)
        typical = divide(jnp.sum(weights**2, axis=0), jnp.sum(weights, axis=0))
        typical = jnp.where(typical > 0, typical, jnp.where(is_mask, shared, typical.max()))
        weights = jnp.vstack([weights, jnp.broadcast_to(typical.astype(dtype), others.shape[:2])])
    points = jnp.concatenate([moves.apply(points), others])
    inputs = dataclasses.replace(inputs, points=points, shape_weights=shares, point_weights=weights)
    return inputs, (1 - share) * unexplained + share * unexplained_share(prior)


@jit
def prior_share(weight: Any, shape_weights: Array | None, count: int) -> Array:
    return weight / (weight + (count if shape_weights is None else jnp.sum(shape_weights > 0)))
