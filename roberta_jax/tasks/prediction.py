"""Stream examples through a model and decode each one's answer, in order."""

import collections
import concurrent.futures
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from roberta_jax.batching.encoded import CHUNK_EXAMPLES, Encoded, Fields, Outputs
from roberta_jax.devices.sharding import Batch
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.heads.head import Prediction
from roberta_jax.progress import progress
from roberta_jax.text.readers.given_tables import plain
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# In a prediction: whether its text was cut short.
WAS_CUT = "_truncated"
# In a prediction that has character offsets: the text that they count in.
SPANNED_TEXT = "_spanned_text"

Item = TypeVar("Item")


def public(prediction: Prediction) -> Prediction:
    """A field whose name begins with an underscore is only for scoring."""
    return {name: plain(value) for name, value in prediction.items() if not name.startswith("_")}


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


class RunsSequences(Protocol):
    def __call__(self, parameters: Parameters, sequences: Sequence[Encoded]) -> list[Outputs]: ...

    def warm_up(self, parameters: Parameters) -> None: ...


class Undecoded(NamedTuple):
    """What a model makes of one example, before it is decoded."""

    sequences: list[Encoded]
    outputs: list[Outputs]


@dataclasses.dataclass(frozen=True)
class PredictionRunner:
    task: PredictionTask
    tokenizer: Tokenizer
    run_sequences: RunsSequences

    def __call__(
        self,
        parameters: Parameters,
        examples: Iterable[Any],
        counts: collections.Counter[str],
        chunk_size: int = CHUNK_EXAMPLES,
        total: int | None = None,
        reads_ahead: bool = True,
    ) -> Iterator[Prediction]:
        """Adds the number of `examples`, and of those `truncated`, to `counts`.

        It must not read ahead of a source that waits for the answers before it gives more.
        """
        total = len(examples) if isinstance(examples, Sequence) else total
        if total is not None and total <= chunk_size:  # A thread would only cost time.
            reads_ahead = False
        remaining, done = iter(examples), 0
        chunks = iter(lambda: list(itertools.islice(remaining, chunk_size)), [])
        in_turn = ((chunk, self._encode(chunk)) for chunk in chunks)
        with progress("Predicting", total) as report:
            for chunk, encoded in self._encoded_ahead(chunks) if reads_ahead else in_turn:
                for prediction, sequences in self._predict(parameters, chunk, encoded):
                    was_cut = any(sequence.cut for sequence in sequences)
                    counts["examples"] += 1
                    if was_cut:
                        counts["truncated"] += 1
                    yield prediction | {WAS_CUT: was_cut}
                done += len(chunk)
                report(done, "examples")

    def undecoded(self, parameters: Parameters, examples: Sequence[Any]) -> list[Undecoded]:
        return self.run(parameters, self.task.encode(examples, self.tokenizer))

    def run(self, parameters: Parameters, encoded: list[list[Encoded]]) -> list[Undecoded]:
        outputs = iter(self.run_sequences(parameters, list(itertools.chain(*encoded))))
        return [Undecoded(sequences, [next(outputs) for _ in sequences]) for sequences in encoded]

    def _encoded_ahead(self, chunks: Iterator[list]) -> Iterator[tuple[list, Any]]:
        """The next chunk is tokenized while the devices work on this one."""
        with concurrent.futures.ThreadPoolExecutor(1) as tokenizing:
            begun = ((chunk, tokenizing.submit(self._encode, chunk)) for chunk in chunks)
            for chunk, encoding in _one_ahead(begun):
                yield chunk, encoding.result()

    def _encode(self, examples: Sequence[Any]) -> Any:
        return self.task.encode(examples, self.tokenizer)

    def _predict(
        self, parameters: Parameters, examples: Sequence[Any], encoded: Any
    ) -> Iterator[tuple[Prediction, list[Encoded]]]:
        for example, found in zip(examples, self.run(parameters, encoded), strict=True):
            yield self.task.decode(example, *found), found.sequences


def _one_ahead(items: Iterator[Item]) -> Iterator[Item]:
    """Takes the next item before it gives this one. A failure to take it waits its turn."""
    current = next(items, None)
    while current is not None:
        try:
            following = next(items, None)
        except Exception:
            yield current
            raise
        yield current
        current = following
