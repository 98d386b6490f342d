"""Rows for scoring a model. Their masks depend on neither seed nor batch size."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.order import Numbers
from roberta_jax.corpus.prepared import PreparedCorpus, shard_path
from roberta_jax.corpus.reader import gather
from roberta_jax.corpus.rows import RowFormat, index_rows
from roberta_jax.corpus.shard import Shard
from roberta_jax.corpus.unmasked import Fields, masked_rows, unmasked_rows
from roberta_jax.text.shuffling import random_bits


@dataclasses.dataclass(frozen=True)
class _ShardRows:
    tokens: NDArray[np.unsignedinteger]
    index: NDArray[np.void]
    row_format: RowFormat

    @property
    def rows(self) -> int:
        return len(self.index) // self.row_format.records_per_row

    def fetch(self, records: Numbers) -> tuple[NDArray[np.integer], NDArray[np.void]]:
        return gather(self.tokens, self.index[records], self.row_format.room), self.index[records]


def scored_rows(
    shards: Iterable[Shard], row_format: RowFormat, masker: Masker, rows_per_batch: int
) -> Iterator[Fields]:
    for at, shard in enumerate(shards):
        source = _ShardRows(shard.tokens, index_rows(at, shard.sentences, row_format), row_format)
        for first in range(0, source.rows, rows_per_batch):
            numbers = np.arange(first, min(first + rows_per_batch, source.rows))
            keys = random_bits(at, numbers)
            rows = unmasked_rows(source, numbers, keys, keys, masker.tokenizer.eos)
            yield masked_rows(rows, masker)


def training_shards(corpus: PreparedCorpus) -> Iterator[Shard]:
    for number, sentences in enumerate(corpus.training_sentences()):
        yield Shard(
            Shard.read(shard_path(corpus.folder, number), corpus.token_type).tokens, sentences
        )
