"""Matrix products with low-precision operands and float32 sums, in both directions."""

import functools

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jax.typing import DTypeLike
from jaxtyping import Array, Float

Matrices = Float[Array, "*batch rows columns"]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def matmul(left: Matrices, right: Matrices, transpose_right: bool = False) -> Matrices:
    """Multiply in `left`'s type and return float32.

    JAX's own derivative would multiply the float32 cotangent as it is, at float32 speed.
    """
    return _product(left, right.astype(left.dtype), transpose_right)


def _product(left: Matrices, right: Matrices, transpose_right: bool = False) -> Matrices:
    """A CPU reads the right operand either way round, so that one needs no transposed copy."""
    axes = "...ik,...jk->...ij" if transpose_right else "...ik,...kj->...ij"
    if left.dtype == jnp.float32:
        return jnp.einsum(axes, left, right, precision="highest")
    left, right = _row_major(left), _row_major(right)
    return _row_major(jnp.einsum(axes, left, right, preferred_element_type=jnp.float32))


def _row_major(matrices: Matrices) -> Matrices:
    """Stop XLA from folding a transpose into a CPU product: it has no bfloat16 kernel for that."""
    layout = Layout(tuple(range(matrices.ndim)))
    return jax.lax.platform_dependent(
        matrices, cpu=lambda x: with_layout_constraint(x, layout), default=lambda x: x
    )


def _over_rows(left: Matrices, right: Matrices) -> Matrices:
    """`left.mT @ right`, the way round that transposes least. A float32 result counts the most."""
    result_size = left.size // left.shape[-2] * right.shape[-1]
    if left.size <= right.size + 4 * result_size:
        return _product(left.mT, right)
    return _product(right.mT, left).mT


def _forward(
    left: Matrices, right: Matrices, transpose_right: bool
) -> tuple[Matrices, tuple[Matrices, Matrices]]:
    return matmul(left, right, transpose_right), (left, right)


def _backward(
    transpose_right: bool, operands: tuple[Matrices, Matrices], cotangent: Matrices
) -> tuple[Matrices, Matrices]:
    left, right = operands
    cotangent = cotangent.astype(left.dtype)
    left_gradient = _product(cotangent, right.astype(left.dtype), not transpose_right)
    right_gradient = _over_rows(cotangent, left) if transpose_right else _over_rows(left, cotangent)
    return left_gradient.astype(left.dtype), right_gradient.astype(right.dtype)


matmul.defvjp(_forward, _backward)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def add_to_rows(
    matrix: Float[Array, "rows columns"], vector: Float[Array, "columns"], dtype: DTypeLike
) -> Float[Array, "rows columns"]:
    """For very long rows that a product in `dtype` has given."""
    return matrix + vector


def _rows_backward(dtype: DTypeLike, _: None, cotangent: Matrices) -> tuple[Matrices, Array]:
    def by_product(x: Matrices) -> Array:
        """A CPU's threads sum down long rows far slower than they multiply. A single row of ones
        would miss the fast kernel."""
        return _product(jnp.ones((2, len(x)), dtype), x.astype(dtype))[0]

    sums = jax.lax.platform_dependent(cotangent, cpu=by_product, default=lambda x: x.sum(0))
    return cotangent, sums


add_to_rows.defvjp(lambda matrix, vector, _: (matrix + vector, None), _rows_backward)
