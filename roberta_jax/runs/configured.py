"""The task, augmentation and optimiser that settings describe."""

import math

from roberta_jax.model.heads import OwnHead
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.catalogue import make_task
from roberta_jax.tasks.task import Task
from roberta_jax.text.augment.augmentation import Augmentation
from roberta_jax.text.tokenizers.training import check_tokenizer_settings
from roberta_jax.training.optimizer import Optimizer
from roberta_jax.training.profiler import profiled_steps

# The `data.*` keys that no task needs to know.
_SHARED_KEYS = ("pack", "dev_share")


def task_for(settings: Settings) -> Task:
    keys = {key: x for key, x in settings.section("data").items() if key not in _SHARED_KEYS}
    return make_task(settings.task, keys, settings.task_class)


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
    task_for(settings)
    augmentation_for(settings)
    profiled_steps(settings.train.profile_steps, settings.train.steps)
    if settings.train.steps:
        optimizer_for(settings, settings.train.steps)
    if "tokenizer.kind" in settings:
        check_tokenizer_settings(settings["tokenizer.kind"], settings["tokenizer.vocab_size"])
