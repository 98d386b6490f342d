"""What a fine-tuning task provides. A new task is one subclass and one preset."""

import abc
import dataclasses
import hashlib
import json
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from roberta_jax.errors import InputError
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.spec import Head
from roberta_jax.tasks.packing import Encoded
from roberta_jax.tasks.prediction import Outputs, Prediction, public
from roberta_jax.text.augmentation import Rewrite
from roberta_jax.text.columns import Columns
from roberta_jax.text.records import Record
from roberta_jax.text.tokenizer import Tokenizer
from roberta_jax.training.sharding import Batch
from roberta_jax.training.task import Terms

Example = TypeVar("Example")

# Every task can frame its texts in so many tokens.
SHORTEST_CUT = 10


@dataclasses.dataclass(frozen=True, kw_only=True)
class Supervised(abc.ABC, Generic[Example]):
    """A subclass's own fields are its preset's `data.*` keys."""

    name: str
    tokenizer: Tokenizer
    max_length: int
    head: Head = Head("mlm")  # Set by `fitted_to` or `with_head`.
    # The `data.*` keys that came with a stored model, rather than from the user just now.
    inherited_keys: frozenset[str] = frozenset()
    # A run's data passed the checks of the release that began it, and its digest keeps it the same.
    has_begun: bool = False

    # A value of the right type for each of a training sequence's fields.
    fields: ClassVar[Mapping[str, float]]
    # How many sequences an example usually has; `plan` has no data to count them in.
    typical_sequences: ClassVar[int] = 1
    predictions_suffix: ClassVar[str] = ".jsonl"

    # Reading.

    @abc.abstractmethod
    def has_splits(self, source: str) -> bool:
        """Whether `source` is a whole data set rather than one file."""

    @abc.abstractmethod
    def read(self, source: str, split: str, encoding: str) -> list[Example]: ...

    @property
    @abc.abstractmethod
    def input_columns(self) -> Columns: ...

    @abc.abstractmethod
    def parse_input(self, record: Record) -> Example: ...

    def lacks_text(self, record: Record) -> bool:
        return all(
            map(record.is_empty, (*self.input_columns.required, *self.input_columns.optional))
        )

    @property
    def prediction_fields(self) -> tuple[str, ...]:
        return ()

    @abc.abstractmethod
    def as_row(self, example: Example) -> dict[str, Any]:
        """The example as a line of a JSON Lines file that `read` accepts."""

    @abc.abstractmethod
    def split_key(self, example: Example) -> tuple[Hashable, Hashable]:
        """The text that must stay on one side of a dev split, and the class to stratify by."""

    # Training.

    @property
    @abc.abstractmethod
    def typical_head(self) -> Head:
        """The task's head, as far as it is known without data."""

    def fitted_to(self, train: Sequence[Example], dev: Sequence[Example]) -> Self:
        """This task with the head that the data needs."""
        return dataclasses.replace(self, head=self.typical_head)

    def with_head(self, head: Head, model_name: str) -> Self:
        """This task with a trained model's head, which is refused if it is of no use here."""
        if head.kind != self.typical_head.kind:
            raise InputError(
                f"{model_name} has a {head.kind} head, and {self.name} needs a "
                f"{self.typical_head.kind} head. Train one with `finetune --config {self.name}`."
            )
        return dataclasses.replace(self, head=head)

    def cut_to(self, length: int | None) -> Self:
        """This task for a model whose later positions are untrained; None if it has none."""
        if length is None or (length := max(length, SHORTEST_CUT)) >= self.max_length:
            return self
        return dataclasses.replace(self, max_length=length, **self._keys_at(length))

    def _keys_at(self, length: int) -> dict[str, Any]:
        """The other `data.*` keys that have to shrink with `max_length`."""
        return {}

    @property
    def settled_keys(self) -> dict[str, Any]:
        """The `data.*` keys that the training data decided."""
        return {}

    def training_units(self, examples: Sequence[Example], augmenting: bool) -> Sequence[Example]:
        """What the batch size counts."""
        return examples

    @abc.abstractmethod
    def augmented(self, example: Example, rewrite: Rewrite) -> Example: ...

    @abc.abstractmethod
    def encode(self, examples: Sequence[Example]) -> list[list[Encoded]]: ...

    @abc.abstractmethod
    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs: ...

    @abc.abstractmethod
    def weights(self, batch: Batch) -> Terms: ...

    @abc.abstractmethod
    def losses(self, model: Any, batch: Batch, key: DropoutKey) -> Terms: ...

    # Scoring.

    @property
    @abc.abstractmethod
    def metric(self) -> str:
        """The score that picks the best checkpoint."""

    @abc.abstractmethod
    def decode(
        self, example: Example, sequences: list[Encoded], outputs: list[Outputs]
    ) -> Prediction: ...

    @abc.abstractmethod
    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, Any]: ...

    def for_scoring(self, example: Example, prediction: Prediction) -> Prediction:
        """What is kept of a prediction while all are held for `score`."""
        return prediction

    def is_as_good(
        self, scores: Mapping[str, Any], highest: Mapping[str, Any], margin: float
    ) -> bool:
        """Whether `scores` are within `margin` standard errors of those with the highest metric."""
        return False

    def shortcoming(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> str | None:
        """A warning, if a finished model has plainly not learnt the task."""
        return None

    def is_labelled(self, examples: Sequence[Example]) -> bool:
        return True

    def check_scorable(self, examples: Sequence[Example]) -> None:
        """Refuse, or warn of, labels that the model cannot give."""
        return

    def predictions_file(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> str:
        """Each example as `input`, beside what `predict` would print."""
        rows = [self.as_row(example) for example in examples]
        return json_lines(
            [
                {"id": row["id"], **public(prediction), "input": row}
                for row, prediction in zip(rows, predictions, strict=True)
            ]
        )

    def digest(self, examples: Sequence[Example]) -> str:
        digest = hashlib.sha256()
        for example in examples:
            content = [value for name, value in self.as_row(example).items() if name != "id"]
            digest.update(json.dumps(content).encode())
        return digest.hexdigest()[:16]


def json_lines(rows: Sequence[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)


def accuracy_by_part(correct: Sequence[bool], parts: Sequence[str]) -> dict[str, Any]:
    """For MNLI's two dev sets and RACE's two levels."""
    scores: dict[str, Any] = {}
    for name in sorted(set(parts) - {""}):
        here = [hit for hit, part in zip(correct, parts, strict=True) if part == name]
        scores |= {f"accuracy_{name}": sum(here) / len(here), f"examples_{name}": len(here)}
    return scores
