"""Divide sentences into rows. A row is `<s>`, one or two ranges of stored tokens, then `</s>`."""

import bisect
import dataclasses
import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.pairs import SEGMENT, document_segments
from roberta_jax.corpus.shard import Gap, Sentences
from roberta_jax.errors import InputError

PAIR_FORMATS = ("segment-pair", "sentence-pair")
FORMATS = ("full-sentences", "doc-sentences", *PAIR_FORMATS)
ROW = np.dtype([("shard", "<u4"), ("start", "<u4"), ("length", "<u4")])


@dataclasses.dataclass(frozen=True)
class RowFormat:
    name: str = "full-sentences"
    max_length: int = 512

    def __post_init__(self) -> None:
        if self.name not in FORMATS:
            raise InputError(f"data.format is {self.name!r}; choose {', '.join(FORMATS)}.")
        if self.room < self.records_per_row:
            raise InputError(
                f"data.max_length must be at least {3 * self.records_per_row}, to hold some text "
                "between <s> and </s>."
            )

    @property
    def has_pairs(self) -> bool:
        return self.name in PAIR_FORMATS

    @property
    def records_per_row(self) -> int:
        return 2 if self.has_pairs else 1

    @property
    def record_type(self) -> np.dtype:
        return SEGMENT if self.has_pairs else ROW

    @property
    def room(self) -> int:
        """For text: each part of a row has two special tokens around it."""
        return self.max_length - 2 * self.records_per_row

    def count_tokens(self, index: NDArray[np.void]) -> int:
        """With the special ones, and without padding."""
        texts = index["length"].astype(np.int64).reshape(-1, self.records_per_row).sum(axis=1)
        return int((np.minimum(texts, self.room) + self.max_length - self.room).sum())


def index_rows(shard: int, sentences: Sentences, row_format: RowFormat) -> NDArray[np.void]:
    room = row_format.room
    records: list[tuple[int, ...]] = []
    for starts, ends in unbroken_runs(sentences, row_format):
        if row_format.has_pairs:
            segments = document_segments(starts, ends, room, row_format.name == "sentence-pair")
            records += [(shard, *segment) for segment in segments]
        else:
            records += [(shard, at, end - at) for at, end in _fill_rows(starts, ends, room)]
    return np.array(records, row_format.record_type)


def unbroken_runs(
    sentences: Sentences, row_format: RowFormat
) -> Iterator[tuple[list[int], list[int]]]:
    """The starts and ends of sentences that may share a row. Held-out text leaves holes."""
    sentences = sentences[sentences.ends > sentences.starts]
    breaks = sentences.starts[1:] != sentences.ends[:-1] + sentences.gaps[:-1]
    if row_format.name != "full-sentences":
        breaks |= sentences.gaps[:-1] == Gap.DOCUMENT
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(sentences)]
    starts, ends = sentences.starts.tolist(), sentences.ends.tolist()
    return ((starts[a:b], ends[a:b]) for a, b in itertools.pairwise(edges) if a < b)


def _fill_rows(starts: list[int], ends: list[int], room: int) -> Iterator[tuple[int, int]]:
    """Take whole sentences while they fit. One that no row could hold is cut where the row ends."""
    index, start = 0, 0
    while index < len(ends):
        start = max(start, starts[index])
        limit = start + room
        index = bisect.bisect_right(ends, limit, index)
        cuts = index < len(ends) and ends[index] - starts[index] > room and starts[index] < limit
        end = limit if cuts else ends[index - 1]
        yield start, end
        start = end
