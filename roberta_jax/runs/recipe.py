"""The settings that a fine-tuning run chooses for itself, once, where the user gives none."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from roberta_jax.model.architecture import Architecture
from roberta_jax.runs.configured import task_for
from roberta_jax.runs.overrides import LENGTH_KEYS, refuse_keys
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.task import Task
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

FIT_HEAD = "model.fit_head"
START_AFRESH = "train.start_afresh"
_RATE = "optimizer.learning_rate"

# Up to so many rows, a new head is fitted first.
FEW_ROWS = 2000
# Shares of the rate that a random head gets. An embedder needs to move little to tell two classes
# apart, and a model that is updated forgets what its new rows do not show.
FITTED_HEAD_RATE, TWO_CLASS_RATE, UPDATE_RATE = 0.5, 0.25, 0.125
# Such a head scores better without dropout, and every fused kernel can then be used.
_FOR_FITTED_HEAD = {
    "model.dropout": 0.0,
    "model.attention_dropout": 0.0,
    "optimizer.clip_norm": 1.0,
}
# Scoring and saving after each of many short epochs would take longer than the training.
FEWEST_UPDATES_APART = 8
# The paper's SQuAD and RACE recipes are for more than so many questions.
PAPER_SIZE = 50_000
OWN_DATA_BATCH = 16
_MANY_EXAMPLES = 2**30

_KEPT_KEYS = (
    *("model.dropout_in_head", FIT_HEAD, START_AFRESH),
    *("data.max_length", "data.allow_dev_copies", "data.keep_classes"),
    *("data.query_prompt", "data.document_prompt"),
)
_RECIPE_KEYS = (_RATE, *LENGTH_KEYS, "train.best_margin", "train.eval_every", *_FOR_FITTED_HEAD)
_OWN_DATA_KEYS = (_RATE, *LENGTH_KEYS, "train.batch_size", "data.max_answer_length")


def kept_recipe(settings: Settings, begun_with: Mapping[str, Any]) -> dict[str, Any]:
    """What a run that has begun goes on with, whatever the defaults have become."""
    keys: tuple[str, ...] = _KEPT_KEYS
    if settings.defaults[_RATE] is None:
        keys += _RECIPE_KEYS
    elif task_for(settings).adapts_papers_recipe:
        keys += _OWN_DATA_KEYS
    return settings.open_among({key: begun_with[key] for key in keys if key in begun_with})


class HeadRecipe(NamedTuple):
    architecture: Architecture
    is_fitted: bool = False  # Now, or by the run that it comes from.
    keys: Mapping[str, Any] = {}
    rate_share: float = FITTED_HEAD_RATE  # If it is fitted.


def head_recipe(
    settings: Settings, architecture: Architecture, is_new: bool, rows: int, is_near: bool = False
) -> HeadRecipe:
    """For a run that has not begun. `is_new` is of its head. `is_near` says that the starting
    model embeds, and that there are two classes."""
    obstacle = _why_not_fitted(settings, is_new)
    if (fits := settings.model.fit_head) is None:
        fits = not obstacle and rows <= FEW_ROWS
    elif fits and obstacle:
        refuse_keys([FIT_HEAD], obstacle)
    if is_new:
        architecture, is_fitted = architecture.pooled_by("mean" if fits else "cls"), fits
    else:
        was_fitted = architecture != architecture.pooled_by("cls")
        is_fitted = was_fitted and FIT_HEAD in settings and rows <= FEW_ROWS
    keys = {FIT_HEAD: fits, **(_FOR_FITTED_HEAD if is_fitted else {})}
    of_new_head = TWO_CLASS_RATE if is_near else FITTED_HEAD_RATE
    share = of_new_head if is_new else UPDATE_RATE
    return HeadRecipe(architecture, is_fitted, settings.open_among(keys), share)


def _why_not_fitted(settings: Settings, is_new: bool) -> str | None:
    if settings.task_class:  # It may have its own loss or layers.
        return "a task of your own"
    if settings.values.get("data.regression"):  # The fit would leave the encoder nothing to learn.
        return "data.regression"
    return None if is_new else "a run that keeps the head of --init"


def chosen_recipe(
    settings: Settings,
    task: Task,
    head: HeadRecipe,
    examples: int | None,
    is_own_data: bool = False,
) -> dict[str, Any]:
    """The length and the rate, if they are open. Without `examples`, a long run's rate.

    With `is_own_data`, the preset's values are open too.
    """

    def is_open(*keys: str) -> bool:
        if is_own_data:
            return not any(map(settings.is_set, keys))
        return all(settings[key] is None for key in keys)

    architecture, chosen = head.architecture, dict(head.keys)
    steps, epochs, reasons = settings.train.steps, settings.train.epochs, []
    updates_per_epoch = (examples or _MANY_EXAMPLES) / settings.train.batch_size
    if is_open(*LENGTH_KEYS):
        epochs = task.default_epochs(updates_per_epoch) or epochs_for(updates_per_epoch)
        if examples:
            chosen["train.epochs"] = epochs
            if head.is_fitted and updates_per_epoch < FEWEST_UPDATES_APART:
                chosen |= settings.open_among({"train.eval_every": FEWEST_UPDATES_APART})
            reasons.append(f"train.epochs={epochs:g} for {examples:,} examples")
    if is_open(_RATE):
        updates = steps or (epochs or 0) * updates_per_epoch
        share = head.rate_share if head.is_fitted else task.rate_share
        chosen[_RATE] = rate_for(architecture, updates, share)
        size = f"{counted(architecture.layers, 'layer')} of width {architecture.hidden_size:,}"
        reasons.append(f"{_RATE}={chosen[_RATE]:g} for {size}")
    if reasons and examples:
        logger.info(f"Chose {', and '.join(reasons)}.")
    return chosen


def epochs_for(updates_per_epoch: float) -> float:
    """Fewer examples need more passes, and a new head about a hundred updates."""
    epochs = max(25 / updates_per_epoch ** (1 / 3), 100 / updates_per_epoch)
    return float(np.clip(round(epochs), 3, 50))


def rate_for(architecture: Architecture, updates: float, share: float = 1.0) -> float:
    """A wide or deep model moves further at one rate, and a long run can go more gently.

    In a long run this gives RoBERTa's published 2e-5 for the base model.
    """
    for_model = min(0.46 / (architecture.layers * architecture.hidden_size), 2e-3)
    for_length = np.clip((500 / updates) ** 0.5, 0.4, 1)
    return float(f"{share * for_model * for_length:.2g}")
