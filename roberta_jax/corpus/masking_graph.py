"""Masking as TensorFlow operations, which tf.data runs in parallel without the interpreter.

The words of a row are put in a random order, and the first floor(rate x words + u) are chosen,
with u uniform in [0, 1). Without `whole_word`, every token is a word. Resumed runs depend on
these exact masks, so they belong to the stored formats.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from roberta_jax.corpus.masking import Masker, masked_slots
from roberta_jax.corpus.tensorflow import import_tensorflow
from roberta_jax.text.shuffling import INCREMENT, LAST_SHIFT, MIXING_ROUNDS

tf: Any = import_tensorflow()
Tensor: TypeAlias = Any
_xor, _shift_right = tf.bitwise.bitwise_xor, tf.bitwise.right_shift

# A chosen word whose draw is below the first is masked, below the second replaced, or else kept.
MASKED_BELOW, REPLACED_BELOW = 0.8, 0.9


class Draw(enum.IntEnum):
    """Keeps apart the random numbers that come from one row's key."""

    RANK = 0
    FATE = 1
    REPLACEMENT = 2
    ROUNDING = 3


class Slots(NamedTuple):
    """What the head scores. Each is (row, slot)."""

    positions: Tensor
    words: Tensor  # The position at which the token's word begins.
    is_real: Tensor


class MaskingGraph:
    def __init__(self, masker: Masker) -> None:
        self._tokenizer, self._rate = masker.tokenizer, masker.rate
        self._whole_word = masker.whole_word
        ids = np.arange(masker.tokenizer.vocab_size, dtype=np.int32)
        self._is_ordinary = ~np.isin(ids, masker.tokenizer.special_ids)
        self._ordinary_ids = ids[self._is_ordinary]

    def __call__(self, unmasked: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Takes `texts`, `lengths` and `keys`. Other fields, such as a pair's label, stay."""
        others = {name: tf.convert_to_tensor(field) for name, field in unmasked.items()}
        tokens, is_token = self._frame(others.pop("texts"), others.pop("lengths"))
        keys = others.pop("keys")[:, None]
        slots = self._choose(tokens, keys)
        targets = _take(tokens, slots.positions)
        return {
            "input_ids": _put(tokens, slots.positions, self._disguise(targets, slots, keys)),
            "example_ids": tf.cast(is_token, tf.int32),
            "positions": slots.positions,
            "targets": targets,
            "is_real": slots.is_real,
            **others,
        }

    def _frame(self, texts: Tensor, lengths: Tensor) -> tuple[Tensor, Tensor]:
        """`<s> text </s> <pad> ...`, and which of those are not padding."""
        tokenizer = self._tokenizer
        tokens = tf.pad(tf.cast(texts, tf.int32), [[0, 0], [1, 1]], constant_values=tokenizer.bos)
        ends = tf.cast(lengths, tf.int32)[:, None] + 1
        tokens = _put(tokens, ends, tf.fill(tf.shape(ends), tokenizer.eos))
        is_token = tf.sequence_mask(lengths + 2, tokens.shape[1])
        return tf.where(is_token, tokens, tokenizer.pad), is_token

    def _choose(self, tokens: Tensor, keys: Tensor) -> Slots:
        is_ordinary = tf.gather(self._is_ordinary, tokens)
        words = self._words(tokens, is_ordinary)
        # A word's tokens share a rank, and `top_k` leaves equal values in order, so they stay
        # together. Special tokens come last.
        ranks = tf.cast(_shift_right(_random_bits(keys, Draw.RANK, words), 33), tf.int32)
        priorities = tf.where(is_ordinary, -ranks, tf.int32.min)
        slot_count = masked_slots(tokens.shape[1], self._rate, self._whole_word)
        queue = tf.math.top_k(priorities, slot_count + 1).indices
        queued_words = _take(words, queue) if self._whole_word else queue

        begins_word = is_ordinary & (words == tf.range(tokens.shape[1]))
        word_count = tf.math.count_nonzero(begins_word, 1, keepdims=True, dtype=tf.int32)
        rounding = _as_uniform(_random_bits(keys, Draw.ROUNDING))
        wanted = tf.cast(self._rate * tf.cast(word_count, tf.float64) + rounding, tf.int32)
        words_so_far = tf.cumsum(tf.cast(queue == queued_words, tf.int32), axis=1)
        # The queue is one longer than the slots, to show which word does not fit them whole.
        is_real = (words_so_far <= wanted) & (queued_words != queued_words[:, -1:])
        return Slots(queue[:, :-1], queued_words[:, :-1], is_real[:, :-1])

    def _words(self, tokens: Tensor, is_ordinary: Tensor) -> Tensor:
        """For each token, the position at which its word begins. A special token stands alone."""
        length = tokens.shape[1]
        if not self._whole_word:
            return tf.range(length)
        follows_ordinary = tf.roll(is_ordinary, 1, axis=1)
        has_space = tf.gather(self._tokenizer.word_starts, tokens)
        # Every row begins with <s>, so no word runs on when the rows are laid end to end.
        begins = tf.reshape(has_space | ~is_ordinary | ~follows_ordinary, [-1])
        beginnings = tf.cast(tf.where(begins)[:, 0], tf.int32) % length
        word_numbers = tf.cumsum(tf.cast(begins, tf.int32)) - 1
        return tf.reshape(tf.gather(beginnings, word_numbers), [-1, length])

    def _disguise(self, targets: Tensor, slots: Slots, keys: Tensor) -> Tensor:
        """What the model sees in each slot. A word's tokens share one fate."""
        fates = _as_uniform(_random_bits(keys, Draw.FATE, slots.words))
        draws = _random_bits(keys, Draw.REPLACEMENT, slots.positions) % len(self._ordinary_ids)
        replacements = tf.gather(self._ordinary_ids, tf.cast(draws, tf.int32))
        disguises = tf.where(fates < MASKED_BELOW, self._tokenizer.mask, replacements)
        return tf.where(slots.is_real & (fates < REPLACED_BELOW), disguises, targets)


def _random_bits(keys: Tensor, draw: Draw, positions: Tensor | None = None) -> Tensor:
    """`shuffling.random_bits` of the same numbers."""
    bits = _mix(_xor(_mix(keys), int(draw)))
    return bits if positions is None else _mix(_xor(bits, tf.cast(positions, tf.uint64)))


def _mix(bits: Tensor) -> Tensor:
    bits += INCREMENT
    for shift, multiplier in MIXING_ROUNDS:
        bits = _xor(bits, _shift_right(bits, shift)) * multiplier
    return _xor(bits, _shift_right(bits, LAST_SHIFT))


def _as_uniform(bits: Tensor) -> Tensor:
    return tf.cast(_shift_right(bits, 11), tf.float64) * 2.0**-53


def _take(rows: Tensor, positions: Tensor) -> Tensor:
    return tf.gather(tf.reshape(rows, [-1]), _flat_positions(rows, positions))


def _put(rows: Tensor, positions: Tensor, values: Tensor) -> Tensor:
    places = _flat_positions(rows, positions)[..., None]
    flat = tf.tensor_scatter_nd_update(tf.reshape(rows, [-1]), places, values)
    return tf.reshape(flat, [-1, rows.shape[1]])


def _flat_positions(rows: Tensor, positions: Tensor) -> Tensor:
    return tf.range(tf.shape(rows)[0])[:, None] * rows.shape[1] + positions
