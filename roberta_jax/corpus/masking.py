"""The settings of masking; masking_graph.py has its steps.

Importing this does not import TensorFlow; masking a row does.
"""

import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from roberta_jax.text.tokenizers.tokenizer import Tokenizer

if TYPE_CHECKING:
    from roberta_jax.corpus.masking_graph import MaskingGraph

# Rows' text (row, token) without <s> and </s>, padded with anything, and their lengths (row,).
Texts = tuple[NDArray[np.integer], NDArray[np.int64]]
Fields = dict[str, NDArray]

# Enough tokens to repay the cost of starting each operation, and few enough for a core's cache.
TOKENS_MASKED_AT_ONCE = 2**17


def masked_slots(length: int, rate: float, whole_word: bool) -> int:
    """The fixed number of positions that the head scores in each row."""
    text_length = length - 2  # Without <s> and </s>.
    slots = int(rate * text_length) + 1  # A row's count of chosen words may be rounded up.
    if whole_word:
        slots = slots * 3 // 2 + 8  # The chosen words may be longer than most.
    return min(slots, length - 1)  # Masking looks one token past the last slot.


@dataclasses.dataclass(frozen=True)
class Masker:
    """A row's mask depends on its tokens and its key alone."""

    tokenizer: Tokenizer
    rate: float = 0.15
    whole_word: bool = False

    @functools.cached_property
    def graph(self) -> "MaskingGraph":
        from roberta_jax.corpus.masking_graph import MaskingGraph

        return MaskingGraph(self)

    def __call__(self, texts: Texts, keys: NDArray[np.uint64]) -> Fields:
        token_ids, lengths = texts
        return self.mask_rows({"texts": token_ids, "lengths": lengths, "keys": keys})

    def mask_rows(self, unmasked: Fields) -> Fields:
        """Run the graph's operations now, outside any pipeline."""
        return {name: tensor.numpy() for name, tensor in self.graph(unmasked).items()}
