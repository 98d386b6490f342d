"""Fetch rows by number, without loading a whole index or shard."""

import functools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.order import BLOCK_ROWS, LANES
from roberta_jax.corpus.prepared import PreparedCorpus, shard_path
from roberta_jax.corpus.rows import ROW
from roberta_jax.errors import InputError
from roberta_jax.storage import Path, in_bucket, read_json, read_range

CONCURRENT_BUCKET_READS = 64
# For all corpora together: each mapped file holds a descriptor.
MAPPED_FILES = 128

# Rows' text without <s> and </s>, padded with anything, and their lengths.
Texts = tuple[NDArray[np.integer], NDArray[np.int64]]


def gather(tokens: NDArray[np.unsignedinteger], rows: NDArray[np.void], room: int) -> Texts:
    offsets = rows["start"].astype(np.int64)[:, None] + np.arange(room)
    return tokens.take(offsets, mode="clip"), rows["length"].astype(np.int64)


class RowReader:
    """Maps local files. From a bucket it reads a block of rows at once, and keeps it while the
    stream's order still needs it."""

    def __init__(self, corpus: PreparedCorpus, index: Path, room: int) -> None:
        self.rows: int = read_json(index.with_suffix(".json"))["rows"]
        if index.stat().length != self.rows * ROW.itemsize:
            raise InputError(f"{index} is cut short. Delete its folder and it will be rebuilt.")
        self._corpus, self._index, self._room = corpus, index, room
        self._remote = in_bucket(index) or in_bucket(corpus.folder)
        self._block = functools.lru_cache(2 * LANES)(self._read_block)

    def read(self, numbers: NDArray[np.int64]) -> Texts:
        texts = np.empty((len(numbers), self._room), self._corpus.token_type)
        lengths = np.empty(len(numbers), np.int64)
        if self._remote:
            wanted = list(dict.fromkeys((numbers // BLOCK_ROWS).tolist()))
            with ThreadPoolExecutor(CONCURRENT_BUCKET_READS) as pool:
                blocks = dict(zip(wanted, pool.map(self._block, wanted), strict=True))
            for at, number in enumerate(numbers.tolist()):
                block, row = divmod(number, BLOCK_ROWS)
                texts[at], lengths[at] = (part[row] for part in blocks[block])
            return texts, lengths
        rows = _mapped(self._index, ROW, self)[numbers]
        for shard in np.unique(rows["shard"]).tolist():
            here = rows["shard"] == shard
            tokens = _mapped(self._tokens_path(shard), self._corpus.token_type, self)
            texts[here], lengths[here] = gather(tokens, rows[here], self._room)
        return texts, lengths

    def _tokens_path(self, shard: int) -> Path:
        return shard_path(self._corpus.folder, shard).with_suffix(".tokens")

    def _read_block(self, block: int) -> Texts:
        first, stop = block * BLOCK_ROWS, min((block + 1) * BLOCK_ROWS, self.rows)
        rows = _read_items(self._index, ROW, first, stop)
        parts = []
        for shard in np.unique(rows["shard"]).tolist():
            here = rows[rows["shard"] == shard]
            start, end = int(here["start"][0]), int(here["start"][-1] + here["length"][-1])
            tokens = _read_items(self._tokens_path(shard), self._corpus.token_type, start, end)
            here["start"] -= start
            parts.append(gather(tokens, here, self._room))
        texts, lengths = zip(*parts, strict=True)
        return np.concatenate(texts), np.concatenate(lengths)


@functools.lru_cache(MAPPED_FILES)
def _mapped(path: Path, dtype: np.dtype, reader: RowReader) -> NDArray:
    """Keyed by reader too, because a later run may find other content at the same path."""
    return np.asarray(np.memmap(str(path), dtype, "r"))


def _read_items(path: Path, dtype: np.dtype, first: int, stop: int) -> NDArray:
    return np.frombuffer(read_range(path, first * dtype.itemsize, stop * dtype.itemsize), dtype)
