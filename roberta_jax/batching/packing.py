"""Put several encoded sequences in one row, kept apart by `example_ids`."""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import ArrayLike

from roberta_jax.batching.encoded import Encoded, Fields
from roberta_jax.batching.rows import Waiting
from roberta_jax.batching.shapes import Capacity
from roberta_jax.devices.sharding import Batch

# A sequence takes at least this much of a row, which bounds the number of slots in it.
MIN_FOOTPRINT = 8
# Prediction meets data of unknown lengths, so it has fewer lengths to compile than training.
# Rows shorter than these pack badly: two sentence pairs seldom fit in one.
PREDICTION_LENGTHS = (128, 256, 384, 512)
# On a CPU, attention costs enough for many short texts to repay compiling this too.
SHORT_ROW, SHORT_TEXT, MANY_SHORT_TEXTS = 64, 32, 512
# For a call to a CPU whose few tokens all fit in one row. Its time follows the row's length.
LONE_LENGTHS = (16, 24, 32, 48, 64, 96)
UNPACKED_LENGTHS = (SHORT_ROW, *PREDICTION_LENGTHS)
# Every ladder goes on with these.
LONG_LENGTHS = (768, 1024, 1536, 2048, 3072, 4096, 6144, 8192)
_BATCH_TYPES = {"b": np.bool_, "i": np.int32, "u": np.uint32, "f": np.float32}


def footprint(sequence: Encoded) -> int:
    return max(len(sequence.ids), MIN_FOOTPRINT)


def row_lengths(ladder: Sequence[int], max_length: int) -> list[int]:
    """The ladder's lengths up to the longest sequence that can occur."""
    top = math.ceil(max_length / MIN_FOOTPRINT) * MIN_FOOTPRINT
    return [*(length for length in (*ladder, *LONG_LENGTHS) if length < top), top]


def fill_batch(
    rows: Sequence[Sequence[Encoded]], count: int, length: int, fields: Fields, slots: int = 0
) -> Batch:
    """`count` rows, by default with all the slots that fit. Whatever no sequence fills is zero."""
    slots = slots or length // MIN_FOOTPRINT
    by_token = {"input_ids": 0, "example_ids": 0, **fields.by_token}
    by_slot = {"starts": 0, "is_real": False, **fields.by_slot}
    batch = _zeros(by_token, count, length) | _zeros(by_slot, count, slots)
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
    sizes, lengths = [*map(footprint, sequences)], _prediction_lengths(capacity, pack)
    waiting = Waiting(sizes)
    has_short_rows = capacity.is_cpu and sum(x <= SHORT_TEXT for x in sizes) >= MANY_SHORT_TEXTS
    if pack or len(sizes) == 1:
        lengths = [*(x for x in _lone_lengths(capacity, pack) if x >= sum(sizes)), *lengths]
    while waiting.longest:
        length = lengths[bisect.bisect_left(lengths, waiting.longest)]
        if has_short_rows and waiting.longest <= SHORT_TEXT:
            length = min(length, SHORT_ROW)
        full = _full_batch(capacity, length, max_rows)
        rows: list[list[int]] = []
        while waiting.longest and len(rows) < full:
            rows.append(waiting.take_row(length, pack))
        # A few rows should not pay for a full batch. One alone takes a CPU under twice its share.
        few = max(capacity.shards, full // 2 if capacity.is_cpu else 0)
        count = capacity.shards if len(rows) <= few else full
        for first in range(0, len(rows), count):
            own = rows[first : first + count]
            filled = [[sequences[index] for index in row] for row in own]
            yield own, fill_batch(filled, count, length, fields)


def prediction_shapes(capacity: Capacity, max_rows: int, pack: bool) -> list[tuple[int, int]]:
    """The rows and length of every batch that `prediction_batches` can give."""
    lengths = _prediction_lengths(capacity, pack)
    lengths += [min(SHORT_ROW, lengths[0])] if capacity.is_cpu else []
    small = {(capacity.shards, x) for x in (*_lone_lengths(capacity, pack), *lengths)}
    return sorted(small | {(_full_batch(capacity, x, max_rows), x) for x in lengths})


def _prediction_lengths(capacity: Capacity, pack: bool) -> list[int]:
    return row_lengths(PREDICTION_LENGTHS if pack else UNPACKED_LENGTHS, capacity.max_length)


def _lone_lengths(capacity: Capacity, pack: bool) -> list[int]:
    shortest_usual = _prediction_lengths(capacity, pack)[0]
    return [x for x in LONE_LENGTHS if x < shortest_usual and capacity.is_cpu]


def _full_batch(capacity: Capacity, length: int, max_rows: int) -> int:
    per_shard = min(capacity.rows_per_shard(length), math.ceil(max_rows / capacity.shards))
    return per_shard * capacity.shards
