"""RoBERTa's embeddings and post-norm layers, which every `PostNorm` family has."""

import functools
from typing import TYPE_CHECKING, Any, ClassVar

import jax.numpy as jnp
from flax import nnx

from roberta_jax.model.arrays import Hidden, Slots, Tokens, select
from roberta_jax.model.attention import attend
from roberta_jax.model.axes import split_by_row
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey, dropout, split_key
from roberta_jax.model.families.mean_layer import mean_summaries
from roberta_jax.model.fused_attention import Heads
from roberta_jax.model.layers import LayerNorm, Projection, gelu, random_matrix
from roberta_jax.model.positions import position_ids, segment_ids
from roberta_jax.model.stack import run_layers, stacked

if TYPE_CHECKING:
    from roberta_jax.model.families.post_norm import PostNorm


class Embeddings(nnx.Module):
    """A family may have no table of positions, or none of segments."""

    def __init__(self, architecture: "PostNorm", rngs: nnx.Rngs) -> None:
        size, self.first_position = architecture.word_size, architecture.first_position
        positions = random_matrix(architecture.positions, size, rngs)
        self.words = nnx.Param(random_matrix(architecture.vocab_size, size, rngs))
        if architecture.has_position_table:
            self.positions = nnx.Param(positions.at[: self.first_position].set(0))
        if architecture.segments:
            self.segments = nnx.Param(jnp.zeros((architecture.segments, size)))
        self.norm = LayerNorm(size, architecture.norm_epsilon)
        self.second_segment = architecture.second_segment

    def __call__(self, input_ids: Tokens, example_ids: Tokens, offsets: Hidden | None) -> Hidden:
        if offsets is None and self.second_segment:
            segments = self.segments[...][segment_ids(input_ids, example_ids, *self.second_segment)]
        else:
            first = self.segments[...][0] if hasattr(self, "segments") else jnp.zeros(())
            segments = first + (0 if offsets is None else offsets)
        x = self.words[...][input_ids] + segments
        if hasattr(self, "positions"):
            positions = jnp.where(example_ids > 0, position_ids(example_ids), -1)
            x += self.positions[...][positions + self.first_position]
        return self.norm(split_by_row(x))


class Layer(nnx.Module):
    def __init__(self, architecture: "PostNorm", compute: Compute, rngs: nnx.Rngs) -> None:
        hidden, wide = architecture.hidden_size, architecture.feed_forward_size
        self.query = Projection(hidden, hidden, rngs)
        self.key = Projection(hidden, hidden, rngs)
        self.value = Projection(hidden, hidden, rngs)
        self.attention_output = Projection(hidden, hidden, rngs)
        self.attention_norm = LayerNorm(hidden, architecture.norm_epsilon)
        self.expand = Projection(hidden, wide, rngs)
        self.contract = Projection(wide, hidden, rngs)
        self.output_norm = LayerNorm(hidden, architecture.norm_epsilon)
        self.heads, self.drops_attended = architecture.heads, architecture.drops_attended
        self.compute = compute

    def __call__(
        self,
        context: Hidden,
        example_ids: Tokens,
        key: DropoutKey,
        positions: Slots | None = None,
        table: Any = None,
    ) -> Hidden:
        x = select(context, positions)
        dtype, rate = x.dtype, self.compute.dropout
        weights_key, attended_key, fed_key = split_key(key, 3)
        # The keys' bias would add one number to all of a query's scores, which softmax ignores.
        projected = self.query(x), self.key.without_bias(context), self.value(context)
        queries, keys, values = (
            y.astype(dtype).reshape(*y.shape[:2], self.heads, -1) for y in projected
        )
        attended = self.attend(queries, keys, values, example_ids, weights_key, positions, table)
        attended = self.attention_output(attended.reshape(x.shape))
        attended = dropout(attended, rate if self.drops_attended else 0.0, attended_key)
        x = _add_and_norm(x, attended, self.attention_norm)
        fed = self.contract(gelu(self.expand(x).astype(dtype)))
        return _add_and_norm(x, dropout(fed, rate, fed_key), self.output_norm)

    def attend(
        self,
        queries: Heads,
        keys: Heads,
        values: Heads,
        example_ids: Tokens,
        key: DropoutKey,
        positions: Slots | None,
        table: Any,
    ) -> Heads:
        """`table` is the encoder's `shared_table`."""
        query_ids = None if positions is None else select(example_ids, positions)
        return attend(queries, keys, values, example_ids, self.compute, key, query_ids)


def _add_and_norm(x: Hidden, branch: Hidden, norm: LayerNorm) -> Hidden:
    """What is kept for the backward pass has `x`'s type."""
    return split_by_row(norm((x + branch).astype(x.dtype)).astype(x.dtype))


class Encoder(nnx.Module):
    layer_class: ClassVar[Any] = Layer

    def __init__(self, architecture: "PostNorm", compute: Compute, rngs: nnx.Rngs) -> None:
        self.depth, self.compute = architecture.layers, compute
        self.pooling, self.epsilon = architecture.pooling, architecture.norm_epsilon
        self.embeddings = Embeddings(architecture, rngs)
        layer = functools.partial(self.layer_class, architecture, compute)
        self.layers = stacked(layer, self.depth, rngs)

    def __call__(
        self,
        input_ids: Tokens,
        example_ids: Tokens,
        key: DropoutKey = None,
        positions: Slots | None = None,
        segment_offsets: Hidden | None = None,
    ) -> Hidden:
        """`example_ids` numbers the examples that share a row from 1, and is 0 on padding.

        With `positions`, returns the hidden states of those tokens alone. With `segment_offsets`,
        each token has the first segment's embedding plus its offset.
        """
        embeddings_key, layers_key = split_key(key, 2)
        x = self.embed(input_ids, example_ids, embeddings_key, segment_offsets)
        kinds, table = [()] * self.depth, self.shared_table()
        return run_layers(
            self.layers, kinds, x, example_ids, layers_key, positions, self.compute, table=table
        )

    def embed(
        self, input_ids: Tokens, example_ids: Tokens, key: DropoutKey, offsets: Hidden | None
    ) -> Hidden:
        x = self.embeddings(input_ids, example_ids, offsets)
        return dropout(x, self.compute.dropout, key).astype(self.compute.dtype)

    def shared_table(self) -> Any:
        """For a family whose layers all attend by one table of distances."""

    def summaries(
        self, input_ids: Tokens, example_ids: Tokens, key: DropoutKey, starts: Slots
    ) -> Hidden:
        """One vector for each example, for a head that gives one answer."""
        if self.pooling == "cls":
            return self(input_ids, example_ids, key, starts)
        return mean_summaries(self(input_ids, example_ids, key), example_ids, starts, self.epsilon)
