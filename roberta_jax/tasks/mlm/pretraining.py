"""Masked language modelling and its corpora, as the trainer sees them."""

import dataclasses
from collections.abc import Generator, Sequence

import numpy as np

from roberta_jax.batching.shapes import Shape
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.corpus.stream import Stream
from roberta_jax.devices.sharding import Batch, Devices
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.blueprint import Parameters
from roberta_jax.tasks.mlm.objective import MaskedLMObjective, with_filler
from roberta_jax.tasks.mlm.scorer import MaskedLMScorer
from roberta_jax.training.flops import training_flops_per_token
from roberta_jax.training.protocols import Evaluation


@dataclasses.dataclass(frozen=True)
class Pretraining:
    corpora: Sequence[PreparedCorpus]
    stream: Stream
    scorer: MaskedLMScorer
    devices: Devices
    batch_size: int
    shape: Shape
    objective = MaskedLMObjective()

    def flops_per_token(self, architecture: Architecture) -> float:
        return training_flops_per_token(architecture, self.shape.length, self.stream.masker.rate)

    def batches(self, steps: range) -> Generator[Batch, None, None]:
        first_rows = self.shape.rows * np.arange(self.shape.accumulation)
        rows = first_rows[:, None] + self.devices.local_rows(self.shape.rows)
        is_real = rows < self.batch_size
        for batch in self.stream.batches(steps, self.batch_size, rows[is_real]):
            yield with_filler(batch, is_real)

    def evaluate(self, parameters: Parameters) -> Evaluation:
        counts = np.sum([corpus.token_counts for corpus in self.corpora], axis=0)
        held_out = [corpus.validation for corpus in self.corpora]
        return Evaluation(self.scorer(parameters, held_out, counts))
