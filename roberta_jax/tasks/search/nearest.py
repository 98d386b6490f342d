"""Exact search, a block of scores at a time."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

QUERIES_AT_ONCE, DOCUMENTS_AT_ONCE = 1024, 4096

# Takes an index of queries and one of documents, and gives their scores as (query, document).
Compare = Callable[[Any, Any], NDArray]


class Hit(NamedTuple):
    position: int
    score: float


class _Found(NamedTuple):
    queries: NDArray
    positions: NDArray
    scores: NDArray


def similarities(kind: str, queries: NDArray, documents: NDArray) -> NDArray:
    """As in sentence-transformers, a distance is negated."""
    if kind == "cosine":
        return _unit(queries) @ _unit(documents).T
    if kind == "dot":
        return queries @ documents.T
    from sklearn.metrics import pairwise_distances  # Slow to import and seldom needed.

    return -pairwise_distances(queries, documents, metric=kind)


def _unit(vectors: NDArray) -> NDArray:
    lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
    return vectors / np.maximum(lengths, 1e-12)[:, None]


def by_vectors(kind: str, queries: NDArray, documents: NDArray) -> Compare:
    return lambda rows, columns: similarities(kind, queries[rows], documents[columns])


def best_hits(compare: Compare, queries: int, documents: int, count: int) -> list[list[Hit]]:
    """For each query, best first. Of equal scores, the earlier document's wins."""
    count, hits = min(count, documents), []
    for first in range(0, queries, QUERIES_AT_ONCE):
        found = _best(compare, slice(first, first + QUERIES_AT_ONCE), documents, count)
        positions, scores = (x.reshape(-1, count).tolist() for x in found[1:])
        hits += [[*map(Hit, *own)] for own in zip(positions, scores, strict=True)]
    return hits


def _best(compare: Compare, rows: slice, documents: int, count: int) -> _Found:
    """Soon few scores beat a query's `count` best so far, and only those few are sorted."""
    block, waiting = max(DOCUMENTS_AT_ONCE, count), list[_Found]()
    for first in range(0, documents, block):
        scores = compare(rows, slice(first, first + block))
        if not first:
            bars = np.nextafter(np.partition(scores, -count)[:, -count], -np.inf)
        queries, columns = np.divmod(np.flatnonzero(scores > bars[:, None]), scores.shape[1])
        waiting.append(_Found(queries, first + columns, scores[queries, columns]))
        if sum(len(x.scores) for x in waiting) > 2 * count * len(scores):
            waiting = [_merged(waiting, count)]
            bars = waiting[0].scores[count - 1 :: count]
    return _merged(waiting, count)


def _merged(parts: list[_Found], count: int) -> _Found:
    """Each query's best, in order. Every query has at least `count`, and the sort is stable."""
    found = _Found(*map(np.concatenate, zip(*parts, strict=True)))
    order = np.lexsort((-found.scores, found.queries))
    sizes = np.bincount(found.queries)
    kept = order[((np.cumsum(sizes) - sizes)[:, None] + np.arange(count)).ravel()]
    return _Found(*(array[kept] for array in found))
