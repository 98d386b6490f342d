"""Fetch rows by number, without loading a whole index or shard."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.order import BLOCK_ROWS, LANES
from roberta_jax.corpus.prepared import PreparedCorpus, shard_path
from roberta_jax.corpus.row_index import IndexSummary
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.errors import InputError
from roberta_jax.storage import Path, in_bucket, read_range

CONCURRENT_BUCKET_READS = 64
# For all corpora together: each mapped file holds a descriptor.
MAPPED_FILES = 128

# Ranges of tokens, padded with anything, and the index records that describe them.
Fetched = tuple[NDArray[np.integer], NDArray[np.void]]


def gather(tokens: NDArray[np.unsignedinteger], records: NDArray[np.void], room: int) -> NDArray:
    return tokens.take(records["start"].astype(np.int64)[:, None] + np.arange(room), mode="clip")


class RowReader:
    """Maps local files. From a bucket it reads a block of rows at once, and keeps it while the
    stream's order still needs it."""

    def __init__(self, corpus: PreparedCorpus, index: Path, row_format: RowFormat) -> None:
        self.summary = IndexSummary.read(index)
        self.rows, self.row_format = self.summary.rows, row_format
        self._records = self.rows * row_format.records_per_row
        if index.stat().length != self._records * row_format.record_type.itemsize:
            raise InputError(f"{index} is cut short. Delete its folder and it will be rebuilt.")
        self._corpus, self._index, self._room = corpus, index, row_format.room
        self._remote = in_bucket(index) or in_bucket(corpus.folder)
        self._block = functools.lru_cache(2 * LANES * row_format.records_per_row)(self._read_block)

    def fetch(self, records: NDArray[np.int64]) -> Fetched:
        texts = np.empty((len(records), self._room), self._corpus.token_type)
        if self._remote:
            found = np.empty(len(records), self.row_format.record_type)
            wanted = list(dict.fromkeys((records // BLOCK_ROWS).tolist()))
            with ThreadPoolExecutor(CONCURRENT_BUCKET_READS) as pool:
                blocks = dict(zip(wanted, pool.map(self._block, wanted), strict=True))
            for at, number in enumerate(records.tolist()):
                block, row = divmod(number, BLOCK_ROWS)
                texts[at], found[at] = (part[row] for part in blocks[block])
            return texts, found
        found = _mapped(self._index, self.row_format.record_type, self)[records]
        for shard in np.unique(found["shard"]).tolist():
            here = found["shard"] == shard
            tokens = _mapped(self._tokens_path(shard), self._corpus.token_type, self)
            texts[here] = gather(tokens, found[here], self._room)
        return texts, found

    def _tokens_path(self, shard: int) -> Path:
        return shard_path(self._corpus.folder, shard).with_suffix(".tokens")

    def _read_block(self, block: int) -> Fetched:
        first, stop = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, self._records)
        records = _read_items(self._index, self.row_format.record_type, first, stop)
        parts = []
        for shard in np.unique(records["shard"]).tolist():
            here = records[records["shard"] == shard]
            start, end = int(here["start"].min()), int((here["start"] + here["length"]).max())
            tokens = _read_items(self._tokens_path(shard), self._corpus.token_type, start, end)
            here["start"] -= start
            parts.append(gather(tokens, here, self._room))
        return np.concatenate(parts), records


@functools.lru_cache(MAPPED_FILES)
def _mapped(path: Path, dtype: np.dtype, reader: RowReader) -> NDArray:
    """Keyed by reader too, because a later run may find other content at the same path."""
    return np.asarray(np.memmap(str(path), dtype, "r"))


def _read_items(path: Path, dtype: np.dtype, first: int, stop: int) -> NDArray:
    return np.frombuffer(read_range(path, first * dtype.itemsize, stop * dtype.itemsize), dtype)
