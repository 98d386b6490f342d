"""Many texts as one array of vectors."""

import collections
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from roberta_jax.model.blueprint import Parameters
from roberta_jax.reading.pairs import Pair
from roberta_jax.tasks.prediction import PredictionRunner


def vectors_of(
    texts: Sequence[Pair],
    runner: PredictionRunner,
    parameters: Parameters,
    counts: collections.Counter[str],
) -> NDArray[np.float32]:
    """There is at least one text. The array is filled in place, as it may take most of memory."""
    rows = (prediction["embedding"] for prediction in runner(parameters, texts, counts))
    first = next(rows)
    vectors = np.empty((len(texts), len(first)), np.float32)
    vectors[0] = first
    for at, row in enumerate(rows, 1):
        vectors[at] = row
    return vectors
