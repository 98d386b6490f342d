"""The layers that turn hidden states into float32 logits."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float

from roberta_jax.model.dropout import DropoutKey, dropout, split_key
from roberta_jax.model.layers import Dense, LayerNorm, gelu
from roberta_jax.model.products import matmul
from roberta_jax.model.spec import Architecture


class MaskedLMHead(nnx.Module):
    def __init__(self, architecture: Architecture, rngs: nnx.Rngs) -> None:
        self.dense = Dense(architecture.hidden_size, architecture.hidden_size, rngs)
        self.norm = LayerNorm(architecture.hidden_size, architecture.norm_epsilon)
        self.bias = nnx.Param(jnp.zeros(architecture.vocab_size))

    def __call__(
        self, x: Float[Array, "batch slot hidden"], words: Float[Array, "vocab hidden"]
    ) -> Float[Array, "batch slot vocab"]:
        features = self.norm(gelu(self.dense(x))).astype(x.dtype)
        logits = matmul(features.reshape(-1, x.shape[-1]), words.T) + self.bias[...]
        return logits.reshape(*x.shape[:-1], -1)


class SentenceHead(nnx.Module):
    """Reads an example's first token."""

    def __init__(self, hidden: int, outputs: int, dropout_rate: float, rngs: nnx.Rngs) -> None:
        self.dense = Dense(hidden, hidden, rngs)
        self.output = Dense(hidden, outputs, rngs)
        self.dropout_rate = dropout_rate

    def __call__(
        self, x: Float[Array, "batch slot hidden"], key: DropoutKey
    ) -> Float[Array, "batch slot outputs"]:
        input_key, pooled_key = split_key(key, 2)
        pooled = jnp.tanh(self.dense(dropout(x, self.dropout_rate, input_key)))
        return self.output(dropout(pooled, self.dropout_rate, pooled_key))


class NextSentence(nnx.Module):
    """All that BERT's second task adds, kept apart so that fine-tuning can leave it behind."""

    def __init__(self, hidden: int, dropout_rate: float, rngs: nnx.Rngs) -> None:
        # The second segment's embedding, less the first's.
        self.segment_offset = nnx.Param(jnp.zeros(hidden))
        self.classifier = SentenceHead(hidden, 2, dropout_rate, rngs)
