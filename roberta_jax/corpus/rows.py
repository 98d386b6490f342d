"""Divide sentences into rows. A row is `<s>`, a range of stored tokens, then `</s>`."""

import bisect
import dataclasses
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.shard import Gap, Sentences
from roberta_jax.errors import InputError

FORMATS = ("full-sentences", "doc-sentences")
ROW = np.dtype([("shard", "<u4"), ("start", "<u4"), ("length", "<u4")])


@dataclasses.dataclass(frozen=True)
class RowFormat:
    name: str = "full-sentences"
    max_length: int = 512

    def __post_init__(self) -> None:
        if self.name not in FORMATS:
            raise InputError(f"data.format is {self.name!r}; choose {', '.join(FORMATS)}.")
        if self.max_length < 3:
            raise InputError("data.max_length must be at least 3: <s>, one token and </s>.")

    @property
    def room(self) -> int:
        return self.max_length - 2


def index_rows(shard: int, sentences: Sentences, row_format: RowFormat) -> NDArray[np.void]:
    """`sentences` may have holes where text was held out; no row spans one."""
    sentences = sentences[sentences.ends > sentences.starts]
    breaks = sentences.starts[1:] != sentences.ends[:-1] + sentences.gaps[:-1]
    if row_format.name == "doc-sentences":
        breaks |= sentences.gaps[:-1] == Gap.DOCUMENT
    edges = [0, *(np.flatnonzero(breaks) + 1).tolist(), len(sentences)]
    starts, ends = sentences.starts.tolist(), sentences.ends.tolist()
    rows = [
        (shard, start, end - start)
        for first, stop in zip(edges, edges[1:], strict=False)
        for start, end in _fill_rows(starts[first:stop], ends[first:stop], row_format.room)
    ]
    return np.array(rows, ROW)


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
