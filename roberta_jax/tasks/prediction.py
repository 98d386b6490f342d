"""Stream examples through a model and decode each one's answer, in order."""

import collections
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

from roberta_jax.batching.encoded import CHUNK_EXAMPLES, Encoded, Fields, Outputs
from roberta_jax.batching.sequence_runner import SequenceRunner
from roberta_jax.devices.sharding import Batch
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.heads.head import Prediction
from roberta_jax.progress import progress
from roberta_jax.text.tokenizers.tokenizer import Tokenizer


def public(prediction: Prediction) -> Prediction:
    """A field whose name begins with an underscore is only for scoring."""
    return {name: plain(value) for name, value in prediction.items() if not name.startswith("_")}


def plain(value: Any) -> Any:
    """With Python's numbers and lists in place of NumPy's, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [*map(plain, value)]
    return value.tolist() if hasattr(value, "tolist") else value


class PredictionTask(Protocol):
    """The part of a task that prediction needs; see `Supervised`."""

    @property
    def fields(self) -> Fields: ...

    @property
    def prediction_fields(self) -> tuple[str, ...]: ...

    def encode(self, examples: Sequence[Any], tokenizer: Tokenizer) -> list[list[Encoded]]: ...

    def outputs(self, model: Any, batch: Batch, key: DropoutKey = None) -> Outputs: ...

    def decode(
        self, example: Any, sequences: list[Encoded], outputs: list[Outputs]
    ) -> Prediction: ...


class Undecoded(NamedTuple):
    """What a model makes of one example, before it is decoded."""

    sequences: list[Encoded]
    outputs: list[Outputs]


@dataclasses.dataclass(frozen=True)
class PredictionRunner:
    task: PredictionTask
    tokenizer: Tokenizer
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

    def undecoded(self, parameters: Parameters, examples: Sequence[Any]) -> list[Undecoded]:
        encoded = self.task.encode(examples, self.tokenizer)
        outputs = iter(self.run_sequences(parameters, list(itertools.chain(*encoded))))
        return [Undecoded(sequences, [next(outputs) for _ in sequences]) for sequences in encoded]

    def _predict(
        self, parameters: Parameters, examples: Sequence[Any]
    ) -> Iterator[tuple[Prediction, list[Encoded]]]:
        for example, found in zip(examples, self.undecoded(parameters, examples), strict=True):
            yield self.task.decode(example, *found), found.sequences
