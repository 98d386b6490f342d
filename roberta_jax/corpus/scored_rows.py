"""Rows for scoring a model. Their masks depend on neither seed nor batch size."""

import dataclasses
from collections.abc import Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.masking import TOKENS_MASKED_AT_ONCE, Fields, Masker
from roberta_jax.corpus.order import Numbers
from roberta_jax.corpus.prepared import PreparedCorpus, shard_path
from roberta_jax.corpus.reader import Fetched
from roberta_jax.corpus.rows import RowFormat, index_rows
from roberta_jax.corpus.shard import Shard
from roberta_jax.corpus.unmasked import unmasked_rows
from roberta_jax.text.shuffling import random_bits


@dataclasses.dataclass(frozen=True)
class _ShardRows:
    tokens: NDArray[np.unsignedinteger]
    index: NDArray[np.void]
    row_format: RowFormat

    @property
    def rows(self) -> int:
        return len(self.index) // self.row_format.records_per_row

    def fetch(self, records: Numbers) -> Fetched:
        found = self.index[records]
        places = found["start"].astype(np.int64)[:, None] + np.arange(self.row_format.room)
        return self.tokens.take(places, mode="clip"), found


def scored_rows(
    shards: Iterable[Shard], row_format: RowFormat, masker: Masker, rows_per_batch: int
) -> Iterator[Fields]:
    batches_at_once = max(1, TOKENS_MASKED_AT_ONCE // (rows_per_batch * row_format.max_length))
    rows_at_once = batches_at_once * rows_per_batch
    for at, shard in enumerate(shards):
        source = _ShardRows(shard.tokens, index_rows(at, shard.sentences, row_format), row_format)
        for first in range(0, source.rows, rows_at_once):
            numbers = np.arange(first, min(first + rows_at_once, source.rows))
            keys = random_bits(at, numbers)
            unmasked = unmasked_rows(source, numbers, keys, keys, masker.tokenizer)
            masked = masker.mask_rows(unmasked)
            for start in range(0, len(numbers), rows_per_batch):
                yield {name: rows[start : start + rows_per_batch] for name, rows in masked.items()}


def training_shards(corpus: PreparedCorpus) -> Iterator[Shard]:
    for number, sentences in enumerate(corpus.training_sentences()):
        yield Shard(
            Shard.read(shard_path(corpus.folder, number), corpus.token_type).tokens, sentences
        )
