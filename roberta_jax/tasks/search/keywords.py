"""BM25, which finds candidates where there is no model of vectors."""

from collections.abc import Sequence

import numpy as np

from roberta_jax.tasks.search.nearest import Compare
from roberta_jax.text.copies import words

# Lucene's: how soon repeats of a word stop counting, and how much a long text is discounted.
SATURATION, LENGTH_WEIGHT = 1.2, 0.75


def by_keywords(queries: Sequence[str], documents: Sequence[str]) -> Compare:
    from sklearn.feature_extraction.text import CountVectorizer  # Slow to import.

    counter = CountVectorizer(analyzer=words, dtype=np.float32)
    weights, asked = counter.fit_transform(documents), counter.transform(queries)
    having = np.bincount(weights.indices)
    rarity = np.log1p((len(documents) - having + 0.5) / (having + 0.5))
    lengths = np.asarray(weights.sum(1)).ravel()
    damping = SATURATION * (1 - LENGTH_WEIGHT + LENGTH_WEIGHT * lengths / lengths.mean())
    weights.data *= rarity[weights.indices] / (
        weights.data + damping.repeat(np.diff(weights.indptr))
    )
    return lambda rows, columns: (asked[rows] @ weights[columns].T).toarray()
