"""The task and settings with which a stored model is evaluated or asked for predictions."""

import logging

from ml_collections import ConfigDict

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import InputError
from roberta_jax.model.spec import Head
from roberta_jax.workflows.runtime import PREDICTION_ROWS
from roberta_jax.workflows.settings import (
    Overrides,
    apply_overrides,
    flatten,
    only_keys,
    task_preset,
)

logger = logging.getLogger(__name__)

_RUNTIME_KEYS = (
    *("train.precision", "train.batch_size", "train.micro_batch_size"),
    *("mesh.fsdp", "mesh.tensor", "model.fused_attention"),
)
_TRAINING_ONLY = ("data.weights", "data.masking", "data.class_weights", "data.dev_share")


def required_head(model: StoredModel) -> Head:
    if model.head is None:
        raise InputError(f"{model.name} has no head that can be used here. Fine-tune it first.")
    return model.head


def inference_config(model: StoredModel, task: str, overrides: Overrides | None) -> ConfigDict:
    """The task's preset, then the data settings the model was trained with, then `overrides`."""
    config = task_preset(task)
    config.train.batch_size = PREDICTION_ROWS
    config.data.max_length = min(config.data.max_length, model.architecture.max_length)
    if model.config.get("task") == config.task:
        apply_overrides(
            config, {key: model.config[key] for key in _data_keys(config) if key in model.config}
        )
    elif "regression" in config.data and model.head:
        config.data.regression = model.head.kind == "regression"
    apply_inference_overrides(config, overrides)
    trained = model.trained_length
    if "data.max_length" in (overrides or {}) and trained and trained < config.data.max_length:
        logger.warning(
            f"{model.name} was trained on at most {trained} tokens, so data.max_length="
            f"{config.data.max_length} reads untrained positions."
        )
    return config


def apply_inference_overrides(config: ConfigDict, overrides: Overrides | None) -> ConfigDict:
    apply_overrides(config, overrides or {})
    only_keys(overrides, [*_data_keys(config), *_RUNTIME_KEYS], "a model that is not being trained")
    return config


def _data_keys(config: ConfigDict) -> list[str]:
    return [key for key in flatten(config) if key.startswith("data.") and key not in _TRAINING_ONLY]
