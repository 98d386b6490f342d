"""Multiple-choice questions about a passage."""

import dataclasses
import logging
import os
import re
from collections.abc import Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from scipy.special import softmax

from roberta_jax.corpus.tfds import is_tfds, read_tfds
from roberta_jax.errors import InputError
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.spec import Head
from roberta_jax.storage import as_path
from roberta_jax.tasks.label_cells import single_label, without_unlabelled
from roberta_jax.tasks.labels import same_name
from roberta_jax.tasks.packing import Encoded
from roberta_jax.tasks.prediction import Outputs, Prediction
from roberta_jax.tasks.supervised import Supervised, accuracy_by_part
from roberta_jax.text.augmentation import Rewrite
from roberta_jax.text.columns import Columns
from roberta_jax.text.files import find_files, read_lines
from roberta_jax.text.records import Record, parse_object
from roberta_jax.text.tables import read_table
from roberta_jax.training.sharding import Batch
from roberta_jax.training.task import Terms
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

LEVELS = ("middle", "high")
# Of `<s> question and option </s>`.
MAX_QUESTION_LENGTH = 128
_LETTERS = "ABCDEFGHIJKLMNOPQRSTUVWXYZ"
_LEVEL = re.compile("|".join(LEVELS))


@dataclasses.dataclass(frozen=True, slots=True)
class Choice:
    context: str
    question: str
    options: tuple[str, ...]
    answer: int | None = None
    id: Any = None
    level: str = ""

    def statements(self) -> list[str]:
        """Each option fills the question's blanks, or follows the question."""
        question = self.question if "_" in self.question else f"{self.question} _"
        return [_collapse(question.replace("_", option)) for option in self.options]


def _collapse(text: str) -> str:
    return " ".join(text.split())


