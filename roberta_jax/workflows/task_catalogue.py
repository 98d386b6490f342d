"""From a task's name to its class: `race` and `race:VARIANT` mean `TASK` in tasks/race.py."""

import dataclasses
import functools
import importlib

from ml_collections import ConfigDict

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.errors import InputError
from roberta_jax.tasks.fill_mask import FillMask
from roberta_jax.tasks.prediction import Predictor
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.columns import Columns
from roberta_jax.text.tokenizer import Tokenizer
from roberta_jax.training.cluster import on_leader
from roberta_jax.workflows.inference_settings import required_head
from roberta_jax.workflows.settings import Overrides

# For a model that was not trained here.
_TASK_BY_HEAD = {
    "mlm": "mlm",
    "classification": "classify",
    "regression": "classify",
    "choice": "race",
    "span": "squad:v2",
}
# The `data.*` keys that every task has and the shared code reads.
_SHARED_KEYS = ("pack", "dev_share")


def default_task(model: StoredModel) -> str:
    return model.config.get("task") or _TASK_BY_HEAD[model.head.kind if model.head else "mlm"]


def make_task(config: ConfigDict, tokenizer: Tokenizer) -> Supervised:
    settings = {key: value for key, value in config.data.items() if key not in _SHARED_KEYS}
    module = importlib.import_module(f"roberta_jax.tasks.{config.task.partition(':')[0]}")
    return module.TASK(name=config.task, tokenizer=tokenizer, **settings)


def task_without_model(config: ConfigDict) -> Supervised:
    """It can read, score and give its loss, but not encode."""
    return make_task(config, tokenizer=None)  # type: ignore[arg-type]


def trained_task(config: ConfigDict, model: StoredModel, overrides: Overrides | None) -> Supervised:
    """The task with the model's own head and, unless another is asked for, its trained length."""
    inherited = frozenset(key for key in config.data if f"data.{key}" not in (overrides or {}))
    task = dataclasses.replace(make_task(config, model.tokenizer), inherited_keys=inherited)
    if "max_length" in inherited:
        task = task.cut_to(model.trained_length)
    return task.with_head(required_head(model), model.name)


def make_predictor(
    config: ConfigDict, model: StoredModel, overrides: Overrides | None
) -> Predictor:
    if config.task != "mlm":
        return trained_task(config, model, overrides)
    require_masked_lm(model)
    column = (*config.data.text_columns, "text")[0]
    is_inherited = "data.text_columns" not in (overrides or {})
    columns = Columns([column], aliases={column: ["text"]} if is_inherited else {})
    return FillMask(model.tokenizer, config.data.max_length, columns)


def require_masked_lm(model: StoredModel) -> None:
    if (kind := required_head(model).kind) != "mlm":
        raise InputError(f"{model.name} has a {kind} head, not a masked language model's.")


def read_examples(task: Supervised, source: str, split: str, encoding: str) -> list:
    read = functools.partial(task.read, source, split, encoding)
    # One host downloads and prepares a data set. The others may not see its disk.
    examples = on_leader(f"reading {source}", read) if is_tfds(source) else read()
    if not examples:
        raise InputError(f"There are no examples in {source}.")
    return examples
