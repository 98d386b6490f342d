"""Masking as TensorFlow operations, which tf.data runs in parallel without the interpreter.

1. Frame each row: `<s> text </s> <pad> ...`.
2. Queue its words in a random order. Without `whole_word`, every token is a word.
3. Choose the first floor(rate x words + u) of them, with u uniform in [0, 1). Their tokens go
   into the row's slots, the fixed number of positions that the head scores.
4. Disguise each chosen word: 80% become `<mask>`, 10% random tokens, and 10% stay.

Resumed runs depend on these exact masks, so they belong to the stored formats.
"""

import enum
from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float64, Int, UInt64

from roberta_jax.corpus.masking import Masker, masked_slots
from roberta_jax.corpus.tensorflow import import_tensorflow
from roberta_jax.text.shuffling import INCREMENT, LAST_SHIFT, MIXING_ROUNDS

tf: Any = import_tensorflow()
Tensor: TypeAlias = Any
Tokens: TypeAlias = Int[Tensor, "row token"]
TokenFlags: TypeAlias = Bool[Tensor, "row token"]
# The position at which each token's word begins. Rows that all agree share one vector.
WordStarts: TypeAlias = Int[Tensor, "*row token"]
RowKeys: TypeAlias = UInt64[Tensor, "row 1"]
Bits: TypeAlias = UInt64[Tensor, "..."]

# A chosen word whose draw is below the first is masked, below the second replaced, or else kept.
MASKED_BELOW, REPLACED_BELOW = 0.8, 0.9
RANK_BITS = 31  # The most for which a rank and its negative fit an int32.
FLOAT64_PRECISION_BITS = 53


class DrawFor(enum.IntEnum):
    """Keeps apart the random numbers that come from one row's key."""

    RANK = 0
    FATE = 1
    REPLACEMENT = 2
    ROUNDING = 3


class ScoredSlots(NamedTuple):
    positions: Int[Tensor, "row slot"]
    word_starts: Int[Tensor, "row slot"]
    is_real: Bool[Tensor, "row slot"]  # False in the slots that the chosen words leave over.


