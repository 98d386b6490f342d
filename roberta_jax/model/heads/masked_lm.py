"""The tokens behind masks, and BERT's guess whether one segment follows another."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from roberta_jax.model.architecture import Architecture, TransformersConfig
from roberta_jax.model.arrays import Slots, Tokens
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey, split_key
from roberta_jax.model.heads.head import Head, Prediction
from roberta_jax.model.heads.sentence import FirstTokenLayers
from roberta_jax.model.layers import Dense, LayerNorm, gelu
from roberta_jax.model.products import add_to_rows, matmul


class VocabularyScores(nnx.Module):
    """The output layer, whose matrix is the embeddings'."""

    def __init__(self, architecture: Architecture, rngs: nnx.Rngs) -> None:
        self.bias = nnx.Param(jnp.zeros(architecture.vocab_size))

    def __call__(
        self, x: Float[Array, "batch slot hidden"], words: Float[Array, "vocab hidden"]
    ) -> Float[Array, "batch slot vocab"]:
        scores = matmul(x.reshape(-1, x.shape[-1]), words, transpose_right=True)
        return add_to_rows(scores, self.bias[...], x.dtype).reshape(*x.shape[:-1], -1)


class VocabularyLayers(VocabularyScores):
    def __init__(self, architecture: Architecture, rngs: nnx.Rngs) -> None:
        super().__init__(architecture, rngs)
        self.dense = Dense(architecture.hidden_size, architecture.word_size, rngs)
        self.norm = LayerNorm(architecture.word_size, architecture.norm_epsilon)

    def __call__(
        self, x: Float[Array, "batch slot hidden"], words: Float[Array, "vocab hidden"]
    ) -> Float[Array, "batch slot vocab"]:
        return super().__call__(self.norm(gelu(self.dense(x))).astype(x.dtype), words)


class NextSentence(nnx.Module):
    """All that BERT's second task adds, kept apart so that fine-tuning can leave it behind."""

    def __init__(self, architecture: Architecture, dropout_rate: float, rngs: nnx.Rngs) -> None:
        hidden, offset = architecture.hidden_size, jnp.zeros(architecture.word_size)
        # The second segment's embedding, less the first's, for an encoder that has only one.
        self.segment_offset = None if architecture.second_segment else nnx.Param(offset)
        self.classifier = FirstTokenLayers(hidden, 2, dropout_rate, rngs)


class MaskFiller(nnx.Module):
    def __init__(
        self, architecture: Architecture, next_sentence: bool, compute: Compute, rngs: nnx.Rngs
    ) -> None:
        self.encoder = architecture.encoder(compute, rngs)
        layers = VocabularyScores if architecture.has_token_transform else VocabularyLayers
        self.head = layers(architecture, rngs)
        self.next_sentence = (
            NextSentence(architecture, compute.dropout, rngs) if next_sentence else None
        )

    def __call__(
        self, input_ids: Tokens, example_ids: Tokens, positions: Slots, key: DropoutKey = None
    ) -> Float[Array, "batch slot vocab"]:
        """Score only `positions`: the vocabulary product is the model's largest."""
        # A separator in these rows ends a line, and begins no second segment.
        hidden = self.encoder(input_ids, example_ids, key, positions, segment_offsets=0.0)
        return self.head(hidden, self.encoder.embeddings.words[...])

    def on_pairs(
        self,
        input_ids: Tokens,
        example_ids: Tokens,
        positions: Slots,
        second_starts: Int[Array, "batch"],
        key: DropoutKey = None,
    ) -> tuple[Float[Array, "batch slot vocab"], Float[Array, "batch 2"]]:
        """Also the logits that the second segment follows the first (0) or is random (1)."""
        assert self.next_sentence is not None
        encoder_key, head_key = split_key(key, 2)
        is_second = jnp.arange(input_ids.shape[1]) >= second_starts[:, None]
        offsets = is_second[..., None] * self._segment_offset(self.next_sentence)
        after_first_token = jnp.pad(positions, ((0, 0), (1, 0)))
        hidden = self.encoder(input_ids, example_ids, encoder_key, after_first_token, offsets)
        return (
            self.head(hidden[:, 1:], self.encoder.embeddings.words[...]),
            self.next_sentence.classifier(hidden[:, :1], head_key)[:, 0],
        )

    def _segment_offset(self, next_sentence: NextSentence) -> Float[Array, "hidden"]:
        if next_sentence.segment_offset is not None:
            return next_sentence.segment_offset[...]
        segments = self.encoder.embeddings.segments[...]
        return segments[1] - segments[0]


@dataclasses.dataclass(frozen=True, kw_only=True)
class MaskedLM(Head):
    # Whether it has BERT's second segment and next-sentence classifier.
    next_sentence: bool = False

    kind = "mlm"
    transformers_class = "ForMaskedLM"
    tensor_names = {
        "head/dense": "lm_head.dense",
        "head/norm": "lm_head.layer_norm",
        "head": "lm_head",
    }
    pipeline = "fill-mask"
    default_task = "mlm"
    is_finetuned = False
    ties_word_embeddings = True

    def module(self, architecture: Architecture, compute: Compute, rngs: nnx.Rngs) -> nnx.Module:
        return MaskFiller(architecture, self.next_sentence, compute, rngs)

    def cells(self, prediction: Prediction) -> Prediction:
        """The score is that of the least certain mask."""
        score = min(best["score"] for best, *_ in prediction["masks"])
        return {"filled": prediction["filled"], "score": score}

    def reused(self, old: Self, parts: Parameters, task: str, old_task: str) -> Parameters:
        return parts if self.next_sentence else {"head": parts["head"]}

    def grown(self, parts: Parameters, grow: Callable[[Any], Any]) -> Parameters:
        return parts | {"head": parts["head"] | {"bias": grow(parts["head"]["bias"])}}

    @classmethod
    def from_transformers(cls, config: TransformersConfig) -> Self:
        return cls()

    def to_transformers(self, parameters: Parameters) -> tuple[Parameters, TransformersConfig]:
        return {part: parameters[part] for part in ("encoder", "head")}, {}

    def export_remark(self, evaluation: Mapping[str, Any]) -> str | None:
        if not self.next_sentence:
            return None
        return "The export has no next-sentence classifier, and a RoBERTa's no second segment."
