"""The few shapes that a fine-tuning run compiles, and how each batch is laid out in one."""

import dataclasses
import functools
import math
from collections.abc import Sequence

import numpy as np

from roberta_jax.batching.encoded import Encoded, Fields
from roberta_jax.batching.packing import fill_batch, footprint, pack_rows, row_lengths
from roberta_jax.batching.shapes import Capacity, Shape
from roberta_jax.devices.sharding import Batch
from roberta_jax.errors import InputError

LENGTHS = (16, 24, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384, 448, 512)
MAX_SHAPES = 4
# Another shape means another compilation, so it has to save this share of the work.
MIN_SAVING = 0.03
# In a row of this length, attention takes about as long as everything else.
ATTENTION_LENGTH = 1500
# What a micro-batch costs each device whatever its size, in tokens.
MICRO_BATCH_OVERHEAD = 128

# The footprint of each sequence of each example in a batch.
Sizes = tuple[tuple[int, ...], ...]
# For each micro-batch and row, its sequences as (example, sequence).
Plan = list[list[list[tuple[int, int]]]]


def sizes_of(batch: Sequence[Sequence[Encoded]]) -> Sizes:
    return tuple(tuple(map(footprint, example)) for example in _as_laid_out(batch))


def _as_laid_out(batch: Sequence[Sequence[Encoded]]) -> Sequence[Sequence[Encoded]]:
    """Sequences that need not share a micro-batch count as an example each."""
    return [[x] for example in batch for x in example] if batch[0][0].stands_alone else batch


@dataclasses.dataclass(frozen=True)
class Layouts:
    pack: bool
    # Cheapest first. The last has a row for every sequence, so it fits any batch.
    shapes: tuple[Shape, ...]

    @classmethod
    def choose(
        cls,
        samples: Sequence[Sizes],
        longest: int,
        sequences: int,
        capacity: Capacity,
        pack: bool,
        examples: int | None = None,
    ) -> "Layouts":
        """`longest` bounds any sequence's length, and `sequences` their number in an example.

        `examples` bounds their number in a batch, where that varies.
        """
        spares = _spare_shapes(samples, examples or len(samples[0]), longest, sequences, capacity)
        rows_needed = functools.cache(
            lambda sample, accumulation, length: _rows(
                _plan(samples[sample], accumulation, length, pack)
            )
        )
        candidates = sorted(
            {
                shape
                for sizes in samples
                for length in row_lengths(LENGTHS, capacity.max_length)
                if (shape := _tightest(sizes, length, capacity, pack))
            }
        )
        ceiling = _cost(spares[0], capacity)
        costs = np.array(
            [
                [
                    _cost(shape, capacity)
                    if rows_needed(sample, shape.accumulation, shape.length) <= shape.rows
                    else ceiling
                    for sample in range(len(samples))
                ]
                for shape in candidates
            ]
        ).reshape(-1, len(samples))
        chosen: list[Shape] = []
        paid = np.full(len(samples), ceiling)
        while candidates and len(chosen) < MAX_SHAPES:
            best = int(np.minimum(costs, paid).sum(axis=1).argmin())
            if np.minimum(costs[best], paid).sum() > (1 - MIN_SAVING) * paid.sum():
                break
            chosen.append(candidates[best])
            paid = np.minimum(costs[best], paid)
        chosen.sort(key=lambda shape: _cost(shape, capacity))
        return cls(pack, (*chosen, *spares))

    def fit(self, sizes: Sizes) -> tuple[Shape, Plan]:
        for shape in self.shapes:
            plan = _plan(sizes, shape.accumulation, shape.length, self.pack)
            if plan and _rows(plan) <= shape.rows:
                return shape, plan
        raise AssertionError("The last shape fits any batch.")

    def arrange(self, batch: Sequence[Sequence[Encoded]], fields: Fields) -> Batch:
        """Arrays of (accumulation, rows, ...). `example` numbers a micro-batch's examples."""
        batch = _as_laid_out(batch)
        shape, plan = self.fit(sizes_of(batch))
        micro_batches = []
        for rows in plan:
            numbers: dict[int, int] = {}
            filled = [
                [_numbered(batch[x][at], numbers.setdefault(x, len(numbers))) for x, at in row]
                for row in rows
            ]
            micro_batches.append(fill_training_batch(filled, shape.rows, shape.length, fields))
        return {name: np.stack([part[name] for part in micro_batches]) for name in micro_batches[0]}


