"""Between characters of a context and its tokens."""

import dataclasses
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from roberta_jax.text.tokenizers.tokenizer import Tokenizer


@dataclasses.dataclass(frozen=True)
class Passage:
    """A token's characters leave out the whitespace at its edges, so some tokens have none."""

    ids: NDArray[np.int32]
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]

    def tokens_of(self, start: int, end: int) -> tuple[int, int] | None:
        """The first and last token of these characters."""
        touching = np.flatnonzero(
            (self.ends > start) & (self.starts < end) & (self.ends > self.starts)
        )
        if not len(touching):
            return None
        # A byte-level token can straddle two characters; prefer one that does not add any.
        first = next(iter(touching[self.starts[touching] == start]), touching[0])
        last = next(reversed(touching[self.ends[touching] == end]), touching[-1])
        return (int(first), int(last)) if first <= last else (int(touching[0]), int(touching[-1]))


def tokenize_passages(texts: Sequence[str], tokenizer: Tokenizer) -> dict[str, Passage]:
    unique = list(dict.fromkeys(texts))
    passages = {}
    for text, encoding in zip(unique, tokenizer.encode_with_offsets(unique), strict=True):
        edges = [
            (end - len(text[start:end].lstrip()), start + len(text[start:end].rstrip()))
            for start, end in _without_holes(encoding.offsets, len(text))
        ]
        passages[text] = Passage(
            np.array(encoding.ids, np.int32), *np.array(edges, np.int64).reshape(-1, 2).T
        )
    return passages


def _without_holes(offsets: list[tuple[int, int]], length: int) -> Iterator[tuple[int, int]]:
    """A normaliser that composes an accent or a Hangul syllable keeps only its first character's
    offsets, so give each token the characters up to the next."""
    following = [*(start for start, _ in offsets[1:]), length]
    return (
        (start, max(end, until)) for (start, end), until in zip(offsets, following, strict=False)
    )


def windows(tokens: int, room: int, overlap: int) -> list[tuple[int, int]]:
    firsts = range(0, max(1, tokens - overlap), room - overlap)
    return [(first, min(first + room, tokens)) for first in firsts]


def best_span(
    logits: NDArray[np.float32], is_edge: NDArray[np.bool_], max_tokens: int
) -> tuple[float, int, int]:
    """The highest start logit plus end logit, and those two positions. `logits` is (token, 2)."""
    if not is_edge.any():
        return -np.inf, 0, 0
    starts, ends = np.where(is_edge[:, None], logits, -np.inf).T
    width = min(max_tokens, len(ends))
    padded = np.pad(ends, (0, width - 1), constant_values=-np.inf)
    scores = starts[:, None] + np.lib.stride_tricks.sliding_window_view(padded, width)
    first, extra = divmod(int(scores.argmax()), width)
    return float(scores.max()), first, first + extra
