"""Which row of which corpus stands at each position of the stream.

The stream has LANES interleaved lanes, which are shared out among the corpora. Each lane works
through one block of neighbouring rows, then moves to a random other block. So a batch holds rows
from many places, while a host, which keeps its lanes, needs one read for a whole block.
The lanes move on in turn, so that those reads come at an even rate.
"""

import dataclasses
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from roberta_jax.text.shuffling import permute, random_below, random_bits

LANES = 8192
BLOCK_ROWS = 32

Numbers = NDArray[np.int64]


@dataclasses.dataclass(frozen=True)
class Picks:
    corpus: Numbers
    epoch: Numbers
    row: Numbers


class Order:
    def __init__(self, rows: Sequence[int], weights: Sequence[float], seed: int) -> None:
        self._rows, self._seed = rows, seed
        self.lanes = _share_lanes(weights)
        owners = np.repeat(np.arange(len(rows)), self.lanes)
        ranks = np.concatenate([np.arange(count) for count in self.lanes])
        # Spread each corpus's lanes evenly, so that small batches are mixed too.
        spread = np.argsort((ranks + 0.5) / self.lanes[owners], kind="stable")
        self._owners, self._ranks = owners[spread], ranks[spread]

    def pick(self, positions: Numbers) -> Picks:
        turn, lane = np.divmod(positions, LANES)
        corpus = self._owners[lane]
        epoch, row = np.empty_like(positions), np.empty_like(positions)
        for number, (rows, lanes) in enumerate(zip(self._rows, self.lanes.tolist(), strict=True)):
            here = corpus == number
            epoch[here], within = np.divmod(turn[here] * lanes + self._ranks[lane[here]], rows)
            row[here] = _shuffle(within, rows, lanes, random_bits(self._seed, number, epoch[here]))
        return Picks(corpus, epoch, row)


def _share_lanes(weights: Sequence[float]) -> Numbers:
    """At least one each; the largest takes up the rounding."""
    lanes = np.maximum(1, np.round(LANES * np.divide(weights, sum(weights)))).astype(np.int64)
    lanes[lanes.argmax()] += LANES - lanes.sum()
    return lanes


def _shuffle(positions: Numbers, rows: int, lanes: int, keys: NDArray[np.uint64]) -> Numbers:
    """A permutation of `range(rows)` for each key."""
    # Blocks shrink, down to single rows, until there are enough of them for every lane.
    depth = 2 ** (min(BLOCK_ROWS, max(1, rows // lanes)).bit_length() - 1)
    blocks = rows // depth
    # Each lane takes an equal stretch of the shuffled blocks, laid end to end.
    turn, lane = np.divmod(positions, lanes)
    turns, longer = divmod(rows, lanes)
    start, length = lane * turns + np.minimum(lane, longer), turns + (lane < longer)
    # It begins `lane % depth` rows into a block, and so meets block edges in its own turns.
    slots = start + (turn + (lane - start) % depth) % length
    # The few rows after the last whole block stay where they are.
    in_block = slots < blocks * depth
    place, offset = np.divmod(slots[in_block], depth)
    keys = keys[in_block]
    block = permute(place, blocks, keys)
    slots[in_block] = block * depth + (offset + random_below(depth, keys, block)) % depth
    return slots
