"""Predict for each line or row of a file, or of a table in memory."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.inference.answering import Answerer
from roberta_jax.inference.ensemble import Models
from roberta_jax.inference.model import Model, predictor_for
from roberta_jax.inference.settings import SCORING_KEYS
from roberta_jax.outputs import refuse_existing
from roberta_jax.runs.config import ConfigSource
from roberta_jax.runs.overrides import Overrides, refuse_keys
from roberta_jax.storage import PathLike, as_path, in_bucket
from roberta_jax.text.readers.files import STANDARD_INPUT, needs_byte_order_mark
from roberta_jax.text.writers.tables import check_sheet_name

_UNUSED_KEYS = (*SCORING_KEYS, "data.corpus_columns")


def predict(
    model: Model | Models,
    inputs: PathLike | Iterable[str | Mapping[str, Any]],
    *,
    out: PathLike | None = None,
    task: ConfigSource | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
    int8: bool = False,
) -> Iterator[dict[str, Any]] | dict[str, Any]:
    """`inputs` is a file's path, `-` for standard input, a data frame, texts or dictionaries.

    Returns the predictions, or with `out` writes them there as a sheet and returns its counts.
    """
    check_files(inputs, out, "predict MODEL")
    refuse_keys([key for key in overrides or () if key in _UNUSED_KEYS], "predict")
    predictor = predictor_for(model, task, overrides, int8)
    _ = predictor.task  # Which refuses a model without a usable head, before its weights are read.
    if out is not None:
        return {"out": str(as_path(out))} | _write(Answerer(predictor), inputs, out, encoding)
    if isinstance(inputs, str | os.PathLike):
        return Model(predictor).predict_file(inputs, encoding)
    return iter(Model(predictor).predict(inputs))


def check_files(inputs: Any, out: PathLike | None, command: str) -> None:
    if isinstance(inputs, str) and inputs != STANDARD_INPUT:
        _check_is_a_path(inputs, command)
    if out is not None:
        check_sheet_name(as_path(out), "--out")
        refuse_existing(as_path(out), "--out")


def _check_is_a_path(inputs: str, command: str) -> None:
    # Unlike Path.exists, this answers for a text that is too long to be a file's name.
    if not in_bucket(inputs) and not os.path.exists(as_path(inputs)):
        raise InputError(
            f"{inputs:.200} does not exist. If that is a text, not a file, pipe it in: "
            f"echo TEXT | roberta-jax {command}. In Python, give a list of texts."
        )


def _write(answerer: Answerer, inputs: Any, out: PathLike, encoding: str) -> dict[str, int]:
    if not isinstance(inputs, str | os.PathLike):
        return answerer.write(answerer.given_records(inputs), as_path(out), False)
    records = answerer.file_records(inputs, encoding)
    return answerer.write(records, as_path(out), needs_byte_order_mark(inputs, encoding))
