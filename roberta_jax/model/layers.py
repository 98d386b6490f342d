"""The small parts. Parameters and results are float32; a product runs in its input's type."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float
from numpy.typing import NDArray

from roberta_jax.model.products import matmul

INITIAL_DEVIATION = 0.02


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


class LayerNorm(nnx.Module):
    def __init__(self, size: int, epsilon: float, bias: bool = True) -> None:
        self.scale = nnx.Param(jnp.ones(size))
        self.bias = nnx.Param(jnp.zeros(size)) if bias else None
        self.epsilon = epsilon

    def __call__(self, x: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
        return _plus(_standardize(x, self.epsilon) * self.scale[...], self.bias)


def _plus(x: Float[Array, "*batch size"], bias: nnx.Param | None) -> Float[Array, "*batch size"]:
    return x if bias is None else x + bias[...]


# Recomputing these two keeps one array each for the backward pass instead of several.
@functools.partial(jax.checkpoint, static_argnums=1, prevent_cse=False)
def _standardize(x: Float[Array, "*batch size"], epsilon: float) -> Float[Array, "*batch size"]:
    centred = x - x.mean(-1, keepdims=True)
    return centred * jax.lax.rsqrt(jnp.square(centred).mean(-1, keepdims=True) + epsilon)


@functools.partial(jax.checkpoint, prevent_cse=False)
def gelu(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """The exact form, in float32; `jax.nn.gelu` gets there through the slower erfc."""
    wide = x.astype(jnp.float32)
    return (0.5 * wide * (1 + jax.lax.erf(wide * 0.5**0.5))).astype(x.dtype)
