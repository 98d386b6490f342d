"""A number, or several."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray

from roberta_jax.model.architecture import TransformersConfig
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.heads.head import Prediction, Vote, label_config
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

    @property
    def outputs(self) -> int:
        """Someone else's model may give several values, which `labels` then names."""
        return len(self.labels) or 1

    def answer(self, logits: NDArray[np.float32]) -> Prediction:
        low, high = self.value_range
        return self._named([low + (high - low) * value for value in logits.tolist()])

    def _named(self, values: Sequence[float]) -> Prediction:
        if self.labels:
            return {"values": dict(zip(self.labels, values, strict=True))}
        return {"value": values[0]}

    @classmethod
    def from_transformers(cls, config: TransformersConfig) -> Self | None:
        if len(labels := single_labels(config)) == 1:
            return cls()
        return cls(labels=labels) if config.get("problem_type") == "regression" else None

    def to_transformers(self, parameters: Parameters) -> tuple[Parameters, TransformersConfig]:
        """The exported model answers in the user's units."""
        (low, high), output = self.value_range, parameters["head"]["output"]
        scaled = {
            "kernel": output["kernel"] * (high - low),
            "bias": output["bias"] * (high - low) + low,
        }
        names = self.labels or ("value",)
        config = {"problem_type": "regression", **label_config(names)}
        return parameters | {"head": parameters["head"] | {"output": scaled}}, config

    def combine(self, votes: Sequence[Vote]) -> Prediction:
        answers = [decode(outputs) for outputs, decode in votes]
        values = [[x["values"][name] for name in self.labels] or [x["value"]] for x in answers]
        return self._named(np.mean(values, axis=0).tolist())
