"""The task, augmentation and optimiser that settings describe."""

import dataclasses
import math

from roberta_jax.errors import InputError
from roberta_jax.model.heads import OwnHead
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.catalogue import make_task
from roberta_jax.tasks.classify.labelled_texts import LabelledTexts
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.tasks.task import Task
from roberta_jax.text.augment.augmentation import Augmentation
from roberta_jax.text.tokenizers.training import check_tokenizer_settings
from roberta_jax.training.optimizer import Optimizer
from roberta_jax.training.profiler import profiled_steps

# The `data.*` keys that no task needs to know.
_SHARED_KEYS = ("pack", "dev_share")


def task_for(settings: Settings) -> Task:
    keys = {key: x for key, x in settings.section("data").items() if key not in _SHARED_KEYS}
    task = make_task(settings.task, keys, settings.task_class)
    if settings.values.get("augment.method") == "paraphrases" and isinstance(
        task.reader, LabelledTexts
    ):
        reader = dataclasses.replace(task.reader, reads_paraphrases=True)
        return dataclasses.replace(task, reader=reader)
    return task


def own_head(settings: Settings) -> OwnHead:
    return type(task_for(settings).head) if settings.task_class else None


def augmentation_for(settings: Settings) -> Augmentation:
    return Augmentation(**settings.section("augment"), seed=settings.seed)


def optimizer_for(settings: Settings, steps: int) -> Optimizer:
    return Optimizer(steps, **settings.section("optimizer"))


def count_steps(settings: Settings, examples: int, batch_size: int) -> int:
    return settings.train.steps or math.ceil(settings["train.epochs"] * examples / batch_size)


def check_settings(settings: Settings) -> None:
    """The mistakes that show without a model or data, before any slow work."""
    if isinstance(task := task_for(settings), Supervised):
        _check_augmentation(settings, task)
    profiled_steps(settings.train.profile_steps, settings.train.steps)
    if settings.train.steps:
        optimizer_for(settings, settings.train.steps)
    if "tokenizer.kind" in settings:
        check_tokenizer_settings(settings["tokenizer.kind"], settings["tokenizer.vocab_size"])


def _check_augmentation(settings: Settings, task: Supervised) -> None:
    method = settings["augment.method"]
    if reason := task.why_not_augmented_by(method):
        raise InputError(f"augment.method={method} does not suit {task.name}: {reason}.")
    if method == "mixup" and settings.task_class:
        raise InputError("augment.method=mixup does not suit a task of your own.")
    if method == "mixup" and settings.train.batch_size == 1:
        raise InputError("augment.method=mixup needs a train.batch_size of at least 2.")
    augmentation_for(settings)
