"""Fine-tune a model on GLUE, SQuAD, RACE or the user's own file."""

import dataclasses
import logging
from typing import Any

from ml_collections import ConfigDict

from roberta_jax.checkpoints.run_folder import RunRecord
from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike, as_name, write_whole
from roberta_jax.tasks.dev_split import choose_dev
from roberta_jax.tasks.finetuning import Finetuning, TrainingSet
from roberta_jax.tasks.supervised import Supervised, json_lines
from roberta_jax.text.augmentation import Augmentation
from roberta_jax.workflows import training_run
from roberta_jax.workflows.runtime import make_runtime
from roberta_jax.workflows.settings import (
    ConfigSource,
    Overrides,
    flatten,
    only_keys,
    resolve_config,
)
from roberta_jax.workflows.task_catalogue import make_task, read_examples, task_without_model
from roberta_jax.workflows.workdir import claimed, open_workdir, starting_model

logger = logging.getLogger(__name__)

DEV_FILE = "dev.jsonl"
# Any other `data.*` or `augment.*` key changes the examples or the loss.
_FREE_KEYS = (
    "data.pack",
    "data.text_columns",
    "data.label_column",
    "data.id_column",
    "data.header",
)


def finetune(
    config: ConfigSource,
    data: PathLike,
    init: PathLike,
    workdir: PathLike,
    *,
    dev: PathLike | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Train in `workdir`, or resume the run there. Returns the best evaluation."""
    settings = resolve_config(config, overrides)
    data, dev = as_name(data), None if dev is None else as_name(dev)
    if settings.task == "mlm":
        raise InputError(f"{config} is a pretraining config; use it with `pretrain`.")
    check_finetuning(settings)
    augmentation = Augmentation(**settings.augment, seed=settings.seed)
    run = open_workdir(workdir)
    start, start_fingerprint = starting_model(run, init)
    if "data.max_length" not in (overrides or {}):
        settings.data.max_length = min(settings.data.max_length, start.architecture.max_length)
    task = make_task(settings, start.tokenizer)
    if started := run.started_run():  # Its labels are then read as they were when it began.
        task = dataclasses.replace(task, head=started.head)
    given = read_examples(task, data, "train", encoding)
    if dev or task.has_splits(data):
        only_keys(overrides, set(overrides or {}) - {"data.dev_share"}, "a run that has a dev set")
        # Another run's dev.jsonl has its ids under the standard name.
        lenient = dataclasses.replace(task, inherited_keys=frozenset({"id_column"}))
        train, dev_examples = given, read_examples(lenient, dev or data, "dev", encoding)
    else:
        train, dev_examples = _split(task, given, settings)
    if not task.is_labelled([*train, *dev_examples]):
        raise InputError("Every training and dev example needs a label; test files have none.")
    logger.info(f"{len(train):,} training and {len(dev_examples):,} dev examples.")
    task = task.fitted_to(train, dev_examples)
    settings.data.update(task.settled_keys)
    runtime = make_runtime(settings, start.architecture, task.head, training=True)
    identity = _identity(settings) | {
        "init": start_fingerprint,
        "tokenizer": start.tokenizer.fingerprint,
        "data": [task.digest(given)],
        "dev": task.digest(dev_examples),
    }
    units = task.training_units(train, augmentation.is_on)
    training_set = TrainingSet(task, units, augmentation, settings.train.batch_size, settings.seed)
    layouts = training_set.choose_layouts(runtime.capacity, settings.data.pack)
    training_run.describe_layout(runtime, layouts.shapes)
    runner = runtime.prediction_runner(task, settings.data.pack)
    finetuning = Finetuning(training_set, layouts, dev_examples, runner, runtime.devices)

    def store_dev_results() -> None:
        write_whole(run.path / DEV_FILE, json_lines([*map(task.as_row, dev_examples)]))
        content = task.predictions_file(dev_examples, finetuning.latest_predictions)
        write_whole(run.path / f"dev_predictions{task.predictions_suffix}", content)

    arguments = {"data": [data], "dev": dev, "init": str(init)}
    job = training_run.Job(
        settings,
        RunRecord(flatten(settings), start.architecture, task.head, identity, arguments),
        start.tokenizer,
        runtime,
        finetuning,
        examples=len(training_set),
        batch_size=training_set.batch_size,
        longest_row=training_set.extent.longest,
        start=start,
        on_best=store_dev_results,
    )
    with claimed(run, identity, settings):
        return {"workdir": str(run.path), **(training_run.train(run, job).best_evaluation or {})}


def check_finetuning(settings: ConfigDict) -> None:
    """The mistakes that show without a model or data."""
    Augmentation(**settings.augment)
    training_run.check_schedule(settings)
    task_without_model(settings)


def _split(task: Supervised, examples: list, settings: ConfigDict) -> tuple[list, list]:
    keys = [task.split_key(example) for example in examples]
    dev = choose_dev(keys, settings.data.dev_share, settings.seed)
    logger.info(
        f"No --dev was given, so part of --data is set aside; the run keeps it as {DEV_FILE}."
    )
    train = [example for position, example in enumerate(examples) if position not in dev]
    return train, [examples[position] for position in sorted(dev)]


def _identity(settings: ConfigDict) -> dict[str, Any]:
    return {
        key: value
        for key, value in flatten(settings).items()
        if key in ("task", "seed", "train.batch_size")
        or (key.startswith(("data.", "augment.")) and key not in _FREE_KEYS)
    }
