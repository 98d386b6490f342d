"""Rows for scoring a model. Their masks depend on neither seed nor batch size."""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.prepared import PreparedCorpus, shard_path
from roberta_jax.corpus.reader import gather
from roberta_jax.corpus.rows import RowFormat, index_rows
from roberta_jax.corpus.shard import Shard
from roberta_jax.text.shuffling import random_bits


def scored_rows(
    shards: Iterable[Shard], row_format: RowFormat, masker: Masker, rows_per_batch: int
) -> Iterator[dict[str, NDArray]]:
    for number, shard in enumerate(shards):
        rows = index_rows(number, shard.sentences, row_format)
        for first in range(0, len(rows), rows_per_batch):
            chosen = rows[first : first + rows_per_batch]
            keys = random_bits(number, first + np.arange(len(chosen)))
            yield masker(gather(shard.tokens, chosen, row_format.room), keys)


def training_shards(corpus: PreparedCorpus) -> Iterator[Shard]:
    for number, sentences in enumerate(corpus.training_sentences()):
        yield Shard(
            Shard.read(shard_path(corpus.folder, number), corpus.token_type).tokens, sentences
        )
