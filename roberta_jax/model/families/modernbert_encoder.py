"""ModernBERT's layers: pre-norm, rotary positions, a gated feed-forward, and mostly local."""

from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array

from roberta_jax.model.arrays import Hidden, Slots, Tokens, means, select
from roberta_jax.model.attention import attend
from roberta_jax.model.axes import split_by_row
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey, dropout, split_key
from roberta_jax.model.fused_attention import Heads
from roberta_jax.model.layers import ACTIVATIONS, Dense, LayerNorm, Projection, random_matrix
from roberta_jax.model.positions import position_ids
from roberta_jax.model.stack import run_layers, stacked

if TYPE_CHECKING:
    from roberta_jax.model.families.modernbert import ModernBert


def rotated(x: Heads, positions: Tokens, theta: float) -> Heads:
    """Channel j and channel j + size / 2 are a point that turns with the position."""
    length, size = x.shape[1], x.shape[-1]
    powers = (theta ** (np.arange(0, size, 2, dtype=np.float32) / size).astype(float)).astype("f")

    def computed(positions: Array) -> list[Array]:
        angles = positions[..., None].astype(jnp.float32) * (1 / powers)
        return [jnp.cos(angles), jnp.sin(angles)]

    def looked_up(positions: Array) -> list[Array]:
        """A CPU would compute each sine again for every head, one number at a time."""
        angles = np.arange(length, dtype=np.float32)[:, None] * (1 / powers)
        return [jnp.take(f(angles), positions, axis=0, mode="clip") for f in (np.cos, np.sin)]

    cos, sin = jax.lax.platform_dependent(positions[..., None], cpu=looked_up, default=computed)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


class Embeddings(nnx.Module):
    def __init__(self, architecture: "ModernBert", rngs: nnx.Rngs) -> None:
        hidden = architecture.hidden_size
        self.words = nnx.Param(random_matrix(architecture.vocab_size, hidden, rngs))
        self.norm = LayerNorm(hidden, architecture.norm_epsilon, bias=False)

    def __call__(self, input_ids: Tokens, offsets: Hidden | None) -> Hidden:
        words = self.words[...][input_ids] + (0 if offsets is None else offsets)
        return self.norm(split_by_row(words))


class Layer(nnx.Module):
    """`x` stays float32: a few of its channels grow too large for bfloat16 to add anything to."""

    def __init__(self, architecture: "ModernBert", compute: Compute, rngs: nnx.Rngs) -> None:
        hidden, wide = architecture.hidden_size, architecture.feed_forward_size
        self.attention_norm = LayerNorm(hidden, architecture.norm_epsilon, bias=False)
        self.query = Projection(hidden, hidden, rngs, bias=False)
        self.key = Projection(hidden, hidden, rngs, bias=False)
        self.value = Projection(hidden, hidden, rngs, bias=False)
        self.attention_output = Projection(hidden, hidden, rngs, bias=False)
        self.feed_forward_norm = LayerNorm(hidden, architecture.norm_epsilon, bias=False)
        self.expand = Projection(hidden, wide, rngs, bias=False)
        self.gate = Projection(hidden, wide, rngs, bias=False)
        self.contract = Projection(wide, hidden, rngs, bias=False)
        self.architecture, self.compute = architecture, compute

    def __call__(
        self,
        x: Hidden,
        example_ids: Tokens,
        key: DropoutKey,
        positions: Slots | None,
        is_first: bool,
        is_global: bool,
    ) -> Hidden:
        dtype = self.compute.dtype
        weights_key, attended_key, gated_key = split_key(key, 3)
        # The embeddings' own norm stands in for the first layer's.
        normed = (x if is_first else self.attention_norm(x)).astype(dtype)
        attended = select(self._attend(normed, example_ids, weights_key, is_global), positions)
        attended = self.attention_output(attended)
        attended = dropout(attended, self.compute.attention_dropout, attended_key)
        x = split_by_row(select(x, positions) + attended)
        normed = self.feed_forward_norm(x).astype(dtype)
        activation = ACTIVATIONS[self.architecture.hidden_activation]
        gated = activation(self.expand(normed).astype(dtype)) * self.gate(normed).astype(dtype)
        return split_by_row(x + self.contract(dropout(gated, self.compute.dropout, gated_key)))

    def _attend(self, x: Hidden, example_ids: Tokens, key: DropoutKey, is_global: bool) -> Hidden:
        size, positions = self.architecture, position_ids(example_ids)
        theta, window = (size.global_theta, None) if is_global else (size.local_theta, size.window)
        queries, keys, values = (
            project(x).reshape(*x.shape[:2], size.heads, -1)
            for project in (self.query, self.key, self.value)
        )
        queries, keys = (rotated(y, positions, theta).astype(x.dtype) for y in (queries, keys))
        values = values.astype(x.dtype)
        attended = attend(queries, keys, values, example_ids, self.compute, key, window=window)
        return attended.reshape(x.shape)


class Transform(nnx.Module):
    """Every head begins with this. It is pretrained, so it belongs to the encoder."""

    def __init__(self, architecture: "ModernBert", rngs: nnx.Rngs) -> None:
        hidden = architecture.hidden_size
        self.dense = Dense(hidden, hidden, rngs, bias=False)
        self.norm = LayerNorm(hidden, architecture.norm_epsilon, bias=False)
        self.activation = architecture.classifier_activation

    def __call__(self, x: Hidden) -> Hidden:
        return self.norm(ACTIVATIONS[self.activation](self.dense(x))).astype(x.dtype)


class BareEncoder(nnx.Module):
    def __init__(self, architecture: "ModernBert", compute: Compute, rngs: nnx.Rngs) -> None:
        depth = architecture.layers
        self.embeddings = Embeddings(architecture, rngs)
        self.layers = stacked(lambda own: Layer(architecture, compute, own), depth, rngs)
        self.norm = LayerNorm(architecture.hidden_size, architecture.norm_epsilon, bias=False)
        self.transform = Transform(architecture, rngs)
        self.architecture, self.compute = architecture, compute

    def __call__(
        self,
        input_ids: Tokens,
        example_ids: Tokens,
        key: DropoutKey = None,
        positions: Slots | None = None,
        segment_offsets: Hidden | None = None,
    ) -> Hidden:
        embeddings_key, layers_key = split_key(key, 2)
        x = self.embeddings(input_ids, segment_offsets)
        x = dropout(x, self.compute.dropout, embeddings_key)
        size = self.architecture
        kinds = [(layer == 0, layer in size.global_layers) for layer in range(size.layers)]
        x = run_layers(self.layers, kinds, x, example_ids, layers_key, positions, self.compute)
        return self.norm(x).astype(self.compute.dtype)


class Encoder(BareEncoder):
    def __call__(
        self,
        input_ids: Tokens,
        example_ids: Tokens,
        key: DropoutKey = None,
        positions: Slots | None = None,
        segment_offsets: Hidden | None = None,
    ) -> Hidden:
        hidden = super().__call__(input_ids, example_ids, key, positions, segment_offsets)
        return self.transform(hidden)

    def summaries(
        self, input_ids: Tokens, example_ids: Tokens, key: DropoutKey, starts: Slots
    ) -> Hidden:
        if self.architecture.pooling == "cls":
            return self(input_ids, example_ids, key, starts)
        hidden = super().__call__(input_ids, example_ids, key)
        return self.transform(means(hidden, example_ids, starts).astype(hidden.dtype))
