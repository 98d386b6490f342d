"""From row numbers to the rows' text in any format."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.masking import Fields
from roberta_jax.corpus.order import BLOCK_ROWS, Numbers
from roberta_jax.corpus.pairs import draw_pairs
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.text.shuffling import random_below
from roberta_jax.text.tokenizers.tokenizer import Tokenizer


class IndexedRows(Protocol):
    @property
    def rows(self) -> int: ...

    @property
    def row_format(self) -> RowFormat: ...

    def fetch(self, records: Numbers) -> tuple[NDArray[np.integer], NDArray[np.void]]: ...


def unmasked_rows(
    source: IndexedRows, numbers: Numbers, keys: NDArray, variants: NDArray, tokenizer: Tokenizer
) -> Fields:
    """`keys` decide each row's mask and label. `variants` tell one pass from another."""
    if source.row_format.has_pairs:
        shifts = random_below(2**48, variants, numbers // BLOCK_ROWS)
        fields = draw_pairs(source.fetch, source.rows, numbers, keys, shifts, tokenizer)
    else:
        texts, records = source.fetch(numbers)
        fields = {"texts": texts.astype(np.int32), "lengths": records["length"].astype(np.int64)}
    return fields | {"keys": keys}
