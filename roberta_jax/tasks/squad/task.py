"""Extractive question answering over sliding windows."""

import dataclasses
import json
import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import expit, log_softmax

from roberta_jax.batching.encoded import Encoded, Fields, Outputs
from roberta_jax.devices.sharding import Batch
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.heads.head import Prediction
from roberta_jax.model.heads.span import Span
from roberta_jax.reading.questions import Question, Questions
from roberta_jax.tasks.intervals import Interval, of_mean
from roberta_jax.tasks.prediction import SPANNED_TEXT
from roberta_jax.tasks.squad import scores as squad_scores
from roberta_jax.tasks.squad.spans import best_span
from roberta_jax.tasks.squad.windows import NOT_HERE, Window, Windowing, WindowSizes
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.augment.augmentation import Rewrite
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.training.protocols import Terms

logger = logging.getLogger(__name__)

NO_ANSWER = {"answer": "", "start": 0, "end": 0}
# A new question's answer may be somewhat longer than the longest in training.
ANSWER_ROOM = 1.25


@dataclasses.dataclass(frozen=True, kw_only=True)
class Squad(Supervised[Question]):
    reader: Questions = Questions()
    head: Span = Span()
    max_question_length: int | None = None
    window_overlap: int | None = None
    max_answer_length: int = 30

    fields = Fields(by_slot=NOT_HERE)
    metric = "f1"
    full_score = 100.0
    predictions_suffix = ".json"
    adapts_papers_recipe = True

    @classmethod
    def configured(cls, name: str, keys: Mapping[str, Any], given: Collection[str]) -> Self:
        task = super().configured(name, keys, given)
        head = dataclasses.replace(task.head, answerability=task.reader.allows_no_answer)
        return dataclasses.replace(task, head=head)

    def __post_init__(self) -> None:
        self._sizes.check()

    @property
    def _sizes(self) -> WindowSizes:
        return WindowSizes(self.max_length, self.max_question_length, self.window_overlap)

    def _keys_at(self, length: int) -> dict[str, Any]:
        shorter = self._sizes.shortened(length)
        return {key: getattr(shorter, key) for key in ("max_question_length", "window_overlap")}

    @property
    def _may_abstain(self) -> bool:
        return self.reader.allows_no_answer

    def own_data_keys(self, train: Sequence[Question], tokenizer: Tokenizer) -> dict[str, Any]:
        needed = math.ceil(ANSWER_ROOM * max(_answer_lengths(train, tokenizer), default=0))
        return {"data.max_answer_length": max(self.max_answer_length, needed)}

    def check_scorable(self, examples: Sequence[Question], tokenizer: Tokenizer) -> None:
        lengths = _answer_lengths(examples, tokenizer)
        if count := sum(length > self.max_answer_length for length in lengths):
            logger.warning(
                f"{count:,} of {len(lengths):,} answers are longer than data.max_answer_length="
                f"{self.max_answer_length} tokens, so they cannot be predicted whole."
            )

    @property
    def prediction_fields(self) -> tuple[str, ...]:
        always = (*NO_ANSWER, "score")
        return (*always, "no_answer_probability") if self._may_abstain else always

    def training_units(
        self, examples: Sequence[Question], tokenizer: Tokenizer, augmenting: bool
    ) -> list[Question]:
        questions = [
            dataclasses.replace(x, answers=(x.located,)) if x.located else x for x in examples
        ]
        self.check_scorable(questions, tokenizer)
        return Windowing(tokenizer, self._sizes).training_units(questions, leave_room=augmenting)

    def augmented(self, example: Question, rewrite: Rewrite) -> Question:
        return dataclasses.replace(example, question=rewrite(example.question, 0))

    def encode(self, examples: Sequence[Question], tokenizer: Tokenizer) -> list[list[Encoded]]:
        return Windowing(tokenizer, self._sizes).encode(examples)

    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs:
        logits, answerable = model(batch["input_ids"], batch["example_ids"], batch["starts"], key)
        return Outputs(by_slot=answerable, by_token=logits)

    def weights(self, batch: Batch) -> Terms:
        terms = ("span", "answerability") if self.head.answerability else ("span",)
        return dict.fromkeys(terms, batch["is_real"].sum())

    def losses(self, model: Any, batch: Batch, key: DropoutKey) -> Terms:
        answerable, logits = self.outputs(model, batch, key)
        is_real, slots = batch["is_real"], jnp.arange(batch["is_real"].shape[1])
        # A slot's softmax runs over its own sequence; an empty slot's, unused, over the whole row.
        is_own = (batch["example_ids"][:, None] == slots[:, None] + 1) | ~is_real[..., None]
        totals = jax.nn.logsumexp(jnp.where(is_own[..., None], logits[:, None], -jnp.inf), axis=2)
        targets = batch["starts"][..., None] + jnp.stack([batch["first"], batch["last"]], axis=-1)
        losses = (totals - jnp.take_along_axis(logits, targets, axis=1)).mean(-1)
        terms = {"span": jnp.sum(losses * is_real)}
        if answerable is not None:
            errors = optax.sigmoid_binary_cross_entropy(answerable, batch["first"] > 0)
            terms["answerability"] = jnp.sum(errors * is_real)
        return terms

    def decode(self, example: Question, sequences: list[Any], outputs: list[Outputs]) -> Prediction:
        candidates = (
            self._best_in(example, *pair) for pair in zip(sequences, outputs, strict=True)
        )
        logit, span = max(candidates, key=lambda candidate: candidate[0])
        if not self._may_abstain:
            return span | {SPANNED_TEXT: example.context}
        # One window that holds the answer outweighs any number that are sure they do not.
        null_logit = min(float(output.by_token[0].sum()) for output in outputs)
        no_answer = float(expit(null_logit - logit))
        extras = {"_best_span": span["answer"], SPANNED_TEXT: example.context}
        if self.head.answerability:
            extras["_null_span_answer"] = "" if no_answer > 0.5 else span["answer"]
            no_answer = float(expit(-max(output.by_slot for output in outputs)))
        answer = NO_ANSWER | {"score": no_answer} if no_answer > 0.5 else span
        return answer | {"no_answer_probability": no_answer} | extras

    def _best_in(
        self, example: Question, window: Window, output: Outputs
    ) -> tuple[float, Prediction]:
        starts, ends = window.passage.starts[window.tokens], window.passage.ends[window.tokens]
        logits = output.by_token
        logit, first, last = best_span(
            logits[window.context], ends > starts, self.max_answer_length
        )
        if logit == -np.inf:
            return logit, NO_ANSWER | {"score": 0.0}
        start, end = int(starts[first]), int(ends[last])
        chances = log_softmax(logits, axis=0)[window.context]
        score = float(np.exp(chances[first, 0] + chances[last, 1]))
        return logit, {
            "answer": example.context[start:end],
            "start": start,
            "end": end,
            "score": score,
        }

    def score(
        self, examples: Sequence[Question], predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        gold = _gold(examples)

        def by_id(field: str) -> dict[str, Any]:
            return {id_: found[field] for id_, found in zip(gold, predictions, strict=True)}

        unspaced = squad_scores.score_unspaced(gold, by_id("answer"))
        if not self._may_abstain:
            return squad_scores.score_v1(gold, by_id("answer")) | unspaced
        scores = squad_scores.score_v2(gold, by_id("answer")) | unspaced
        scores |= squad_scores.best_thresholds(
            gold, by_id("_best_span"), by_id("no_answer_probability")
        )
        if self.head.answerability:
            by_null_span = squad_scores.score_v2(gold, by_id("_null_span_answer"))
            scores |= {f"null_span_{name}": by_null_span[name] for name in ("exact", "f1")}
        return scores

    def intervals(
        self, examples: Sequence[Question], predictions: Sequence[Prediction]
    ) -> dict[str, Interval]:
        passages = [example.context for example in examples]
        fields = {"": "answer"}
        if self._may_abstain and self.head.answerability:
            fields["null_span_"] = "_null_span_answer"
        return {
            prefix + name: [100 * end for end in of_mean([*scores.values()], passages)]
            for prefix, field in fields.items()
            for name, scores in self._by_question(examples, predictions, field).items()
        }

    def are_right(
        self, examples: Sequence[Question], predictions: Sequence[Prediction]
    ) -> list[bool] | None:
        exact, _ = self._by_question(examples, predictions, "answer").values()
        return [*map(bool, exact.values())]

    def _by_question(
        self, examples: Sequence[Question], predictions: Sequence[Prediction], field: str
    ) -> dict[str, dict[str, float]]:
        answers = {x.id: y[field] for x, y in zip(examples, predictions, strict=True)}
        measure = squad_scores.by_question_v2 if self._may_abstain else squad_scores.by_question_v1
        return measure(_gold(examples), answers)

    def predictions_file(
        self, examples: Sequence[Question], predictions: Sequence[Prediction]
    ) -> str:
        """The form that the official scorer reads."""
        answers = {x.id: y["answer"] for x, y in zip(examples, predictions, strict=True)}
        return json.dumps(answers, indent=0) + "\n"


def _answer_lengths(examples: Sequence[Question], tokenizer: Tokenizer) -> list[int]:
    return [*map(len, tokenizer.encode([x.answers[0].text for x in examples if x.answers]))]


def _gold(examples: Sequence[Question]) -> squad_scores.Gold:
    return {example.id: [answer.text for answer in example.answers or ()] for example in examples}