def fill_training_batch(
    rows: Sequence[Sequence[Encoded]], count: int, length: int, fields: Fields
) -> Batch:
    numbered = Fields({**fields.by_slot, "example": 0}, fields.by_token)
    return fill_batch(rows, count, length, numbered)


def unpacked_shape(examples: int, longest: int, sequences: int, capacity: Capacity) -> Shape:
    length = next(x for x in row_lengths(LENGTHS, capacity.max_length) if x >= longest)
    limit = capacity.rows_per_shard(length) * capacity.shards
    if limit < sequences and capacity.max_rows:
        raise InputError(
            f"An example's {sequences} options share a micro-batch, so train.micro_batch_size "
            f"must be at least {math.ceil(sequences / capacity.shards)}."
        )
    accumulation = math.ceil(examples / max(1, limit // sequences))
    rows = math.ceil(examples / accumulation) * sequences
    return Shape(accumulation, _round_up(rows, capacity.shards), length)


def _spare_shapes(
    samples: Sequence[Sizes], examples: int, longest: int, sequences: int, capacity: Capacity
) -> list[Shape]:
    """A batch of short texts that just misses the fitted shapes should not pay for the longest."""
    likely = 2 * max(max(map(max, sizes)) for sizes in samples)
    lengths = [likely, longest] if 2 * likely <= longest else [longest]
    return [unpacked_shape(examples, length, sequences, capacity) for length in lengths]


def _numbered(sequence: Encoded, example: int) -> Encoded:
    return Encoded(sequence.ids, {**sequence.by_slot, "example": example}, sequence.by_token)


def _plan(sizes: Sizes, accumulation: int, length: int, pack: bool) -> Plan:
    """Empty if a sequence is longer than a row."""
    if max(map(max, sizes)) > length:
        return []
    # Dealt out back and forth by size, the micro-batches get equal numbers and similar loads.
    dealt: list[list[tuple[int, int]]] = [[] for _ in range(accumulation)]
    for rank, example in enumerate(sorted(range(len(sizes)), key=lambda x: -sum(sizes[x]))):
        lap, place = divmod(rank, accumulation)
        dealt[~place if lap % 2 else place] += [(example, at) for at in range(len(sizes[example]))]
    if not pack:
        return [[[sequence] for sequence in sequences] for sequences in dealt]
    return [
        [
            [own[index] for index in row]
            for row in pack_rows([sizes[x][at] for x, at in own], length)
        ]
        for own in dealt
    ]


def _rows(plan: Plan) -> float:
    return max(map(len, plan), default=math.inf)


def _tightest(sizes: Sizes, length: int, capacity: Capacity, pack: bool) -> Shape | None:
    limit = capacity.rows_per_shard(length) * capacity.shards
    needed = _rows(_plan(sizes, 1, length, pack))
    if needed == math.inf:
        return None
    for accumulation in range(math.ceil(needed / limit), len(sizes) + 1):
        if (rows := _rows(_plan(sizes, accumulation, length, pack))) <= limit:
            return Shape(accumulation, _round_up(rows, capacity.shards), length)
    return None


def _cost(shape: Shape, capacity: Capacity) -> float:
    overhead = shape.accumulation * capacity.shards * MICRO_BATCH_OVERHEAD
    return shape.tokens * (1 + shape.length / ATTENTION_LENGTH) + overhead


def _round_up(number: float, multiple: int) -> int:
    return math.ceil(number / multiple) * multiple
