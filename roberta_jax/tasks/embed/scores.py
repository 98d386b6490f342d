"""How well vectors order scored pairs, or find each anchor's positive."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roberta_jax.reading.pairs import Pair, same_text
from roberta_jax.tasks.classify.scores import score_numbers
from roberta_jax.tasks.intervals import of_mean
from roberta_jax.tasks.search import nearest

RECALL_AT = (1, 10)
SIMILARITIES_AT_ONCE = 2**24
# Rounding must not decide between equal vectors, or a collapsed model would find something.
_TIE = 1e-6


def score_similarities(pairs: Sequence[Pair], similarities: Sequence[float]) -> dict[str, Any]:
    scores = score_numbers([pair.score or 0.0 for pair in pairs], similarities)
    return {name: scores[name] for name in ("spearman", "pearson")}


def score_retrieval(
    pairs: Sequence[Pair], vectors: Sequence[NDArray], similarity: str = "cosine"
) -> dict[str, Any]:
    """`vectors` has, for each pair, a row for each of its texts. The intervals come with the
    scores, because the ranks take long to find."""
    by_text: dict[str, NDArray] = {}
    matches: dict[str, set[str]] = collections.defaultdict(set)
    for pair, own in zip(pairs, vectors, strict=True):
        anchor, *others = map(same_text, pair.texts)
        for text, vector in zip(others, own[1:], strict=True):
            by_text.setdefault(text, vector)
        matches[anchor].update((anchor, others[0]))
        matches[others[0]].add(anchor)
    places, candidates = (
        {text: at for at, text in enumerate(by_text)},
        np.stack([*by_text.values()]),
    )
    # An anchor may have thousands of positives, so each is compared with the candidates only once.
    pairs_of: dict[str, list[int]] = collections.defaultdict(list)
    for number, pair in enumerate(pairs):
        pairs_of[pair.texts[0]].append(number)
    matching = {x: [places[text] for text in own if text in places] for x, own in matches.items()}
    positives = np.array([places[same_text(pair.texts[1])] for pair in pairs])
    ranks, groups = np.zeros(len(pairs), int), list(pairs_of.items())
    block = math.ceil(SIMILARITIES_AT_ONCE / len(candidates))
    for first in range(0, len(groups), block):
        chosen = groups[first : first + block]
        anchors = np.stack([vectors[numbers[0]][0] for _, numbers in chosen])
        compared = nearest.similarities(similarity, anchors, candidates)
        for (anchor, numbers), similarities in zip(chosen, compared, strict=True):
            ranks[numbers] = _ranks(similarities, positives[numbers], matching[same_text(anchor)])
    by_pair = {"mrr": 1 / ranks} | {f"recall_at_{k}": ranks <= k for k in RECALL_AT}
    scores: dict[str, Any] = {}
    for name, values in by_pair.items():
        interval = of_mean(values, [pair.texts[0] for pair in pairs])
        scores |= {name: float(np.mean(values)), f"{name}_interval": interval}
    queries = {"queries": len(groups)} if pairs[0].is_judged else {}
    return scores | queries | {"candidates": len(candidates)}


def _ranks(similarities: NDArray, positives: NDArray, matching: list[int]) -> NDArray:
    """Each positive's place among the candidates that do not match its anchor. It loses ties."""
    bars = similarities[positives] - _TIE * np.maximum(1, np.abs(similarities[positives]))
    is_rival = similarities >= bars.min()
    is_rival[matching] = False
    rivals = np.sort(similarities[is_rival])
    return 1 + len(rivals) - np.searchsorted(rivals, bars)
