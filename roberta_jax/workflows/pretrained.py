"""Which of the `--init` model's weights a new run starts from."""

import logging

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.spec import Head
from roberta_jax.tasks.labels import same_name

logger = logging.getLogger(__name__)


def reused_parameters(start: StoredModel, head: Head, task: str) -> Parameters:
    """The encoder always, and the head if it already answers the same question."""
    if (kept := _reusable_head(start, head, task)) is not None:
        logger.info(f"Starting from the encoder and the {head.kind} head of {start.name}.")
    elif start.head and start.head.kind != "mlm":
        logger.warning(
            f"Keeping the encoder of {start.name}; its {start.head.kind} head is replaced."
        )
    else:
        logger.info(f"Starting from the encoder of {start.name}, with a new {head.kind} head.")
    return {"encoder": start.parameters["encoder"], **(kept or {})}


def _reusable_head(start: StoredModel, head: Head, task: str) -> Parameters | None:
    parameters, old = start.parameters, start.head
    if not old or old.kind != head.kind:
        return None
    if head.kind in ("span", "mlm"):
        wanted = {"head": True, "answerability": head.answerability}
        wanted["next_sentence"] = head.next_sentence
        return {part: parameters[part] for part in parameters if wanted.get(part)}
    if start.config.get("task", task) != task:
        return None
    if head.kind != "classification":
        return {"head": parameters["head"]} if old == head else None
    names = [same_name(label) for label in old.labels]
    # In users' files, equal numbers are no sign of equal classes.
    are_numbers = task == "classify" and all(name.isdecimal() for name in names)
    if are_numbers or sorted(names) != sorted(map(same_name, head.labels)):
        return None
    order = [names.index(same_name(label)) for label in head.labels]
    output = {name: array[..., order] for name, array in parameters["head"]["output"].items()}
    return {"head": parameters["head"] | {"output": output}}