class MaskingGraph:
    def __init__(self, masker: Masker) -> None:
        self._tokenizer = masker.tokenizer
        self._rate = masker.rate
        self._whole_word = masker.whole_word
        ids = np.arange(masker.tokenizer.vocab_size, dtype=np.int32)
        self._id_is_ordinary = ~np.isin(ids, masker.tokenizer.special_ids)
        self._ordinary_ids = ids[self._id_is_ordinary]

    def __call__(self, unmasked: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Takes `texts`, `lengths` and `keys`. Other fields, such as a pair's label, stay."""
        fields = {name: tf.convert_to_tensor(field) for name, field in unmasked.items()}
        texts, lengths = fields.pop("texts"), fields.pop("lengths")
        keys = fields.pop("keys")[:, None]

        tokens, is_token = self._frame(texts, lengths)
        slots = self._choose(tokens, keys)
        targets = _take_from_rows(tokens, slots.positions)
        shown = self._disguise(targets, slots, keys)
        return {
            "input_ids": _put_in_rows(tokens, slots.positions, shown),
            "example_ids": tf.cast(is_token, tf.int32),
            "positions": slots.positions,
            "targets": targets,
            "is_real": slots.is_real,
            **fields,
        }

    def _frame(
        self, texts: Int[Tensor, "row token-2"], lengths: Int[Tensor, "row"]
    ) -> tuple[Tokens, TokenFlags]:
        """`<s> text </s> <pad> ...`, and which of those are not padding."""
        tokenizer = self._tokenizer
        one_column_each_side = [[0, 0], [1, 1]]
        texts = tf.cast(texts, tf.int32)
        tokens = tf.pad(texts, one_column_each_side, constant_values=tokenizer.bos)
        after_text = tf.cast(lengths, tf.int32)[:, None] + 1
        tokens = _put_in_rows(tokens, after_text, tf.fill(tf.shape(after_text), tokenizer.eos))
        is_token = tf.sequence_mask(lengths + 2, tokens.shape[1])
        return tf.where(is_token, tokens, tokenizer.pad), is_token

    def _choose(self, tokens: Tokens, keys: RowKeys) -> ScoredSlots:
        is_ordinary = tf.gather(self._id_is_ordinary, tokens)
        word_starts = self._word_starts(tokens, is_ordinary)
        words_wanted = self._words_wanted(word_starts, is_ordinary, keys)

        # One token more than the slots hold shows which word would not fit them whole.
        slot_count = masked_slots(tokens.shape[1], self._rate, self._whole_word)
        queue = _queue_by_word(word_starts, is_ordinary, keys, slot_count + 1)
        queued_word_starts = _take_from_rows(word_starts, queue) if self._whole_word else queue

        begins_word = queue == queued_word_starts
        words_so_far = tf.cumsum(tf.cast(begins_word, tf.int32), axis=1)
        is_wanted = words_so_far <= words_wanted
        fits_whole = queued_word_starts != queued_word_starts[:, -1:]
        is_real = is_wanted & fits_whole
        return ScoredSlots(queue[:, :-1], queued_word_starts[:, :-1], is_real[:, :-1])

    def _word_starts(self, tokens: Tokens, is_ordinary: TokenFlags) -> WordStarts:
        """A special token stands alone."""
        length = tokens.shape[1]
        if not self._whole_word:
            return tf.range(length)
        has_space = tf.gather(self._tokenizer.word_starts, tokens)
        follows_ordinary = tf.roll(is_ordinary, 1, axis=1)
        begins_word = has_space | ~is_ordinary | ~follows_ordinary

        # Every row begins with <s>, so no word runs on when the rows are laid end to end.
        begins_word = tf.reshape(begins_word, [-1])
        start_of_word = tf.cast(tf.where(begins_word)[:, 0], tf.int32) % length
        word_of_token = tf.cumsum(tf.cast(begins_word, tf.int32)) - 1
        return tf.reshape(tf.gather(start_of_word, word_of_token), [-1, length])

    def _words_wanted(
        self, word_starts: WordStarts, is_ordinary: TokenFlags, keys: RowKeys
    ) -> Int[Tensor, "row 1"]:
        """Rounded up or down at random, so that short rows too have the rate on average."""
        begins_word = is_ordinary & (word_starts == tf.range(is_ordinary.shape[1]))
        word_count = tf.math.count_nonzero(begins_word, axis=1, keepdims=True, dtype=tf.int32)
        rounding = _as_uniform(_random_bits(keys, DrawFor.ROUNDING))
        return tf.cast(self._rate * tf.cast(word_count, tf.float64) + rounding, tf.int32)

    def _disguise(
        self, targets: Int[Tensor, "row slot"], slots: ScoredSlots, keys: RowKeys
    ) -> Int[Tensor, "row slot"]:
        """What the model sees in each slot. A word's tokens share one fate."""
        fates = _as_uniform(_random_bits(keys, DrawFor.FATE, slots.word_starts))
        replacements = self._random_tokens(slots.positions, keys)
        disguises = tf.where(fates < MASKED_BELOW, self._tokenizer.mask, replacements)
        is_disguised = slots.is_real & (fates < REPLACED_BELOW)
        return tf.where(is_disguised, disguises, targets)

    def _random_tokens(
        self, positions: Int[Tensor, "row slot"], keys: RowKeys
    ) -> Int[Tensor, "row slot"]:
        draws = _random_bits(keys, DrawFor.REPLACEMENT, positions) % len(self._ordinary_ids)
        return tf.gather(self._ordinary_ids, tf.cast(draws, tf.int32))


def _queue_by_word(
    word_starts: WordStarts, is_ordinary: TokenFlags, keys: RowKeys, queue_length: int
) -> Int[Tensor, "row queue_length"]:
    """Tokens' positions, with the words in a random order and special tokens last."""
    bits = _random_bits(keys, DrawFor.RANK, word_starts)
    ranks = tf.cast(_top_bits(bits, RANK_BITS), tf.int32)
    priorities = tf.where(is_ordinary, -ranks, tf.int32.min)
    # A word's tokens share a rank, and `top_k` leaves equal values in order, so they stay together.
    return tf.math.top_k(priorities, queue_length).indices


def _random_bits(keys: RowKeys, purpose: DrawFor, positions: Tensor | None = None) -> Bits:
    """`shuffling.random_bits` of the same numbers: one draw for each row, or for each position."""
    row_bits = _mix(tf.bitwise.bitwise_xor(_mix(keys), int(purpose)))
    if positions is None:
        return row_bits
    return _mix(tf.bitwise.bitwise_xor(row_bits, tf.cast(positions, tf.uint64)))


def _mix(bits: Bits) -> Bits:
    """SplitMix64's mixer."""
    bits += INCREMENT
    for shift, multiplier in MIXING_ROUNDS:
        bits = _xor_shift(bits, shift) * multiplier
    return _xor_shift(bits, LAST_SHIFT)


def _xor_shift(bits: Bits, shift: int) -> Bits:
    return tf.bitwise.bitwise_xor(bits, tf.bitwise.right_shift(bits, shift))


def _top_bits(bits: Bits, count: int) -> Bits:
    return tf.bitwise.right_shift(bits, 64 - count)


def _as_uniform(bits: Bits) -> Float64[Tensor, "..."]:
    numerators = tf.cast(_top_bits(bits, FLOAT64_PRECISION_BITS), tf.float64)
    return numerators * 2.0**-FLOAT64_PRECISION_BITS


def _take_from_rows(rows: Tokens, positions: Int[Tensor, "row n"]) -> Int[Tensor, "row n"]:
    return tf.gather(tf.reshape(rows, [-1]), _flat_positions(rows, positions))


def _put_in_rows(
    rows: Tokens, positions: Int[Tensor, "row n"], values: Int[Tensor, "row n"]
) -> Tokens:
    places = _flat_positions(rows, positions)[..., None]
    flat = tf.tensor_scatter_nd_update(tf.reshape(rows, [-1]), places, values)
    return tf.reshape(flat, [-1, rows.shape[1]])


def _flat_positions(rows: Tokens, positions: Int[Tensor, "row n"]) -> Int[Tensor, "row n"]:
    """The same positions when the rows are laid end to end."""
    row_starts = tf.range(tf.shape(rows)[0])[:, None] * rows.shape[1]
    return row_starts + positions
