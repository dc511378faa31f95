"""Products at full precision, and algebra on many tiny matrices at once.

Tiny matrices keep their two axes in front, `(rows, columns, *batch)`. Each entry is then one
contiguous array and the formulas fuse into vector code, where batched LAPACK or cuSOLVER calls
would cost microseconds a matrix.
"""

from collections.abc import Callable, Iterable
from functools import reduce
from itertools import combinations
from operator import add, mul
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from .devices import get_platform
from .staging import namespace
from .thin_products import contract_if_thin


def einsum(subscripts: str, *operands: Any) -> Array:
    """At full precision: NVIDIA GPUs round float32 products to 10 bits by default."""
    if (result := contract_if_thin(subscripts, *operands)) is not None:
        return result
    return jnp.einsum(subscripts, *operands, precision=lax.Precision.HIGHEST)


def matmul(a: Any, b: Any) -> Any:
    if namespace(a, b) is np:
        return a @ b
    if a.ndim == b.ndim == 2 and (result := contract_if_thin("ij,jk->ik", a, b)) is not None:
        return result
    return jnp.matmul(a, b, precision=_precision(a, b))


def _precision(a: Any, b: Any) -> Any:
    """Full precision. On JAX 0.12's CPUs, HIGHEST makes a product with a vector 30 times slower."""
    is_long = min(a.ndim, b.ndim) == 1 and max(a.size, b.size) > 2**14
    is_slow = is_long and jax.__version_info__ >= (0, 11) and get_platform() == "cpu"
    if not is_slow or jnp.result_type(a, b) != np.float32:
        return lax.Precision.HIGHEST
    return lax.DotAlgorithmPreset.F32_F32_F32


def epsilon(array: Any) -> float:
    return float(jnp.finfo(array.dtype).eps)


def divide(numerator: Any, denominator: Any, floor: Any = 0.0) -> Any:
    """The quotient, or zero with a zero derivative where the denominator is at most `floor`."""
    small, xp = denominator <= floor, namespace(numerator, denominator, floor)
    return xp.where(small, 0, numerator / xp.where(small, 1, denominator))


def definite_inverses(matrices: Float[Array, "k k n"]) -> Float[Array, "k k n"]:
    """The inverses of many positive definite matrices, by Goodnight's sweep operator.

    Each sweep also moves the first row and column to the end, so the pivot is always the first.
    """

    def with_pivot_row(table: Array) -> tuple[Array, Array, Array]:
        row = jnp.concatenate([table[0, 1:], -jnp.ones_like(table[0, :1])])
        return table, row, row / table[0, 0]

    def sweep(_: Array, state: tuple) -> tuple:
        table, row, scaled = state
        rest = jnp.pad(table[1:, 1:], ((0, 1), (0, 1), (0, 0)))
        return with_pivot_row(rest - row[:, None] * scaled)

    # In pairs, the sweeps go to and fro between two buffers, and need no copy.
    return -lax.fori_loop(0, len(matrices), sweep, with_pivot_row(matrices), unroll=2)[0]


def heaviest(weights: Array) -> Array:
    """The index of the largest weight. XLA would take seconds to fold that for long constants."""
    return jnp.argmax(lax.optimization_barrier(lax.stop_gradient(weights)), axis=-1)


def heaviest_of_each(weights: Array) -> Array:
    """`heaviest` for many rows, by two maxima. Those vectorise, and `argmax` does not."""
    weights = lax.stop_gradient(weights)
    places = np.arange(weights.shape[1], dtype=np.float32)
    return (
        jnp.where(weights == weights.max(axis=1, keepdims=True), places, 0)
        .max(axis=1)
        .astype(jnp.int32)
    )


def add_all(terms: Iterable[Any]) -> Any:
    return reduce(add, terms)


def total(array: Array) -> Array:
    """The sum over a short leading axis, unrolled so that it fuses with its neighbours."""
    return add_all(array[i] for i in range(len(array)))


def product(a: Array, b: Array) -> Array:
    # Entry by entry, since in reverse mode every broadcast would become a reduction of its own.
    rows, columns = [list(row) for row in a], [list(column) for column in b.swapaxes(0, 1)]
    return jnp.array([[add_all(map(mul, row, column)) for column in columns] for row in rows])


