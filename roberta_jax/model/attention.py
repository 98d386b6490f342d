"""Attention between the tokens of the same example, and the reference that kernels must match."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from roberta_jax.model.arrays import Slots
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey, dropout
from roberta_jax.model.fused_attention import LONG_ROW, ExampleIds, Heads, fused_attention, is_fused
from roberta_jax.model.products import matmul

QUERY_BLOCK = 256
# No example has this id, so tokens that only fill a block see nothing but each other.
_FILLER = -1


def attend(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: ExampleIds,
    compute: Compute,
    dropout_key: DropoutKey,
    query_ids: ExampleIds | None = None,
    window: int | None = None,
) -> Heads:
    """Padding is an example of its own, so no query is left without a key.

    `query_ids` are the queries' examples, if only some of the tokens have a query. With a `window`,
    all have one, and it sees the keys up to that distance.
    """
    length, rate = example_ids.shape[1], compute.attention_dropout
    if window is not None and window >= length - 1:
        window = None
    if query_ids is None and is_fused(compute, length, window):
        return fused_attention(queries, keys, values, example_ids, compute, dropout_key, window)
    if window is not None:
        return _local(queries, keys, values, example_ids, rate, dropout_key, window)

    def attend_block(own: Heads, own_ids: ExampleIds, own_key: DropoutKey) -> Heads:
        return reference(own, keys, values, example_ids, rate, own_key, own_ids)

    query_ids = example_ids if query_ids is None else query_ids
    if length > LONG_ROW:
        return _by_blocks(attend_block, queries, query_ids, dropout_key)
    return attend_block(queries, query_ids, dropout_key)


def reference(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: ExampleIds,
    dropout_rate: float = 0.0,
    dropout_key: DropoutKey = None,
    query_ids: ExampleIds | None = None,
    is_near: Bool[Array, "query key"] | bool = True,
    added: Float[Array, "batch head query key"] | float = 0.0,
) -> Heads:
    query_ids = example_ids if query_ids is None else query_ids
    visible = (query_ids[:, None, :, None] == example_ids[:, None, None, :]) & is_near
    scaled = queries * queries.shape[-1] ** -0.5
    queries, keys, values = (x.swapaxes(1, 2) for x in (scaled, keys, values))
    scores = matmul(queries, keys, transpose_right=True)
    weights = _softmax(scores + jnp.where(visible, added, -jnp.inf))
    weights = dropout(weights, dropout_rate, dropout_key).astype(values.dtype)
    return matmul(weights, values, dtype=values.dtype).swapaxes(1, 2)


def distances_within(length: int) -> Int[np.ndarray, " distance"]:
    """Each that a query's position less a key's can be, in rising order."""
    return np.arange(1 - length, length)


def attend_by_distance(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: ExampleIds,
    positions: Slots | None,
    term: Callable[[Heads, Int[Array, "batch query key"]], Array],
    rate: float,
    key: DropoutKey,
) -> Heads:
    """Adds to the scores what `term` makes of some queries, and of their places in
    `distances_within`. An example's tokens are neighbours, so its distances are the row's."""
    length = example_ids.shape[1]

    def attend_block(own: Heads, own_positions: Slots, own_key: DropoutKey) -> Heads:
        query_ids = jnp.take_along_axis(example_ids, own_positions, axis=1)
        added = term(own, own_positions[..., None] - jnp.arange(length) + length - 1)
        return reference(own, keys, values, example_ids, rate, own_key, query_ids, added=added)

    positions = jnp.arange(length)[None] if positions is None else positions
    if length > LONG_ROW:
        return _by_blocks(attend_block, queries, positions, key)
    return attend_block(queries, positions, key)


def _by_blocks(
    attend_block: Callable[[Heads, Array, DropoutKey], Heads],
    queries: Heads,
    by_query: Array,
    key: DropoutKey,
) -> Heads:
    """One block of queries after another. The backward pass computes each one's weights again."""
    # Repeats of the last query fill the last block, since every query needs a key.
    blocks = [_in_blocks(x, QUERY_BLOCK, mode="edge").swapaxes(0, 1) for x in (queries, by_query)]
    block_keys = None if key is None else jax.random.split(key, len(blocks[0]))
    one = jax.checkpoint(lambda block: attend_block(*block))
    return _joined(jax.lax.map(one, (*blocks, block_keys)).swapaxes(0, 1), like=queries)


def _local(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: ExampleIds,
    rate: float,
    key: DropoutKey,
    window: int,
) -> Heads:
    """Each block of queries becomes a row, with the keys of its own block and both neighbours."""
    rows, length = example_ids.shape
    block = max(window, 1)
    if length <= 3 * block:
        is_near = _distances(length, length) <= window
        return reference(queries, keys, values, example_ids, rate, key, is_near=is_near)

    def as_rows(x: Array, filler: int, with_neighbours: bool) -> Array:
        x = _in_blocks(x, block, constant_values=filler)
        if with_neighbours:
            x = jnp.pad(x, [(0, 0), (1, 1), *[(0, 0)] * (x.ndim - 2)], constant_values=filler)
            x = jnp.concatenate([x[:, :-2], x[:, 1:-1], x[:, 2:]], axis=2)
        return x.reshape(-1, *x.shape[2:])

    attended = reference(
        as_rows(queries, 0, with_neighbours=False),
        as_rows(keys, 0, with_neighbours=True),
        as_rows(values, 0, with_neighbours=True),
        as_rows(example_ids, _FILLER, with_neighbours=True),
        rate,
        key,
        as_rows(example_ids, _FILLER, with_neighbours=False),
        is_near=_distances(block, 3 * block, first_query=block) <= window,
    )
    return _joined(attended.reshape(rows, -1, *attended.shape[1:]), like=queries)


def _distances(queries: int, keys: int, first_query: int = 0) -> Int[Array, "query key"]:
    return jnp.abs(first_query + jnp.arange(queries)[:, None] - jnp.arange(keys))


def _in_blocks(x: Array, block: int, **filling: Any) -> Array:
    """From (row, position, ...) to (row, block, position in the block, ...)."""
    x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % block), *[(0, 0)] * (x.ndim - 2)], **filling)
    return x.reshape(len(x), -1, block, *x.shape[2:])


def _joined(blocks: Array, like: Heads) -> Heads:
    return blocks.reshape(len(like), -1, *like.shape[2:])[:, : like.shape[1]]


@jax.custom_jvp
def _softmax(scores: Array) -> Array:
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """In terms of the result alone, which saves passes over the model's largest array."""
    weights = _softmax(*primals)
    return weights, weights * (tangents[0] - (weights * tangents[0]).sum(-1, keepdims=True))
