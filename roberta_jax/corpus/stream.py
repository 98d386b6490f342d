"""The pretraining stream: step number -> row numbers -> text -> masked rows, through tf.data."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.order import Numbers, Order
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.tensorflow import import_tensorflow
from roberta_jax.corpus.unmasked import Fields, masked_rows, unmasked_rows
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

    def rows(self, positions: Numbers) -> Fields:
        """The masked rows at these positions of the stream."""
        return masked_rows(self._read(positions), self.masker)

    def batches(self, steps: range, batch_size: int, local_rows: Numbers) -> Iterator[Fields]:
        """Yield the rows `local_rows` of each step's global batch."""
        tf = import_tensorflow()
        unmasked = self._read(np.empty(0, np.int64))
        layout = masked_rows(unmasked, self.masker)

        def read(steps: Numbers) -> list[NDArray]:
            return [*self._read((steps[:, None] * batch_size + local_rows).ravel()).values()]

        def mask(*fields: NDArray) -> list[NDArray]:
            return [*masked_rows(dict(zip(unmasked, fields, strict=True)), self.masker).values()]

        def stage(function: Callable, results: Fields) -> Callable:
            types = [tf.as_dtype(field.dtype) for field in results.values()]
            # Converting takes time, and leaves files behind when a run is killed.
            return tf.autograph.experimental.do_not_convert(
                lambda *parts: tuple(tf.numpy_function(function, parts, types))
            )

        group = max(1, TOKENS_PER_ELEMENT // (batch_size * self.max_length))
        dataset = (
            tf.data.Dataset.range(steps.start, steps.stop)
            .batch(group)
            .map(stage(read, unmasked))
            .prefetch(1)
            .map(stage(mask, layout), 2)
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

    def _read(self, positions: Numbers) -> Fields:
        picks = self.order.pick(positions)
        variant = picks.epoch % STATIC_MASKS if self.static_masks else picks.epoch
        keys = random_bits(self.seed, picks.corpus, picks.row, variant)
        passes, separator = random_bits(self.seed, variant), self.masker.tokenizer.eos
        fields: Fields = {}
        for number, reader in enumerate(self.readers):
            here = picks.corpus == number
            rows = unmasked_rows(reader, picks.row[here], keys[here], passes[here], separator)
            for name, part in rows.items():
                if name not in fields:
                    fields[name] = np.empty((len(positions), *part.shape[1:]), part.dtype)
                fields[name][here] = part
        return fields
