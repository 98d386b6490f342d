"""How well a text answers a query, as sentence-transformers' `CrossEncoder` scores it."""

import dataclasses
import math
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from roberta_jax.model.architecture import TransformersConfig
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.heads.head import Prediction
from roberta_jax.model.heads.prompts import Prompted
from roberta_jax.model.heads.regression import Regression

# By PyTorch's names.
SCORE_ACTIVATIONS: dict[str, Callable[[float], float]] = {
    "Identity": float,
    "Sigmoid": expit,
    "Tanh": math.tanh,
    "ReLU": lambda x: max(x, 0),
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reranking(Prompted, Regression):  # type: ignore[misc]
    """Its prompt goes before the query."""

    activation: str = "Sigmoid"

    kind = "reranking"
    pipeline = "text-ranking"
    library = "sentence-transformers"
    default_task = "rerank"

    def answer(self, logits: NDArray[np.float32]) -> Prediction:
        """In float64, where a sigmoid keeps high scores apart."""
        return {"value": float(SCORE_ACTIVATIONS[self.activation](super().answer(logits)["value"]))}

    def reused(self, old: Self, parts: Parameters, task: str, old_task: str) -> Parameters | None:
        return parts

    def as_exported(self, read_max_length: Callable[[], int]) -> Self:
        return dataclasses.replace(self, max_length=read_max_length())

    def to_transformers(self, parameters: Parameters) -> tuple[Parameters, TransformersConfig]:
        """Without a `problem_type`, Transformers' pipeline applies the sigmoid."""
        parameters, config = super().to_transformers(parameters)
        if self.activation == "Sigmoid":
            del config["problem_type"]
        return parameters, config
