"""Exact search, BM25, the scores of a ranking and the choice of negatives, against formulas."""

import math
import random

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp

from roberta_jax.model.heads.embedding import SIMILARITIES
from roberta_jax.reading.pairs import Pair
from roberta_jax.tasks.embed.loss import contrastive_loss
from roberta_jax.tasks.search import nearest
from roberta_jax.tasks.search.keywords import by_keywords
from roberta_jax.tasks.search.negatives import Corpus, Wanted, choose_negatives
from roberta_jax.tasks.search.scores import query_scores


def by_formula(kind, queries, documents):
    if kind == "dot":
        return queries @ documents.T
    distances = cdist(queries, documents, kind.replace("manhattan", "cityblock"))
    return 1 - distances if kind == "cosine" else -distances


def table_of(scores):
    return lambda rows, columns: scores[rows][:, columns]


@pytest.mark.patches_nothing_traced
@pytest.mark.parametrize("seed", range(20))
def test_blocks_find_what_a_full_sort_does_even_among_ties(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    queries, documents, count = (int(rng.integers(1, top)) for top in (9, 200, 30))
    monkeypatch.setattr(nearest, "QUERIES_AT_ONCE", 4)
    monkeypatch.setattr(nearest, "DOCUMENTS_AT_ONCE", 7)
    scores = rng.integers(-3, rng.choice([-2, 3, 500]), (queries, documents)).astype(np.float32)
    scores += np.arange(documents) * (seed % 3 == 0)  # Then each block beats the last.
    expected = [[(at, own[at]) for at in np.argsort(-own, stable=True)[:count]] for own in scores]
    assert nearest.best_hits(table_of(scores), queries, documents, count) == expected


@pytest.mark.parametrize("kind", SIMILARITIES)
def test_search_and_training_compare_vectors_by_the_models_similarity(kind):
    vectors = np.random.default_rng(0).normal(size=(5, 2, 8)).astype(np.float32)
    expected = by_formula(kind, vectors[:, 0], vectors[:, 1])
    np.testing.assert_allclose(nearest.similarities(kind, *vectors.swapaxes(0, 1)), expected, 1e-4)
    loss = jax.jit(lambda x: contrastive_loss(x, np.arange(1, 11).reshape(5, 2), 0.5, kind))
    total = np.sum(logsumexp(2 * expected, axis=1) - 2 * expected.diagonal())
    assert loss(vectors) == pytest.approx(total, rel=1e-4)


def test_bm25_follows_its_formula():
    scores = by_keywords(["Red, hat!"], ["red red box", "a hat", "box"])(slice(None), slice(None))
    rarity = math.log(1 + 2.5 / 1.5)
    expected = [rarity * 2 / (2 + 1.2 * (0.25 + 0.75 * 3 / 2)), rarity / (1 + 1.2), 0]
    np.testing.assert_allclose(scores[0], expected, rtol=1e-6)


@pytest.mark.slow
def test_a_rankings_scores_are_trec_evals():
    import pytrec_eval

    rng, ids = random.Random(0), [f"d{number}" for number in range(150)]
    names = {"ndcg_at_10": "ndcg_cut_10", "recall_at_100": "recall_100", "mrr": "recip_rank"}
    for _ in range(100):
        grades = {x: rng.randint(-1, 3) for x in rng.sample(ids, rng.choice([1, 3, 40]))}
        ranked = rng.sample(ids, rng.choice([5, 100]))
        judge = pytrec_eval.RelevanceEvaluator({"q": grades}, {*names.values()})
        expected = judge.evaluate({"q": {x: -float(rank) for rank, x in enumerate(ranked)}})["q"]
        found = query_scores(ranked, grades)
        assert found == pytest.approx({x: expected[y] for x, y in names.items()}, abs=1e-9)


def test_negatives_are_the_best_texts_that_are_neither_positives_nor_as_good():
    texts = ["right", "also right", "too good", "hard", "harder", "Query", "easy", "far"]
    compare = table_of(np.array([[1.0, 0.2, 0.97, 0.8, 0.9, 0.85, 0.1, 0.0]]))
    pairs = [Pair(("query", "right")), Pair(("query", "also right"))]
    corpus = Corpus([*texts, "RIGHT"], pairs)

    def chosen(wanted):
        return [
            [texts[x] for x in own] for own in choose_negatives(pairs, corpus, wanted, compare, 0)
        ]

    assert chosen(Wanted(2)) == [["harder", "easy"], ["hard", "far"]]
    assert chosen(Wanted(3, are_rivals=True)) == [["too good", "harder", "hard"], []]
    for own in chosen(Wanted(1, 9)):
        assert sorted(own) == ["easy", "far", "hard", "harder", "too good"]
