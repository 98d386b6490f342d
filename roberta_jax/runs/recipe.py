"""The settings that a fine-tuning run chooses for itself, once, where the user gives none."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np

from roberta_jax.model.architecture import Architecture
from roberta_jax.runs.overrides import LENGTH_KEYS
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

_RATE = "optimizer.learning_rate"
_HEAD = "model.dropout_in_head"
_RECIPE_KEYS = (_RATE, *LENGTH_KEYS, "train.best_margin")


def kept_recipe(settings: Settings, begun_with: Mapping[str, Any]) -> dict[str, Any]:
    """What a run that has begun goes on with, whatever the defaults have become."""
    is_from_a_paper = settings.defaults[_RATE] is not None  # Its rate and length never change.
    keys = (_HEAD,) if is_from_a_paper else (_HEAD, *_RECIPE_KEYS)
    given = {key for key in settings.given if settings[key] is not None}
    if given & set(LENGTH_KEYS):
        given.update(LENGTH_KEYS)
    kept = [key for key in keys if key in settings and key not in given]
    return {key: value for key, value in begun_with.items() if key in kept}


def with_kept_recipe(settings: Settings, begun_with: Mapping[str, Any]) -> Settings:
    kept = kept_recipe(settings, begun_with)
    if differing := [f"{key}={x}" for key, x in kept.items() if x != settings[key]]:
        logger.info(f"Resuming with the run's own {', '.join(differing)}. Flags can change these.")
    return settings.derived(kept)


def with_chosen_recipe(
    settings: Settings, task: Supervised, architecture: Architecture, examples: int
) -> Settings:
    """Fill in the length and the rate if they are open."""
    updates_per_epoch, reasons = examples / settings.train.batch_size, []
    if settings.train.steps is None and settings.train.epochs is None:
        epochs = task.default_epochs(updates_per_epoch) or epochs_for(updates_per_epoch)
        settings = settings.derived({"train.epochs": epochs})
        reasons.append(f"train.epochs={settings.train.epochs:g} for {examples:,} examples")
    if settings[_RATE] is None:
        updates = settings.train.steps or settings["train.epochs"] * updates_per_epoch
        settings = settings.derived({_RATE: rate_for(architecture, updates)})
        size = f"{counted(architecture.layers, 'layer')} of width {architecture.hidden_size:,}"
        reasons.append(f"{_RATE}={settings[_RATE]:g} for {size}")
    if reasons:
        logger.info(f"Chose {', and '.join(reasons)}.")
    return settings


def epochs_for(updates_per_epoch: float) -> float:
    """Fewer examples need more passes, and a new head about a hundred updates."""
    epochs = max(25 / updates_per_epoch ** (1 / 3), 100 / updates_per_epoch)
    return float(np.clip(round(epochs), 3, 50))


def rate_for(architecture: Architecture, updates: float) -> float:
    """A wide or deep model moves further at one rate, and a long run can go more gently.

    In a long run this gives RoBERTa's published 2e-5 for the base model.
    """
    for_model = min(0.46 / (architecture.layers * architecture.hidden_size), 2e-3)
    for_length = np.clip((500 / updates) ** 0.5, 0.4, 1)
    return float(f"{for_model * for_length:.2g}")
