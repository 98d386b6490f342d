"""Fetch rows by number, without loading a whole index or shard.

A block of neighbouring rows is read at once, and kept while the stream's order still needs it.
No file stays open or mapped, so a row costs the same however many shards there are.
"""

import collections
import functools
import itertools
import operator
import time
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.order import BLOCK_ROWS, LANES
from roberta_jax.corpus.prefetcher import map_concurrently
from roberta_jax.corpus.prepared import PreparedCorpus, shard_path
from roberta_jax.corpus.row_index import IndexSummary
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.errors import InputError
from roberta_jax.storage import Path, in_bucket, read_range

CONCURRENT_READS = 64
# So many reads in a row that each take this long show a slow disk.
SLOW_READS, SLOW_READ_SECONDS = 8, 0.001
# A lane needs one block at a time. The second is room for those that lanes have just left.
BLOCKS_PER_LANE = 2

# Ranges of tokens, padded with anything, and the index records that describe them.
Fetched = tuple[NDArray[np.integer], NDArray[np.void]]


class Block(NamedTuple):
    """The stored bytes of each record in a block, and of the tokens that it describes."""

    records: tuple[bytes, ...]
    texts: tuple[bytes, ...]


class RowReader:
    def __init__(self, corpus: PreparedCorpus, index: Path, row_format: RowFormat) -> None:
        self.summary = IndexSummary.read(index)
        self.rows, self.row_format = self.summary.rows, row_format
        # How many of the stream's lanes read this corpus, which sets how many blocks are kept.
        self.lanes = LANES
        self._records = self.rows * row_format.records_per_row
        if index.stat().length != self._records * row_format.record_type.itemsize:
            raise InputError(f"{index} is cut short. Delete its folder and it will be rebuilt.")
        self._index, self._token_type = str(index), corpus.token_type
        self._tokens_path = functools.cache(
            lambda shard: f"{shard_path(corpus.folder, shard)}.tokens"
        )
        self._is_remote = in_bucket(index) or in_bucket(corpus.folder)
        self._kept: collections.OrderedDict[int, Block] = collections.OrderedDict()

    def fetch(self, records: NDArray[np.int64]) -> Fetched:
        numbers, offsets = (part.tolist() for part in np.divmod(records, BLOCK_ROWS))
        blocks, places = self._blocks(numbers), list(zip(numbers, offsets, strict=True))
        found = b"".join([blocks[number].records[offset] for number, offset in places])
        texts = [blocks[number].texts[offset] for number, offset in places]
        # NumPy pads byte strings to one width far faster than it fills an array row by row.
        padded = np.array(texts, f"S{self.row_format.room * self._token_type.itemsize}")
        return (
            padded[:, None].view(self._token_type),
            np.frombuffer(found, self.row_format.record_type),
        )

    def _blocks(self, numbers: list[int]) -> dict[int, Block]:
        """Read those that are not kept, and forget the ones that were used longest ago."""
        wanted = dict.fromkeys(numbers)
        blocks = {number: block for number in wanted if (block := self._kept.pop(number, None))}
        missing = [number for number in wanted if number not in blocks]
        blocks.update(zip(missing, self._read_blocks(missing), strict=True))
        self._kept.update(blocks)
        while len(self._kept) > BLOCKS_PER_LANE * self.lanes * self.row_format.records_per_row:
            self._kept.popitem(last=False)
        return blocks

    def _read_blocks(self, numbers: list[int]) -> list[Block]:
        """Threads overlap the waits for a bucket or a network disk, but slow cached reads down."""
        blocks: list[Block] = []
        slow_in_a_row = 0
        while len(blocks) < len(numbers) and not self._is_remote and slow_in_a_row < SLOW_READS:
            started = time.perf_counter()
            blocks.append(self._read_block(numbers[len(blocks)]))
            is_slow = time.perf_counter() - started > SLOW_READ_SECONDS
            slow_in_a_row = slow_in_a_row + 1 if is_slow else 0
        return blocks + map_concurrently(self._read_block, numbers[len(blocks) :], CONCURRENT_READS)

    def _read_block(self, number: int) -> Block:
        record_type = self.row_format.record_type
        size = record_type.itemsize
        first, stop = number * BLOCK_ROWS, min((number + 1) * BLOCK_ROWS, self._records)
        stored = read_range(self._index, first * size, stop * size)
        records = np.frombuffer(stored, record_type).tolist()
        texts: list[bytes] = []
        for shard, in_shard in itertools.groupby(records, operator.itemgetter(0)):
            texts += self._read_texts(shard, [(start, start + n) for _, start, n, *_ in in_shard])
        return Block(tuple(stored[at : at + size] for at in range(0, len(stored), size)), (*texts,))

    def _read_texts(self, shard: int, ranges: list[tuple[int, int]]) -> list[bytes]:
        """One read covers all the ranges of tokens."""
        starts, ends = zip(*ranges, strict=True)
        size, first = self._token_type.itemsize, min(starts)
        stored = read_range(self._tokens_path(shard), first * size, max(ends) * size)
        return [stored[(start - first) * size : (end - first) * size] for start, end in ranges]
