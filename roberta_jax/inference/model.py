"""A trained model, ready to use from Python."""

import collections
import dataclasses
import functools
import itertools
import logging
import math
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from flax import nnx
from numpy.typing import NDArray

from roberta_jax.batching.encoded import CHUNK_EXAMPLES, Encoded, Fields, Outputs
from roberta_jax.batching.sequence_runner import SequenceRunner
from roberta_jax.devices.sharding import Batch
from roberta_jax.errors import InputError
from roberta_jax.inference.predictor import Predictor
from roberta_jax.model.blueprint import Blueprint
from roberta_jax.model.heads.head import Prediction
from roberta_jax.runs.config import ConfigSource
from roberta_jax.runs.overrides import Overrides
from roberta_jax.runs.settings import Settings
from roberta_jax.storage import PathLike
from roberta_jax.tasks.classify.labelled_texts import STANDARD_COLUMNS
from roberta_jax.tasks.prediction import PredictionRunner, public
from roberta_jax.text.readers.columns import ID_COLUMN, Columns
from roberta_jax.text.readers.files import STANDARD_INPUT, file_type
from roberta_jax.text.readers.inputs import given_inputs, read_inputs
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import TABLE_TYPES
from roberta_jax.training.forward import Forward
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)


def load(
    model: PathLike, *, task: ConfigSource | None = None, overrides: Overrides | None = None
) -> "Model":
    """Open a run folder (`RUN@STEP` for one step), a Hugging Face folder or a hub name."""
    return Model(Predictor.open([model], task, overrides))


