"""Choose which products run in int8, by scoring each choice against float32 on real rows."""

import dataclasses
import functools
import logging
import math
import random
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray

from roberta_jax.batching.encoded import Encoded
from roberta_jax.checkpoints.onnx_report import Int8Scores
from roberta_jax.deployment.graph_files import delete, save_and_open
from roberta_jax.deployment.int8_rows import Int8Rows
from roberta_jax.deployment.quantizing import most_harmed_first, quantized, showing_inputs
from roberta_jax.inference.onnx_heads import Run, Signature
from roberta_jax.inference.predictor import Predictor
from roberta_jax.storage import Path
from roberta_jax.tasks.supervised import Supervised

logger = logging.getLogger(__name__)

MOST_POINTS_LOST = 0.5
# A score on few or easy rows can hold by luck, so the outputs must stay near as well. The first
# limit holds while more products can be left in float32, and the second in any case.
GOOD_DRIFT, MOST_DRIFT = 0.1, 0.25
# Of the products, the shares that stay in float32. Beyond the last, int8 would gain little.
_SHARES = (0, 1 / 8, 1 / 4, 1 / 2)
_DRIFT_SEQUENCES, _RANKING_TOKENS = 256, 1024


class Int8Refused(Exception):
    """The message says why."""


@dataclasses.dataclass(frozen=True)
class Int8Check:
    exact: Predictor  # Runs `graph`.
    graph: onnx.ModelProto
    signature: Signature
    rows: Int8Rows

    def write_best(self, path: Path) -> Int8Scores:
        """Writes the fastest file that is good enough, or none."""
        logger.info("Scoring float32 and int8.")
        if shortcoming := self._exact_scores.get("warning"):
            raise Int8Refused(f"These examples cannot show what it would lose. {shortcoming}")
        ranked = self._most_harmed_first(path)
        for share in _SHARES:
            kept, is_last = math.ceil(share * len(ranked)), share == _SHARES[-1]
            trial = self._running(save_and_open(quantized(self.graph, ranked[kept:]), path))
            drift = _drift(self._outputs(trial), self._exact_outputs)
            if drift > GOOD_DRIFT and not is_last:
                tried = f"With {len(ranked) - kept} of {len(ranked)} products in int8"
                logger.info(f"{tried}, the outputs drift by {drift:.0%}.")
                continue
            scores = self._scores(trial, drift, len(ranked), kept)
            logger.info(_described(scores))
            if not _fault(scores):
                return scores
        delete(path)
        raise Int8Refused(f"{_fault(scores)} {_described(scores)}")

    def _running(self, run: Run) -> Predictor:
        return dataclasses.replace(self.exact, given_graph=run)

    def _scores(self, trial: Predictor, drift: float, products: int, kept: int) -> Int8Scores:
        metric = self.rows.metric
        before, after = self._exact_scores[metric], self.rows.score(trial)[metric]
        return Int8Scores(
            metric=metric,
            examples=len(self.rows.examples),
            float32=before,
            int8=after,
            points_lost=round(100 * (before - after) / self._task.full_score, 6),
            drift=drift,
            products=products,
            products_in_float32=kept,
        )

    @property
    def _task(self) -> Supervised:
        assert isinstance(task := self.exact.task, Supervised)
        return task

    @functools.cached_property
    def _exact_scores(self) -> dict[str, Any]:
        return self.rows.score(self.exact)

    @functools.cached_property
    def _exact_outputs(self) -> NDArray:
        return self._outputs(self.exact)

    @functools.cached_property
    def _sequences(self) -> list[Encoded]:
        encoded = self._task.encode(_sample(self.rows.examples), self.exact.model.tokenizer)
        return _sample([sequence for own in encoded for sequence in own])

    def _most_harmed_first(self, scratch: Path) -> list[str]:
        ends = np.cumsum([len(sequence.ids) for sequence in self._sequences])
        few = self._sequences[: np.searchsorted(ends, _RANKING_TOKENS) + 1]
        rows = [self.signature.whole_inputs(sequence.ids) for sequence in few]
        run = save_and_open(showing_inputs(self.graph), scratch)
        return most_harmed_first(self.graph, run, rows)

    def _outputs(self, predictor: Predictor) -> NDArray:
        """A row for each token, or else for each sequence."""
        outputs = predictor.runner.run_sequences({}, self._sequences)
        by_token = [x.by_token for x in outputs if x.by_token is not None]
        return np.concatenate(by_token) if by_token else np.stack([x.by_slot for x in outputs])


def _fault(scores: Int8Scores) -> str | None:
    """Written so that a score of NaN is one."""
    if not scores.points_lost <= MOST_POINTS_LOST:
        return f"It loses {scores.points_lost:.2f} points, and the limit is {MOST_POINTS_LOST}."
    if not scores.drift <= MOST_DRIFT:
        return f"Its outputs drift beyond the limit of {MOST_DRIFT:.0%}."
    return None


def _described(scores: Int8Scores) -> str:
    return (
        f"With {scores.products - scores.products_in_float32} of {scores.products} products in "
        f"int8, the outputs drift by {scores.drift:.0%}, and {scores.metric} goes from "
        f"{scores.float32:.4f} to {scores.int8:.4f} on {scores.examples:,} examples."
    )


def _sample(items: Sequence[Any]) -> list[Any]:
    return random.Random(0).sample(items, min(len(items), _DRIFT_SEQUENCES))


def _drift(found: NDArray, expected: NDArray) -> float:
    """The errors, as a share of how much the outputs differ from each other."""
    spread = np.linalg.norm(expected - expected.mean(0))
    return float(np.linalg.norm(found - expected) / spread) if spread else math.inf
