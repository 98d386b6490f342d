"""Score a model on a data set."""

import logging
from collections.abc import Sequence
from typing import Any

from roberta_jax.corpus.sources import as_sources
from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike, as_path, write_whole
from roberta_jax.tasks.finetuning import score_examples
from roberta_jax.training.cluster import is_leader, join_cluster, on_every_host, on_leader
from roberta_jax.workflows.ensemble import Models, as_ensemble, open_models
from roberta_jax.workflows.evaluate_mlm import evaluate_mlm
from roberta_jax.workflows.inference_settings import inference_config, required_head
from roberta_jax.workflows.predictions_file import check_predictions_path
from roberta_jax.workflows.runtime import make_runtime
from roberta_jax.workflows.settings import Overrides
from roberta_jax.workflows.task_catalogue import (
    default_task,
    read_examples,
    require_masked_lm,
    trained_task,
)

logger = logging.getLogger(__name__)


def evaluate(
    model: Models,
    data: PathLike | Sequence[PathLike],
    *,
    task: str | None = None,
    split: str | None = None,
    predictions: PathLike | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Returns `examples` and the task's metrics. `predictions` names a file to write."""
    join_cluster()
    sources = as_sources(data)
    models = on_every_host("opening the model", lambda: open_models(model))
    stored = models[0]
    head = required_head(stored)
    config = inference_config(stored, task or default_task(stored), overrides)
    runtime = make_runtime(config, stored.architecture, head, training=False)
    if config.task == "mlm":
        require_masked_lm(stored)
        if predictions:
            raise InputError("--predictions is for fine-tuning tasks; `predict` fills masks.")
        return evaluate_mlm(stored, config, runtime, sources, split, overrides, encoding)
    supervised = trained_task(config, stored, overrides)
    if len(sources) != 1:
        raise InputError("A fine-tuning task is scored on one --data at a time.")
    (source,) = sources
    if predictions:
        paths = as_path(predictions), as_path(source)
        on_leader("looking at --predictions", lambda: check_predictions_path(*paths))
    if split and not supervised.has_splits(source):
        raise InputError(f"--split needs a data set with splits, and {source} has none.")
    examples = read_examples(
        supervised, source, (split or "dev").replace("validation", "dev"), encoding
    )
    supervised.check_scorable(examples)
    if not predictions and not supervised.is_labelled(examples):
        raise InputError(f"{source} has no labels to score here. Give --predictions FILE.")
    if supervised.digest(examples) in {digest for x in models for digest in x.trained_on}:
        logger.warning(
            "The model was trained on this file, so these scores flatter it. A run's own dev "
            "rows are in its dev.jsonl."
        )
    runner = runtime.prediction_runner(supervised, config.data.pack, config.train.batch_size)
    runner = as_ensemble(runner, models, config, overrides)
    parameters = runtime.devices.place_parameters(
        on_every_host("reading the model", lambda: stored.parameters)
    )
    scores, predicted = score_examples(supervised, runner, parameters, examples)
    if "warning" in scores:
        logger.warning(scores["warning"])
    if predictions and is_leader():
        write_whole(as_path(predictions), supervised.predictions_file(examples, predicted))
    return scores
