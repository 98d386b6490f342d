"""Put several encoded sequences in one row, kept apart by `example_ids`."""

import bisect
import dataclasses
import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from roberta_jax.training.batch_shape import Capacity
from roberta_jax.training.sharding import Batch

# A sequence takes at least this much of a row, which bounds the number of slots in it.
MIN_FOOTPRINT = 8
# Prediction meets data of unknown lengths, so it has fewer lengths to compile than training.
# Rows shorter than these pack badly: two sentence pairs seldom fit in one.
PREDICTION_LENGTHS = (128, 256, 384, 512)
UNPACKED_LENGTHS = (64, *PREDICTION_LENGTHS)


@dataclasses.dataclass(frozen=True)
class Encoded:
    """One input to the model. An example has one, or one for each window or option."""

    ids: list[int]
    # Each becomes a (row, slot) array in the batch.
    fields: Mapping[str, float] = dataclasses.field(default_factory=dict)
    # How many of the text's tokens were left out.
    cut: int = 0


def footprint(sequence: Encoded) -> int:
    return max(len(sequence.ids), MIN_FOOTPRINT)


def row_lengths(ladder: Sequence[int], max_length: int) -> list[int]:
    """The ladder's lengths up to the longest sequence that can occur."""
    top = math.ceil(max_length / MIN_FOOTPRINT) * MIN_FOOTPRINT
    return [*(length for length in ladder if length < top), top]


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


def fill_batch(
    rows: Sequence[Sequence[Encoded]], count: int, length: int, fields: Mapping[str, float]
) -> Batch:
    """`count` rows, the spare ones zero. `fields` has a value of each field's type."""
    slots = (count, length // MIN_FOOTPRINT)
    batch = {
        "input_ids": np.zeros((count, length), np.int32),
        "example_ids": np.zeros((count, length), np.int32),
        "starts": np.zeros(slots, np.int32),
        "is_real": np.zeros(slots, bool),
    }
    for name, value in fields.items():
        batch[name] = np.zeros(slots, np.float32 if isinstance(value, float) else np.int32)
    for row, sequences in enumerate(rows):
        start = 0
        for slot, sequence in enumerate(sequences):
            stop = start + len(sequence.ids)
            batch["input_ids"][row, start:stop] = sequence.ids
            batch["example_ids"][row, start:stop] = slot + 1
            for name, value in {"starts": start, "is_real": True, **sequence.fields}.items():
                batch[name][row, slot] = value
            start = stop
    return batch


def prediction_batches(
    sequences: Sequence[Encoded], capacity: Capacity, max_rows: int, pack: bool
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
        yield rows, fill_batch(filled, count, length, sequences[0].fields)


def _take_row(waiting: list[tuple[int, int]], space: int) -> list[int]:
    row = []
    while at := bisect.bisect_left(waiting, (space + 1, 0)):
        size, index = waiting.pop(at - 1)
        row.append(index)
        space -= size
    return row