def between(left: Any, matrices: Float[Array, "rows columns n"], right: Any) -> Array:
    """left · Cᵢ · right for every matrix Cᵢ, as one product unless each has its own `right`."""
    if right.ndim == 3:
        return product(product(left[..., None], matrices), right)
    return einsum("acbd,bdn->acn", left[:, None, :, None] * right.T[:, None, :], matrices)


def inner(a: Array, b: Array) -> Array:
    return add_all(a[index] * b[index] for index in np.ndindex(a.shape[:2]))


def symmetric_entries(size: int) -> tuple[list[tuple[int, int]], np.ndarray]:
    """The distinct entries of a symmetric matrix, and where among them each entry is found."""
    (rows, columns), places = np.triu_indices(size), np.empty((size, size), np.int32)
    places[rows, columns] = places[columns, rows] = np.arange(len(rows))
    return list(zip(rows.tolist(), columns.tolist(), strict=True)), places


def diagonal(matrix: Array) -> Array:
    return jnp.stack([matrix[i, i] for i in range(len(matrix))])


def trace(matrix: Array) -> Array:
    return add_all(matrix[i, i] for i in range(len(matrix)))


def determinant(matrix: Float[Array, "d d *batch"]) -> Float[Array, "*batch"]:
    if len(matrix) == 2:
        return matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0]
    return total(jnp.cross(matrix[0], matrix[1], axis=0) * matrix[2])


def identity_like(matrix: Array) -> Array:
    size = len(matrix)
    return jnp.eye(size, dtype=matrix.dtype).reshape(size, size, *[1] * (matrix.ndim - 2))


def _pivot_column(matrix: Array, scores: Array) -> Array:
    """The column with the highest score, or the first of them."""
    column, best = matrix[:, 0], scores[0]
    for i in range(1, len(scores)):
        column, best = (
            jnp.where(scores[i] > best, matrix[:, i], column),
            jnp.maximum(scores[i], best),
        )
    return column


def generalized_inverse(gram: Float[Array, "d d *batch"]) -> Float[Array, "d d *batch"]:
    """The inverse of a positive semidefinite matrix, leaving out directions lost in rounding.

    This is Gram-Schmidt in the inner product `gram`, longest vector first. Unlike `pinv` it has a
    finite derivative at repeated eigenvalues.
    """
    scale = lax.stop_gradient(divide(1.0, trace(gram)))
    rest, basis, inverse = gram * scale, identity_like(gram), jnp.zeros_like(gram)
    for _ in range(len(gram)):
        vector, image = (_pivot_column(m, diagonal(rest)) for m in (basis, rest))
        weight = divide(1.0, total(vector * image), 8 * epsilon(gram))
        inverse += weight * vector[:, None] * vector
        basis, rest = (
            basis - weight * vector[:, None] * image,
            rest - weight * image[:, None] * image,
        )
    return inverse * scale


