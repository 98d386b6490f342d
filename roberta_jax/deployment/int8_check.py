"""Choose which products run in int8, by scoring each choice against float32 on real rows."""

import dataclasses
import logging
import math
import random
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import onnx
from numpy.typing import NDArray

from roberta_jax.batching.encoded import Encoded
from roberta_jax.checkpoints.onnx_report import Int8Scores
from roberta_jax.deployment.graph_files import delete, save_and_open
from roberta_jax.deployment.quantizing import most_harmed_first, quantized, showing_inputs
from roberta_jax.errors import RunError
from roberta_jax.inference.onnx_heads import Run, Signature
from roberta_jax.inference.predictor import Predictor
from roberta_jax.storage import Path
from roberta_jax.tasks.scoring import score_examples
from roberta_jax.tasks.supervised import Supervised

logger = logging.getLogger(__name__)

MOST_POINTS_LOST = 0.5
# A score on few or easy rows can hold by luck, so the outputs must stay near as well. The first
# limit holds while more products can be left in float32, and the second in any case.
GOOD_DRIFT, MOST_DRIFT = 0.1, 0.25
# Of the products, the shares that stay in float32. Beyond the last, int8 would gain little.
_SHARES = (0, 1 / 8, 1 / 4, 1 / 2)
_DRIFT_SEQUENCES, _RANKING_TOKENS = 256, 1024


@dataclasses.dataclass(frozen=True)
class Int8Check:
    predictor: Predictor  # Of the export.
    signature: Signature
    examples: Sequence[Any]

    def write_best(self, graph: onnx.ModelProto, exact: Run, path: Path) -> Int8Scores:
        """Writes the fastest file that is good enough, or none. `exact` runs `graph`."""
        task, sequences = self._task, self._some_sequences()
        logger.info("Scoring float32 and int8.")
        expected, before = self._outputs(exact, sequences), self._score(exact)
        ranked = self._ranked(graph, sequences, path)
        for share in _SHARES:
            kept = math.ceil(share * len(ranked))
            run = save_and_open(quantized(graph, ranked[kept:]), path)
            drift = _drift(self._outputs(run, sequences), expected)
            tried = f"With {len(ranked) - kept} of {len(ranked)} products in int8"
            if drift > GOOD_DRIFT and share != _SHARES[-1]:
                logger.info(f"{tried}, the outputs drift by {drift:.0%}.")
                continue
            after = self._score(run)
            lost = 100 * (before - after) / task.full_score
            outcome = (
                f"{tried}, the outputs drift by {drift:.0%}, and {task.metric} goes from "
                f"{before:.4f} to {after:.4f} on {len(self.examples):,} examples."
            )
            logger.info(outcome)
            if round(lost, 6) <= MOST_POINTS_LOST and drift <= MOST_DRIFT:
                scores = task.metric, len(self.examples), before, after, lost
                return Int8Scores(*scores, drift, len(ranked), kept)
        delete(path)
        raise RunError(
            f"No int8 file was written: it may lose {MOST_POINTS_LOST} points, and drift by "
            f"{MOST_DRIFT:.0%}. {outcome}"
        )

    @property
    def _task(self) -> Supervised:
        assert isinstance(task := self.predictor.task, Supervised)
        return task.judged_on(self.examples)

    def _some_sequences(self) -> list[Encoded]:
        encoded = self._task.encode(_sample(self.examples), self.predictor.model.tokenizer)
        return _sample([sequence for own in encoded for sequence in own])

    def _ranked(self, graph: onnx.ModelProto, sequences: list[Encoded], path: Path) -> list[str]:
        ends = np.cumsum([len(sequence.ids) for sequence in sequences])
        few = sequences[: np.searchsorted(ends, _RANKING_TOKENS) + 1]
        rows = [self.signature.whole_inputs(sequence.ids) for sequence in few]
        return most_harmed_first(graph, save_and_open(showing_inputs(graph), path), rows)

    def _outputs(self, run: Run, sequences: Sequence[Encoded]) -> NDArray:
        """A row for each sequence or token."""
        outputs = self.predictor.onnx_runner(run).run_sequences({}, sequences)
        by_token = [x.by_token for x in outputs if x.by_token is not None]
        return np.concatenate(by_token) if by_token else np.stack(jax.tree.leaves(outputs))

    def _score(self, run: Run) -> float:
        task, runner = self._task, self.predictor.onnx_runner(run)
        return float(score_examples(task, runner, {}, self.examples).scores[task.metric])


def _sample(items: Sequence[Any]) -> list[Any]:
    return random.Random(0).sample(items, min(len(items), _DRIFT_SEQUENCES))


def _drift(found: NDArray, expected: NDArray) -> float:
    """The errors, as a share of how much the outputs differ from each other."""
    spread = np.linalg.norm(expected - expected.mean(0))
    return float(np.linalg.norm(found - expected) / max(spread, np.finfo(np.float32).tiny))
