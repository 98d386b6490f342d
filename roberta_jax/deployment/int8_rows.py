"""The labelled examples on which int8 is scored."""

import logging
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.inference.predictor import Predictor
from roberta_jax.reading.summary import show
from roberta_jax.runs.dev_set import DEV_FILE
from roberta_jax.runs.examples import read
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.readers.tables import Source

logger = logging.getLogger(__name__)

# With fewer, a single example is worth more than the half point that int8 may lose.
ENOUGH_EXAMPLES = 200


def rows_for_int8(predictor: Predictor, data: Source | None, encoding: str) -> list[Any]:
    model, task = predictor.model, predictor.task
    if not isinstance(task, Supervised):
        raise InputError(f"--int8 is for fine-tuned models, and {model.name} is not one.")
    if predictor.settings.task_class:
        raise InputError("A task of your own runs in JAX, so int8 cannot be scored. Use --onnx.")
    if data is None:
        if not (model.run_folder and (model.run_folder / DEV_FILE).exists()):
            raise InputError(
                f"--int8 is scored before it is kept, and {model.name} has no {DEV_FILE}. Give "
                "labelled examples with --data, as for `evaluate`."
            )
        data = str(model.run_folder / DEV_FILE)
    show(reading := read(task.reader, data, "dev", encoding))
    examples = reading.examples
    task.check_scorable(examples, model.tokenizer)
    if not task.reader.is_labelled(examples):
        raise InputError(f"{data} has no labels to score int8 by.")
    # Rows that float32 gets wrong anyway would hide what int8 loses.
    if task.reader.known_labels and (unknown := task.reader.unknown_labels(examples)):
        label, place = next(iter(unknown.items()))
        raise InputError(f"{place}: the model has no label {label!r}, so it cannot score int8.")
    if len(examples) < ENOUGH_EXAMPLES:
        logger.warning(
            f"On {len(examples)} examples, what int8 loses is a rough figure. Give at least "
            f"{ENOUGH_EXAMPLES} with --data."
        )
    return examples
