"""The small parts. Parameters and results are float32; a product runs in its input's type."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from numpy.typing import NDArray

from roberta_jax.model.products import matmul

INITIAL_DEVIATION = 0.02
_FEW_ROWS = range(16, 33)  # Fewer would not fill a vector register.


def random_matrix(rows: int, columns: int, rngs: nnx.Rngs) -> Float[Array, "rows columns"]:
    return INITIAL_DEVIATION * jax.random.normal(rngs.params(), (rows, columns))


def untrained_matrix(size: int) -> NDArray[np.float32]:
    """For a layer that a stored model lacks. Always the same, as it is part of a run's identity."""
    return np.random.RandomState(0).normal(0, INITIAL_DEVIATION, (size, size)).astype(np.float32)


class Dense(nnx.Module):
    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, bias: bool = True) -> None:
        self.kernel = nnx.Param(random_matrix(inputs, outputs, rngs))
        self.bias = nnx.Param(jnp.zeros(outputs)) if bias else None

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        product = _plus(matmul(x.reshape(-1, x.shape[-1]), self.kernel[...]), self.bias)
        return product.reshape(*x.shape[:-1], -1)


class Projection(Dense):
    """Within a layer, where the product is rounded to its input's type. Writing it in float32
    would take a GPU as long as computing it."""

    def __init__(self, inputs: int, outputs: int, rngs: nnx.Rngs, bias: bool = True) -> None:
        super().__init__(inputs, outputs, rngs, bias)
        self.lies_transposed = False  # Whether its kernel comes from `with_layers_apart`.

    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        return _plus(self.without_bias(x).astype(jnp.float32), self.bias)

    def without_bias(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        rows, kernel = x.reshape(-1, x.shape[-1]), self.kernel[...]
        if self.lies_transposed and len(rows) in _FEW_ROWS and x.dtype == jnp.float32:
            # A CPU repacks the right operand for each product, so that should be the small one.
            # Without the barrier, XLA would swap them back.
            product = jax.lax.optimization_barrier(matmul(kernel.T, rows, transpose_right=True)).T
        else:
            product = matmul(rows, kernel, dtype=x.dtype)
        return product.reshape(*x.shape[:-1], -1)


class LayerNorm(nnx.Module):
    def __init__(self, size: int, epsilon: float, bias: bool = True) -> None:
        self.scale = nnx.Param(jnp.ones(size))
        self.bias = nnx.Param(jnp.zeros(size)) if bias else None
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        return _plus(standardize(x, self.epsilon) * self.scale[...], self.bias)


def _plus(x: Float[Array, "*batch size"], bias: nnx.Param | None) -> Float[Array, "*batch size"]:
    return x if bias is None else x + bias[...]


@functools.partial(jax.custom_vjp, nondiff_argnums=(1,))
def standardize(x: Float[Array, "*batch size"], epsilon: float) -> Float[Array, "*batch size"]:
    wide = x.astype(jnp.float32)
    mean, inverse_deviation = _statistics(wide, epsilon)
    return (wide - mean) * inverse_deviation


def _statistics(x: Float[Array, "*batch size"], epsilon: float) -> tuple[Array, Array]:
    mean = x.mean(-1, keepdims=True)
    return mean, jax.lax.rsqrt(jnp.square(x - mean).mean(-1, keepdims=True) + epsilon)


def _standardize_forward(x: Array, epsilon: float) -> tuple[Array, tuple[Array, ...]]:
    """Without the barrier, a GPU finds the statistics again in every kernel that needs them, and
    each of those writes a float32 array."""
    wide = x.astype(jnp.float32)
    mean, inverse_deviation = jax.lax.optimization_barrier(_statistics(wide, epsilon))
    return (wide - mean) * inverse_deviation, (x, mean, inverse_deviation)


def _standardize_backward(_: float, kept: tuple[Array, ...], cotangent: Array) -> tuple[Array]:
    x, mean, inverse_deviation = kept
    result = (x - mean) * inverse_deviation
    along_result = result * (cotangent * result).mean(-1, keepdims=True)
    centred = cotangent - cotangent.mean(-1, keepdims=True)
    return (((centred - along_result) * inverse_deviation).astype(x.dtype),)


standardize.defvjp(_standardize_forward, _standardize_backward)


# Recomputing this keeps one array for the backward pass instead of several.
@functools.partial(jax.checkpoint, prevent_cse=False)
def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The exact form, in float32; `jax.nn.gelu` gets there through the slower erfc."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)


# By their names in Transformers.
ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "gelu": gelu,
    **dict.fromkeys(("gelu_new", "gelu_pytorch_tanh"), jax.nn.gelu),
    "relu": jax.nn.relu,
    **dict.fromkeys(("silu", "swish"), jax.nn.silu),
    "tanh": jnp.tanh,
}
