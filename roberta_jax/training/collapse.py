"""Notice a model that has fallen back towards guessing by frequency, and know where it was well."""

import collections
import math
import statistics
from typing import Any

from roberta_jax.training.saving import Progress

# A spike that is over within about half as many updates is no collapse.
LASTING_UPDATES = 100
LATEST_UPDATES = 10
# Shares of the lowest held-out loss's lead over the unigram loss.
COLLAPSED_SHARE, HEALTHY_SHARE = 0.5, 0.1
# On its first plateau a model has almost no lead, and its loss wanders by less than this.
LEAST_RISE = 0.3
# More than the change in one held-out token's loss, which matters where there are few.
TOKEN_NOISE = 3.0


class CollapseWatch:
    """Keeps `lowest` and `good_step` up to date. Every host sees the same losses, so all agree."""

    def __init__(self, at: Progress) -> None:
        self._at, self._saved_step = at, at.step
        self._losses: collections.deque[float] = collections.deque(maxlen=LASTING_UPDATES)

    def note_save(self) -> None:
        self._saved_step = self._at.step

    def note_loss(self, loss: float) -> None:
        """A checkpoint shows its health in the loss of the update after it."""
        self._losses.append(loss)
        at = self._at
        if at.lowest and at.step == at.lowest["step"] + 1:
            gap = statistics.median(self._latest(LATEST_UPDATES)) - at.lowest["loss"]
            at.lowest = at.lowest | {"training_gap": max(gap, 0.0)}
        if at.lowest and at.step == self._saved_step + 1:
            healthy = at.lowest["loss"] + HEALTHY_SHARE * _lead(at.lowest)
            if max(self._latest(LATEST_UPDATES)) - _gap(at.lowest) < healthy:
                at.good_step = self._saved_step

    def note_scores(self, scores: dict[str, Any]) -> None:
        at = self._at
        if "unigram_loss" in scores and (not at.lowest or scores["loss"] < at.lowest["loss"]):
            at.lowest = {"step": at.step} | {key: scores[key] for key in ("loss", "unigram_loss")}
            at.good_step = at.step

    def evidence(self, scores: dict[str, Any], is_last: bool) -> str | None:
        """Of a collapse. In a model that only overfits, the training loss stays low."""
        lowest, needed = self._at.lowest, 1 if is_last else LASTING_UPDATES
        if not lowest or _lead(lowest) <= 0 or len(self._losses) < needed:
            return None
        training = statistics.median(self._latest(LATEST_UPDATES if is_last else LASTING_UPDATES))
        noise = TOKEN_NOISE / math.sqrt(scores["masked_tokens"])
        limit = lowest["loss"] + max(COLLAPSED_SHARE * _lead(lowest), LEAST_RISE, noise)
        if min(scores["loss"], training - _gap(lowest)) <= limit:
            return None
        return (
            f"the held-out loss is {scores['loss']:.2f}, against {lowest['loss']:.2f} at step "
            f"{lowest['step']:,} and {lowest['unigram_loss']:.2f} for guessing by frequency"
        )

    def _latest(self, count: int) -> list[float]:
        return list(self._losses)[-count:]


def _gap(lowest: dict[str, Any]) -> float:
    """Dropout, a next-sentence term or harder text keep a healthy training loss this far above."""
    return lowest.get("training_gap", 0.0)


def _lead(lowest: dict[str, Any]) -> float:
    return lowest["unigram_loss"] - lowest["loss"]
