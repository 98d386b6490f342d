"""RoBERTa, XLM-RoBERTa and CamemBERT, which differ only in their tokenizers."""

import dataclasses
from typing import ClassVar, Self

import numpy as np

from roberta_jax.model.architecture import Tensors, TransformersConfig
from roberta_jax.model.config_reader import ConfigReader
from roberta_jax.model.families.post_norm import PostNorm
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

_POSITIONS = "roberta.embeddings.position_embeddings.weight"
_SEGMENTS = "roberta.embeddings.token_type_embeddings.weight"


@dataclasses.dataclass(frozen=True)
class Roberta(PostNorm):
    positions: int = 514
    norm_epsilon: float = 1e-5
    segments: int = 1

    # Row 1 of the position table belongs to padding, and row 0 is never read.
    first_position: ClassVar[int] = 2
    title, transformers_class = "RoBERTa", "Roberta"
    model_types = ("roberta", "xlm-roberta", "camembert")
    tensor_prefix = "roberta"
    config_keys = {
        **PostNorm.config_keys,
        "vocab_size": ("vocab_size", 50_265),
        "segments": ("type_vocab_size", 2),
    }
    tied_tensors = {
        "lm_head.decoder.weight": "roberta.embeddings.word_embeddings.weight",
        "lm_head.decoder.bias": "lm_head.bias",
    }
    has_unused_pooler = True

    @classmethod
    def from_transformers(cls, config: ConfigReader, tokenizer: Tokenizer) -> Self:
        # Transformers gives no position to a token with this id.
        if (pad_id := config.get("pad_token_id", 1)) != tokenizer.pad:
            raise config.refusal("pad_token_id", f"its tokenizer pads with {tokenizer.pad}")
        read = super().from_transformers(config, tokenizer)
        return dataclasses.replace(
            read,
            positions=read.positions - cls._extra_rows(pad_id),
            segments=2 if read.second_segment else 1,
        )

    def to_transformers(self, tokenizer: Tokenizer) -> TransformersConfig:
        positions = self.positions + self._extra_rows(tokenizer.pad)
        return super().to_transformers(tokenizer) | {"max_position_embeddings": positions}

    def imported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        if not tensors.keys() >= {_POSITIONS, _SEGMENTS}:  # The reader names what is missing.
            return tensors
        extra = self._extra_rows(config.get("pad_token_id", 1))
        positions = _shift_rows(tensors[_POSITIONS], -extra)
        return tensors | {_POSITIONS: positions, _SEGMENTS: tensors[_SEGMENTS][: self.segments]}

    def exported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        extra = self._extra_rows(config["pad_token_id"])
        tensors = super().exported(tensors, config)
        return tensors | {_POSITIONS: _shift_rows(tensors[_POSITIONS], extra)}

    @classmethod
    def _extra_rows(cls, pad_id: int) -> int:
        """Transformers numbers positions from the padding id plus one."""
        return pad_id + 1 - cls.first_position


def _shift_rows(table: np.ndarray, by: int) -> np.ndarray:
    return np.pad(table, ((by, 0), (0, 0))) if by >= 0 else table[-by:]
