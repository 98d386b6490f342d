"""Predict for labelled examples, and score the predictions."""

import collections
from collections.abc import Sequence
from typing import Any

from roberta_jax.model.blueprint import Parameters
from roberta_jax.tasks.prediction import PredictionRunner
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.readers.given_tables import plain
from roberta_jax.training.protocols import Evaluation


def score_examples(
    task: Supervised,
    runner: PredictionRunner,
    parameters: Parameters,
    examples: Sequence[Any],
    tunes: bool = False,
) -> Evaluation:
    """Only a run's own dev set `tunes`."""
    counts: collections.Counter[str] = collections.Counter()
    predictions = [
        task.for_scoring(example, prediction)
        for prediction, example in zip(runner(parameters, examples, counts), examples, strict=True)
    ]
    predictions, choice = task.tuned_on(examples, predictions) if tunes else (predictions, {})
    scores = plain(task.score(examples, predictions)) if task.reader.is_labelled(examples) else {}
    if scores and (shortcoming := task.shortcoming(examples, predictions)):
        scores["warning"] = shortcoming
    scores = {"examples": counts["examples"], **scores, **choice, "truncated": counts["truncated"]}
    return Evaluation(scores, predictions)


def accuracy_by_part(correct: Sequence[bool], parts: Sequence[str]) -> dict[str, Any]:
    """For MNLI's two dev sets and RACE's two levels."""
    scores: dict[str, Any] = {}
    for name in sorted(set(parts) - {""}):
        here = [hit for hit, part in zip(correct, parts, strict=True) if part == name]
        scores |= {f"accuracy_{name}": sum(here) / len(here), f"examples_{name}": len(here)}
    return scores
