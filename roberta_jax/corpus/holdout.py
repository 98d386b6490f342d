"""Choose the text that validation uses and training never sees."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.shard import Gap, Sentences
from roberta_jax.errors import InputError
from roberta_jax.text.shuffling import random_bits

# The choice depends on neither seed nor row length, so that runs on one corpus can be compared.
SHARE = 0.03
MAX_TOKENS = 2**18

# A run of sentences in one shard.
RUN = np.dtype([("shard", "<i8"), ("first", "<i8"), ("stop", "<i8")])


@dataclasses.dataclass(frozen=True)
class Holdout:
    runs: NDArray[np.void]
    whole_documents: bool


def choose_holdout(shard_tokens: Sequence[int], read: Callable[[int], Sentences]) -> Holdout:
    budget = max(1, min(MAX_TOKENS, int(SHARE * sum(shard_tokens))))
    runs, sizes, ranks = np.empty(0, RUN), np.empty(0, np.int64), np.empty(0, np.uint64)
    starts_document = True
    for shard in range(len(shard_tokens)):
        sentences = read(shard)
        edges = np.flatnonzero(np.r_[starts_document, sentences.gaps == Gap.DOCUMENT])
        starts_document = sentences.gaps[-1] == Gap.DOCUMENT
        documents = np.empty(max(len(edges) - 1, 0), RUN)
        documents["shard"], documents["first"], documents["stop"] = shard, edges[:-1], edges[1:]
        lengths = sentences.ends[edges[1:] - 1] - sentences.starts[edges[:-1]] + Gap.DOCUMENT
        runs, sizes = np.concatenate([runs, documents]), np.concatenate([sizes, lengths])
        ranks = np.concatenate([ranks, random_bits(shard, edges[:-1])])
        # Keep the best-ranked documents that begin within the budget.
        order = np.argsort(ranks)
        order = order[sizes[order] <= budget]
        order = order[np.cumsum(sizes[order]) - sizes[order] < budget]
        runs, sizes, ranks = runs[order], sizes[order], ranks[order]
    if sizes.sum() >= budget / 2 and sizes.sum() < sum(shard_tokens):
        return Holdout(np.sort(runs), whole_documents=True)
    largest = int(np.argmax(shard_tokens))
    return Holdout(_last_lines(largest, read(largest), budget), whole_documents=False)


def _last_lines(shard: int, sentences: Sentences, budget: int) -> NDArray[np.void]:
    """Begin at a line's start if one is near enough, and otherwise at a sentence's."""
    if len(sentences) < 2:
        raise InputError("The corpus is a single sentence: too little to hold any out.")
    following = sentences.ends[-1] - sentences.starts[1:]
    at_line = (sentences.gaps[:-1] > 0) & (following >= budget / 2) & (following <= 2 * budget)
    candidates = np.flatnonzero(at_line) if at_line.any() else np.arange(len(following))
    first = 1 + candidates[np.argmin(np.abs(following[candidates] - budget))]
    return np.array([(shard, first, len(sentences))], RUN)
