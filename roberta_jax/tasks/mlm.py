"""Masked language modelling: the pretraining task."""

import collections
import dataclasses
import logging
from collections.abc import Generator, Iterable, Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from numpy.typing import NDArray

from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.corpus.scored_rows import scored_rows
from roberta_jax.corpus.shard import Shard
from roberta_jax.corpus.stream import Stream
from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Blueprint, Parameters
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.spec import Architecture
from roberta_jax.progress import progress
from roberta_jax.training.batch_shape import Shape
from roberta_jax.training.flops import training_flops_per_token
from roberta_jax.training.forward import Forward
from roberta_jax.training.sharding import Batch, Devices
from roberta_jax.training.task import Terms

logger = logging.getLogger(__name__)

# Beyond this, "words" are whole clauses of a script that has no spaces.
MAX_TOKENS_PER_WORD = 8


def row_results(model: Any, batch: Batch, key: DropoutKey = None) -> dict[str, Array]:
    """`mlm` is each slot's loss. Pairs add each row's `nsp` loss, and whether it is `correct`."""
    cross_entropy = optax.softmax_cross_entropy_with_integer_labels
    inputs, results = (batch["input_ids"], batch["example_ids"], batch["positions"]), {}
    if "is_random" in batch and model.next_sentence is not None:
        logits, order = model.on_pairs(*inputs, batch["second_starts"], key)
        labels, is_row = batch["is_random"], batch["example_ids"][:, 0] > 0
        results["nsp"] = jnp.where(is_row, cross_entropy(order, labels), 0)
        results["correct"] = is_row & (order.argmax(-1) == labels)
    else:
        logits = model(*inputs, key)
    return results | {
        "mlm": jnp.where(batch["is_real"], cross_entropy(logits, batch["targets"]), 0)
    }


def empty_batch(length: int, slots: int, has_pairs: bool = False) -> Batch:
    """One filler row, laid out as the stream lays rows out."""
    tokens, chosen = np.zeros((1, length), np.int32), np.zeros((1, slots), np.int32)
    masks = {"positions": chosen, "targets": chosen, "is_real": chosen > 0}
    pairs = dict.fromkeys(["second_starts", "is_random"] * has_pairs, np.zeros(1, np.int32))
    return {"input_ids": tokens, "example_ids": tokens, **masks, **pairs}


class MaskedLMObjective:
    """On pairs, the mean next-sentence loss is added to the mean loss of a masked token."""

    def weights(self, batch: Batch) -> Terms:
        rows = {"nsp": (batch["example_ids"][..., 0] > 0).sum()} if "is_random" in batch else {}
        return {"mlm": batch["is_real"].sum(), **rows}

    def losses(self, model: Any, batch: Batch, key: DropoutKey) -> Terms:
        results = row_results(model, batch, key)
        return {term: results[term].sum() for term in self.weights(batch)}


class MaskedLMScorer:
    def __init__(
        self, model: Blueprint, devices: Devices, masker: Masker, row_format: RowFormat, rows: int
    ) -> None:
        self._forward = Forward(model, devices, row_results)
        self._masker, self._row_format, self._rows = masker, row_format, rows

    def __call__(
        self, parameters: Parameters, shards: Iterable[Shard], token_counts: NDArray | None
    ) -> dict[str, Any]:
        """With the training text's counts, also scores guessing by frequency alone."""
        rows = random_pairs = 0
        totals: dict[str, float] = collections.defaultdict(float)
        targets = np.zeros(self._masker.tokenizer.vocab_size, np.int64)
        with progress("Evaluating", total=None) as report:
            for batch, results in self._forward(parameters, self._batches(shards)):
                rows += len(batch["targets"])
                random_pairs += int(np.sum(batch.get("is_random", 0)))
                for name, values in results.items():
                    totals[name] += float(values.sum(dtype=np.float64))
                np.add.at(targets, batch["targets"][batch["is_real"]], 1)
                report(rows, "rows")
        masked = int(targets.sum())
        scores: dict[str, Any] = {"examples": rows, "masked_tokens": masked}
        if not masked:
            logger.warning("The text to score is so short that no token was masked.")
            return scores
        loss = totals["mlm"] / masked
        scores |= {"loss": loss, "perplexity": float(np.exp(loss))}
        if "nsp" in totals and random_pairs:
            scores |= {"nsp_loss": totals["nsp"] / rows, "nsp_accuracy": totals["correct"] / rows}
        elif "nsp" in totals:
            logger.warning("Next-sentence accuracy needs several documents to score; there is one.")
        if token_counts is not None:
            frequencies = (token_counts + 1) / (token_counts + 1).sum()
            scores["unigram_loss"] = float(-targets @ np.log(frequencies) / masked)
        return scores

    def _batches(self, shards: Iterable[Shard]) -> Iterator[tuple[Batch, Batch]]:
        for batch in scored_rows(shards, self._row_format, self._masker, self._rows):
            yield batch, _with_filler(batch, np.arange(self._rows) < len(batch["targets"]))


def _with_filler(batch: Batch, is_real: NDArray[np.bool_]) -> Batch:
    """Put the batch's rows where `is_real` is set, and zeros elsewhere."""
    filled = {name: np.zeros((*is_real.shape, *x.shape[1:]), x.dtype) for name, x in batch.items()}
    for name, rows in batch.items():
        filled[name][is_real] = rows
    return filled


@dataclasses.dataclass(frozen=True)
class Pretraining:
    corpora: Sequence[PreparedCorpus]
    stream: Stream
    scorer: MaskedLMScorer
    devices: Devices
    batch_size: int
    shape: Shape
    objective = MaskedLMObjective()
    metric = None

    def flops_per_token(self, architecture: Architecture) -> float:
        return training_flops_per_token(architecture, self.shape.length, self.stream.masker.rate)

    def batches(self, steps: range) -> Generator[Batch, None, None]:
        first_rows = self.shape.rows * np.arange(self.shape.accumulation)
        rows = first_rows[:, None] + self.devices.local_rows(self.shape.rows)
        is_real = rows < self.batch_size
        for batch in self.stream.batches(steps, self.batch_size, rows[is_real]):
            yield _with_filler(batch, is_real)

    def evaluate(self, parameters: Parameters) -> dict[str, Any]:
        counts = np.sum([corpus.token_counts for corpus in self.corpora], axis=0)
        return self.scorer(parameters, [corpus.validation for corpus in self.corpora], counts)


def check_words_exist(corpus: PreparedCorpus, masker: Masker) -> None:
    counts = corpus.token_counts
    words = counts[masker.tokenizer.word_starts].sum() + corpus.manifest.documents
    if masker.whole_word and counts.sum() > MAX_TOKENS_PER_WORD * words:
        raise InputError(
            "data.whole_word needs spaces between words, but this text has only one in every "
            f"{counts.sum() / words:.0f} tokens. Turn it off, or segment the text first."
        )
