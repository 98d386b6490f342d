"""Matrix products with low-precision operands and float32 sums, in both directions."""

import jax
import jax.numpy as jnp
from jax.experimental.layout import Layout, with_layout_constraint
from jaxtyping import Array, Float

Matrices = Float[Array, "*batch rows columns"]


@jax.custom_vjp
def matmul(left: Matrices, right: Matrices) -> Matrices:
    """Multiply in `left`'s type and return float32.

    JAX's own derivative would multiply the float32 cotangent as it is, at float32 speed.
    """
    return _product(left, right.astype(left.dtype))


def _product(left: Matrices, right: Matrices) -> Matrices:
    if left.dtype == jnp.float32:
        return jnp.matmul(left, right, precision="highest")
    left, right = _row_major(left), _row_major(right)
    return _row_major(jnp.matmul(left, right, preferred_element_type=jnp.float32))


def _row_major(matrices: Matrices) -> Matrices:
    """Stop XLA from folding a transpose into a CPU product: it has no bfloat16 kernel for that."""
    layout = Layout(tuple(range(matrices.ndim)))
    return jax.lax.platform_dependent(
        matrices, cpu=lambda x: with_layout_constraint(x, layout), default=lambda x: x
    )


def _forward(left: Matrices, right: Matrices) -> tuple[Matrices, tuple[Matrices, Matrices]]:
    return matmul(left, right), (left, right)


def _backward(
    operands: tuple[Matrices, Matrices], cotangent: Matrices
) -> tuple[Matrices, Matrices]:
    left, right = operands
    cotangent = cotangent.astype(left.dtype)
    left_gradient = _product(cotangent, right.astype(left.dtype).mT)
    # Either way round is right; this transposes the least. A float32 result counts the most.
    if left.size <= cotangent.size + 4 * right.size:
        right_gradient = _product(left.mT, cotangent)
    else:
        right_gradient = _product(cotangent.mT, left).mT
    return left_gradient.astype(left.dtype), right_gradient.astype(right.dtype)


matmul.defvjp(_forward, _backward)
