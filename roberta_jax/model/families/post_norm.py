"""What the families with BERT's layers share. The class's own values are BERT's."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from flax import nnx

from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture, Tensors, TransformersConfig
from roberta_jax.model.compute import Compute
from roberta_jax.model.config_reader import ConfigReader
from roberta_jax.model.families.mean_layer import mean_layer
from roberta_jax.model.families.roberta_encoder import Encoder
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

LAYER = "{base}.encoder.layer.{layer}"
# Transformers' classes that read an example's summary.
_SUMMARIZING = ("ForSequenceClassification", "ForMultipleChoice")


@dataclasses.dataclass(frozen=True)
class PostNorm(Architecture):
    positions: int = 512
    norm_epsilon: float = 1e-12
    segments: int = 0

    first_position: ClassVar[int] = 0
    has_position_table: ClassVar[bool] = True
    drops_attended: ClassVar[bool] = True  # Whether dropout follows attention's projection.
    # For each field, its key in config.json and Transformers' default.
    config_keys: ClassVar[Mapping[str, tuple[str, Any]]] = {
        "vocab_size": ("vocab_size", 30_522),
        "layers": ("num_hidden_layers", 12),
        "hidden_size": ("hidden_size", 768),
        "heads": ("num_attention_heads", 12),
        "feed_forward_size": ("intermediate_size", 3072),
        "positions": ("max_position_embeddings", 512),
        "norm_epsilon": ("layer_norm_eps", 1e-12),
    }
    # The keys that may only have their default, and those that change no output.
    fixed_keys: ClassVar[Mapping[str, Any]] = {
        "hidden_act": "gelu",
        "position_embedding_type": "absolute",
    }
    idle_keys: ClassVar[tuple[str, ...]] = ("hidden_dropout_prob", "attention_probs_dropout_prob")
    encoder_names = {
        "encoder/embeddings/words": "{base}.embeddings.word_embeddings.weight",
        "encoder/embeddings/positions": "{base}.embeddings.position_embeddings.weight",
        "encoder/embeddings/segments": "{base}.embeddings.token_type_embeddings.weight",
        "encoder/embeddings/norm": "{base}.embeddings.LayerNorm",
        "encoder/layers/query": f"{LAYER}.attention.self.query",
        "encoder/layers/key": f"{LAYER}.attention.self.key",
        "encoder/layers/value": f"{LAYER}.attention.self.value",
        "encoder/layers/attention_output": f"{LAYER}.attention.output.dense",
        "encoder/layers/attention_norm": f"{LAYER}.attention.output.LayerNorm",
        "encoder/layers/expand": f"{LAYER}.intermediate.dense",
        "encoder/layers/contract": f"{LAYER}.output.dense",
        "encoder/layers/output_norm": f"{LAYER}.output.LayerNorm",
    }

    @property
    def max_length(self) -> int:
        return self.positions - self.first_position

    def pooled_by(self, pooling: str) -> Self:
        return dataclasses.replace(self, pooling=pooling)

    def for_tokenizer(self, tokenizer: Tokenizer) -> Self:
        changed = super().for_tokenizer(tokenizer)
        if not self.segments:
            return changed
        if bool(tokenizer.second_segment) != bool(self.second_segment):
            kind = "wordpiece" if self.second_segment else "byte-bpe or sentencepiece"
            raise InputError(
                f"The tokenizer and this {self.title} differ in whether a pair has two segments. "
                f"Train a tokenizer of the kind {kind}."
            )
        return dataclasses.replace(changed, second_segment=tokenizer.second_segment)

    def encoder(self, compute: Compute, rngs: nnx.Rngs) -> Encoder:
        return Encoder(self, compute, rngs)

    @classmethod
    def from_transformers(cls, config: ConfigReader, tokenizer: Tokenizer) -> Self:
        config.pass_over(*cls.idle_keys)
        for key, value in cls.fixed_keys.items():
            config.one_of(key, value)
        fields = {ours: config.get(*theirs) for ours, theirs in cls.config_keys.items()}
        if "segments" not in fields:  # The model takes no notice of its tokenizer's.
            return cls(**fields)
        if tokenizer.second_segment and fields["segments"] < 2:
            raise config.refusal("type_vocab_size", "its tokenizer gives a pair two segments")
        return cls(**fields, second_segment=tokenizer.second_segment)

    def to_transformers(self, tokenizer: Tokenizer) -> TransformersConfig:
        config = {theirs: getattr(self, ours) for ours, (theirs, _) in self.config_keys.items()}
        return {**config, **self.fixed_keys, "is_decoder": False}

    def adds_mean_layer(self, model_class: str) -> bool:
        return self.pooling == "mean" and model_class.endswith(_SUMMARIZING)

    def without_mean_layer(self, tensors: Tensors) -> Self:
        """If another library has trained it since, it is a layer like any other."""
        layer = mean_layer(self, self.layers - 1)
        if not all(
            name in tensors and np.array_equal(tensors[name], x) for name, x in layer.items()
        ):
            return self
        return dataclasses.replace(self, layers=self.layers - 1, pooling="mean")

    def exported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        has_mean_layer = config[self.config_keys["layers"][0]] > self.layers
        return tensors | mean_layer(self, self.layers) if has_mean_layer else tensors
