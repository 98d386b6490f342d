"""RoBERTa's embeddings and post-norm layers."""

from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

from roberta_jax.model.architecture import Architecture
from roberta_jax.model.arrays import Hidden, Slots, Tokens, select
from roberta_jax.model.attention import attend
from roberta_jax.model.axes import split_by_row
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey, dropout, split_key
from roberta_jax.model.layers import Dense, LayerNorm, gelu, random_matrix

# RoBERTa numbers positions from 2; row 1 belongs to padding and row 0 is never read.
FIRST_POSITION = 2


def position_ids(example_ids: Tokens) -> Tokens:
    """Restart the count wherever an example begins."""
    index = jnp.arange(example_ids.shape[1])
    begins = example_ids != jnp.roll(example_ids, 1, axis=1)
    first = jax.lax.cummax(jnp.where(begins, index, 0), axis=1)
    return jnp.where(example_ids > 0, index - first + FIRST_POSITION, FIRST_POSITION - 1)


class Embeddings(nnx.Module):
    def __init__(self, architecture: Architecture, rngs: nnx.Rngs) -> None:
        hidden = architecture.hidden_size
        positions = random_matrix(architecture.positions, hidden, rngs)
        self.words = nnx.Param(random_matrix(architecture.vocab_size, hidden, rngs))
        self.positions = nnx.Param(positions.at[:FIRST_POSITION].set(0))
        self.segments = nnx.Param(jnp.zeros((1, hidden)))
        self.norm = LayerNorm(hidden, architecture.norm_epsilon)

    def __call__(self, input_ids: Tokens, example_ids: Tokens, offsets: Hidden | None) -> Hidden:
        segments = self.segments[...][0] + (0 if offsets is None else offsets)
        words = self.words[...][input_ids] + segments
        return self.norm(split_by_row(words + self.positions[...][position_ids(example_ids)]))


class Layer(nnx.Module):
    def __init__(self, architecture: Architecture, compute: Compute, rngs: nnx.Rngs) -> None:
        hidden, wide = architecture.hidden_size, architecture.feed_forward_size
        self.query = Dense(hidden, hidden, rngs)
        self.key = Dense(hidden, hidden, rngs)
        self.value = Dense(hidden, hidden, rngs)
        self.attention_output = Dense(hidden, hidden, rngs)
        self.attention_norm = LayerNorm(hidden, architecture.norm_epsilon)
        self.expand = Dense(hidden, wide, rngs)
        self.contract = Dense(wide, hidden, rngs)
        self.output_norm = LayerNorm(hidden, architecture.norm_epsilon)
        self.heads = architecture.heads
        self.compute = compute

    def __call__(
        self, context: Hidden, example_ids: Tokens, key: DropoutKey, positions: Slots | None = None
    ) -> Hidden:
        x = select(context, positions)
        query_ids = None if positions is None else select(example_ids, positions)
        dtype, rate = x.dtype, self.compute.dropout
        weights_key, attended_key, fed_key = split_key(key, 3)
        queries, keys, values = (
            project(source).astype(dtype).reshape(*source.shape[:2], self.heads, -1)
            for project, source in ((self.query, x), (self.key, context), (self.value, context))
        )
        attended = attend(queries, keys, values, example_ids, self.compute, weights_key, query_ids)
        attended = self.attention_output(attended.reshape(x.shape))
        x = split_by_row(self.attention_norm(x + dropout(attended, rate, attended_key)))
        fed = self.contract(gelu(self.expand(x.astype(dtype)).astype(dtype)))
        return split_by_row(self.output_norm(x + dropout(fed, rate, fed_key)).astype(dtype))


class Encoder(nnx.Module):
    """Every parameter under `layers` has the layer number as its first axis."""

    def __init__(self, architecture: Architecture, compute: Compute, rngs: nnx.Rngs) -> None:
        self.embeddings = Embeddings(architecture, rngs)
        self.layers = nnx.vmap(lambda key: Layer(architecture, compute, nnx.Rngs(key)))(
            jax.random.split(rngs.params(), architecture.layers)
        )
        self.depth = architecture.layers
        self.compute = compute

    def __call__(
        self,
        input_ids: Tokens,
        example_ids: Tokens,
        key: DropoutKey = None,
        positions: Slots | None = None,
        segment_offsets: Hidden | None = None,
    ) -> Hidden:
        """`example_ids` numbers the examples that share a row from 1, and is 0 on padding.

        With `positions`, returns the hidden states of those tokens alone.
        """
        embeddings_key, layers_key = split_key(key, 2)
        x = self.embeddings(input_ids, example_ids, segment_offsets)
        x = dropout(x, self.compute.dropout, embeddings_key)
        graph, stacked = nnx.split(self.layers)
        keys = None if layers_key is None else jax.random.split(layers_key, self.depth)

        def run_layer(x: Hidden, layer: tuple[nnx.State, DropoutKey]) -> tuple[Hidden, None]:
            parameters, key = layer
            return nnx.merge(graph, parameters)(x, example_ids, key), None

        x = x.astype(self.compute.dtype)
        if not self.compute.unroll:
            body = jax.checkpoint(run_layer) if self.compute.remat else run_layer
            return select(jax.lax.scan(body, x, (stacked, keys))[0], positions)
        *others, (parameters, last_key) = _unstack((stacked, keys))
        traced_once = jax.jit(run_layer)
        for layer in others:
            x, _ = traced_once(x, layer)
        # Nothing reads the last layer's other outputs, so it need not compute them.
        return nnx.merge(graph, parameters)(x, example_ids, last_key, positions)


def _unstack(tree: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    by_layer = zip(*map(jnp.unstack, leaves), strict=True)
    return [jax.tree.unflatten(structure, parts) for parts in by_layer]
