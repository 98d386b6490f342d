"""DeBERTa-v3: BERT's layers without positions, whose queries and keys also meet each distance."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from flax import nnx
from jaxtyping import Array, Float, Int

from roberta_jax.model.architecture import TransformersConfig
from roberta_jax.model.arrays import Slots, Tokens
from roberta_jax.model.attention import attend_by_distance, distances_within
from roberta_jax.model.compute import Compute
from roberta_jax.model.config_reader import ConfigReader
from roberta_jax.model.dropout import DropoutKey, dropout, split_key
from roberta_jax.model.families.bert import Bert
from roberta_jax.model.families.post_norm import LAYER, PostNorm
from roberta_jax.model.families.roberta_encoder import Encoder, Layer
from roberta_jax.model.fused_attention import Heads
from roberta_jax.model.layers import LayerNorm, random_matrix
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# The model has no limit of its own.
LONGEST_ROW = 8192
# What makes it version 3: each key's value there, and Transformers' default.
_OF_VERSION_3 = {
    "relative_attention": (True, False),
    "share_att_key": (True, False),
    "position_biased_input": (False, True),
    "norm_rel_ebd": ("layer_norm", "none"),
}
_TERMS = ["c2p", "p2c"]
_SENTENCE_HEAD = {"head/dense": "pooler.dense", "head/output": "classifier"}


class DebertaLayer(Layer):
    def __init__(self, architecture: "Deberta", compute: Compute, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, compute, rngs)
        self.architecture = architecture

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
        """A score is the sum of three products, over the root of three times the head's size."""
        table_key, weights_key = split_key(key, 2)
        rows, shape = self.architecture.rows(distances_within(keys.shape[1])), keys.shape[2:]
        reached = dropout(table[rows[0] : rows[-1] + 1], self.compute.dropout, table_key)
        as_queries, as_keys = (
            project(reached.astype(keys.dtype)).astype(keys.dtype).reshape(-1, *shape)
            for project in (self.query, self.key)
        )
        # Here the keys' bias counts, as it meets another query at each distance.
        biased = keys + self.key.bias[...].reshape(shape)  # type: ignore[index]
        of_keys = _products(biased.astype(keys.dtype), as_queries) * (3 * shape[1]) ** -0.5

        def term(own: Heads, distances: Array) -> Float[Array, "batch head query key"]:
            at = jnp.take(rows - rows[0], distances, mode="clip")[:, None]
            of_queries = _products(own, as_keys) * shape[1] ** -0.5
            return _picked(of_queries, at) + _picked(of_keys, at.mT).mT

        scaled, rate = queries * 3**-0.5, self.compute.attention_dropout
        return attend_by_distance(
            scaled, keys, values, example_ids, positions, term, rate, weights_key
        )


def _products(x: Heads, rows: Float[Array, "row head size"]) -> Float[Array, "batch head x row"]:
    return jnp.einsum("bxhs,rhs->bhxr", x, rows, preferred_element_type=jnp.float32)


def _picked(products: Array, rows: Array) -> Array:
    return jnp.take_along_axis(products, rows, axis=-1, mode="promise_in_bounds")


class DebertaEncoder(Encoder):
    layer_class = DebertaLayer

    def __init__(self, architecture: "Deberta", compute: Compute, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, compute, rngs)
        hidden = architecture.hidden_size
        self.distances = nnx.Param(random_matrix(2 * architecture.reach, hidden, rngs))
        self.distance_norm = LayerNorm(hidden, architecture.norm_epsilon)

    def shared_table(self) -> Float[Array, "row hidden"]:
        return self.distance_norm(self.distances[...])


