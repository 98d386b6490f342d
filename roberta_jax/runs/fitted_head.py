"""Start a classifier from a head that is fitted to the encoder's frozen mean vectors."""

import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from roberta_jax.batching.encoded import Outputs
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.checkpoints.warm_start import reused_head, reused_parameters
from roberta_jax.devices.cluster import on_leader
from roberta_jax.devices.sharding import Batch
from roberta_jax.model.blueprint import Parameters
from roberta_jax.reading.classes.examples import Labelled
from roberta_jax.runs.runtime import Runtime
from roberta_jax.tasks.classify.linear import Linear
from roberta_jax.tasks.classify.text_task import TextTask
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.class_names import same_name
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# The layer before the head's activation, as BERT and as RoBERTa name it. It starts by passing the
# mean vector on, small and shifted to where the activation is nearly straight.
_BEFORE_ACTIVATION, _GAIN = (("encoder", "pooler", "dense"), ("head", "dense")), 0.25
_STRAIGHT_AT = {"tanh": 0.0, "relu": 1.0, "gelu": 1.0}


def new_classes(start: StoredModel, task: Supervised) -> list[int]:
    """The outputs that a kept head lacks."""
    if not (isinstance(task, TextTask) and start.head):
        return []
    known = {*map(same_name, start.head.labels)}
    new = [at for at, label in enumerate(task.head.labels) if same_name(label) not in known]
    return new if new and reused_head(start, task.head, task.name) else []


def with_fitted_head(
    start: StoredModel,
    new: Sequence[int],
    task: TextTask,
    examples: Sequence[Labelled],
    tokenizer: Tokenizer,
    runtime: Runtime,
    pack: bool,
) -> Parameters:
    """The whole model's parameters. With `new` outputs, the rest of the start's head stays."""
    if new:
        parameters = reused_parameters(start, task.head, task.name)
        known = Linear(**parameters["head"]["output"])
        fit: Callable[..., Linear] = functools.partial(task.added_fit, known=known, new=new)
        logger.info(
            f"Fitting {counted(len(new), 'new class', 'new classes')} to the training rows."
        )
    else:
        parameters = _passing_vectors_on(start, runtime.model.shapes["head"])
        fit = task.linear_fit
        logger.info("Fitting the head to the mean vectors of the training rows.")
    sequences = [sequence for (sequence,) in task.encode(examples, tokenizer)]
    run = runtime.sequence_runner(_features, task.fields, pack)
    outputs = run(runtime.devices.place_parameters(parameters), sequences)
    vectors = np.array([output.by_slot for output in outputs], np.float64)
    targets = {x: np.array([own.by_slot[x] for own in sequences]) for x in task.fields.by_slot}
    output = on_leader("fitting the head", lambda: fit(vectors, targets))
    parameters["head"]["output"] = jax.tree.map(np.float32, output._asdict())
    return parameters


def _features(model: Any, batch: Batch) -> Outputs:
    return Outputs(model.features(batch["input_ids"], batch["example_ids"], batch["starts"]))


def _passing_vectors_on(start: StoredModel, head_shapes: Parameters) -> Parameters:
    head = jax.tree.map(lambda array: np.zeros(array.shape, np.float32), head_shapes)
    arrays = traverse_util.flatten_dict({"encoder": start.parameters["encoder"], "head": head})
    shift = _STRAIGHT_AT[start.architecture.summary_activation]
    for layer in _BEFORE_ACTIVATION:
        if (bias := arrays.get((*layer, "bias"))) is not None:
            arrays[*layer, "kernel"] = _GAIN * np.eye(len(bias), dtype=np.float32)
            arrays[*layer, "bias"] = np.full_like(bias, shift)
    return traverse_util.unflatten_dict(arrays)
