"""The scores of ranked lists, as trec_eval defines them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
from scipy.special import stdtrit

from roberta_jax.tasks.intervals import UPPER_QUANTILE, Interval, of_mean

NDCG, NDCG_DEPTH = "ndcg_at_10", 10
DEPTH = 100  # Of the lists that are scored.

# A judged document is relevant if its grade is above 0.
Grades = Mapping[Any, float]


def query_scores(ranked: Sequence[Hashable], grades: Grades) -> dict[str, float]:
    """`ranked` has the documents that were found, best first."""
    gains = [max(grades.get(document, 0), 0) for document in ranked[:DEPTH]]
    ideal = sorted((grade for grade in grades.values() if grade > 0), reverse=True)
    ranks = [rank for rank, gain in enumerate(gains, 1) if gain]
    return {
        NDCG: _discounted(gains) / _discounted(ideal) if ideal else 0.0,
        f"recall_at_{DEPTH}": len(ranks) / len(ideal) if ideal else 0.0,
        "mrr": 1 / ranks[0] if ranks else 0.0,
    }


def _discounted(gains: Sequence[float]) -> float:
    return sum(gain / math.log2(rank + 1) for rank, gain in enumerate(gains[:NDCG_DEPTH], 1))


def mean_scores(by_query: Sequence[Mapping[str, float]]) -> dict[str, Any]:
    scores: dict[str, Any] = {}
    for name in by_query[0]:
        values = [own[name] for own in by_query]
        scores |= {name: float(np.mean(values)), f"{name}_interval": of_mean(values)}
    return scores


def mean_gain(before: Sequence[float], after: Sequence[float]) -> tuple[float, Interval]:
    """Both scores are of the same queries, so their difference is surer than either."""
    gains = np.subtract(after, before)
    mean, count = float(gains.mean()), len(gains)
    if count < 2:
        return mean, [-1.0, 1.0]
    reach = float(stdtrit(count - 1, UPPER_QUANTILE) * gains.std(ddof=1) / math.sqrt(count))
    return mean, [max(-1.0, mean - reach), min(1.0, mean + reach)]
