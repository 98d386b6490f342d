"""Which of the `--init` model's weights a new run starts from."""

import logging

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.spec import Head
from roberta_jax.tasks.labels import same_name

logger = logging.getLogger(__name__)


def reused_parameters(start: StoredModel, head: Head, task: str) -> Parameters:
    """The encoder always, and the head if it already answers the same question."""
    parameters, old = start.parameters, start.head
    if old and old.kind == head.kind == "span":
        parts = ("encoder", "head", *["answerability"] * head.answerability)
        return {part: parameters[part] for part in parts if part in parameters}
    if old and old.kind == head.kind and start.config.get("task", task) == task:
        if old == head:
            return parameters
        names = [same_name(label) for label in old.labels]
        if names and sorted(names) == sorted(map(same_name, head.labels)):
            order = [names.index(same_name(label)) for label in head.labels]
            output = {name: x[..., order] for name, x in parameters["head"]["output"].items()}
            return parameters | {"head": parameters["head"] | {"output": output}}
    if old and old.kind != "mlm":
        logger.warning(f"Keeping the encoder of {start.name}; its {old.kind} head is replaced.")
    else:
        logger.info(f"Starting from the encoder of {start.name}, with a new {head.kind} head.")
    return {"encoder": parameters["encoder"]}