@dataclasses.dataclass(frozen=True, kw_only=True)
class Race(Supervised[Choice]):
    fields = {"is_answer": 0}
    metric = "accuracy"
    typical_head = Head("choice")
    typical_sequences = 4
    prediction_fields = ("choice", "probabilities")
    input_columns = Columns(("context", "question", "options"), aliases={"context": ["article"]})

    def __post_init__(self) -> None:
        if self.max_length < 8:
            raise InputError(
                "data.max_length must be at least 8, to hold a question and a passage."
            )

    def has_splits(self, source: str) -> bool:
        if is_tfds(source):
            return "@" not in source
        return any((as_path(source) / split).is_dir() for split in ("train", "dev", "test"))

    def read(self, source: str, split: str, encoding: str) -> list[Choice]:
        if not is_tfds(source) and not as_path(source).is_dir():
            required = (*self.input_columns.required, "answer")
            columns = dataclasses.replace(
                self.input_columns, required=required, optional=("id", "level")
            )
            records = enumerate(read_table(source, columns, encoding))
            rows = [(record, self._labelled(record, number)) for number, record in records]
            return without_unlabelled(rows, lambda choice: choice.answer)
        passages = sorted(self._passages(source, split, encoding), key=lambda passage: passage[0])
        if empty := sum(not record.items("questions") for _, record in passages):
            logger.warning(f"Skipped {counted(empty, 'passage')} without a question.")
        return [question for passage in passages for question in self._questions(*passage)]

    def _passages(self, source: str, split: str, encoding: str) -> Iterator[tuple[str, Record]]:
        """Each with its official id, such as `high123.txt`."""
        if is_tfds(source):
            both = [f"{source}/{level}" for level in LEVELS]
            for name in both if source == "tfds:race" else [source]:
                yield from ((x.text("example_id"), x) for x in read_tfds(name, split))
            return
        for path in find_files([as_path(source) / split if self.has_splits(source) else source]):
            record = parse_object("".join(read_lines(path, encoding)), str(path))
            yield f"{path.parent.name}{path.name}", record

    def _questions(self, passage: str, record: Record) -> Iterator[Choice]:
        columns = [record.items(name) for name in ("questions", "options", "answers")]
        if len(set(map(len, columns))) > 1:
            raise record.error("it has different numbers of questions, options and answers.")
        level = found.group() if (found := _LEVEL.match(passage)) else ""
        for number, (question, options, answer) in enumerate(zip(*columns, strict=True)):
            values = {"context": record.field("article"), "question": question, "options": options}
            values |= {"answer": answer, "level": level}
            where = f"{record.where}, question {number + 1}"
            yield self._labelled(Record(values, where), f"{passage}-{number}")

    def _labelled(self, record: Record, default_id: Any) -> Choice:
        choice, given = self.parse_input(record), single_label(record, "answer")
        count = len(choice.options)
        answers = {
            x: at for at in range(count) for x in (str(at), _LETTERS[at : at + 1] or str(at))
        }
        name = same_name(given.text("answer")).upper() if given else ""
        if given and name not in answers:
            raise record.error(
                f"the answer {name!r} is not an option's letter, or its number from 0."
            )
        identifier, level = record.values.get("id", default_id), record.values.get("level") or ""
        return dataclasses.replace(choice, answer=answers.get(name), id=identifier, level=level)

    def parse_input(self, record: Record) -> Choice:
        options = Record(
            {f"option {at}": x for at, x in enumerate(record.items("options"))}, record.where
        )
        if len(options.values) < 2:
            raise record.error("a question needs at least two options.")
        return Choice(
            record.text("context"),
            record.text("question"),
            tuple(map(options.text, options.values)),
        )

    def is_labelled(self, examples: Sequence[Choice]) -> bool:
        return all(example.answer is not None for example in examples)

    def as_row(self, example: Choice) -> dict[str, Any]:
        return dataclasses.asdict(example)

    def split_key(self, example: Choice) -> tuple[Hashable, Hashable]:
        return example.context, example.level

    def augmented(self, example: Choice, rewrite: Rewrite) -> Choice:
        context, question = rewrite(example.context, 0), rewrite(example.question, 1)
        return dataclasses.replace(example, context=context, question=question)

    def encode(self, examples: Sequence[Choice]) -> list[list[Encoded]]:
        """`<s> question and option </s> </s> passage </s>`, cutting the tail of each part."""
        contexts = list(dict.fromkeys(example.context for example in examples))
        ids = self.tokenizer.encode([*map(_collapse, contexts)], enough=self.max_length)
        passages = dict(zip(contexts, ids, strict=True))
        statements = iter(
            self.tokenizer.encode([x for choice in examples for x in choice.statements()])
        )
        return [
            list(
                self._sequences(
                    [next(statements) for _ in x.options], passages[x.context], x.answer
                )
            )
            for x in examples
        ]

    def _sequences(
        self, statements: list[list[int]], passage: list[int], answer: int | None
    ) -> Iterator[Encoded]:
        limit = min(MAX_QUESTION_LENGTH - 2, self.max_length - 5)
        # A question so long that the cut would take the options loses its beginning instead.
        shared = len(os.path.commonprefix(statements))
        skipped = max(0, min(max(map(len, statements)) - limit, shared - limit // 2))
        for option, statement in enumerate(statements):
            first = statement[skipped : skipped + limit]
            second = passage[: self.max_length - 4 - len(first)]
            cut = len(statement) + len(passage) - len(first) - len(second)
            yield Encoded(
                self.tokenizer.frame(first, second), {"is_answer": int(option == answer)}, cut
            )

    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs:
        scores = model(batch["input_ids"], batch["example_ids"], batch["starts"], key)
        return Outputs(by_slot=scores[..., 0])

    def weights(self, batch: Batch) -> Terms:
        return {"choice": batch["is_answer"].sum()}

    def losses(self, model: Any, batch: Batch, key: DropoutKey) -> Terms:
        """A softmax over each question's options, which may lie in any rows of the micro-batch."""
        scores = self.outputs(model, batch, key).by_slot.ravel()
        count = len(scores)
        # Empty slots form one extra question, which has no answer.
        question = jnp.where(batch["is_real"], batch["example"], count).ravel()
        highest = jax.ops.segment_max(jax.lax.stop_gradient(scores), question, count + 1)
        shifted = scores - highest[question]
        totals = jax.ops.segment_sum(jnp.exp(shifted), question, count + 1)
        losses = jnp.log(totals[question]) - shifted
        return {"choice": jnp.sum(losses * batch["is_answer"].ravel())}

    def decode(
        self, example: Choice, sequences: list[Encoded], outputs: list[Outputs]
    ) -> Prediction:
        probabilities = softmax([float(output.by_slot) for output in outputs])
        return {"choice": int(probabilities.argmax()), "probabilities": probabilities.tolist()}

    def score(
        self, examples: Sequence[Choice], predictions: Sequence[Prediction]
    ) -> dict[str, Any]:
        correct = [x.answer == y["choice"] for x, y in zip(examples, predictions, strict=True)]
        by_level = accuracy_by_part(correct, [example.level for example in examples])
        chance = sum(1 / len(example.options) for example in examples) / len(examples)
        return {"accuracy": sum(correct) / len(correct), **by_level, "chance": chance}

    def shortcoming(
        self, examples: Sequence[Choice], predictions: Sequence[Prediction]
    ) -> str | None:
        if any(max(y["probabilities"]) - min(y["probabilities"]) >= 0.01 for y in predictions):
            return None
        return (
            "The model scores all options nearly alike. Try more questions or epochs, or turn "
            "dropout off."
        )


TASK = Race
