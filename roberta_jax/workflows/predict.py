"""Predict for each line or row of a file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from roberta_jax.inference.ensemble import Models
from roberta_jax.inference.model import Model
from roberta_jax.inference.predictor import Predictor
from roberta_jax.runs.config import ConfigSource
from roberta_jax.runs.overrides import Overrides
from roberta_jax.storage import PathLike


def predict(
    model: Models,
    inputs: PathLike | Iterable[str | Mapping[str, Any]],
    *,
    task: ConfigSource | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> Iterator[dict[str, Any]]:
    """`inputs` is a file's path, `-` for standard input, or a list of texts or dictionaries."""
    loaded = Model(Predictor.open(model, task, overrides))
    if isinstance(inputs, str | os.PathLike):
        return loaded.predict_file(inputs, encoding)
    return iter(loaded.predict(inputs))
