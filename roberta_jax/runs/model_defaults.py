"""The settings that follow from the starting model, where the user gives none."""

import dataclasses
import logging
from typing import TypeVar

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.attention import LONG_ROW
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.embed.task import Embed
from roberta_jax.tasks.task import Task

logger = logging.getLogger(__name__)

AnyTask = TypeVar("AnyTask", bound=Task)

# The length of a preset that reads as much as RoBERTa can, rather than windows of its own choice.
_WHOLE_TEXT = 512


def default_length(preset_length: int, architecture: Architecture) -> int:
    if architecture.reads_long_texts and preset_length == _WHOLE_TEXT:
        return architecture.max_length
    return min(preset_length, architecture.max_length)


def with_model_defaults(settings: Settings, architecture: Architecture) -> Settings:
    """Pretraining keeps its length, which is that of every row."""
    values = {
        key: x for key, x in architecture.default_settings.items() if key not in settings.given
    }
    for key in (key for key, x in values.items() if x != settings[key]):
        logger.info(f"Using {key}={values[key]:g}, as in {architecture.title}'s pretraining.")
    asked, preset_length = settings.data.max_length, settings.defaults["data.max_length"]
    length = default_length(preset_length, architecture)
    is_open = length < asked or "data.max_length" not in settings.given
    if settings.task != "mlm" and is_open and length != asked == preset_length:
        logger.info(f"data.max_length is {length}, the most that the model has positions for.")
        values["data.max_length"] = length
    return settings.derived(values)


def with_own_pooling(
    task: AnyTask, settings: Settings, start: StoredModel | None
) -> tuple[AnyTask, Settings]:
    """Training for vectors goes on with the starting model's way to make them, if it has one."""
    if not isinstance(task, Embed):
        return task, settings
    head = (start and start.read_pooling()) or task.head
    if head.max_length and "data.max_length" not in settings.given:
        logger.info(f"data.max_length is {head.max_length}, as in the starting model's files.")
        settings = settings.derived(head.default_settings)
    length, pairs = settings.data.max_length, settings.train.batch_size
    return dataclasses.replace(task, head=head, max_length=length, batch_size=pairs), settings


def with_memory_for(longest_row: int, settings: Settings) -> Settings:
    """A row cannot be divided between micro-batches, and a long one would fill a device."""
    if longest_row <= LONG_ROW or settings.model.remat or "model.remat" in settings.given:
        return settings
    logger.info(f"model.remat is on, to save memory on rows of up to {longest_row:,} tokens.")
    return settings.derived({"model.remat": True})
