"""RoBERTa, XLM-RoBERTa and CamemBERT, which differ only in their tokenizers."""

import dataclasses
from typing import Self

import numpy as np
from flax import nnx

from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture, Tensors, TransformersConfig
from roberta_jax.model.compute import Compute
from roberta_jax.model.families.roberta_encoder import FIRST_POSITION, Encoder

_ENCODER_NAMES = {
    "encoder/embeddings/words": "embeddings.word_embeddings.weight",
    "encoder/embeddings/positions": "embeddings.position_embeddings.weight",
    "encoder/embeddings/segments": "embeddings.token_type_embeddings.weight",
    "encoder/embeddings/norm": "embeddings.LayerNorm",
    "encoder/layers/query": "encoder.layer.{layer}.attention.self.query",
    "encoder/layers/key": "encoder.layer.{layer}.attention.self.key",
    "encoder/layers/value": "encoder.layer.{layer}.attention.self.value",
    "encoder/layers/attention_output": "encoder.layer.{layer}.attention.output.dense",
    "encoder/layers/attention_norm": "encoder.layer.{layer}.attention.output.LayerNorm",
    "encoder/layers/expand": "encoder.layer.{layer}.intermediate.dense",
    "encoder/layers/contract": "encoder.layer.{layer}.output.dense",
    "encoder/layers/output_norm": "encoder.layer.{layer}.output.LayerNorm",
}
_SIZES = {
    "vocab_size": "vocab_size",
    "layers": "num_hidden_layers",
    "hidden_size": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward_size": "intermediate_size",
    "norm_epsilon": "layer_norm_eps",
}
# What the encoder computes; a config that says otherwise describes another model.
_FIXED = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "tie_word_embeddings": True,
}
_POSITIONS = "roberta.embeddings.position_embeddings.weight"
_SEGMENTS = "roberta.embeddings.token_type_embeddings.weight"


@dataclasses.dataclass(frozen=True)
class Roberta(Architecture):
    positions: int = 514
    norm_epsilon: float = 1e-5

    title, transformers_class = "RoBERTa", "Roberta"
    model_types = ("roberta", "xlm-roberta", "camembert")
    tensor_prefix = "roberta"
    encoder_names = _ENCODER_NAMES

    @property
    def max_length(self) -> int:
        return self.positions - FIRST_POSITION

    def encoder(self, compute: Compute, rngs: nnx.Rngs) -> Encoder:
        return Encoder(self, compute, rngs)

    @classmethod
    def from_transformers(cls, config: TransformersConfig, model_name: str) -> Self:
        for key, value in _FIXED.items():
            if config.get(key, value) != value:
                raise InputError(
                    f"{model_name} has {key}={config[key]!r}; only {value!r} is supported."
                )
        sizes = {ours: config[theirs] for ours, theirs in _SIZES.items()}
        return cls(**sizes, positions=config["max_position_embeddings"] - _extra_rows(config))

    def to_transformers(self, pad_id: int) -> TransformersConfig:
        config = {theirs: getattr(self, ours) for ours, theirs in _SIZES.items()}
        config |= {**_FIXED, "type_vocab_size": 1, "pad_token_id": pad_id}
        return config | {"max_position_embeddings": self.positions + _extra_rows(config)}

    def imported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        if not tensors.keys() >= {_POSITIONS, _SEGMENTS}:  # The reader names what is missing.
            return tensors
        positions = _shift_rows(tensors[_POSITIONS], -_extra_rows(config))
        return tensors | {_POSITIONS: positions, _SEGMENTS: tensors[_SEGMENTS][:1]}

    def exported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        return tensors | {_POSITIONS: _shift_rows(tensors[_POSITIONS], _extra_rows(config))}


def _extra_rows(config: TransformersConfig) -> int:
    """Transformers numbers positions from the padding id plus one."""
    return config.get("pad_token_id", 1) + 1 - FIRST_POSITION


def _shift_rows(table: np.ndarray, by: int) -> np.ndarray:
    return np.pad(table, ((by, 0), (0, 0))) if by >= 0 else table[-by:]
