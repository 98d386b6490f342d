"""How a global batch divides into micro-batches."""

import dataclasses
import math


@dataclasses.dataclass(frozen=True, order=True)
class Shape:
    """An update's batch: `accumulation` micro-batches of `rows` rows, across all devices."""

    accumulation: int
    rows: int
    length: int

    @property
    def tokens(self) -> int:
        return self.accumulation * self.rows * self.length


@dataclasses.dataclass(frozen=True)
class Capacity:
    """What one micro-batch may hold."""

    shards: int
    max_length: int
    tokens_per_shard: int
    max_rows: int | None = None  # Per shard, if the user set a limit.
    is_cpu: bool = False

    def rows_per_shard(self, length: int) -> int:
        # A power of two divides the usual batch sizes, which then need no filler.
        fitting = max(1, self.tokens_per_shard // length)
        return self.max_rows or 2 ** (fitting.bit_length() - 1)

    def shape_for(self, rows: int, length: int) -> Shape:
        """The fewest micro-batches within the limit, and then the fewest filler rows."""
        share = math.ceil(rows / self.shards)
        accumulation = math.ceil(share / self.rows_per_shard(length))
        return Shape(accumulation, math.ceil(share / accumulation) * self.shards, length)
