"""Score a model on a data set."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.corpus.mixture import as_entries
from roberta_jax.corpus.sources import as_sources
from roberta_jax.devices.cluster import join_cluster, on_leader
from roberta_jax.errors import InputError
from roberta_jax.inference.ensemble import Models
from roberta_jax.inference.example_scores import score_data_set
from roberta_jax.inference.model import Model, predictor_for
from roberta_jax.inference.run_state import checkpoint_remarks
from roberta_jax.inference.search_scores import score_search
from roberta_jax.inference.searching import Searcher
from roberta_jax.inference.text_scores import score_text
from roberta_jax.reading.beir import splits_in
from roberta_jax.runs.config import ConfigSource
from roberta_jax.runs.overrides import Overrides, refuse_keys
from roberta_jax.storage import PathLike
from roberta_jax.text.readers.given_tables import (
    DEV_SPLITS,
    GivenTable,
    chosen_split,
    is_table,
    splits_of,
)
from roberta_jax.text.readers.tables import Source

logger = logging.getLogger(__name__)


def evaluate(
    model: Model | Models,
    data: PathLike | Sequence[PathLike] | Iterable[Mapping[str, Any]],
    *,
    task: ConfigSource | None = None,
    split: str | None = None,
    predictions: PathLike | None = None,
    precision: float | None = None,
    corpus: PathLike | Iterable[str | Mapping[str, Any]] | None = None,
    rerank: Model | Models | None = None,
    candidates: int | None = None,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
    int8: bool = False,
) -> dict[str, Any]:
    """Returns `examples` and the task's metrics. `predictions` names a file to write.

    `precision` is the share of right answers for which `routing` finds a threshold. A BEIR folder,
    a `corpus` or a model to `rerank` with makes it score a search.
    """
    if precision is not None and not 0 < precision < 1:
        raise InputError(f"--precision is {precision:g}; give a share between 0 and 1, as in 0.95.")
    join_cluster()
    given: Any = list(data) if isinstance(data, Iterator) else data
    if splits := splits_of(given):
        given, split = chosen_split(splits, [split] if split else DEV_SPLITS), None
    is_search = any(x is not None for x in (corpus, rerank, candidates))
    if is_search or _is_beir_folder(given):
        if precision is not None:
            raise InputError("--precision is for answers that are classes, choices or a span each.")
        searcher = Searcher.open(model, rerank, candidates, overrides or {}, task, int8)
        found = _remarks([x.model for x in searcher.predictors]).get("remarks", [])
        scores = score_search(searcher, _one_source(given), corpus, split, predictions, encoding)
        return scores | ({"remarks": [*scores.get("remarks", ()), *found]} if found else {})
    predictor = predictor_for(model, task, overrides, int8)
    remarks = _remarks([predictor.model, *predictor.others])
    if predictor.settings.is_pretraining:
        if precision is not None or int8:
            raise InputError(f"{'--int8' if int8 else '--precision'} is for fine-tuned models.")
        if is_table(given) and not _are_named_paths(given):
            raise InputError("A masked language model is scored on files; save the text as one.")
        if predictions:
            raise InputError("--predictions is for fine-tuning tasks; `predict` fills masks.")
        return score_text(predictor, as_entries(given), split, encoding) | remarks
    embeds = predictor.task.head.text_vectors is not None
    for_search = ["data.corpus_columns", *(["data.min_score"] if embeds else [])]
    refuse_keys([key for key in for_search if key in (overrides or ())], "a score without --corpus")
    source = _one_source(given)
    return score_data_set(predictor, source, split, predictions, precision, encoding) | remarks


def _one_source(given: Any) -> Source:
    sources = [GivenTable(given, "data")] if is_table(given) else as_sources(given)
    if len(sources) != 1:
        raise InputError("A fine-tuning task is scored on one --data at a time.")
    return sources[0]


def _is_beir_folder(given: Any) -> bool:
    """A folder of text may have a corpus.jsonl too, so this goes by the judgements."""
    return not is_table(given) and any(map(splits_in, as_sources(given)))


def _are_named_paths(given: Any) -> bool:
    return isinstance(given, Mapping) and all(
        isinstance(x, str | os.PathLike) for x in given.values()
    )


def _remarks(models: Sequence[StoredModel]) -> dict[str, list[str]]:
    found = on_leader(
        "reading the run", lambda: [x for one in models for x in checkpoint_remarks(one)]
    )
    for remark in found:
        logger.warning(remark)
    return {"remarks": found} if found else {}
