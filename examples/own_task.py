"""`classify` with a focal loss, which turns training away from the examples it already gets right.

roberta-jax finetune --config examples/own_task.py --data train.csv --init MODEL --workdir run
roberta-jax predict run new.csv --task examples/own_task.py
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from roberta_jax import InputError
from roberta_jax.configs import classify
from roberta_jax.extend import Classify


@dataclasses.dataclass(frozen=True, kw_only=True)
class Focal(Classify):
    gamma: float  # Takes the value of data.gamma; 0 gives the plain cross-entropy.

    def losses(self, model: Any, batch: dict[str, jax.Array], key: Any) -> dict[str, jax.Array]:
        if self.regression:
            raise InputError("A focal loss is for classes; leave data.regression out.")
        logits, targets = self.outputs(model, batch, key).by_slot, batch["target"].astype(int)
        entropy = optax.softmax_cross_entropy_with_integer_labels(logits, targets)
        # The floor keeps the gradient finite when gamma is below 1.
        doubt = jnp.maximum(1 - jnp.exp(-entropy), 1e-6)
        # A sum: the step divides it by the whole batch's `weights`. Padding weighs nothing.
        return {"label": jnp.sum(doubt**self.gamma * entropy * batch["weight"])}


def get_config() -> ConfigDict:
    config = classify.get_config()
    config.task_class = Focal
    config.data.gamma = 2.0
    return config