def principal_axes(gram: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """A proper rotation R that leaves Rᵀ gram R diagonal, by Jacobi's method."""
    eye = np.eye(len(gram), dtype=gram.dtype)
    planes = jnp.asarray(list(combinations(eye, 2)))

    def turn(axes: Array, plane: Array) -> tuple[Array, None]:
        vectors = matmul(axes, plane.T)
        (a, b), (_, c) = matmul(vectors.T, matmul(gram, vectors))
        angle = jnp.arctan2(2 * b, a - c) / 2
        change = complex_matrix(jnp.cos(angle) - 1, jnp.sin(angle))
        return axes + matmul(vectors, matmul(change, plane)), None

    return lax.scan(turn, jnp.asarray(eye), jnp.tile(planes, (len(planes), 1, 1)))[0]


def leading_projector(matrix: Array, square: Callable, trace: Callable, unroll: int = 1) -> Array:
    """vvᴴ, for the leading eigenvector v of semidefinite matrices of trace up to 1, by squaring.

    It cannot stop at a lesser eigenvector. At a tie, it projects onto the whole eigenspace.
    Convergence is tested after every `unroll` squarings.
    """

    def step(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        power = state[0]
        for _ in range(unroll):
            squared = square(power)
            size = trace(squared)  # This is 1 once the rank is 1.
            power = divide(squared, size)
        return power, jnp.any(size < 1 - epsilon(size) ** 0.5), state[2] + unroll

    limit, start = jnp.finfo(matrix.dtype).nmant + 4, (matrix, jnp.bool(True), jnp.int32(0))
    return lax.while_loop(lambda state: state[1] & (state[2] < limit), step, start)[0]


def real_rows(vectors: Array) -> Array:
    """Complex rows as their real parts and then their imaginary parts."""
    return jnp.vstack([vectors.real, vectors.imag]) if jnp.iscomplexobj(vectors) else vectors


def complex_like(rows: Array, like: Array) -> Array:
    """The inverse of `real_rows`, if `like` is complex."""
    return lax.complex(*jnp.split(rows, 2)) if jnp.iscomplexobj(like) else rows


def complex_matrix(real: Array, imaginary: Array) -> Array:
    """The 2×2 matrix that multiplies a point x + iy by a complex number."""
    return jnp.array([[real, -imaginary], [imaginary, real]])


def nearest_rotation(matrix: Float[Array, "d d *batch"]) -> Float[Array, "d d *batch"]:
    """The proper rotation R that maximises ⟨R, matrix⟩, in 2D or 3D. Zero gives the identity."""
    matrix = of_unit_size(matrix)
    if len(matrix) == 3:
        return _nearest_rotation_3d(matrix)
    return complex_matrix(*phase(trace(matrix), matrix[1, 0] - matrix[0, 1]))


def of_unit_size(matrix: Array) -> Array:
    """A multiple whose entries sum to 1 in magnitude, for a function that ignores the scale."""
    return matrix * lax.stop_gradient(divide(1.0, inner(matrix, jnp.sign(matrix))))


def phase(real: Array, imaginary: Array) -> tuple[Array, Array]:
    """z / |z| for z of size up to 1, or 1 where z is lost in rounding."""
    squares = real**2 + imaginary**2
    is_lost = squares <= epsilon(real) ** 2
    scale = lax.rsqrt(jnp.where(is_lost, 1, squares))
    return jnp.where(is_lost, 1, real * scale), imaginary * scale


def _axial(matrix: Array) -> Array:
    skew = matrix - matrix.swapaxes(0, 1)
    return jnp.stack([skew[2, 1], skew[0, 2], skew[1, 0]])


def _cross_matrix(vector: Array) -> Array:
    (x, y, z), zero = vector, jnp.zeros_like(vector[0])
    return jnp.array([[zero, -z, y], [z, zero, -x], [-y, x, zero]])


def _squared(matrix: Array) -> Array:
    """`product` in far fewer operations, for where no derivative is taken."""
    return add_all(matrix[:, k, None] * matrix[k] for k in range(len(matrix)))


@jax.custom_jvp
def _nearest_rotation_3d(matrix: Array) -> Array:
    """Horn's method: the quaternion is the top eigenvector of a 4×4 matrix, found by squaring."""
    eye, axial, spur = identity_like(matrix), _axial(matrix), trace(matrix)
    top = jnp.concatenate([spur[None], axial])
    below = jnp.concatenate([axial[:, None], matrix + matrix.swapaxes(0, 1) - spur * eye], axis=1)
    horn = jnp.concatenate([top[None], below])
    # Its trace is zero and the entries of `matrix` sum to 1 in size, so horn + I is semidefinite.
    power = leading_projector((horn + identity_like(horn)) / 4, _squared, trace)
    quaternion = _pivot_column(power, diagonal(power))
    cross = _cross_matrix(quaternion[1:])
    return eye + 2 * (quaternion[0] * cross + _squared(cross)) / total(quaternion**2)


@_nearest_rotation_3d.defjvp
def _(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    # S = RᵀC stays symmetric, so dR = R [ω]× with (tr S · I − S) ω = axial(Rᵀ dC). That is regular
    # at equal singular values, where the derivative of an SVD is not.
    rotation = _nearest_rotation_3d(primals[0])
    stretch, change = (product(rotation.swapaxes(0, 1), m) for m in (primals[0], tangents[0]))
    inverse = generalized_inverse(trace(stretch) * identity_like(stretch) - stretch)
    spin = product(inverse, _axial(change)[:, None])[:, 0]
    return rotation, product(rotation, _cross_matrix(spin))
