"""Attention between the tokens of the same example."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from roberta_jax.model.dropout import DropoutKey, dropout
from roberta_jax.model.products import matmul

Heads = Float[Array, "batch length head size"]


def attend(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: Int[Array, "batch length"],
    dropout_rate: float,
    dropout_key: DropoutKey,
) -> Heads:
    """Padding is an example of its own, so no query is left without a key."""
    queries, keys, values = (x.swapaxes(1, 2) for x in (queries, keys, values))
    same_example = example_ids[:, None, :, None] == example_ids[:, None, None, :]
    scores = matmul(queries, keys.mT) * queries.shape[-1] ** -0.5
    weights = _softmax(scores + jnp.where(same_example, 0.0, -jnp.inf))
    weights = dropout(weights, dropout_rate, dropout_key).astype(values.dtype)
    return matmul(weights, values).astype(values.dtype).swapaxes(1, 2)


@jax.custom_jvp
def _softmax(scores: Array) -> Array:
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """In terms of the result alone, which saves passes over the model's largest array."""
    weights = _softmax(*primals)
    return weights, weights * (tangents[0] - (weights * tangents[0]).sum(-1, keepdims=True))
