"""Stream examples through a model and decode each one's answer, in order."""

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax

from roberta_jax.model.blueprint import Blueprint, Parameters
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.progress import progress
from roberta_jax.tasks.packing import Encoded, prediction_batches
from roberta_jax.text.columns import Columns
from roberta_jax.text.records import Record
from roberta_jax.training.batch_shape import Capacity
from roberta_jax.training.forward import Forward
from roberta_jax.training.sharding import Batch, Devices

# Examples are sorted and packed this many at a time, which bounds memory.
CHUNK_EXAMPLES = 1024

Prediction = dict[str, Any]


def public(prediction: Prediction) -> Prediction:
    """A field whose name begins with an underscore is only for scoring."""
    return {name: value for name, value in prediction.items() if not name.startswith("_")}


class Outputs(NamedTuple):
    """Arrays by (row, slot) and by (row, position); `decode` gets one sequence's part of each."""

    by_slot: Any = None
    by_token: Any = None


class Predictor(Protocol):
    @property
    def input_columns(self) -> Columns: ...

    def parse_input(self, record: Record) -> Any:
        """An example without a label."""

    def lacks_text(self, record: Record) -> bool:
        """Whether there is nothing to predict from."""

    @property
    def prediction_fields(self) -> tuple[str, ...]:
        """The names in a prediction; all are null for an input that lacks text."""

    def encode(self, examples: Sequence[Any]) -> list[list[Encoded]]: ...

    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs: ...

    def decode(self, example: Any, sequences: list[Encoded], outputs: list[Outputs]) -> Prediction:
        """What `predict` prints for one example."""


class SequenceRunner:
    """Packs sequences into batches, and hands back each one's outputs."""

    def __init__(
        self,
        outputs: Callable[[Any, Batch], Outputs],
        model: Blueprint,
        devices: Devices,
        capacity: Capacity,
        max_rows: int,
        pack: bool = True,
    ) -> None:
        self._capacity, self._max_rows, self._pack = capacity, max_rows, pack
        self._forward = Forward(model, devices, outputs)

    def __call__(self, parameters: Parameters, sequences: Sequence[Encoded]) -> list[Outputs]:
        results = [Outputs()] * len(sequences)
        batches = prediction_batches(sequences, self._capacity, self._max_rows, self._pack)
        for rows, outputs in self._forward(parameters, batches):
            for row, indices in enumerate(rows):
                start = 0
                for slot, index in enumerate(indices):
                    stop = start + len(sequences[index].ids)
                    results[index] = Outputs(
                        _select(outputs.by_slot, (row, slot)),
                        _select(outputs.by_token, (row, slice(start, stop))),
                    )
                    start = stop
        return results


class Answer(NamedTuple):
    """What a model makes of one example, before it is decoded."""

    sequences: list[Encoded]
    outputs: list[Outputs]


@dataclasses.dataclass(frozen=True)
class PredictionRunner:
    task: Predictor
    run_sequences: SequenceRunner

    def __call__(
        self,
        parameters: Parameters,
        examples: Iterable[Any],
        counts: collections.Counter[str],
        chunk_size: int = CHUNK_EXAMPLES,
    ) -> Iterator[Prediction]:
        """Adds the number of `examples`, and of those `truncated`, to `counts`."""
        total = len(examples) if isinstance(examples, Sequence) else None
        remaining, done = iter(examples), 0
        with progress("Predicting", total) as report:
            while chunk := list(itertools.islice(remaining, chunk_size)):
                for prediction, sequences in self._predict(parameters, chunk):
                    counts["examples"] += 1
                    counts["truncated"] += any(sequence.cut for sequence in sequences)
                    yield prediction
                done += len(chunk)
                report(done, "examples")

    def answers(self, parameters: Parameters, examples: Sequence[Any]) -> list[Answer]:
        encoded = self.task.encode(examples)
        outputs = iter(self.run_sequences(parameters, list(itertools.chain(*encoded))))
        return [Answer(sequences, [next(outputs) for _ in sequences]) for sequences in encoded]

    def _predict(
        self, parameters: Parameters, examples: Sequence[Any]
    ) -> Iterator[tuple[Prediction, list[Encoded]]]:
        for example, answer in zip(examples, self.answers(parameters, examples), strict=True):
            yield self.task.decode(example, *answer), answer.sequences


def _select(arrays: Any, index: tuple) -> Any:
    return jax.tree.map(lambda array: array[index], arrays)
