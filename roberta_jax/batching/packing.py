"""Put several encoded sequences in one row, kept apart by `example_ids`."""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from roberta_jax.batching.encoded import Encoded, Fields
from roberta_jax.batching.shapes import Capacity
from roberta_jax.devices.sharding import Batch

# A sequence takes at least this much of a row, which bounds the number of slots in it.
MIN_FOOTPRINT = 8
# Prediction meets data of unknown lengths, so it has fewer lengths to compile than training.
# Rows shorter than these pack badly: two sentence pairs seldom fit in one.
PREDICTION_LENGTHS = (128, 256, 384, 512)
UNPACKED_LENGTHS = (64, *PREDICTION_LENGTHS)
# Every ladder goes on with these.
LONG_LENGTHS = (768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
_BATCH_TYPES = {"b": np.bool_, "i": np.int32, "u": np.uint32, "f": np.float32}


def footprint(sequence: Encoded) -> int:
    return max(len(sequence.ids), MIN_FOOTPRINT)


def row_lengths(ladder: Sequence[int], max_length: int) -> list[int]:
    """The ladder's lengths up to the longest sequence that can occur."""
    top = math.ceil(max_length / MIN_FOOTPRINT) * MIN_FOOTPRINT
    return [*(length for length in (*ladder, *LONG_LENGTHS) if length < top), top]


def pack_rows(sizes: Sequence[int], length: int) -> list[list[int]]:
    """Best fit, longest first. Returns each row's indices into `sizes`."""
    rows: list[list[int]] = []
    free: list[tuple[int, int]] = []  # (space, row), sorted.
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        at = bisect.bisect_left(free, (sizes[index], 0))
        space, row = free.pop(at) if at < len(free) else (length, len(rows))
        if row == len(rows):
            rows.append([])
        rows[row].append(index)
        bisect.insort(free, (space - sizes[index], row))
    return rows


def fill_batch(rows: Sequence[Sequence[Encoded]], count: int, length: int, fields: Fields) -> Batch:
    """`count` rows. Whatever no sequence fills is zero."""
    by_token = {"input_ids": 0, "example_ids": 0, **fields.by_token}
    by_slot = {"starts": 0, "is_real": False, **fields.by_slot}
    batch = _zeros(by_token, count, length) | _zeros(by_slot, count, length // MIN_FOOTPRINT)
    for row, sequences in enumerate(rows):
        for slot, tokens in enumerate(places(sequences)):
            sequence = sequences[slot]
            batch["input_ids"][row, tokens] = sequence.ids
            batch["example_ids"][row, tokens] = slot + 1
            batch["starts"][row, slot], batch["is_real"][row, slot] = tokens.start, True
            for name, value in sequence.by_slot.items():
                batch[name][row, slot] = value
            for name, values in sequence.by_token.items():
                batch[name][row, tokens] = values
    return batch


def places(row: Sequence[Encoded]) -> list[slice]:
    """Where in a row each of its sequences lies."""
    edges = itertools.accumulate((len(sequence.ids) for sequence in row), initial=0)
    return [slice(*pair) for pair in itertools.pairwise(edges)]


def _zeros(zeros: Mapping[str, ArrayLike], rows: int, columns: int) -> Batch:
    arrays = {name: np.asarray(zero) for name, zero in zeros.items()}
    return {
        name: np.zeros((rows, columns, *zero.shape), _BATCH_TYPES[zero.dtype.kind])
        for name, zero in arrays.items()
    }


def prediction_batches(
    sequences: Sequence[Encoded], fields: Fields, capacity: Capacity, max_rows: int, pack: bool
) -> Iterator[tuple[list[list[int]], Batch]]:
    """Yield batches, longest sequences first, with each row's indices into `sequences`."""
    lengths = row_lengths(PREDICTION_LENGTHS if pack else UNPACKED_LENGTHS, capacity.max_length)
    waiting = sorted((footprint(sequence), index) for index, sequence in enumerate(sequences))
    while waiting:
        length = lengths[bisect.bisect_left(lengths, waiting[-1][0])]
        per_shard = min(capacity.rows_per_shard(length), math.ceil(max_rows / capacity.shards))
        rows: list[list[int]] = []
        while waiting and len(rows) < per_shard * capacity.shards:
            rows.append(_take_row(waiting, length) if pack else [waiting.pop()[1]])
        # A handful of inputs should not pay for a full batch.
        count = capacity.shards * (1 if len(rows) <= capacity.shards else per_shard)
        filled = [[sequences[index] for index in row] for row in rows]
        yield rows, fill_batch(filled, count, length, fields)


def _take_row(waiting: list[tuple[int, int]], space: int) -> list[int]:
    row = []
    while at := bisect.bisect_left(waiting, (space + 1, 0)):
        size, index = waiting.pop(at - 1)
        row.append(index)
        space -= size
    return row
