"""A number."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from roberta_jax.model.architecture import TransformersConfig
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.heads.head import Prediction, Vote
from roberta_jax.model.heads.sentence import SentenceHead, single_labels


@dataclasses.dataclass(frozen=True, kw_only=True)
class Regression(SentenceHead):
    # The model learns 0 and 1 for these two values in the user's units.
    value_range: tuple[float, float] = (0.0, 1.0)

    kind = "regression"
    default_settings = {"data.regression": True}

    def target(self, value: float) -> float:
        low, high = self.value_range
        return (value - low) / (high - low)

    def answer(self, logits: NDArray[np.float32]) -> Prediction:
        low, high = self.value_range
        return {"value": low + (high - low) * float(logits[0])}

    @classmethod
    def from_transformers(cls, config: TransformersConfig) -> Self | None:
        return cls() if len(single_labels(config)) == 1 else None

    def to_transformers(self, parameters: Parameters) -> tuple[Parameters, TransformersConfig]:
        """The exported model answers in the user's units."""
        (low, high), output = self.value_range, parameters["head"]["output"]
        scaled = {
            "kernel": output["kernel"] * (high - low),
            "bias": output["bias"] * (high - low) + low,
        }
        config = {"problem_type": "regression", "id2label": {0: "value"}, "label2id": {"value": 0}}
        return parameters | {"head": parameters["head"] | {"output": scaled}}, config

    def combine(self, votes: Sequence[Vote]) -> Prediction:
        return {"value": float(np.mean([decode(outputs)["value"] for outputs, decode in votes]))}
