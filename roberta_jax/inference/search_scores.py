"""How well a search finds the documents that were judged relevant."""

import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from roberta_jax.devices.cluster import is_leader, on_leader
from roberta_jax.errors import InputError
from roberta_jax.inference.answer_sheet import Answer, write_answers
from roberta_jax.inference.searching import Searcher
from roberta_jax.outputs import refuse_existing
from roberta_jax.reading.beir import Collection, is_beir, read_collection, read_corpus, splits_in
from roberta_jax.reading.judged_pairs import as_collection
from roberta_jax.reading.layouts import counted_remarks
from roberta_jax.reading.pairs import Pair, Pairs, graded
from roberta_jax.reading.summary import show
from roberta_jax.runs.examples import read
from roberta_jax.runs.overrides import refuse_keys
from roberta_jax.runs.shared_rows import known_rows, warn_of_seen
from roberta_jax.storage import PathLike, as_path
from roberta_jax.tasks.scoring import unseen
from roberta_jax.tasks.search.nearest import Hit
from roberta_jax.tasks.search.pair_task import PairTask
from roberta_jax.tasks.search.scores import DEPTH, NDCG, mean_gain, mean_scores, query_scores
from roberta_jax.text.readers.records import Row
from roberta_jax.text.readers.tables import Source
from roberta_jax.text.writers.tables import check_sheet_name

logger = logging.getLogger(__name__)

_KEYS_OF_PAIRS = (*(f"data.{key}" for key in Pairs.keys), "data.min_score")
# For each query, its documents' ids with their scores. Those past the reranked ones have none.
Rankings = list[list[tuple[str, float | None]]]


def score_search(
    searcher: Searcher,
    source: Source,
    corpus: Any,
    split: str | None,
    predictions: PathLike | None,
    encoding: str,
) -> dict[str, Any]:
    if predictions:
        check_sheet_name(path := as_path(predictions), "--predictions")
        on_leader("looking at --predictions", lambda: refuse_existing(path, "--predictions"))
    collection = read_search(searcher, source, corpus, split, encoding)
    for remark in (remarks := counted_remarks(collection.remarks)):
        logger.warning(remark)
    scores = score_collection(searcher, collection, predictions)
    return scores | ({"remarks": remarks} if remarks else {})


def score_collection(
    searcher: Searcher, collection: Collection, predictions: PathLike | None = None
) -> dict[str, Any]:
    grades = collection.grades
    stages = _rankings(searcher, collection)
    *before, by_query = (
        [
            query_scores([x for x, _ in own], grades[query])
            for query, own in zip(grades, stage, strict=True)
        ]
        for stage in stages
    )
    searched = sum(map(collection.has_text, collection.documents))
    scores = {"queries": len(grades), "documents": searched, **mean_scores(by_query)}
    if before:
        scores |= {"candidates": searcher.candidates, **_compared(before[0], by_query)}
    is_seen = _seen_in_training(searcher, collection)
    scores["seen_in_training"] = None if is_seen is None else sum(is_seen)
    if is_seen and any(is_seen) and not all(is_seen):
        scores |= {f"unseen_{x}": y for x, y in mean_scores(unseen(by_query, is_seen)).items()}
    if predictions and is_leader():
        write_answers(
            as_path(predictions), _sheet(collection, stages[-1]), has_byte_order_mark=False
        )
    return scores | {
        "unjudged_queries": len(collection.queries) - len(grades),
        "empty_documents": len(collection.documents) - searched,
        "truncated": searcher.counts["truncated"],
    }


