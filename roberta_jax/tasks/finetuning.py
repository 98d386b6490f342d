"""A supervised task and its data, as the trainer sees them."""

import collections
import contextlib
import dataclasses
import functools
import logging
from collections.abc import Generator, Sequence
from typing import Any, NamedTuple

import numpy as np

from roberta_jax.corpus.prefetcher import Prefetcher
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.spec import Architecture
from roberta_jax.tasks.layouts import Layouts, sizes_of
from roberta_jax.tasks.packing import Encoded
from roberta_jax.tasks.prediction import CHUNK_EXAMPLES, Prediction, PredictionRunner
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.augmentation import Augmentation, warn_if_unspaced
from roberta_jax.text.shuffling import permute, random_bits
from roberta_jax.training.batch_shape import Capacity
from roberta_jax.training.flops import training_flops_per_token
from roberta_jax.training.sharding import Batch, Devices
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# The run's shapes are chosen from its first batches: at most this many, of this many examples.
SAMPLE_BATCHES, SAMPLE_EXAMPLES = 64, 8192
BATCHES_AHEAD = 4


class Extent(NamedTuple):
    longest: int  # Tokens in a sequence.
    sequences: int  # The most in one example.
    truncated: int  # Examples.


@dataclasses.dataclass(frozen=True)
class TrainingSet:
    """Example i of the stream, with its augmentation, depends only on the seed and i."""

    task: Supervised
    units: Sequence[Any]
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
            examples.append(self.task.augmented(unit, rewrite) if rewrite else unit)
        return examples

    def encoded(self, step: int) -> list[list[Encoded]]:
        return self.task.encode(self.examples(step))

    @functools.cached_property
    def extent(self) -> Extent:
        """Before augmentation."""
        longest = sequences = truncated = 0
        for first in range(0, len(self.units), CHUNK_EXAMPLES):
            for example in self.task.encode(self.units[first : first + CHUNK_EXAMPLES]):
                longest = max(longest, *(len(sequence.ids) for sequence in example))
                sequences = max(sequences, len(example))
                truncated += any(sequence.cut for sequence in example)
        return Extent(longest, sequences, truncated)

    def choose_layouts(self, capacity: Capacity, pack: bool) -> Layouts:
        """Also reports what truncation and padding cost."""
        longest, sequences, truncated = self.extent
        log = logger.warning if truncated else logger.info
        log(f"{truncated:,} of {len(self.units):,} training examples are truncated.")
        if self.augmentation.is_on:
            longest = self.task.max_length
            self._check_spacing()
        count = min(SAMPLE_BATCHES, max(2, SAMPLE_EXAMPLES // self.batch_size))
        samples = [sizes_of(self.encoded(step)) for step in range(count)]
        layouts = Layouts.choose(samples, longest, sequences, capacity, pack)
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
            self.task.augmented(unit, collect)
        warn_if_unspaced(texts)


def score_examples(
    task: Supervised, runner: PredictionRunner, parameters: Parameters, examples: Sequence[Any]
) -> tuple[dict[str, Any], list[Prediction]]:
    counts: collections.Counter[str] = collections.Counter()
    predictions = [
        task.for_scoring(example, prediction)
        for prediction, example in zip(runner(parameters, examples, counts), examples, strict=True)
    ]
    scores = task.score(examples, predictions) if task.is_labelled(examples) else {}
    if scores and (shortcoming := task.shortcoming(examples, predictions)):
        scores["warning"] = shortcoming
    return {"examples": counts["examples"], **scores, "truncated": counts["truncated"]}, predictions


@dataclasses.dataclass
class Finetuning:
    training_set: TrainingSet
    layouts: Layouts
    dev: Sequence[Any]
    runner: PredictionRunner
    devices: Devices
    latest_predictions: Sequence[Prediction] = ()

    @property
    def objective(self) -> Supervised:
        return self.training_set.task

    @property
    def metric(self) -> str:
        return self.objective.metric

    def flops_per_token(self, architecture: Architecture) -> float:
        """A token attends to its own example; the first batch stands for all."""
        lengths = [len(x.ids) for example in self.training_set.encoded(0) for x in example]
        return training_flops_per_token(architecture, np.average(lengths, weights=lengths), 0)

    def batches(self, steps: range) -> Generator[Batch, None, None]:
        """Made while the devices train, on a thread from which the tokenizer uses every core."""
        with contextlib.closing(Prefetcher(map(self.batch, steps), BATCHES_AHEAD)) as batches:
            yield from batches

    def batch(self, step: int) -> Batch:
        """Every host lays out the whole batch, then keeps its own rows."""
        batch = self.layouts.arrange(self.training_set.encoded(step), self.objective.fields)
        rows = self.devices.local_rows(batch["input_ids"].shape[1])
        return {name: array[:, rows] for name, array in batch.items()}

    def evaluate(self, parameters: Parameters) -> dict[str, Any]:
        scores, self.latest_predictions = score_examples(
            self.objective, self.runner, parameters, self.dev
        )
        return scores
