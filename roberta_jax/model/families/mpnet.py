"""MPNet: RoBERTa without segments, whose attention scores get a learnt term for each distance."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from roberta_jax.errors import InputError
from roberta_jax.model.arrays import Slots, Tokens
from roberta_jax.model.attention import attend_by_distance, distances_within
from roberta_jax.model.compute import Compute
from roberta_jax.model.config_reader import ConfigReader
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.families.post_norm import LAYER, PostNorm
from roberta_jax.model.families.roberta_encoder import Encoder, Layer
from roberta_jax.model.fused_attention import Heads
from roberta_jax.model.layers import random_matrix
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# Transformers has these numbers in its code, whatever config.json says.
BUCKETS, FARTHEST, PAD_ID = 32, 128, 1
_ATTENTION_NAMES = {
    "query": "attn.q",
    "key": "attn.k",
    "value": "attn.v",
    "attention_output": "attn.o",
    "attention_norm": "LayerNorm",
}


def buckets(distances: Int[np.ndarray, " distance"]) -> Int[np.ndarray, " distance"]:
    """Half are for the keys after the query. Of those, half are for one short distance each."""
    exact, apart = BUCKETS // 4, np.abs(distances)
    # In base 2, a distance on a bucket's edge is not rounded into the one before.
    spread = np.log2(np.maximum(apart, exact) / exact) / np.log2(FARTHEST / exact)
    far = np.minimum(exact + (spread * exact).astype(int), 2 * exact - 1)
    return np.where(apart < exact, apart, far) + np.where(distances < 0, 2 * exact, 0)


class MpNetLayer(Layer):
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
        by_distance = table[buckets(distances_within(keys.shape[1]))].T

        def term(_: Heads, distances: Array) -> Float[Array, "batch head query key"]:
            return jnp.take(by_distance, distances, axis=1, mode="clip").swapaxes(0, 1)

        rate = self.compute.attention_dropout
        return attend_by_distance(queries, keys, values, example_ids, positions, term, rate, key)


class MpNetEncoder(Encoder):
    layer_class = MpNetLayer

    def __init__(self, architecture: "MpNet", compute: Compute, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, compute, rngs)
        self.distances = nnx.Param(random_matrix(BUCKETS, architecture.heads, rngs))

    def shared_table(self) -> Float[Array, "bucket head"]:
        return self.distances[...]


@dataclasses.dataclass(frozen=True)
class MpNet(PostNorm):
    first_position: ClassVar[int] = PAD_ID + 1
    title, transformers_class = "MPNet", "MPNet"
    model_types = ("mpnet",)
    tensor_prefix = "mpnet"
    config_keys = {**PostNorm.config_keys, "vocab_size": ("vocab_size", 30_527)}
    fixed_keys = {"hidden_act": "gelu", "relative_attention_num_buckets": BUCKETS}
    encoder_names = {
        **PostNorm.encoder_names,
        **{f"encoder/layers/{x}": f"{LAYER}.attention.{y}" for x, y in _ATTENTION_NAMES.items()},
        "encoder/distances": "{base}.encoder.relative_attention_bias.weight",
    }
    tied_tensors = {
        "lm_head.decoder.weight": "mpnet.embeddings.word_embeddings.weight",
        "lm_head.decoder.bias": "lm_head.bias",
    }
    has_unused_pooler = adds_to_scores = True

    def pooled_by(self, pooling: str) -> Self:
        """No layer of its own attends to all tokens alike, so an export could not take a mean."""
        return self

    def for_tokenizer(self, tokenizer: Tokenizer) -> Self:
        if tokenizer.pad != PAD_ID:
            raise InputError(
                f"MPNet pads with the id {PAD_ID}, and the tokenizer with {tokenizer.pad}. Train "
                "a tokenizer of the kind byte-bpe or sentencepiece."
            )
        return super().for_tokenizer(tokenizer)

    def encoder(self, compute: Compute, rngs: nnx.Rngs) -> Encoder:
        return MpNetEncoder(self, compute, rngs)

    @classmethod
    def from_transformers(cls, config: ConfigReader, tokenizer: Tokenizer) -> Self:
        if tokenizer.pad != PAD_ID:
            reason = f"MPNet pads with {PAD_ID}, and its tokenizer with {tokenizer.pad}"
            raise config.refusal("pad_token_id", reason)
        return super().from_transformers(config, tokenizer)