def read_search(
    searcher: Searcher, source: Source, corpus: Any, split: str | None, encoding: str
) -> Collection:
    task, settings = searcher.predictors[0].task, searcher.predictors[0].settings
    reader = task.reader
    assert isinstance(task, PairTask) and isinstance(reader, Pairs)
    if is_beir(source):
        if corpus is not None:
            raise InputError(f"{source} has a corpus of its own, so leave --corpus out.")
        split = split or ("dev" if "dev" in splits_in(str(source)) else "test")
        refuse_keys(filter(settings.is_set, _KEYS_OF_PAIRS), "a BEIR folder")
        logger.info(f"Scoring the split {split}.")
        return read_collection(str(source), split, reader.corpus_columns, encoding)
    if split:
        raise InputError(f"--split needs a data set with splits, and {source} has none.")
    documents = [] if corpus is None else read_corpus(corpus, reader.corpus_columns, encoding)
    if documents:  # A column of numbers is then no cause for doubt: it may hold their ids.
        reader = dataclasses.replace(reader, layout=reader.layout or "pairs")
    show(reading := read(reader, source, "dev", encoding))
    return as_collection(graded(reading.examples, task.min_score), documents)


def _rankings(searcher: Searcher, collection: Collection) -> list[Rankings]:
    """The retriever's, and then the reranker's."""
    # Of equal scores, trec_eval puts the later id first.
    ids = sorted(filter(collection.has_text, collection.documents), reverse=True)
    texts, grades = [collection.documents[x].text for x in ids], collection.grades
    queries = [collection.queries[query].text for query in grades]
    found = searcher.retrieve(queries, texts, max(DEPTH, searcher.candidates) + 1)

    def is_itself(query: str, hit: Hit) -> bool:
        """In some collections the queries are documents too. In others the ids merely overlap."""
        return ids[hit.position] == query and grades[query].get(query, 0) <= 0

    hits = [
        [x for x in own if not is_itself(query, x)]
        for query, own in zip(grades, found, strict=True)
    ]
    retrieved: Rankings = [[(ids[at], score) for at, score in own] for own in hits]
    if not searcher.reranker:
        return [retrieved]
    reranked: Rankings = [
        [*((ids[at], score) for at, score in own), *((x, None) for x, _ in first[len(own) :])]
        for own, first in zip(searcher.rerank(queries, texts, hits), retrieved, strict=True)
    ]
    return [retrieved, reranked]


def _compared(
    before: Sequence[dict[str, float]], after: Sequence[dict[str, float]]
) -> dict[str, Any]:
    gain, interval = mean_gain([x[NDCG] for x in before], [x[NDCG] for x in after])
    if gain < 0:
        logger.warning(
            f"Reranking lowers {NDCG} by {-gain:.4f}. Search without it, or tune it with "
            "`finetune --config rerank`."
        )
    return {
        "before_reranking": mean_scores(before),
        "reranking_gain": gain,
        "reranking_gain_interval": interval,
    }


def _seen_in_training(searcher: Searcher, collection: Collection) -> list[bool] | None:
    """For each query, whether a model has trained on it with one of its judged documents."""
    models = [model for x in searcher.predictors for model in (x.model, *x.others)]
    if (known := known_rows(models)) is None:
        return None
    judged = [x for x in collection.judgements if collection.has_text(x.document)]
    pairs = [
        Pair((collection.queries[x.query].text, collection.documents[x.document].text))
        for x in judged
    ]
    is_trained = np.isin(Pairs().fingerprints(pairs), known)
    seen = {x.query for x, trained in zip(judged, is_trained, strict=True) if trained}
    is_seen = [query in seen for query in collection.grades]
    warn_of_seen(is_seen, "queries")
    return is_seen


def _sheet(collection: Collection, rankings: Rankings) -> Iterator[tuple[Row, Answer]]:
    for (query, grades), ranking in zip(collection.grades.items(), rankings, strict=True):
        row = Row(["query_id", "query"], [query, collection.queries[query].text])
        for rank, (document, score) in enumerate(ranking[:DEPTH], 1):
            cells = {"rank": rank, "score": score, "grade": grades.get(document)}
            text = collection.documents[document].text
            yield row, Answer(cells | {"document_id": document, "document_text": text})
