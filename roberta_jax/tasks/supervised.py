"""A fine-tuning task: how examples become sequences, a loss, predictions and scores."""

import abc
import dataclasses
import json
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self

from roberta_jax.batching.encoded import Encoded, Fields, Outputs
from roberta_jax.batching.layouts import fill_training_batch, unpacked_shape
from roberta_jax.batching.shapes import Capacity, Shape
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.sharding import Batch
from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.heads.head import Head, Prediction
from roberta_jax.reading.reader import Example, Reader
from roberta_jax.tasks.intervals import Interval
from roberta_jax.tasks.prediction import public
from roberta_jax.tasks.task import Task
from roberta_jax.text.augment.augmentation import Rewrite
from roberta_jax.text.augment.methods import Method
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# Every task can frame its texts in so many tokens.
SHORTEST_CUT = 10
# The length of a preset that reads as much as RoBERTa can, rather than windows of its own choice.
_WHOLE_TEXT = 512


@dataclasses.dataclass(frozen=True, kw_only=True)
class Supervised(Task, Generic[Example]):
    """A subclass sets `reader`, `head`, `fields` and `metric`, and has `weights`, `losses` and the
    four abstract methods here. The checkpoint with the highest `metric` is kept."""

    reader: Reader[Example]

    predictions_suffix: ClassVar[str] = ".jsonl"
    full_score: ClassVar[float] = 1.0  # Of `metric`.

    @property
    def fields(self) -> Fields:
        return Fields()

    @abc.abstractmethod
    def encode(self, examples: Sequence[Example], tokenizer: Tokenizer) -> list[list[Encoded]]:
        """Each example's sequences, of at most `max_length` ids. It may have no label."""

    @abc.abstractmethod
    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs: ...

    @abc.abstractmethod
    def decode(
        self, example: Example, sequences: list[Encoded], outputs: list[Outputs]
    ) -> Prediction: ...

    @abc.abstractmethod
    def score(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, Any]: ...

    # What a task may change about training.

    def tokenizer_from(self, tokenizer: Tokenizer) -> Tokenizer:
        """The run's tokenizer, given that of `--init`."""
        return tokenizer

    def model_keys(self, start: StoredModel | None, architecture: Architecture) -> dict[str, Any]:
        length = default_length(self.max_length, architecture)
        if start and start.trained_length:  # Its later positions are still random.
            length = min(length, max(start.trained_length, SHORTEST_CUT))
        return super().model_keys(start, architecture) | {"data.max_length": length}

    def own_data_keys(self, train: Sequence[Example], tokenizer: Tokenizer) -> dict[str, Any]:
        """The settings that the training data decides, if it is not the paper's."""
        return {}

    def split_keys(self, examples: Sequence[Example]) -> list[tuple[Hashable, Hashable]]:
        """For a task whose `split_key` would depend on the other examples."""
        return [*map(self.reader.split_key, examples)]

    def fitted_to(self, train: Sequence[Example], dev: Sequence[Example]) -> Self:
        """This task with the head that the data needs."""
        return self

    def judged_on(self, dev: Sequence[Example]) -> Self:
        """This task with a `metric` that these examples have."""
        return self

    def remark_on_examples(self, examples: Sequence[Example]) -> str | None:
        """What the user should know about the training data."""
        return None

    def training_units(
        self, examples: Sequence[Example], tokenizer: Tokenizer, augmenting: bool
    ) -> Sequence[Example]:
        """What the batch size counts."""
        return examples

    def why_not_augmented_by(self, method: Method) -> str | None:
        if method.needs_one_label:
            return "it is for `classify` and GLUE, where a whole text has a label"
        return None

    def augmented(self, example: Example, rewrite: Rewrite) -> Example:
        raise InputError(f"{self.name} has no augmentation. Leave augment.method out.")

    def tuned_on(
        self, dev: Sequence[Example], predictions: list[Prediction]
    ) -> tuple[list[Prediction], dict[str, Any]]:
        """Choose on the dev set what training leaves open, such as thresholds.

        Returns the predictions under that choice, and the choice, which joins the checkpoint's
        scores. `Head.as_evaluated` finds it there.
        """
        return predictions, {}

    def is_as_good(
        self, scores: Mapping[str, Any], highest: Mapping[str, Any], margin: float
    ) -> bool:
        """Whether `scores` are within `margin` standard errors of those with the highest metric.

        A run stores only the real numbers of `highest`. The counts in `scores` hold for both.
        """
        return False

    def shown_targets(self, sequence: Encoded) -> dict[str, Any]:
        """For `inspect`."""
        return {**sequence.by_slot, **sequence.by_token}

    # What a task may change about scoring.

    @property
    def prediction_fields(self) -> tuple[str, ...]:
        """The names in a prediction; all are null for an input that lacks text."""
        return ()

    def check_scorable(self, examples: Sequence[Example], tokenizer: Tokenizer) -> None:
        """Refuse, or warn of, labels that the model cannot give."""

    def for_scoring(self, example: Example, prediction: Prediction) -> Prediction:
        """What is kept of a prediction while all are held for `score`."""
        return prediction

    def intervals(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> dict[str, Interval]:
        """Of the main scores, by their names."""
        return {}

    def are_right(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Sequence[bool] | None:
        """For a task whose answers are right or wrong as a whole, and have one `score` each."""
        return None

    def shortcoming(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> str | None:
        """A warning, if a finished model has plainly not learnt the task."""
        return None

    def confusions(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> Iterable[tuple[str, str]]:
        """For each mistake, the true class and the predicted one."""
        return ()

    def predictions_file(
        self, examples: Sequence[Example], predictions: Sequence[Prediction]
    ) -> str:
        """Each example as `input`, beside what `predict` would print."""
        rows = [self.reader.as_row(example) for example in examples]
        return json_lines(
            [
                {"id": row["id"], **public(prediction), "input": row}
                for row, prediction in zip(rows, predictions, strict=True)
            ]
        )

    def _keys_at(self, length: int) -> dict[str, Any]:
        """The other `data.*` keys that have to shrink with `max_length`."""
        return {}

    # What follows from the above.

    def checked_encoding(
        self, examples: Sequence[Example], tokenizer: Tokenizer
    ) -> list[list[Encoded]]:
        encoded, fields = self.encode(examples, tokenizer), self.fields
        for sequences in encoded:
            for sequence in sequences:
                sequence.check(fields, self.max_length)
        return encoded

    def with_head(self, head: Head, model_name: str) -> Self:
        if head.kind != self.head.kind:
            raise InputError(
                f"{model_name} has a {head.kind} head, and {self.name} needs a "
                f"{self.head.kind} head. Train one with `finetune --config {self.name}`."
            )
        reader = dataclasses.replace(
            self.reader, known_labels=head.labels, takes_unknown_labels=True
        )
        return dataclasses.replace(self, head=head, reader=reader)

    def resuming(self, head: Head | None) -> Self:
        """This task for a run that began with `head`. Another kind of run is refused later."""
        return (
            dataclasses.replace(self, head=head) if head and head.kind == self.head.kind else self
        )

    def cut_to(self, length: int | None) -> Self:
        if length is None or (length := max(length, SHORTEST_CUT)) >= self.max_length:
            return self
        return dataclasses.replace(self, max_length=length, **self._keys_at(length))

    def predicting(self, tokenizer: Tokenizer) -> Self:
        return self

    def largest_shape(self, batch_size: int, capacity: Capacity) -> Shape:
        return unpacked_shape(batch_size, self.max_length, self.typical_sequences, capacity)

    def empty_row(self, length: int) -> Batch:
        return fill_training_batch([], 1, length, self.fields)


def default_length(preset_length: int, architecture: Architecture) -> int:
    if architecture.reads_long_texts and preset_length == _WHOLE_TEXT:
        return architecture.max_length
    return min(preset_length, architecture.max_length)


def json_lines(rows: Sequence[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
