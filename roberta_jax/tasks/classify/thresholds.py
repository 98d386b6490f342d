"""From which logit on each label is given, chosen on a dev set that may be small."""

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit

# Logits are counted at these values, which are also the thresholds that are tried.
_STEP, _LIMIT = 0.05, 12.0
_GRID = np.linspace(-_LIMIT, _LIMIT, round(2 * _LIMIT / _STEP) + 1)
# A logit this near to a threshold counts partly on both sides, so no single row decides.
BLUR = 0.25
# With so many dev examples, a label's threshold is halfway from the shared one to its own best.
HALF_TRUST = 5
FOLDS = 5

Logits = Float[np.ndarray, "example label"]
Ticks = Bool[np.ndarray, "example label"]


def choose_thresholds(logits: Logits, gold: Ticks) -> Float[np.ndarray, " label"]:
    """All start from the best for micro F1, and move to their own as far as their examples tell."""
    examples = gold.sum(axis=0)
    if not examples.any():
        return np.zeros(len(examples))
    hits, answers = _passing(logits, gold), _passing(logits, np.ones_like(gold))
    shared = _best(hits.sum(axis=0) / (answers.sum(axis=0) + examples.sum()))
    own = _best(hits / (answers + np.maximum(examples, 1)[:, None]))
    return shared + (own - shared) * examples / (examples + HALF_TRUST)


def cross_validated(logits: Logits, gold: Ticks) -> Ticks:
    """Each row's answer under thresholds that were chosen without it."""
    answers, folds = np.zeros_like(gold), np.arange(len(gold)) % FOLDS
    for fold in range(FOLDS):
        held = folds == fold
        answers[held] = logits[held] > choose_thresholds(logits[~held], gold[~held])
    return answers


def _passing(logits: Logits, counted: Ticks) -> Float[np.ndarray, "label threshold"]:
    places = np.rint((np.clip(logits, -_LIMIT, _LIMIT) + _LIMIT) / _STEP).astype(np.int16)
    columns = zip(places.T, counted.T, strict=True)
    counts = np.stack([np.bincount(own[kept], minlength=len(_GRID)) for own, kept in columns])
    return counts @ expit((_GRID[:, None] - _GRID) / BLUR)


def _best(half_f1: Float[np.ndarray, "*label threshold"]) -> Float[np.ndarray, "*label"]:
    """Of thresholds that are about as good, the nearest to a probability of 0.5."""
    return _GRID[np.argmax(half_f1 - 1e-4 * np.abs(_GRID), axis=-1)]
