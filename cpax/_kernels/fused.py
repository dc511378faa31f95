"""The two contractions of a pass on a GPU, with the centring fused into them.

Each is a JAX primitive that reads the shapes once and copies nothing. It is lowered to a Triton
kernel where one applies, and to the XLA reductions otherwise. In their third arguments the two are
each other's transposes, so derivatives of any order use the same kernels.

`origins` is any point within each shape. It only limits rounding and has no derivative, so callers
must use a contraction in a way that does not depend on it: with vectors that sum to 0, or by
centring the result.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental.layout import Layout, with_layout_constraint
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir
from jaxtyping import Array, Float

from .._base.autodiff import differentiated_as
from . import reductions, triton_calls
from .plan import Plan


def _define_primitive(name: str, multiple_results: bool = False, **options: bool) -> Primitive:
    """A primitive for the function of that name in `reductions` and in `triton_calls`.

    `options` are passed to the XLA kernel during lowering, which follows all transformations.
    """
    xla_kernel, triton_kernel = getattr(reductions, name), getattr(triton_calls, name)
    primitive = Primitive(f"cpax_{name}")
    primitive.multiple_results = multiple_results

    def evaluate_types(*types: Any, plan: Plan) -> Any:
        results = jax.make_jaxpr(xla_kernel)(*types).out_avals
        return results if multiple_results else results[0]

    def apply_batched(arrays: tuple, axes: tuple, plan: Plan) -> tuple:
        results = jax.vmap(xla_kernel, tuple(axes))(*arrays)
        return results, jax.tree.map(lambda _: 0, results)

    def reduce_in_place(points: Array, *arrays: Array) -> Any:
        # Without the constraint XLA may choose to transpose the shapes before a loop.
        points = with_layout_constraint(points, Layout((0, 1, 2)))
        # Without the barrier, passes with equal origins would share stored differences.
        return xla_kernel(points, *lax.optimization_barrier(arrays), **options)

    def lower(context: mlir.LoweringRuleContext, *operands: Any, plan: Plan) -> Any:
        kernel = xla_kernel
        if _allows_custom_calls(context.module_context):
            kernel = triton_kernel if _can_use_triton(context, plan) else reduce_in_place
        return mlir.lower_fun(kernel, multiple_results)(context, *operands)

    primitive.def_impl(lambda *arrays, plan: xla_kernel(*arrays))
    primitive.def_abstract_eval(evaluate_types)
    batching.primitive_batchers[primitive] = apply_batched
    mlir.register_lowering(primitive, lower)
    return primitive


def _allows_custom_calls(module: mlir.ModuleContext) -> bool:
    """A custom call cannot be exported, and XLA would replicate its operands to partition it."""
    axes: Any = module.axis_context
    if hasattr(axes, "manual_axes"):
        is_on_one_device = set(axes.mesh.axis_names) <= axes.manual_axes
    else:
        is_on_one_device = getattr(axes, "num_devices", 1) == 1
    return is_on_one_device and not module.lowering_parameters.for_export


def _can_use_triton(context: mlir.LoweringRuleContext, plan: Plan) -> bool:
    """Decided during lowering, the first stage at which the platform is certain."""
    types: Any = context.avals_in
    return (
        tuple(context.module_context.platforms) == ("cuda",)
        and all(array.dtype == np.float32 for array in types)
        and 4 * types[0].size > plan.min_triton_bytes
        and triton_calls.is_available()
    )


_points_primitive = _define_primitive("contract_points", variadic=True)
_shapes_primitive = _define_primitive("contract_shapes")
_moments_primitive = _define_primitive("contract_shapes_with_moments", multiple_results=True)
PRIMITIVE_NAMES = _points_primitive.name, _shapes_primitive.name, _moments_primitive.name


def contract_points(
    points: Float[Array, "n points d"],
    origins: Float[Array, "d n"],
    vectors: Float[Array, "k points"],
    plan: Plan,
) -> Float[Array, "d k n"]:
    """Σⱼ (points[i, j, a] − origins[a, i]) vectors[c, j]."""
    return _points_primitive.bind(points, lax.stop_gradient(origins), vectors, plan=plan)


def contract_shapes_with_moments(
    points: Float[Array, "n points d"],
    origins: Float[Array, "d n"],
    coefficients: Float[Array, "d k n"],
    shape_weights: Float[Array, " n"],
    point_weights: Float[Array, " points"],
    metric: Float[Array, "d d"],
    plan: Plan,
) -> tuple[Float[Array, "rows points"], Float[Array, ""]]:
    """`contract_shapes`, and the weighted sum of squares in `metric`. This has no derivative."""
    arrays = points, origins, coefficients * shape_weights, shape_weights, point_weights, metric
    rows, squares = _moments_primitive.bind(*arrays, plan=plan)
    return rows, squares


def _contract_shapes_separately(
    points: Array, origins: Array, coefficients: Array, weights: Array, plan: Plan
) -> Array:
    origins = lax.stop_gradient(origins)
    rows = _shapes_primitive.bind(points, origins, coefficients * weights, plan=plan)
    average = jnp.sum((points - origins.T[:, None]) * weights[:, None, None], axis=0)
    return jnp.vstack([rows, lax.optimization_barrier(average).T])


@differentiated_as(_contract_shapes_separately)
def contract_shapes(
    points: Float[Array, "n points d"],
    origins: Float[Array, "d n"],
    coefficients: Float[Array, "d k n"],
    weights: Float[Array, " n"],
    plan: Plan,
) -> Float[Array, "rows points"]:
    """The k rows of Σᵢ wᵢ Dᵢ Bᵢ and the d rows of Σᵢ wᵢ Dᵢ, for Dᵢ = shape i less its origin."""
    _, num_points, dim = points.shape
    unused = jnp.zeros(num_points, points.dtype), jnp.zeros((dim, dim), points.dtype)
    return contract_shapes_with_moments(points, origins, coefficients, weights, *unused, plan)[0]


# Tangents of the shapes are contracted elementwise, one vector at a time. Reverse mode transposes
# each sum to a broadcast, and XLA fuses all of those into a single write of the gradient.
def _contract_points_tangent(tangent: Array, vectors: Array) -> Array:
    return jnp.stack([jnp.sum(tangent * vector[:, None], axis=1).T for vector in vectors], axis=1)


def _contract_shapes_tangent(tangent: Array, coefficients: Array) -> Array:
    factors = coefficients.transpose(1, 2, 0)
    return jnp.stack([jnp.sum(tangent * factor[:, None], axis=(0, 2)) for factor in factors])


def _define_derivatives(
    primitive: Primitive, transposed: Primitive, contract_tangent: Callable[[Array, Array], Array]
) -> None:
    """The rules of a primitive that is bilinear in the shapes and in its third argument."""

    def differentiate_points(tangent: Array, _: Array, __: Array, other: Array, plan: Plan) -> Any:
        return contract_tangent(tangent, other)

    def differentiate_other(
        tangent: Array, points: Array, origins: Array, _: Array, plan: Plan
    ) -> Any:
        return primitive.bind(points, origins, tangent, plan=plan)

    def transpose(cotangent: Array, points: Array, origins: Array, _: Any, plan: Plan) -> list:
        cotangent = ad.instantiate_zeros(cotangent)
        return [None, None, transposed.bind(points, origins, cotangent, plan=plan)]

    ad.defjvp(primitive, differentiate_points, None, differentiate_other)
    ad.primitive_transposes[primitive] = transpose


_define_derivatives(_points_primitive, _shapes_primitive, _contract_points_tangent)
_define_derivatives(_shapes_primitive, _points_primitive, _contract_shapes_tangent)
