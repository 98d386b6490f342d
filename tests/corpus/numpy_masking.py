"""The masks of release 0.1.0, in NumPy: the oracle for the TensorFlow operations."""

import dataclasses
import functools

import numpy as np
from numpy.typing import NDArray

from roberta_jax.text.shuffling import as_uniform, random_below, random_bits
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# Rows' text without <s> and </s>, padded with anything, and their lengths.
Texts = tuple[NDArray[np.integer], NDArray[np.int64]]

# A word's tokens stay together when sorted by its rank, its first position, then their own.
_POSITION_BITS = 16
_RANK, _FATE, _REPLACEMENT, _ROUNDING = range(4)


def masked_slots(length: int, rate: float, whole_word: bool) -> int:
    """The fixed number of positions that the head scores in each row."""
    expected = int(rate * (length - 2)) + 1
    return min(length - 1, expected * 3 // 2 + 8 if whole_word else expected)


@dataclasses.dataclass(frozen=True)
class NumpyMasker:
    tokenizer: Tokenizer
    rate: float = 0.15
    whole_word: bool = False

    @functools.cached_property
    def _is_ordinary(self) -> NDArray[np.bool_]:
        return ~np.isin(np.arange(self.tokenizer.vocab_size), self.tokenizer.special_ids)

    @functools.cached_property
    def _ordinary_ids(self) -> NDArray[np.int64]:
        return np.flatnonzero(self._is_ordinary)

    def __call__(self, texts: Texts, keys: NDArray[np.uint64]) -> dict[str, NDArray]:
        tokens, is_token = self._frame(*texts)
        keys = keys[:, None]
        positions, word_positions, is_real = self._choose(tokens, keys)
        targets = np.take_along_axis(tokens, positions, axis=1)
        fate = as_uniform(random_bits(keys, _FATE, word_positions))
        draws = random_below(len(self._ordinary_ids), keys, _REPLACEMENT, positions)
        shown = np.select(
            [~is_real, fate < 0.8, fate < 0.9],
            [targets, self.tokenizer.mask, self._ordinary_ids[draws]],
            targets,
        )
        np.put_along_axis(tokens, positions, shown, axis=1)
        return {
            "input_ids": tokens,
            "example_ids": is_token.astype(np.int32),
            "positions": positions.astype(np.int32),
            "targets": targets,
            "is_real": is_real,
        }

    def _frame(
        self, texts: NDArray[np.integer], lengths: NDArray[np.int64]
    ) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
        tokens = np.empty((len(texts), texts.shape[1] + 2), np.int32)
        tokens[:, 0] = self.tokenizer.bos
        tokens[:, 1:-1] = texts
        tokens[np.arange(len(tokens)), lengths + 1] = self.tokenizer.eos
        is_token = np.arange(tokens.shape[1]) < lengths[:, None] + 2
        tokens[~is_token] = self.tokenizer.pad
        return tokens, is_token

    def _choose(
        self, tokens: NDArray[np.int32], keys: NDArray[np.uint64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.bool_]]:
        """Take floor(rate x words + u) random words; without `whole_word`, a token is a word.

        Returns each slot's position, where its word begins, and whether the slot is used.
        """
        index = np.arange(tokens.shape[1], dtype=np.uint64)
        maskable = self._is_ordinary[tokens]
        begins = np.ones_like(maskable)
        if self.whole_word:
            begins = self.tokenizer.word_starts[tokens] | ~maskable | ~np.roll(maskable, 1, axis=1)
        word = np.maximum.accumulate(np.where(begins, index, 0), axis=1)
        rank = np.where(maskable, random_bits(keys, _RANK, word) >> 33, 1 << 31)
        queue = np.sort((rank << _POSITION_BITS | word) << _POSITION_BITS | index, axis=1)
        queue = queue[:, : masked_slots(tokens.shape[1], self.rate, self.whole_word) + 1].astype(
            np.int64
        )
        positions, words = (
            queue >> shift & (1 << _POSITION_BITS) - 1 for shift in (0, _POSITION_BITS)
        )
        words_in_row = (begins & maskable).sum(axis=1, keepdims=True)
        count = np.floor(self.rate * words_in_row + as_uniform(random_bits(keys, _ROUNDING)))
        is_real = np.cumsum(positions == words, axis=1) <= count
        # A word that runs past the last slot is left out whole.
        is_real &= words != words[:, -1:]
        return positions[:, :-1], words[:, :-1], is_real[:, :-1]
