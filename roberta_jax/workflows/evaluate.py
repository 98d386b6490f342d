"""Score a model on a data set."""

from collections.abc import Sequence
from typing import Any

from roberta_jax.checkpoints.locate import open_model
from roberta_jax.corpus.sources import as_sources
from roberta_jax.storage import PathLike
from roberta_jax.training.cluster import join_cluster
from roberta_jax.workflows.evaluate_mlm import evaluate_mlm
from roberta_jax.workflows.inference_settings import inference_config, required_head
from roberta_jax.workflows.runtime import make_runtime
from roberta_jax.workflows.settings import Overrides


def evaluate(
    model: PathLike,
    data: PathLike | Sequence[PathLike],
    *,
    split: str | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    join_cluster()
    stored = open_model(model)
    config = inference_config(stored, "mlm", overrides)
    runtime = make_runtime(config, stored.architecture, required_head(stored), training=False)
    return evaluate_mlm(stored, config, runtime, as_sources(data), split, encoding)
