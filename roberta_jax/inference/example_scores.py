"""A fine-tuned model's scores on labelled examples."""

import collections
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from roberta_jax.devices.cluster import is_leader, on_leader
from roberta_jax.errors import InputError
from roberta_jax.inference.class_tables import show_classes, show_confidence
from roberta_jax.inference.predictions_file import PredictionsFile, check_predictions_path
from roberta_jax.inference.predictor import Predictor
from roberta_jax.model.heads.head import Prediction
from roberta_jax.progress import watched_console
from roberta_jax.reading.reader import Reader, Reading
from roberta_jax.reading.summary import show
from roberta_jax.runs.examples import read
from roberta_jax.runs.shared_rows import known_rows, warn_of_seen
from roberta_jax.storage import PathLike, as_path
from roberta_jax.tasks.routing import DEFAULT_PRECISION, calibration, routing
from roberta_jax.tasks.scoring import unseen
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.readers.files import needs_byte_order_mark
from roberta_jax.text.readers.tables import Source
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

NAMED = 5


def score_data_set(
    predictor: Predictor,
    source: Source,
    split: str | None,
    predictions: PathLike | None,
    precision: float | None,
    encoding: str,
) -> dict[str, Any]:
    task = predictor.task
    assert isinstance(task, Supervised)
    if predictions:
        paths = as_path(predictions), as_path(str(source))
        on_leader("looking at --predictions", lambda: check_predictions_path(*paths))
    if precision is not None and task.are_right([], []) is None:
        raise InputError("--precision is for answers that are classes, choices or a span each.")
    if split and not task.reader.has_splits(source):
        raise InputError(f"--split needs a data set with splits, and {source} has none.")
    split = (split or "dev").replace("validation", "dev")
    reading = read(task.reader, source, split, encoding)
    show(reading)
    examples = reading.examples
    task.check_scorable(examples, predictor.model.tokenizer)
    if not predictions and not task.reader.is_labelled(examples):
        raise InputError(f"{source} has no labels to score here. Give --predictions FILE.")
    is_seen = _seen_in_training(predictor, reading)
    # Thresholds that were chosen on these very rows would flatter them.
    is_own_dev = reading.digest == predictor.model.dev_digest
    scores, predicted = predictor.score(examples, is_seen, tunes=is_own_dev)
    if task.reader.is_labelled(examples):
        scores.setdefault("seen_in_training", None)
        scores |= _unknown_labels(task.reader, examples)
        scores |= _confidence(task, examples, predicted, is_seen, precision)
    if "warning" in scores:
        logger.warning(scores["warning"])
    if predictions and is_leader():
        file = PredictionsFile(as_path(predictions), needs_byte_order_mark(str(source), encoding))
        file.write(task, examples, predicted, reading.rows)
    if "per_class" in scores and is_leader() and (console := watched_console()):
        confusions = collections.Counter(task.confusions(examples, predicted))
        show_classes(console, scores["per_class"], confusions)
    if "routing" in scores and is_leader() and (console := watched_console()):
        show_confidence(console, scores["calibration"], scores["routing"])
    return scores


def _seen_in_training(predictor: Predictor, reading: Reading) -> list[bool] | None:
    """None for a model that has no record of its rows, such as an export."""
    models = [predictor.model, *predictor.others]
    if (known := known_rows(models)) is None:
        if any(reading.digest in model.trained_on for model in models):
            logger.warning(
                "The model was trained on this file, so these scores flatter it. A run's own dev "
                "rows are in its dev.jsonl."
            )
        return None
    is_seen = np.isin(reading.reader.fingerprints(reading.examples), known).tolist()
    warn_of_seen(is_seen, "rows")
    return is_seen


def _unknown_labels(reader: Reader, examples: Sequence[Any]) -> dict[str, Any]:
    if not (reader.known_labels and (places := reader.unknown_labels(examples))):
        return {}
    labels = (label for example in examples for label, _ in reader.labels_of(example))
    counts = collections.Counter(label for label in labels if label in places)
    named = [f"{x!r:.60} ({n:,}, first at {places[x]})" for x, n in counts.most_common(NAMED)]
    logger.warning(
        f"The model lacks {counted(len(counts), 'label')} of this file, whose rows count as "
        f"wrong: {', '.join(named)}."
    )
    return {"unknown_labels": dict(counts.most_common())}


def _confidence(
    task: Supervised,
    examples: Sequence[Any],
    predicted: Sequence[Prediction],
    is_seen: Sequence[bool] | None,
    precision: float | None,
) -> dict[str, Any]:
    """A model is surer of the rows that it has trained on, so only the others count."""
    if (are_right := task.are_right(examples, predicted)) is None:
        return {}
    scores = [task.head.cells(prediction)["score"] for prediction in predicted]
    outcomes = [*zip(scores, are_right, strict=True)]
    outcomes = unseen(outcomes, is_seen) if is_seen else outcomes
    if not outcomes:
        return {}
    found = routing(outcomes, precision or DEFAULT_PRECISION)
    if precision is not None and "remark" in found:
        logger.warning(found["remark"])
    return {"calibration": calibration(outcomes), "routing": found}
