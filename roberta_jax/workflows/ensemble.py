"""`MODEL,MODEL`: open several models, and check that they answer the same question."""

import dataclasses
from collections.abc import Sequence

from ml_collections import ConfigDict

from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike, as_name, as_path
from roberta_jax.tasks.ensemble import EnsembleRunner
from roberta_jax.tasks.labels import same_name
from roberta_jax.tasks.prediction import PredictionRunner
from roberta_jax.workflows.runtime import make_runtime
from roberta_jax.workflows.settings import Overrides
from roberta_jax.workflows.task_catalogue import trained_task

Models = PathLike | Sequence[PathLike]


def open_models(models: Models) -> list[StoredModel]:
    if not isinstance(models, list | tuple):
        name = as_name(models)  # type: ignore[arg-type]
        is_list = "," in name and not any(
            as_path(x).exists() for x in {name, name.rsplit("@", 1)[0]}
        )
        models = name.split(",") if is_list else [name]
    if not models or not all(models):
        raise InputError("A model's name is empty. Write an ensemble as A,B without spaces.")
    opened = [open_model(name) for name in models]
    if len(opened) > 1 and (bare := [x for x in opened if not x.head or x.head.kind == "mlm"]):
        raise InputError(f"An ensemble is of fine-tuned models, and {bare[0].name} is not one.")
    if opened[0].head and opened[0].head.kind == "span":  # They have to read the same windows.
        shortest = min((x.trained_length for x in opened if x.trained_length), default=None)
        return [dataclasses.replace(model, trained_length=shortest) for model in opened]
    return opened


def as_ensemble(
    first: PredictionRunner,
    models: Sequence[StoredModel],
    config: ConfigDict,
    overrides: Overrides | None,
) -> PredictionRunner:
    """`first` runs the first of `models`. The others read their inputs with its settings."""
    if len(models) == 1:
        return first
    leader, others = models[0], []
    head = trained_task(config, leader, overrides).head
    for model in models[1:]:
        task = trained_task(config, model, overrides)
        if set(map(same_name, task.head.labels)) != set(map(same_name, head.labels)):
            raise InputError(f"{model.name} and {leader.name} have different classes.")
        same_tokens = model.tokenizer.fingerprint == leader.tokenizer.fingerprint
        if head.kind == "span" and not (same_tokens and task.head == head):
            raise InputError(
                f"To find spans together, {model.name} and {leader.name} need one tokenizer, and "
                "an answerability classifier in both or neither."
            )
        runtime = make_runtime(config, model.architecture, task.head, training=False)
        runner = runtime.prediction_runner(task, config.data.pack, config.train.batch_size)
        others.append((runner, runtime.devices.place_parameters(model.parameters)))
    return EnsembleRunner(first.task, first.run_sequences, others, head.kind == "span")
