"""Which of the `--init` model's weights a new run starts from."""

import logging

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.heads.head import Head

logger = logging.getLogger(__name__)


def reused_parameters(start: StoredModel, head: Head, task: str) -> Parameters:
    """The encoder always, and the head if it already answers the same question."""
    old, kept = start.head, reused_head(start, head, task)
    if remark := head.start_remark(start.name):
        logger.info(remark)
    elif kept is not None:
        logger.info(f"Starting from the encoder and the {head.kind} head of {start.name}.")
    elif old and old.is_finetuned:
        logger.warning(f"Keeping the encoder of {start.name}; its {old.kind} head is replaced.")
    else:
        logger.info(f"Starting from the encoder of {start.name}, with a new head ({head.kind}).")
        if start.why_no_head and not head.is_finetuned:
            logger.warning(f"{start.name} has no head to go on with: {start.why_no_head}.")
    return {"encoder": start.parameters["encoder"], **(kept or {})}


def reused_head(start: StoredModel, head: Head, task: str) -> Parameters | None:
    """The parts beside the encoder; None if the head starts afresh."""
    start = start.as_kind_of(head)
    if not (start.head and start.head.kind == head.kind):
        return None
    parts = {name: part for name, part in start.parameters.items() if name != "encoder"}
    return head.reused(start.head, parts, task, old_task=start.config.get("task", task))
