"""The settings with which a stored model is evaluated or asked for predictions."""

import dataclasses
import logging

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import InputError
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.model.heads.reranking import Reranking
from roberta_jax.runs.config import task_defaults
from roberta_jax.runs.configured import task_for
from roberta_jax.runs.data_keys import FILE_KEYS
from roberta_jax.runs.overrides import Overrides, refuse_keys
from roberta_jax.runs.runtime import PREDICTION_ROWS
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.supervised import default_length

logger = logging.getLogger(__name__)

RUNTIME_KEYS = (
    *("train.precision", "train.batch_size", "train.micro_batch_size"),
    *("mesh.fsdp", "mesh.tensor", "model.fused_attention"),
)
_TRAINING_ONLY = (
    *("data.weights", "data.mix_power", "data.masking", "data.class_weights", "data.dev_share"),
    *("data.allow_dev_copies", "data.temperature", "data.keep_classes"),
    *("data.mined_negatives", "data.miner"),
)
# Those that say how labels are read, or how a text is masked for a score.
SCORING_KEYS = (
    *("data.label_column", "data.label_columns", "data.label_joiner", "data.skip_blanks"),
    *("data.tag_names", "data.layout", "data.offsets", "data.unread_columns", "data.min_score"),
    *("data.mask_rate", "data.scoring_mask_rate", "data.whole_word", "data.format"),
    *("data.documents", "data.join_lines", "data.skip_damaged"),
)


def as_asked(model: StoredModel, named: Settings | None) -> tuple[StoredModel, Settings | None]:
    """A model embeds or reranks if the task wants that. sentence-transformers' do so unasked."""
    if named:
        if isinstance(head := task_for(named).head, Reranking):
            return model.for_reranking(), named
        return (model.for_vectors(model.read_pooling()) if head.text_vectors else model), named
    if model.is_marked_as_reranker and model.config.get("task", "rerank") == "rerank":
        if model.can_rerank:
            return model.for_reranking(), task_defaults("rerank")
        _check_reads_plainly(model)
    if model.head and (model.head.is_finetuned or not model.has_module_files):
        return model, None
    try:
        pooling = model.read_pooling()
    except InputError as error:  # Its hidden states can still be had.
        why = f"{model.why_no_head}. {error}".strip(". ")
        return dataclasses.replace(model, why_no_head=why, has_module_files=True), None
    return (model.for_vectors(pooling), task_defaults("embed")) if pooling else (model, None)


def _check_reads_plainly(model: StoredModel) -> None:
    """A `CrossEncoder` with several outputs is a classifier here, which has no such settings."""
    if (own := model.read_reranking()).prompt or own.lower_case:
        setting = "a default prompt" if own.prompt else "do_lower_case"
        raise InputError(f"{model.name} has {setting}, which is followed only for one output.")


def settings_as(task: str, model: StoredModel, settings: Settings) -> Settings:
    """Those of another task, on the same devices as `settings`."""
    kept = (*RUNTIME_KEYS, "data.max_length", "data.pack")
    given = {key: settings[key] for key in settings.given if key in kept}
    return inference_settings(model, task_defaults(task), given)


def inference_settings(
    model: StoredModel, named: Settings | None, overrides: Overrides
) -> Settings:
    """The task's defaults, then the data settings the model was trained with, then `overrides`."""
    model.check_own_task_is_named(is_named=named is not None)
    if named:
        _check_same_task(model, named)
    head = model.head or MaskedLM()
    task = named or task_defaults(model.config.get("task") or head.default_task)
    # A config file's mesh and precision are those of its training.
    values = {key: task.defaults[key] for key in RUNTIME_KEYS} | {
        "train.batch_size": PREDICTION_ROWS,
        "data.max_length": default_length(task.data.max_length, model.architecture),
    }
    known = model.config if model.config.get("task") == task.task else head.default_settings
    values |= {key: known[key] for key in _data_keys(task) if key in known}
    values |= {x: task.defaults[x] for x in (*FILE_KEYS, "data.corpus_columns") if x in task}
    inherited = dataclasses.replace(task.derived(values), given=(), restated=())
    settings = with_inference_overrides(inherited, overrides)
    trained = model.trained_length
    if "data.max_length" in settings.given and trained and trained < settings.data.max_length:
        logger.warning(
            f"{model.name} was trained on at most {trained} tokens, so data.max_length="
            f"{settings.data.max_length} reads untrained positions."
        )
    return settings


def with_inference_overrides(settings: Settings, overrides: Overrides) -> Settings:
    settings, allowed = settings.overridden(overrides), [*_data_keys(settings), *RUNTIME_KEYS]
    idle = [key for key in overrides if key not in allowed]
    refuse_keys(idle, "a model that is not being trained")
    return settings


def _data_keys(settings: Settings) -> list[str]:
    unused = set(_TRAINING_ONLY).difference(settings.own_keys)
    return [key for key in settings.values if key.startswith("data.") and key not in unused]


def _check_same_task(model: StoredModel, named: Settings) -> None:
    """Another task would not get the keys that the model was trained with."""
    trained = model.config.get("task"), model.config.get("task_class")
    given = named.task, named.values.get("task_class")
    if all(trained + given) and trained != given:
        raise InputError(
            f"{model.name} was trained as {trained[0]} with {trained[1]}, but --task has "
            f"{given[0]} with {given[1]}."
        )
