"""Where in a sequence an answer starts and ends."""

import dataclasses
from collections.abc import Mapping
from typing import Any, Self

from flax import nnx
from jaxtyping import Array, Float

from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture, TransformersConfig
from roberta_jax.model.arrays import Slots, Tokens, select
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey, split_key
from roberta_jax.model.heads.head import Head
from roberta_jax.model.heads.sentence import FirstTokenLayers
from roberta_jax.model.layers import Dense


class SpanFinder(nnx.Module):
    def __init__(
        self, architecture: Architecture, answerability: bool, compute: Compute, rngs: nnx.Rngs
    ) -> None:
        hidden = architecture.hidden_size
        self.encoder = architecture.encoder(compute, rngs)
        self.head = Dense(hidden, 2, rngs)
        self.answerability = (
            FirstTokenLayers(hidden, 1, compute.dropout, rngs) if answerability else None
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


@dataclasses.dataclass(frozen=True, kw_only=True)
class Span(Head):
    # Whether it has SQuAD 2.0's classifier for unanswerable questions, which Transformers lacks.
    answerability: bool = False

    kind = "span"
    transformers_class = "ForQuestionAnswering"
    tensor_names = {"head": "qa_outputs"}
    pipeline = "question-answering"
    default_task = "squad:v2"

    def module(self, architecture: Architecture, compute: Compute, rngs: nnx.Rngs) -> nnx.Module:
        return SpanFinder(architecture, self.answerability, compute, rngs)

    def reused(self, old: Self, parts: Parameters, task: str, old_task: str) -> Parameters:
        """Finding spans is the same skill in every task."""
        return parts if self.answerability else {"head": parts["head"]}

    @classmethod
    def from_transformers(cls, config: TransformersConfig) -> Self:
        return cls()

    def to_transformers(self, parameters: Parameters) -> tuple[Parameters, TransformersConfig]:
        return {part: parameters[part] for part in ("encoder", "head")}, {}

    def export_remark(self, evaluation: Mapping[str, Any]) -> str | None:
        if not self.answerability:
            return None
        remark = "The export has no answerability classifier; it decides by the null span."
        if not evaluation:
            return remark
        exported, own = evaluation["eval_null_span_f1"], evaluation["eval_f1"]
        return f"{remark} Its dev F1 is {exported:.2f}, and the run's {own:.2f}."

    def export_scores(self, evaluation: Mapping[str, Any]) -> dict[str, Any] | None:
        if not self.answerability:
            return None
        return {k.replace("null_span_", ""): x for k, x in evaluation.items() if "null_span_" in k}

    def check_ensemble(self, other: Self, same_tokens: bool, names: str) -> None:
        if not (same_tokens and other == self):
            raise InputError(
                f"To find spans together, {names} need one tokenizer, and an answerability "
                "classifier in both or neither."
            )
