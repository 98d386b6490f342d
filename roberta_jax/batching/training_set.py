"""A fine-tuning run's examples, as an endless stream of encoded batches."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from roberta_jax.batching.encoded import CHUNK_EXAMPLES, Encoded
from roberta_jax.batching.layouts import Layouts, sizes_of
from roberta_jax.batching.shapes import Capacity
from roberta_jax.text.augment.augmentation import Augmentation, Rewrite, warn_if_unspaced
from roberta_jax.text.shuffling import permute, random_bits
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# The run's shapes are chosen from its first batches: at most this many, of this many examples.
SAMPLE_BATCHES, SAMPLE_EXAMPLES = 64, 8192
# A run this short is planned whole, since a batch that fits no shape costs a compilation.
SHORT_RUN = 256


class Extent(NamedTuple):
    longest: int  # Tokens in a sequence.
    sequences: int  # The most in one example.
    truncated: int  # Examples.


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """Example i of the stream, with its augmentation, depends only on the seed and i."""

    units: Sequence[Any]  # What the batch size counts.
    encode: Callable[[Sequence[Any]], list[list[Encoded]]]
    augmented: Callable[[Any, Rewrite], Any]
    augmentation: Augmentation
    batch_size: int
    seed: int

    def __len__(self) -> int:
        return len(self.units) * (1 + self.augmentation.copies)

    def examples(self, step: int) -> list[Any]:
        epochs, within = np.divmod(step * self.batch_size + np.arange(self.batch_size), len(self))
        copies, rows = np.divmod(
            permute(within, len(self), random_bits(self.seed, epochs)), len(self.units)
        )
        examples = []
        for row, copy, epoch in zip(rows.tolist(), copies.tolist(), epochs.tolist(), strict=True):
            rewrite, unit = self.augmentation.rewrite(row, copy, epoch), self.units[row]
            examples.append(self.augmented(unit, rewrite) if rewrite else unit)
        return examples

    def encoded(self, step: int) -> list[list[Encoded]]:
        return self.encode(self.examples(step))

    @functools.cached_property
    def extent(self) -> Extent:
        """Before augmentation."""
        longest = sequences = truncated = 0
        for first in range(0, len(self.units), CHUNK_EXAMPLES):
            for example in self.encode(self.units[first : first + CHUNK_EXAMPLES]):
                longest = max(longest, *(len(sequence.ids) for sequence in example))
                sequences = max(sequences, len(example))
                truncated += any(sequence.cut for sequence in example)
        return Extent(longest, sequences, truncated)

    def choose_layouts(self, capacity: Capacity, pack: bool, updates: float = math.inf) -> Layouts:
        """Also reports what truncation and padding cost."""
        longest, sequences, truncated = self.extent
        log = logger.warning if truncated else logger.info
        log(f"{truncated:,} of {len(self.units):,} training examples are truncated.")
        if self.augmentation.is_on:
            longest = capacity.max_length
            self._check_spacing()
        wanted = int(updates) if updates <= SHORT_RUN else SAMPLE_BATCHES
        count = min(wanted, max(2, SAMPLE_EXAMPLES // self.batch_size))
        samples = [sizes_of(self.encoded(step)) for step in range(count)]
        examples = self.batch_size
        if self.encode(self.units[:1])[0][0].stands_alone:
            examples, sequences = examples * sequences, 1
        layouts = Layouts.choose(samples, longest, sequences, capacity, pack, examples, updates)
        real = sum(size for sizes in samples for example in sizes for size in example)
        padding = 1 - real / sum(layouts.fit(sizes)[0].tokens for sizes in samples)
        shapes = counted(len(layouts.shapes), "shape")
        logger.info(f"Batches take {shapes}, with about {padding:.0%} padding.")
        return layouts

    def _check_spacing(self) -> None:
        texts: list[str] = []

        def collect(text: str, field: int) -> str:
            texts.append(text)
            return text

        for unit in self.units[:CHUNK_EXAMPLES]:
            self.augmented(unit, collect)
        warn_if_unspaced(texts)
