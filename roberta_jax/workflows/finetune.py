"""Fine-tune a model on GLUE, SQuAD, RACE or the user's own file."""

import dataclasses
import functools
import logging
from typing import Any

from ml_collections import ConfigDict

from roberta_jax.checkpoints.run_folder import RunRecord
from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike, as_name
from roberta_jax.tasks.finetuning import Finetuning, TrainingSet
from roberta_jax.text.augmentation import Augmentation
from roberta_jax.training.cluster import on_leader
from roberta_jax.training.loop import BestCheckpoint
from roberta_jax.workflows import training_run
from roberta_jax.workflows.dev_set import SPLIT_SEED, DevFiles, read_dev, split_off_dev
from roberta_jax.workflows.recipe import keep_recipe, settle_recipe
from roberta_jax.workflows.runtime import make_runtime
from roberta_jax.workflows.settings import (
    ConfigSource,
    Overrides,
    flatten,
    only_keys,
    resolve_choices,
    task_preset,
)
from roberta_jax.workflows.task_catalogue import make_task, read_examples, task_without_model
from roberta_jax.workflows.workdir import claimed, open_workdir, starting_model

logger = logging.getLogger(__name__)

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
    settings, chosen = resolve_choices(config, overrides)
    data, dev = as_name(data), None if dev is None else as_name(dev)
    if settings.task == "mlm":
        raise InputError(f"{config} is a pretraining config; use it with `pretrain`.")
    check_finetuning(settings)
    augmentation = Augmentation(**settings.augment, seed=settings.seed)
    run = open_workdir(workdir)
    start, init_identity = starting_model(run, init)
    started = on_leader("opening the workdir", run.started_run)
    begun_with = started.identity if started else {}
    _fit_default_length(settings, start.architecture.max_length)
    task = make_task(settings, start.tokenizer)
    if started:
        keep_recipe(settings, chosen, started.config)
        task = dataclasses.replace(task, head=started.head, has_begun=True)
    given = read_examples(task, data, "train", encoding)
    if dev_examples := read_dev(task, data, dev, encoding, given):
        only_keys(chosen, chosen.keys() - {"data.dev_share"}, "a run that has a dev set")
        train, split = given, {}
    else:
        split = {"split_seed": begun_with.get("split_seed", SPLIT_SEED)}
        share = settings.data.dev_share
        train, dev_examples = split_off_dev(task, given, share, split["split_seed"])
    if not task.is_labelled([*train, *dev_examples]):
        raise InputError("Every training and dev example needs a label; test files have none.")
    logger.info(f"{len(train):,} training and {len(dev_examples):,} dev examples.")
    task = task.fitted_to(train, dev_examples)
    settings.data.update(task.settled_keys)
    runtime = make_runtime(settings, start.architecture, task.head, training=True)
    dev_files = DevFiles(run, task, dev_examples)
    on_leader("opening the workdir", dev_files.check_free)
    units = task.training_units(train, augmentation.is_on)
    training_set = TrainingSet(task, units, augmentation, settings.train.batch_size, settings.seed)
    settle_recipe(settings, start.architecture, len(training_set))
    layouts = training_set.choose_layouts(runtime.capacity, settings.data.pack)
    training_run.describe_layout(runtime, layouts.shapes)
    trained_length = training_run.trained_length(start, training_set.extent.longest)
    scored = task.cut_to(begun_with.get("dev_length", trained_length))
    runner = runtime.prediction_runner(scored, settings.data.pack)
    margin = settings.train.get("best_margin", 0.0)
    finetuning = Finetuning(training_set, layouts, dev_examples, runner, runtime.devices)
    identity = _identity(settings) | {
        **init_identity,
        "tokenizer": start.tokenizer.fingerprint,
        "data": [task.digest(given)],
        "dev": task.digest(dev_examples),
        "dev_length": scored.max_length,
        **split,
    }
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
        best=BestCheckpoint(
            functools.partial(task.is_as_good, margin=margin),
            lambda: dev_files.write(finetuning.latest_predictions),
        ),
    )
    with claimed(run, identity, settings):
        best = training_run.train(run, job).best_evaluation or {}
    rule = f"the latest within {margin:g} standard errors of" if margin else "the first with"
    logger.info(f"Kept step {best['step']:,}: {rule} the highest dev {task.metric}.")
    if "eval_warning" in best:
        logger.warning(best["eval_warning"])
    return {"workdir": str(run.path), **best}


def check_finetuning(settings: ConfigDict) -> None:
    """The mistakes that show without a model or data."""
    Augmentation(**settings.augment)
    training_run.check_schedule(settings)
    task_without_model(settings)


def _fit_default_length(settings: ConfigDict, longest: int) -> None:
    """Any other length that the model has no positions for is refused."""
    if longest < settings.data.max_length == task_preset(settings.task).data.max_length:
        logger.info(f"data.max_length is {longest}, the most that the model has positions for.")
        settings.data.max_length = longest


def _identity(settings: ConfigDict) -> dict[str, Any]:
    return {
        key: value
        for key, value in flatten(settings).items()
        if key in ("task", "seed", "train.batch_size")
        or (key.startswith(("data.", "augment.")) and key not in _FREE_KEYS)
    }
