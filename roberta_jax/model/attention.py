"""Attention between the tokens of the same example, and the reference that kernels must match."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey, dropout
from roberta_jax.model.fused_attention import KERNELS, ExampleIds, Heads, fused_attention
from roberta_jax.model.products import matmul


def attend(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: ExampleIds,
    compute: Compute,
    dropout_key: DropoutKey,
    query_ids: ExampleIds | None = None,
) -> Heads:
    """Padding is an example of its own, so no query is left without a key.

    `query_ids` are the queries' examples, if only some of the tokens have a query.
    """
    kernel = KERNELS.get(compute.attention)
    # In a row shorter than its block, a kernel would spend its time on padding.
    if kernel and query_ids is None and example_ids.shape[1] >= kernel.block:
        return fused_attention(queries, keys, values, example_ids, compute, dropout_key)
    rate = compute.attention_dropout
    return reference(queries, keys, values, example_ids, rate, dropout_key, query_ids)


def reference(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: ExampleIds,
    dropout_rate: float = 0.0,
    dropout_key: DropoutKey = None,
    query_ids: ExampleIds | None = None,
) -> Heads:
    query_ids = example_ids if query_ids is None else query_ids
    visible = query_ids[:, None, :, None] == example_ids[:, None, None, :]
    scaled = queries * queries.shape[-1] ** -0.5
    queries, keys, values = (x.swapaxes(1, 2) for x in (scaled, keys, values))
    weights = _softmax(matmul(queries, keys.mT) + jnp.where(visible, 0.0, -jnp.inf))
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
