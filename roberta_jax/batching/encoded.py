"""What a task hands to the batches, and what it gets back from the model."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

from numpy.typing import ArrayLike

# Examples are encoded, sorted and packed this many at a time, which bounds memory.
CHUNK_EXAMPLES = 1024


@dataclasses.dataclass(frozen=True)
class Encoded:
    """One input to the model. An example has one, or one for each window or option.

    Several share a row of a batch, where each has a slot.
    """

    ids: list[int]
    # Each is a number or a vector, and becomes an array of (row, slot, ...) in the batch.
    by_slot: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    # Each has an entry for every id, and becomes an array of (row, position, ...).
    by_token: Mapping[str, ArrayLike] = dataclasses.field(default_factory=dict)
    # How many of the text's tokens were left out.
    cut: int = 0


class Fields(NamedTuple):
    """The names that a task's `Encoded` use, each with one slot's or one token's zero.

    `0` stands for whole numbers, `0.0` for real ones, and `np.zeros(3)` for a vector.
    """

    by_slot: Mapping[str, ArrayLike] = {}
    by_token: Mapping[str, ArrayLike] = {}


class Outputs(NamedTuple):
    """Arrays by (row, slot) and by (row, position); `decode` gets one sequence's part of each."""

    by_slot: Any = None
    by_token: Any = None
