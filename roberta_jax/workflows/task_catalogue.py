"""Which class does the work for each task name."""

from ml_collections import ConfigDict

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import InputError
from roberta_jax.model.spec import Head
from roberta_jax.tasks.classification import Classification
from roberta_jax.tasks.fill_mask import FillMask
from roberta_jax.tasks.glue import Glue
from roberta_jax.tasks.prediction import Predictor
from roberta_jax.tasks.race import Race
from roberta_jax.tasks.squad import Squad
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.tokenizer import Tokenizer

TASKS: dict[str, type[Supervised]] = {
    "classify": Classification,
    "glue": Glue,
    "race": Race,
    "squad": Squad,
}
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
    return TASKS[config.task.partition(":")[0]](name=config.task, tokenizer=tokenizer, **settings)


def make_predictor(config: ConfigDict, model: StoredModel, head: Head) -> Predictor:
    if config.task == "mlm":
        return FillMask(model.tokenizer, config.data.max_length, *config.data.text_columns[:1])
    return make_task(config, model.tokenizer).with_head(head, model.name)


def read_examples(task: Supervised, source: str, split: str, encoding: str) -> list:
    if not (examples := task.read(source, split, encoding)):
        raise InputError(f"There are no examples in {source}.")
    return examples
