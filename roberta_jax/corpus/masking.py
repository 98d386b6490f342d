"""How rows are masked. Importing this does not import TensorFlow; masking a row does."""

import dataclasses
import functools
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from roberta_jax.text.tokenizer import Tokenizer

if TYPE_CHECKING:
    from roberta_jax.corpus.masking_graph import MaskingGraph

# Rows' text without <s> and </s>, padded with anything, and their lengths.
Texts = tuple[NDArray[np.integer], NDArray[np.int64]]
Fields = dict[str, NDArray]

# Enough tokens to repay the cost of starting each operation, and few enough for a core's cache.
TOKENS_MASKED_AT_ONCE = 2**17


def masked_slots(length: int, rate: float, whole_word: bool) -> int:
    """The fixed number of positions that the head scores in each row."""
    expected = int(rate * (length - 2)) + 1
    return min(length - 1, expected * 3 // 2 + 8 if whole_word else expected)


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
        return self.mask_rows({"texts": texts[0], "lengths": texts[1], "keys": keys})

    def mask_rows(self, unmasked: Fields) -> Fields:
        """Run the graph's operations now, outside any pipeline."""
        return {name: tensor.numpy() for name, tensor in self.graph(unmasked).items()}
