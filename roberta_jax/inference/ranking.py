"""Order texts for queries with one model."""

from collections.abc import Sequence

from roberta_jax.inference.answering import Counts
from roberta_jax.inference.predictor import Predictor
from roberta_jax.model.heads.prompts import DOCUMENT, QUERY
from roberta_jax.reading.pairs import Pair
from roberta_jax.tasks.search.nearest import Hit, best_hits, by_vectors
from roberta_jax.tasks.search.vectors import vectors_of


def retrieved(
    embedder: Predictor, queries: Sequence[str], texts: Sequence[str], count: int, counts: Counts
) -> list[list[Hit]]:
    head = embedder.task.head.text_vectors
    assert head is not None
    asked, documents = (
        vectors_of(
            [Pair((x,), side=side) for x in own], embedder.runner, embedder.parameters, counts
        )
        for own, side in ((queries, QUERY), (texts, DOCUMENT))
    )
    # An ensemble's vectors are joined at length 1.
    similarity = "cosine" if embedder.others else head.similarity
    return best_hits(by_vectors(similarity, asked, documents), len(queries), len(texts), count)


def reranked(
    reranker: Predictor,
    queries: Sequence[str],
    texts: Sequence[str],
    candidates: Sequence[Sequence[int]],
    counts: Counts,
) -> list[list[Hit]]:
    """`candidates` has each query's places in `texts`. Of equal scores, the earlier text's wins."""
    asked = zip(queries, candidates, strict=True)
    pairs = [Pair((query, texts[at])) for query, own in asked for at in own]
    scores = iter([x["value"] for x in reranker.runner(reranker.parameters, pairs, counts)])
    hits = ([Hit(at, next(scores)) for at in own] for own in candidates)
    return [sorted(own, key=lambda hit: (-hit.score, hit.position)) for own in hits]
