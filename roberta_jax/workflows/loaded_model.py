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
from ml_collections import ConfigDict
from numpy.typing import NDArray

from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Blueprint, Parameters
from roberta_jax.model.encoder import Encoder
from roberta_jax.model.spec import Head
from roberta_jax.storage import PathLike
from roberta_jax.tasks.labelled_texts import STANDARD_COLUMNS
from roberta_jax.tasks.packing import Encoded
from roberta_jax.tasks.prediction import (
    CHUNK_EXAMPLES,
    Outputs,
    Prediction,
    PredictionRunner,
    Predictor,
    SequenceRunner,
    public,
)
from roberta_jax.text.columns import ID_COLUMN, Columns
from roberta_jax.text.files import STANDARD_INPUT, file_type
from roberta_jax.text.inputs import given_inputs, read_inputs
from roberta_jax.text.records import Record
from roberta_jax.text.tables import TABLE_TYPES
from roberta_jax.wording import counted
from roberta_jax.workflows.ensemble import as_ensemble
from roberta_jax.workflows.inference_settings import inference_config
from roberta_jax.workflows.runtime import make_runtime
from roberta_jax.workflows.settings import Overrides
from roberta_jax.workflows.task_catalogue import default_task, make_predictor

logger = logging.getLogger(__name__)


def load(
    model: PathLike, *, task: str | None = None, overrides: Overrides | None = None
) -> "Model":
    """Open a run folder (`RUN@STEP` for one step), a Hugging Face folder or a hub name."""
    return Model([open_model(model)], task, overrides)


class Model:
    def __init__(
        self, members: Sequence[StoredModel], task: str | None, overrides: Overrides | None
    ) -> None:
        stored = members[0]
        self._stored, self._members, self._overrides = stored, members, overrides
        self._config = inference_config(stored, task or default_task(stored), overrides)
        _forget_column_positions(self._config.data, overrides or {})
        self._id_column = self._config.data.get("id_column", ID_COLUMN)
        head = stored.head or Head("mlm")
        self._runtime = make_runtime(self._config, stored.architecture, head, training=False)
        self._parameters: Parameters = self._runtime.devices.place_parameters(stored.parameters)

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
        """Token ids, with `<s>` and `</s>`."""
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
        return list(self._stream(self._runner, records, CHUNK_EXAMPLES))

    def predict_file(self, path: PathLike, encoding: str = "utf-8") -> Iterator[Prediction]:
        """Streams, so the file may be of any size. `-` is standard input."""
        is_typed = path == STANDARD_INPUT and sys.stdin.isatty()
        records = read_inputs(path, self._columns, encoding)
        return self._stream(self._runner, records, 1 if is_typed else CHUNK_EXAMPLES)

    def _stream(
        self, runner: PredictionRunner, records: Iterator[Record], chunk_size: int
    ) -> Iterator[Prediction]:
        """Takes the runner, so that an ensemble's members are read before the call returns."""
        records, same_records = itertools.tee(records)
        task, counts = self._task, collections.Counter[str]()
        examples = (self._parse(record) for record in records if not task.lacks_text(record))
        predictions = runner(self._parameters, examples, counts, chunk_size)
        empty, first_empty = 0, ""
        for record in same_records:
            if task.lacks_text(record):
                empty, first_empty = empty + 1, first_empty or record.where
                prediction: Prediction = dict.fromkeys(task.prediction_fields)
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
        return self._task.parse_input(Record({**record.values, **empty}, record.where))

    @functools.cached_property
    def _task(self) -> Predictor:
        return make_predictor(self._config, self._stored, self._overrides)

    @property
    def _columns(self) -> Columns:
        is_typed = "data.id_column" in (self._overrides or {})
        return self._task.input_columns.with_id(self._id_column, is_required=is_typed)

    @functools.cached_property
    def _runner(self) -> PredictionRunner:
        pack = self._config.data.get("pack", True)
        own = self._runtime.prediction_runner(self._task, pack, self._config.train.batch_size)
        return as_ensemble(own, self._members, self._config, self._overrides)

    @functools.cached_property
    def _encoder(self) -> Blueprint:
        architecture, compute = self._stored.architecture, self._runtime.compute
        return Blueprint.of(lambda rngs: Encoder(architecture, compute, rngs))

    @functools.cached_property
    def _encoder_runner(self) -> SequenceRunner:
        return SequenceRunner(
            lambda encoder, batch: Outputs(
                by_token=encoder(batch["input_ids"], batch["example_ids"])
            ),
            self._encoder,
            self._runtime.devices,
            dataclasses.replace(
                self._runtime.capacity, max_length=self._stored.architecture.max_length
            ),
            self._config.train.batch_size,
        )


def _forget_column_positions(data: ConfigDict, overrides: Overrides) -> None:
    """A file without labels has its columns elsewhere, so it is read by the standard names."""
    if data.get("id_column", "").isdecimal() and "data.id_column" not in overrides:
        data.id_column = ID_COLUMN
    columns = data.get("text_columns", ())
    if "data.text_columns" not in overrides and any(column.isdecimal() for column in columns):
        data.text_columns = STANDARD_COLUMNS[: len(columns)]
        if "header" in data:
            data.header = None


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
