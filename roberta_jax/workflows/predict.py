"""Predict for each line or row of a file."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from roberta_jax.storage import PathLike
from roberta_jax.workflows.ensemble import Models, open_models
from roberta_jax.workflows.loaded_model import Model
from roberta_jax.workflows.settings import Overrides


def predict(
    model: Models,
    inputs: PathLike | Iterable[str | Mapping[str, Any]],
    *,
    task: str | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> Iterator[dict[str, Any]]:
    """`inputs` is a file's path, `-` for standard input, or a list of texts or dictionaries."""
    loaded = Model(open_models(model), task, overrides)
    if isinstance(inputs, str | os.PathLike):
        return loaded.predict_file(inputs, encoding)
    return iter(loaded.predict(inputs))
