"""Which classes a classifier takes for which, from its runs' dev predictions."""

import collections
import json
import logging
from collections.abc import Sequence
from typing import Any

from roberta_jax.experiments.results import Result
from roberta_jax.model.heads.classification import Classification
from roberta_jax.runs.dev_set import PREDICTIONS_STEM
from roberta_jax.text.class_names import same_name

logger = logging.getLogger(__name__)


def dev_confusions(runs: Sequence[Result]) -> dict[str, dict[str, int]]:
    """By true and then by predicted class, over the finished runs. Empty for any other head."""
    counts: collections.Counter[tuple[str, str]] = collections.Counter()
    for run in runs:
        is_built_in = "task_class" not in run.record.config
        if is_built_in and run.record.head["kind"] == Classification.kind and run.score is not None:
            counts.update(_true_and_predicted(run))
    table: dict[str, dict[str, int]] = {}
    for (true, predicted), count in sorted(counts.items()):
        table.setdefault(true, {})[predicted] = count
    return table


def _true_and_predicted(run: Result) -> list[tuple[str, str]]:
    path, labels = run.folder / f"{PREDICTIONS_STEM}.jsonl", run.record.head["labels"]
    spelled = {same_name(label): label for label in labels} | {label: label for label in labels}

    def true_class(row: Any) -> str:
        label = row["input"][run.record.config["data.label_column"]]
        return spelled.get(label) or spelled[same_name(label)]

    try:
        rows = map(json.loads, path.read_bytes().splitlines())
        return [(true_class(row), spelled[row["label"]]) for row in rows]
    except (FileNotFoundError, KeyError, TypeError, ValueError):
        logger.warning(f"{path} is missing or was edited, so no confusion matrix counts it.")
        return []
