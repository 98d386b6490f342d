"""The encoder joined to each kind of head."""

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from roberta_jax.model.blueprint import Blueprint
from roberta_jax.model.dropout import DropoutKey, split_key
from roberta_jax.model.encoder import Encoder, Slots, Tokens, select
from roberta_jax.model.heads import MaskedLMHead, NextSentence, SentenceHead
from roberta_jax.model.layers import Dense
from roberta_jax.model.spec import Architecture, Compute, Head


class MaskedLM(nnx.Module):
    def __init__(
        self, architecture: Architecture, next_sentence: bool, compute: Compute, rngs: nnx.Rngs
    ) -> None:
        self.encoder = Encoder(architecture, compute, rngs)
        self.head = MaskedLMHead(architecture, rngs)
        self.next_sentence = (
            NextSentence(architecture.hidden_size, compute.dropout, rngs) if next_sentence else None
        )

    def __call__(
        self, input_ids: Tokens, example_ids: Tokens, positions: Slots, key: DropoutKey = None
    ) -> Float[Array, "batch slot vocab"]:
        """Score only `positions`: the vocabulary product is the model's largest."""
        hidden = self.encoder(input_ids, example_ids, key, positions)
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
        offsets = is_second[..., None] * self.next_sentence.segment_offset[...]
        after_first_token = jnp.pad(positions, ((0, 0), (1, 0)))
        hidden = self.encoder(input_ids, example_ids, encoder_key, after_first_token, offsets)
        return (
            self.head(hidden[:, 1:], self.encoder.embeddings.words[...]),
            self.next_sentence.classifier(hidden[:, :1], head_key)[:, 0],
        )


class SequenceScorer(nnx.Module):
    """Class logits, a regression value or one option's score, for each example in a row."""

    def __init__(
        self, architecture: Architecture, outputs: int, compute: Compute, rngs: nnx.Rngs
    ) -> None:
        self.encoder = Encoder(architecture, compute, rngs)
        self.head = SentenceHead(architecture.hidden_size, outputs, compute.dropout, rngs)

    def __call__(
        self, input_ids: Tokens, example_ids: Tokens, starts: Slots, key: DropoutKey = None
    ) -> Float[Array, "batch slot outputs"]:
        encoder_key, head_key = split_key(key, 2)
        return self.head(self.encoder(input_ids, example_ids, encoder_key, starts), head_key)


class SpanFinder(nnx.Module):
    def __init__(
        self, architecture: Architecture, answerability: bool, compute: Compute, rngs: nnx.Rngs
    ) -> None:
        hidden = architecture.hidden_size
        self.encoder = Encoder(architecture, compute, rngs)
        self.head = Dense(hidden, 2, rngs)
        self.answerability = (
            SentenceHead(hidden, 1, compute.dropout, rngs) if answerability else None
        )

    def __call__(
        self, input_ids: Tokens, example_ids: Tokens, starts: Slots, key: DropoutKey = None
    ) -> tuple[Float[Array, "batch length 2"], Float[Array, "batch slot"] | None]:
        """Return each token's start and end logits, and each example's "answerable" logit."""
        encoder_key, head_key = split_key(key, 2)
        hidden = self.encoder(input_ids, example_ids, encoder_key)
        if self.answerability is None:
            return self.head(hidden), None
        return self.head(hidden), self.answerability(select(hidden, starts), head_key)[..., 0]


def roberta(architecture: Architecture, head: Head, compute: Compute) -> Blueprint:
    def build(rngs: nnx.Rngs) -> nnx.Module:
        if head.kind == "mlm":
            return MaskedLM(architecture, head.next_sentence, compute, rngs)
        if head.kind == "span":
            return SpanFinder(architecture, head.answerability, compute, rngs)
        outputs = len(head.labels) if head.kind == "classification" else 1
        return SequenceScorer(architecture, outputs, compute, rngs)

    return Blueprint.of(build)
