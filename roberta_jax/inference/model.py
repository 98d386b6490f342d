"""A trained model, ready to use from Python."""

import contextlib
import dataclasses
import functools
import logging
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
from roberta_jax.inference.answering import Answerer, Counts, report_cuts
from roberta_jax.inference.ensemble import Models
from roberta_jax.inference.predictor import Predictor
from roberta_jax.inference.ranking import reranked, retrieved
from roberta_jax.inference.settings import as_asked, inference_settings
from roberta_jax.model.blueprint import Blueprint, Parameters
from roberta_jax.model.heads.head import Prediction
from roberta_jax.progress import showing_progress
from roberta_jax.reading.classes.reader import STANDARD_COLUMNS
from roberta_jax.reading.pairs import Pair
from roberta_jax.runs.config import ConfigSource, task_option
from roberta_jax.runs.overrides import Overrides
from roberta_jax.runs.runtime import Runtime
from roberta_jax.storage import PathLike
from roberta_jax.tasks.search.vectors import vectors_of
from roberta_jax.text.readers.files import STANDARD_INPUT, file_type
from roberta_jax.text.readers.inputs import as_list
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import TABLE_TYPES
from roberta_jax.training.forward import Forward

logger = logging.getLogger(__name__)


def load(
    model: PathLike,
    *,
    task: ConfigSource | None = None,
    overrides: Overrides | None = None,
    int8: bool = False,
) -> "Model":
    """Open a run folder (`RUN@STEP` for one step), a Hugging Face folder or a hub name."""
    return Model(Predictor.open([model], task, overrides, int8))


