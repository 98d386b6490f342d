"""The settings that a fine-tuning run chooses for itself, once, where the user gives none."""

import logging
from collections.abc import Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from roberta_jax.model.spec import Architecture
from roberta_jax.workflows.settings import LENGTH_KEYS, Overrides, apply_overrides

logger = logging.getLogger(__name__)

_KEPT_KEYS = {"classify": ("optimizer.learning_rate", *LENGTH_KEYS, "train.best_margin")}


def kept_settings(task: str, chosen: Overrides, begun_with: Mapping[str, Any]) -> dict[str, Any]:
    """What a run that has begun goes on with, whatever the defaults have become."""
    given = {key for key, value in chosen.items() if value not in (None, "None")}
    if given & set(LENGTH_KEYS):
        given.update(LENGTH_KEYS)
    kept = _KEPT_KEYS.get(task, ())
    return {key: x for key, x in begun_with.items() if key in kept and key not in given}


def keep_recipe(settings: ConfigDict, chosen: Overrides, begun_with: Mapping[str, Any]) -> None:
    kept = kept_settings(settings.task, chosen, begun_with)
    if differing := [f"{key}={x}" for key, x in kept.items() if x != settings[key]]:
        logger.info(f"The run keeps its {', '.join(differing)}. A flag can change that.")
    apply_overrides(settings, kept)


def settle_recipe(settings: ConfigDict, architecture: Architecture, examples: int) -> None:
    """Fill in the length and the rate if they are open."""
    train, optimizer, reasons = settings.train, settings.optimizer, []
    updates_per_epoch = examples / train.batch_size
    if train.steps is None and train.epochs is None:
        train.epochs = epochs_for(updates_per_epoch)
        reasons.append(f"train.epochs={train.epochs:g} for {examples:,} examples")
    if optimizer.learning_rate is None:
        updates = train.steps or train.epochs * updates_per_epoch
        optimizer.learning_rate = rate_for(architecture, updates)
        reasons.append(
            f"optimizer.learning_rate={optimizer.learning_rate:g} for a model of "
            f"{architecture.layers} x {architecture.hidden_size}"
        )
    if reasons:
        logger.info(f"Chose {', and '.join(reasons)}.")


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
