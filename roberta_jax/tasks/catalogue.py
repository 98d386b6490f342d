"""From a task's name to the task. `glue:mrpc` is a variant of `glue`."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.reading.catalogue import with_keys
from roberta_jax.tasks.classify.glue import Glue
from roberta_jax.tasks.classify.several_labels import SeveralLabels
from roberta_jax.tasks.classify.task import Classify
from roberta_jax.tasks.embed.task import Embed
from roberta_jax.tasks.mlm.task import MaskedLanguageModelling
from roberta_jax.tasks.race.task import Race
from roberta_jax.tasks.rerank.task import Rerank
from roberta_jax.tasks.squad.task import Squad
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.tasks.tag.task import Tag
from roberta_jax.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "mlm": MaskedLanguageModelling,
    "classify": Classify,
    "glue": Glue,
    "squad": Squad,
    "race": Race,
    "tag": Tag,
    "embed": Embed,
    "rerank": Rerank,
}


def make_task(
    name: str, keys: Mapping[str, Any], given: Collection[str], own_class: type | None = None
) -> Task:
    """`own_class` comes from the user's config, and takes the place of the catalogue's."""
    task_class = _checked(own_class) if own_class else TASKS[name.partition(":")[0]]
    if task_class is Classify and with_keys(Classify.reader, keys, given).has_several:
        task_class = SeveralLabels
    return task_class.configured(name, keys, given)


def _checked(own_class: type) -> type[Task]:
    if not issubclass(own_class, Supervised):
        raise InputError(
            f"The task class {own_class.__name__} should extend roberta_jax.extend.Supervised."
        )
    lacking = [name for name in ("reader", "head") if not hasattr(own_class, name)]
    if lacking or inspect.isabstract(own_class):
        lacking += sorted(own_class.__abstractmethods__)
        raise InputError(f"The task class {own_class.__name__} lacks {', '.join(lacking)}.")
    return own_class
