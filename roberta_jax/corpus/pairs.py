"""Rows for next-sentence prediction: A and B, framed as a pair, where B follows A half the time.

The index has a record for each row's A and one for its B. B runs on until its document or the row
ends, whichever document it is from, so that a row's length says nothing about its label.
"""

import bisect
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray

from roberta_jax.text.shuffling import random_below
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# `before` and `after` count the other rows of the same document.
SEGMENT = np.dtype([(name, "<u4") for name in ("shard", "start", "length", "before", "after")])
# The index leaves room for so many tokens between A and B, whatever the tokenizer.
MOST_SEPARATORS = 2
# Masking draws with the numbers below this from the same keys.
_LABEL = 4

Numbers = NDArray[np.int64]
# From the numbers of index records to their tokens and the records themselves.
Fetch = Callable[[Numbers], tuple[NDArray[np.integer], NDArray[np.void]]]


def document_segments(
    starts: list[int], ends: list[int], room: int, single_sentences: bool
) -> Iterator[tuple[int, int, int, int]]:
    """One document's records, without the shard. A document of one short sentence has none."""
    # Any two of these pieces fit in a row.
    pieces = [
        (at, min(at + room // 2, end))
        for start, end in zip(starts, ends, strict=True)
        for at in range(start, end, room // 2)
    ]
    pairs = list(_pairs(pieces, room, single_sentences)) if len(pieces) > 1 else []
    for row, pair in enumerate(pairs):
        for start, end in pair:
            yield start, end - start, row, len(pairs) - 1 - row


def _pairs(
    pieces: list[tuple[int, int]], room: int, single_sentences: bool
) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
    starts, ends = zip(*pieces, strict=True)
    chances = random_below(2**32, starts).tolist()
    stop = 0
    while stop < len(pieces):
        first = min(stop, len(pieces) - 2)  # A last sentence left over follows the one before it.
        fitting = 0 if single_sentences else bisect.bisect_right(ends, starts[first] + room)
        stop = max(first + 2, fitting)
        second = first + 1 + chances[first] % (stop - first - 1)
        end = ends[second] if single_sentences else min(ends[-1], starts[second] + room)
        yield (starts[first], ends[second - 1]), (starts[second], end)


def draw_pairs(
    fetch: Fetch, rows: int, numbers: Numbers, keys: NDArray, shifts: Numbers, tokenizer: Tokenizer
) -> dict[str, NDArray]:
    """Neighbouring rows with equal `shifts` get neighbouring partners, which are read together."""
    first, own = fetch(2 * numbers)
    before, after, lengths = (own[name].astype(np.int64) for name in ("before", "after", "length"))
    others = rows - before - 1 - after
    is_random = (random_below(2, keys, _LABEL) == 1) & (others > 0)
    partners = (numbers + after + 1 + (shifts + numbers) % np.maximum(others, 1)) % rows
    second, theirs = fetch(2 * np.where(is_random, partners, numbers) + 1)
    second_lengths = theirs["length"].astype(np.int64)
    if tokenizer.second_segment:  # To such a model, a separator is where a segment ends.
        first, lengths = _without(tokenizer.eos, first, lengths)
        second, second_lengths = _without(tokenizer.eos, second, second_lengths)
    room, between = first.shape[1], np.array(tokenizer.between)
    width = room + MOST_SEPARATORS
    past_first = np.arange(width) - lengths[:, None]
    moved = np.take_along_axis(second, np.clip(past_first - len(between), 0, room - 1), axis=1)
    texts = np.select(
        [past_first < 0, past_first < len(between)],
        [np.pad(first, ((0, 0), (0, MOST_SEPARATORS))), between.take(past_first, mode="clip")],
        moved,
    )
    # Unless the tokenizer says otherwise, the separator after A is in A's segment, as in BERT.
    around_first = len(tokenizer.framing.opening) + (tokenizer.framing.in_first_segment or 1)
    return {
        "texts": texts.astype(np.int32),
        "lengths": np.minimum(lengths + len(between) + second_lengths, width),
        "second_starts": (lengths + around_first).astype(np.int32),
        "is_random": is_random.astype(np.int32),
    }


def _without(token: int, texts: NDArray, lengths: Numbers) -> tuple[NDArray, Numbers]:
    is_kept = (texts != token) & (np.arange(texts.shape[1]) < lengths[:, None])
    kept_first = np.argsort(~is_kept, axis=1, kind="stable")
    return np.take_along_axis(texts, kept_first, axis=1), is_kept.sum(axis=1)
