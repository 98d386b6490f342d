"""Several models' mean answer."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from roberta_jax.model.blueprint import Parameters
from roberta_jax.tasks.labels import same_name
from roberta_jax.tasks.packing import Encoded
from roberta_jax.tasks.prediction import Prediction, PredictionRunner


@dataclasses.dataclass(frozen=True)
class EnsembleRunner(PredictionRunner):
    """Runs `others` beside its own model. Span logits are averaged before decoding, which needs
    one tokenizer; probabilities and values afterwards."""

    others: Sequence[tuple[PredictionRunner, Parameters]]
    finds_spans: bool

    def _predict(
        self, parameters: Parameters, examples: Sequence[Any]
    ) -> Iterator[tuple[Prediction, list[Encoded]]]:
        members = [(self, parameters), *self.others]
        by_member = [runner.answers(weights, examples) for runner, weights in members]
        for example, *answers in zip(examples, *by_member, strict=True):
            if self.finds_spans:
                outputs = jax.tree.map(lambda *x: np.mean(x, axis=0), *(x.outputs for x in answers))
                prediction = self.task.decode(example, answers[0].sequences, outputs)
            else:
                pairs = zip(members, answers, strict=True)
                prediction = _mean([runner.task.decode(example, *x) for (runner, _), x in pairs])
            yield prediction, [sequence for answer in answers for sequence in answer.sequences]


def _mean(predictions: Sequence[Prediction]) -> Prediction:
    if "value" in predictions[0]:
        return {"value": float(np.mean([x["value"] for x in predictions]))}
    chances = [x["probabilities"] for x in predictions]
    if "choice" in predictions[0]:
        mean = np.mean(chances, axis=0)
        return {"choice": int(mean.argmax()), "probabilities": mean.tolist()}
    by_name = [{same_name(label): chance for label, chance in x.items()} for x in chances]
    pairs = [*zip(chances, by_name, strict=True)]
    means = {
        label: float(np.mean([own.get(label, named[same_name(label)]) for own, named in pairs]))
        for label in chances[0]
    }
    return {"label": max(means, key=means.__getitem__), "probabilities": means}
