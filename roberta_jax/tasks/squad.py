"""Extractive question answering over sliding windows."""

import dataclasses
import json
import logging
from collections.abc import Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy.special import expit, log_softmax

from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.errors import InputError
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.spec import Head
from roberta_jax.tasks import squad_scores
from roberta_jax.tasks.packing import Encoded
from roberta_jax.tasks.prediction import Outputs, Prediction
from roberta_jax.tasks.spans import best_span
from roberta_jax.tasks.squad_data import Question, read_questions, unanswered, with_true_starts
from roberta_jax.tasks.squad_windows import NOT_HERE, Window, Windowing
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.augmentation import Rewrite
from roberta_jax.text.columns import Columns
from roberta_jax.text.records import Record
from roberta_jax.training.sharding import Batch
from roberta_jax.training.task import Terms

logger = logging.getLogger(__name__)

NO_ANSWER = {"answer": "", "start": 0, "end": 0}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Squad(Supervised[Question]):
    max_question_length: int | None = None
    window_overlap: int | None = None
    max_answer_length: int = 30

    fields = NOT_HERE
    metric = "f1"
    predictions_suffix = ".json"
    input_columns = Columns(("question", "context"))

    def __post_init__(self) -> None:
        self._windowing.check()

    @property
    def _windowing(self) -> Windowing:
        return Windowing(
            self.tokenizer, self.max_length, self.max_question_length, self.window_overlap
        )

    def _keys_at(self, length: int) -> dict[str, Any]:
        shorter = self._windowing.shortened(length)
        return {key: getattr(shorter, key) for key in ("max_question_length", "window_overlap")}

    @property
    def _may_abstain(self) -> bool:
        return self.name == "squad:v2"

    def has_splits(self, source: str) -> bool:
        return is_tfds(source) and "@" not in source

    def read(self, source: str, split: str, encoding: str) -> list[Question]:
        questions = read_questions(source, split, encoding)
        unanswerable = next((question for question in questions if question.answers == ()), None)
        if unanswerable and not self._may_abstain:
            raise InputError(f"{unanswerable.where} has no answer, which only squad:v2 allows.")
        return questions

    def is_labelled(self, examples: Sequence[Question]) -> bool:
        return all(example.answers is not None for example in examples)

    def check_scorable(self, examples: Sequence[Question]) -> None:
        answers = [example.answers[0].text for example in examples if example.answers]
        if count := sum(
            len(ids) > self.max_answer_length for ids in self.tokenizer.encode(answers)
        ):
            logger.warning(
                f"{count:,} of {len(answers):,} answers are longer than data.max_answer_length="
                f"{self.max_answer_length} tokens, so they cannot be predicted whole."
            )

    def lacks_text(self, record: Record) -> bool:
        return any(map(record.is_empty, self.input_columns.required))

    @property
    def prediction_fields(self) -> tuple[str, ...]:
        return (*NO_ANSWER, "score", *["no_answer_probability"] * self._may_abstain)

    def parse_input(self, record: Record) -> Question:
        return unanswered(record)

    def as_row(self, example: Question) -> dict[str, Any]:
        answers = [{"text": text, "answer_start": start} for text, start in example.answers or ()]
        texts = {"question": example.question, "context": example.context}
        return {"id": example.id, **texts, "answers": answers}

    def split_key(self, example: Question) -> tuple[Hashable, Hashable]:
        return example.context, None

    @property
    def typical_head(self) -> Head:
        return Head("span", answerability=self._may_abstain)

    def training_units(self, examples: Sequence[Question], augmenting: bool) -> list[Question]:
        questions = with_true_starts(examples, self.has_begun)
        self.check_scorable(questions)
        return self._windowing.training_units(questions, leave_room=augmenting)

    def augmented(self, example: Question, rewrite: Rewrite) -> Question:
        return dataclasses.replace(example, question=rewrite(example.question, 0))

    def encode(self, examples: Sequence[Question]) -> list[list[Encoded]]:
        return self._windowing.encode(examples)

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
            return span
        # One window that holds the answer outweighs any number that are sure they do not.
        null_logit = min(float(output.by_token[0].sum()) for output in outputs)
        no_answer = float(expit(null_logit - logit))
        extras = {"_best_span": span["answer"]}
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
        gold = {
            example.id: [answer.text for answer in example.answers or ()] for example in examples
        }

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

    def predictions_file(
        self, examples: Sequence[Question], predictions: Sequence[Prediction]
    ) -> str:
        """The form that the official scorer reads."""
        answers = {x.id: y["answer"] for x, y in zip(examples, predictions, strict=True)}
        return json.dumps(answers, indent=0) + "\n"


TASK = Squad