class Model:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._answerer = predictor, Answerer(predictor)
        self._stored = predictor.model
        _ = predictor.parameters  # Opens the ONNX file or reads the weights, or refuses now.

    @property
    def labels(self) -> tuple[str, ...]:
        """A classifier's class names, in the order of its logits."""
        return self._stored.head.labels if self._stored.head else ()

    @property
    def module(self) -> nnx.Module:
        """The Flax NNX module: the encoder with its head, or alone if the head has no weights."""
        if self._stored.head and self._stored.head.has_weights:
            return self._runtime.model.bind(self._module_parameters)
        return self._encoder.bind(self._module_parameters["encoder"])

    def warm_up(self) -> None:
        """Compile the model's own task for every shape of batch, so that no later call waits."""
        self.tokenize("")  # The tokenizer is built on first use.
        self._predictor.runner.run_sequences.warm_up(self._predictor.parameters)

    def tokenize(self, text: str, text_pair: str | None = None) -> list[int]:
        """Token ids, with the special tokens."""
        tokenizer = self._stored.tokenizer
        given = [text] if text_pair is None else [text, text_pair]
        texts = map(Record({}, "tokenize").as_text, given, STANDARD_COLUMNS)
        return tokenizer.frame(*tokenizer.encode([*texts]))

    def hidden_states(self, texts: Sequence[str]) -> list[NDArray[np.float32]]:
        """The last layer's output for each text, as (tokens, hidden size)."""
        sequences = [Encoded(self.tokenize(text)) for text in _texts(texts)]
        longest = max((len(sequence.ids) for sequence in sequences), default=0)
        if longest > self._stored.architecture.max_length:
            limit = self._stored.architecture.max_length
            raise InputError(f"A text has {longest} tokens; the model reads at most {limit}.")
        trained, settings = self._stored.trained_length, self._predictor.settings
        asked = settings.data.max_length if settings.is_set("data.max_length") else 0
        if trained and longest > max(trained, asked):
            raise InputError(
                f"A text has {longest} tokens, and the model was trained on at most {trained}. "
                "Shorten it or, to read untrained positions, load with a longer data.max_length."
            )
        outputs = self._encoder_runner(self._predictor.device_parameters["encoder"], sequences)
        return [output.by_token.astype(np.float32) for output in outputs]

    def embed(self, texts: Iterable[str], prompt: str | None = None) -> NDArray[np.float32]:
        """A vector for each text, as (texts, size), pooled as the model's own files say.

        `prompt` is the name of one of the model's, such as "query" or "document", or a text.
        """
        embedder, counts = self._embedder, Counts()
        inputs = [Pair((text,), prompt=prompt) for text in _texts(texts)]
        if not inputs:
            head = embedder.task.head.text_vectors
            assert head is not None
            return np.empty((0, head.size(self._stored.architecture)), np.float32)
        with _progress_if_many(inputs):
            vectors = vectors_of(inputs, embedder.runner, embedder.parameters, counts)
        report_cuts(counts)
        return vectors

    def rank(self, query: str, texts: Iterable[str]) -> list[dict[str, Any]]:
        """Each text with its `index` and `score`, best first, by a reranker or by vectors."""
        ranker, counts, given = self._ranker, Counts(), _texts(texts)
        queries = [Record({}, "rank").as_text(query, "query")]
        if not given:
            return []
        with _progress_if_many(given):
            if ranker.model.can_rerank:
                (hits,) = reranked(ranker, queries, given, [range(len(given))], counts)
            else:
                (hits,) = retrieved(ranker, queries, given, len(given), counts)
        report_cuts(counts)
        return [{"index": at, "score": score, "text": given[at]} for at, score in hits]

    def predict(
        self, inputs: Iterable[str | Sequence[str] | Mapping[str, Any]]
    ) -> list[Prediction]:
        """Takes texts, pairs, or dictionaries or a data frame with the command's fields."""
        if isinstance(inputs, str) and file_type(inputs) in TABLE_TYPES and os.path.isfile(inputs):
            logger.warning(f"{inputs} is taken as a text. To read that file, use `predict_file`.")
        records = list(self._answerer.given_records(inputs))
        with _progress_if_many(records):
            return list(self._answerer(records))

    def predict_file(self, path: PathLike, encoding: str = "utf-8") -> Iterator[Prediction]:
        """Streams, so the file may be of any size. `-` is standard input."""
        is_typed = path == STANDARD_INPUT and sys.stdin.isatty()
        records = self._answerer.file_records(path, encoding)
        chunk_size = 1 if is_typed else CHUNK_EXAMPLES
        return self._answerer(records, chunk_size, reads_ahead=path != STANDARD_INPUT)

    @property
    def _runtime(self) -> Runtime:
        return self._predictor.runtime

    @functools.cached_property
    def _module_parameters(self) -> Parameters:
        """On a CPU, the predictor's own are laid out for compiled calls alone."""
        if not self._runtime.capacity.is_cpu:
            return self._predictor.device_parameters
        return self._runtime.devices.place_parameters(self._predictor.stored_parameters)

    @functools.cached_property
    def _embedder(self) -> Predictor:
        return self._predictor.embedding()

    @functools.cached_property
    def _ranker(self) -> Predictor:
        return self._predictor.ranking()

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
            self._predictor.settings.train.batch_size,
        )


def _texts(given: Iterable[str]) -> list[str]:
    """A missing text is refused: it has no vector, and an array has no place to say so."""
    numbered = enumerate(as_list(given, missing=None), 1)
    return [Record({}, f"input {number}").as_text(text, "text") for number, text in numbered]


def _progress_if_many(inputs: Sequence[Any]) -> contextlib.AbstractContextManager[None]:
    return showing_progress() if len(inputs) > CHUNK_EXAMPLES else contextlib.nullcontext()


def predictor_for(
    model: Model | Models,
    task: ConfigSource | None,
    overrides: Overrides | None,
    int8: bool = False,
) -> Predictor:
    """A loaded model is not read again, and keeps the settings that it was loaded with."""
    if not isinstance(model, Model):
        return Predictor.open(model, task, overrides, int8)
    loaded = model._predictor.in_int8() if int8 else model._predictor
    if task is not None:
        stored, named = as_asked(loaded.model, task_option(task))
        return Predictor(stored, inference_settings(stored, named, overrides or {}))
    return loaded.overridden(overrides)