class Model:
    def __init__(self, predictor: Predictor) -> None:
        self._settings = _without_column_positions(predictor.settings)
        self._predictor = dataclasses.replace(predictor, settings=self._settings)
        self._stored, self._runtime = predictor.model, self._predictor.runtime
        self._parameters = self._predictor.parameters
        self._id_column = self._settings.values.get("data.id_column", ID_COLUMN)

    @property
    def labels(self) -> tuple[str, ...]:
        """A classifier's class names, in the order of its logits."""
        return self._stored.head.labels if self._stored.head else ()

    @property
    def module(self) -> nnx.Module:
        """The Flax NNX module: the encoder with its head, or alone if there is no head."""
        if self._stored.head:
            return self._runtime.model.bind(self._parameters)
        return self._encoder.bind(self._parameters["encoder"])

    def tokenize(self, text: str, text_pair: str | None = None) -> list[int]:
        """Token ids, with the special tokens."""
        tokenizer = self._stored.tokenizer
        given = Record({"text": text, "text_pair": text_pair}, "tokenize")
        names = STANDARD_COLUMNS[: 1 if text_pair is None else 2]
        return tokenizer.frame(*tokenizer.encode([*map(given.text, names)]))

    def hidden_states(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        """The last layer's output for each text, as (tokens, hidden size)."""
        sequences = [Encoded(self.tokenize(text)) for text in _as_list(texts)]
        longest = max((len(sequence.ids) for sequence in sequences), default=0)
        if longest > self._stored.architecture.max_length:
            limit = self._stored.architecture.max_length
            raise InputError(f"A text has {longest} tokens; the model reads at most {limit}.")
        outputs = self._encoder_runner(self._parameters["encoder"], sequences)
        return [output.by_token.astype(np.float32) for output in outputs]

    def predict(self, inputs: Iterable[str | Mapping[str, Any]]) -> list[Prediction]:
        """Takes texts, or dictionaries with the fields that the `predict` command reads."""
        if isinstance(inputs, str) and file_type(inputs) in TABLE_TYPES and os.path.isfile(inputs):
            logger.warning(f"{inputs} is taken as a text. To read that file, use `predict_file`.")
        records = given_inputs(_as_list(inputs), self._columns)
        return list(self._stream(self._predictor.runner, records, CHUNK_EXAMPLES))

    def predict_file(self, path: PathLike, encoding: str = "utf-8") -> Iterator[Prediction]:
        """Streams, so the file may be of any size. `-` is standard input."""
        is_typed = path == STANDARD_INPUT and sys.stdin.isatty()
        records = read_inputs(path, self._columns, encoding)
        return self._stream(self._predictor.runner, records, 1 if is_typed else CHUNK_EXAMPLES)

    def _stream(
        self, runner: PredictionRunner, records: Iterator[Record], chunk_size: int
    ) -> Iterator[Prediction]:
        """Takes the runner, so that an ensemble's members are read before the call returns."""
        records, same_records = itertools.tee(records)
        reader, counts = self._predictor.task.reader, collections.Counter[str]()
        examples = (self._parse(record) for record in records if not reader.lacks_text(record))
        predictions = runner(self._parameters, examples, counts, chunk_size)
        empty, first_empty = 0, ""
        for record in same_records:
            if reader.lacks_text(record):
                empty, first_empty = empty + 1, first_empty or record.where
                prediction: Prediction = dict.fromkeys(runner.task.prediction_fields)
            else:
                prediction = next(predictions)
            yield _identifier(record, self._id_column) | public(prediction)
        next(predictions, None)  # Ends the progress display.
        if empty:
            logger.warning(
                f"{counted(empty, 'input has', 'inputs have')} no text, and so no prediction, "
                f"first at {first_empty}."
            )
        elif not counts["examples"]:
            logger.warning("There is no input to predict for.")
        if counts["truncated"]:
            logger.warning(
                f"{counts['truncated']:,} of {counts['examples']:,} inputs were cut short."
            )

    def _parse(self, record: Record) -> Any:
        """One text of a pair may be empty, whichever way the file writes that."""
        empty = {name: "" for name in record.values if record.is_empty(name)}
        return self._predictor.task.reader.parse_input(
            Record({**record.values, **empty}, record.where)
        )

    @property
    def _columns(self) -> Columns:
        columns = self._predictor.task.reader.input_columns
        return columns.with_id(
            self._id_column, is_required="data.id_column" in self._settings.given
        )

    @functools.cached_property
    def _encoder(self) -> Blueprint:
        architecture, compute = self._stored.architecture, self._runtime.compute
        return Blueprint.of(lambda rngs: architecture.bare_encoder(compute, rngs))

    @functools.cached_property
    def _encoder_runner(self) -> SequenceRunner:
        def hidden_states(encoder: Any, batch: Batch) -> Outputs:
            return Outputs(by_token=encoder(batch["input_ids"], batch["example_ids"]))

        longest = self._stored.architecture.max_length
        return SequenceRunner(
            Forward(self._encoder, self._runtime.devices, hidden_states),
            Fields(),
            dataclasses.replace(self._runtime.capacity, max_length=longest),
            self._settings.train.batch_size,
        )


def _without_column_positions(settings: Settings) -> Settings:
    """A file without labels has its columns elsewhere, so it is read by the standard names."""
    inherited = {key: x for key, x in settings.values.items() if key not in settings.given}
    standard: dict[str, Any] = {}
    if inherited.get("data.id_column", "").isdecimal():
        standard["data.id_column"] = ID_COLUMN
    columns = inherited.get("data.text_columns", ())
    if any(column.isdecimal() for column in columns):
        standard |= {"data.text_columns": STANDARD_COLUMNS[: len(columns)], "data.header": None}
    return settings.derived({key: x for key, x in standard.items() if key in settings})


def _identifier(record: Record, column: str) -> dict[str, Any]:
    """JSON has no NaN, which is how pandas writes a missing id."""
    if column not in record.values:
        return {}
    value = record.values[column]
    return {ID_COLUMN: None if isinstance(value, float) and not math.isfinite(value) else value}


def _as_list(inputs: Any) -> list[Any]:
    """A lone text is one input, not one for each character."""
    if isinstance(inputs, os.PathLike) or hasattr(inputs, "columns"):
        raise InputError(
            "Give texts or dictionaries, such as a frame's `to_dict('records')`. For a file, use "
            "`predict_file`."
        )
    return [inputs] if isinstance(inputs, str | Mapping) else list(inputs)
