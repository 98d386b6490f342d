"""One of a question's options, each of which is a sequence with a score."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax

from roberta_jax.model.architecture import TransformersConfig
from roberta_jax.model.heads.head import Prediction, Vote
from roberta_jax.model.heads.sentence import SentenceHead


class MultipleChoice(SentenceHead):
    kind = "choice"
    transformers_class = "ForMultipleChoice"
    tensor_names = {"head/dense": "{base}.pooler.dense", "head/output": "classifier"}
    pipeline = "multiple-choice"
    default_task = "race"

    def answer(self, scores: Sequence[float]) -> Prediction:
        return _likeliest(softmax(scores))

    def cells(self, prediction: Prediction) -> Prediction:
        return {"choice": prediction["choice"], "score": max(prediction["probabilities"])}

    @classmethod
    def from_transformers(cls, config: TransformersConfig) -> Self:
        return cls()

    def combine(self, votes: Sequence[Vote]) -> Prediction:
        return _likeliest(np.mean([decode(x)["probabilities"] for x, decode in votes], axis=0))


def _likeliest(probabilities: NDArray[np.float64]) -> Prediction:
    return {"choice": int(probabilities.argmax()), "probabilities": probabilities.tolist()}
