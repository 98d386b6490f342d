"""Score a model on a data set."""

from collections.abc import Sequence
from typing import Any

from roberta_jax.corpus.sources import as_sources
from roberta_jax.devices.cluster import join_cluster
from roberta_jax.errors import InputError
from roberta_jax.inference.ensemble import Models
from roberta_jax.inference.example_scores import score_data_set
from roberta_jax.inference.predictor import Predictor
from roberta_jax.inference.text_scores import score_text
from roberta_jax.runs.config import ConfigSource
from roberta_jax.runs.overrides import Overrides
from roberta_jax.storage import PathLike
from roberta_jax.tasks.supervised import Supervised


def evaluate(
    model: Models,
    data: PathLike | Sequence[PathLike],
    *,
    task: ConfigSource | None = None,
    split: str | None = None,
    predictions: PathLike | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Returns `examples` and the task's metrics. `predictions` names a file to write."""
    join_cluster()
    sources = as_sources(data)
    predictor = Predictor.open(model, task, overrides)
    if not isinstance(predictor.task, Supervised):
        if predictions:
            raise InputError("--predictions is for fine-tuning tasks; `predict` fills masks.")
        return score_text(predictor, sources, split, encoding)
    if len(sources) != 1:
        raise InputError("A fine-tuning task is scored on one --data at a time.")
    return score_data_set(predictor, sources[0], split, predictions, encoding)