@dataclasses.dataclass(frozen=True)
class Deberta(PostNorm):
    norm_epsilon: float = 1e-7
    buckets: int = 256  # To each side. Below 1, each distance has its own.
    farthest: int = -1  # The distance that the last bucket is for. Below 1, `positions`.

    has_position_table: ClassVar[bool] = False
    title, transformers_class = "DeBERTa-v3", "DebertaV2"
    model_types = ("deberta-v2",)
    tensor_prefix = "deberta"
    summary_activation, adds_to_scores = "gelu", True
    config_keys = {
        "vocab_size": ("vocab_size", 128_100),
        "layers": ("num_hidden_layers", 24),
        "hidden_size": ("hidden_size", 1536),
        "heads": ("num_attention_heads", 24),
        "feed_forward_size": ("intermediate_size", 6144),
        "positions": ("max_position_embeddings", 512),
        "norm_epsilon": ("layer_norm_eps", 1e-7),
        "buckets": ("position_buckets", -1),
        "farthest": ("max_relative_positions", -1),
    }
    fixed_keys = {
        **dict.fromkeys(("hidden_act", "pooler_hidden_act"), "gelu"),
        **dict.fromkeys(("type_vocab_size", "conv_kernel_size"), 0),
    }
    # `legacy` names the tensors of the head for masks, which is found or not.
    idle_keys = (*PostNorm.idle_keys, "pooler_dropout", "cls_dropout", "conv_act", "legacy")
    encoder_names = {
        **PostNorm.encoder_names,
        **{
            f"encoder/layers/{name}": f"{LAYER}.attention.self.{name}_proj"
            for name in ("query", "key", "value")
        },
        "encoder/distances": "{base}.encoder.rel_embeddings.weight",
        "encoder/distance_norm": "{base}.encoder.LayerNorm",
    }
    head_names = {
        "mlm": Bert.head_names["mlm"],
        **dict.fromkeys(("sentence", "choice"), _SENTENCE_HEAD),
    }
    tied_tensors = {
        "cls.predictions.decoder.weight": "deberta.embeddings.word_embeddings.weight",
        "cls.predictions.decoder.bias": "cls.predictions.bias",
    }

    @property
    def max_length(self) -> int:
        return max(self.positions, LONGEST_ROW)

    @property
    def stated_length(self) -> int:
        return self.positions

    @property
    def reach(self) -> int:
        """The rows of the table of distances, to each side."""
        return self.buckets if self.buckets > 0 else self._last_distance

    @property
    def _last_distance(self) -> int:
        return self.farthest if self.farthest > 0 else self.positions

    def rows(self, distances: Int[np.ndarray, " distance"]) -> Int[np.ndarray, " distance"]:
        """Past half of the buckets, they grow logarithmically. In float32, as they were trained."""
        if self.buckets > 0:
            exact, apart = self.buckets // 2, np.abs(distances)
            spread = np.log(np.maximum(apart, exact).astype(np.float32) / exact)
            spread /= np.log(np.float32((self._last_distance - 1) / exact))
            far = exact + np.ceil(spread * (exact - 1)).astype(int)
            distances = np.where(apart <= exact, distances, np.sign(distances) * far)
        return np.clip(distances + self.reach, 0, 2 * self.reach - 1)

    def encoder(self, compute: Compute, rngs: nnx.Rngs) -> Encoder:
        return DebertaEncoder(self, compute, rngs)

    @classmethod
    def from_transformers(cls, config: ConfigReader, tokenizer: Tokenizer) -> Self:
        for key, (value, default) in _OF_VERSION_3.items():
            if config.get(key, default) != value:
                raise config.refusal(key, f"only version 3's {value!r} is supported")
        terms = config.get("pos_att_type", None) or ()
        terms = terms.lower().replace(" ", "").split("|") if isinstance(terms, str) else terms
        if sorted(terms) != _TERMS:
            raise config.refusal("pos_att_type", f"only {'|'.join(_TERMS)} is supported")
        read = super().from_transformers(config, tokenizer)
        config.one_of("attention_head_size", read.head_size)
        for key in ("embedding_size", "pooler_hidden_size"):
            config.one_of(key, read.hidden_size)
        return read

    def to_transformers(self, tokenizer: Tokenizer) -> TransformersConfig:
        version = {key: value for key, (value, _) in _OF_VERSION_3.items()}
        own = {"pos_att_type": _TERMS, "pooler_hidden_size": self.hidden_size, "legacy": True}
        return super().to_transformers(tokenizer) | version | own
