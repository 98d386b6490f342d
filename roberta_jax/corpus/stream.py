"""The pretraining stream: step number -> row numbers -> text -> masked rows, through tf.data."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.order import Numbers, Order
from roberta_jax.corpus.reader import RowReader, Texts
from roberta_jax.corpus.tensorflow import import_tensorflow
from roberta_jax.errors import RunError
from roberta_jax.text.shuffling import random_bits

# Static masking stands for the paper's ten masked copies of the corpus.
STATIC_MASKS = 10
# tf.data's cost is per element, so one element carries several small batches.
TOKENS_PER_ELEMENT = 2**17


@dataclasses.dataclass(frozen=True)
class Stream:
    readers: Sequence[RowReader]
    order: Order
    masker: Masker
    max_length: int
    seed: int
    static_masks: bool = False

    def rows(self, positions: Numbers) -> dict[str, NDArray]:
        """The masked rows at these positions of the stream."""
        texts, lengths, keys = self._read(positions)
        return self.masker((texts, lengths), keys)

    def batches(
        self, steps: range, batch_size: int, local_rows: Numbers
    ) -> Iterator[dict[str, NDArray]]:
        """Yield the rows `local_rows` of each step's global batch."""
        tf = import_tensorflow()
        layout = self.rows(np.empty(0, np.int64))

        def read(steps: Numbers) -> tuple[NDArray, ...]:
            return self._read((steps[:, None] * batch_size + local_rows).ravel())

        def mask(texts: NDArray, lengths: Numbers, keys: NDArray) -> list[NDArray]:
            return list(self.masker((texts, lengths), keys).values())

        read_types = (tf.int32, tf.int64, tf.uint64)
        mask_types = [tf.as_dtype(field.dtype) for field in layout.values()]
        group = max(1, TOKENS_PER_ELEMENT // (batch_size * self.max_length))
        dataset = (
            tf.data.Dataset.range(steps.start, steps.stop)
            .batch(group)
            .map(lambda steps: tuple(tf.numpy_function(read, [steps], read_types)))
            .prefetch(1)
            .map(lambda *parts: tuple(tf.numpy_function(mask, parts, mask_types)), 2)
            .prefetch(1)
        )
        try:
            for first, fields in zip(steps[::group], dataset.as_numpy_iterator(), strict=True):
                count = min(group, steps.stop - first)
                for parts in zip(*(np.split(field, count) for field in fields), strict=True):
                    yield dict(zip(layout, parts, strict=True))
        except tf.errors.OpError as error:
            cause = error.message.partition("Traceback")[0].rpartition("}}")[2].strip()
            raise RunError(f"Reading the corpus failed: {cause}") from None

    def _read(self, positions: Numbers) -> tuple[*Texts, NDArray[np.uint64]]:
        picks = self.order.pick(positions)
        texts = np.empty((len(positions), self.max_length - 2), np.int32)
        lengths = np.empty(len(positions), np.int64)
        for number, reader in enumerate(self.readers):
            here = picks.corpus == number
            texts[here], lengths[here] = reader.read(picks.row[here])
        variant = picks.epoch % STATIC_MASKS if self.static_masks else picks.epoch
        return texts, lengths, random_bits(self.seed, picks.corpus, picks.row, variant)
