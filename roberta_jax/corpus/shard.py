"""A stretch of tokenized text, and where its sentences end."""

import dataclasses
import enum
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tokenizers
from numpy.typing import NDArray

from roberta_jax.storage import Path, write_whole
from roberta_jax.text.readers.documents import DOCUMENT_END
from roberta_jax.text.tokenizers.pieces import PIECE_CHARACTERS, pieces
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# Bounds the tokenizer's memory.
BATCH_CHARACTERS = 1_000_000
CONTEXT_CHARACTERS = 200

# `end` is the offset after a sentence's text; `gap` counts the `</s>` tokens that follow it.
SENTENCE = np.dtype([("end", "<u4"), ("gap", "u1")])


class Gap(enum.IntEnum):
    SENTENCE = 0
    LINE = 1
    DOCUMENT = 2


def token_type(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 2**16 else "<u4")


@dataclasses.dataclass(frozen=True)
class Sentences:
    starts: NDArray[np.int64]
    ends: NDArray[np.int64]
    gaps: NDArray[np.uint8]

    @classmethod
    def from_lengths(cls, lengths: NDArray[np.int64], gaps: NDArray[np.uint8]) -> "Sentences":
        ends = (np.cumsum(lengths + gaps) - gaps).astype(np.int64)
        return cls(ends - lengths, ends, gaps)

    @classmethod
    def read(cls, shard: Path) -> "Sentences":
        content = shard.with_suffix(".sentences").read_bytes()
        stored = np.frombuffer(content, SENTENCE, count=len(content) // SENTENCE.itemsize)
        ends = stored["end"].astype(np.int64)
        return cls(np.r_[0, ends + stored["gap"]][:-1], ends, stored["gap"])

    def __len__(self) -> int:
        return len(self.ends)

    def __getitem__(self, chosen: slice | NDArray) -> "Sentences":
        return Sentences(self.starts[chosen], self.ends[chosen], self.gaps[chosen])


@dataclasses.dataclass(frozen=True)
class Shard:
    tokens: NDArray[np.unsignedinteger]
    sentences: Sentences

    @classmethod
    def read(cls, path: Path, dtype: np.dtype) -> "Shard":
        tokens = np.frombuffer(path.with_suffix(".tokens").read_bytes(), dtype)
        return cls(tokens, Sentences.read(path))

    def write(self, path: Path) -> None:
        stored = np.empty(len(self.sentences), SENTENCE)
        stored["end"], stored["gap"] = self.sentences.ends, self.sentences.gaps
        write_whole(path.with_suffix(".tokens"), self.tokens.tobytes())
        write_whole(path.with_suffix(".sentences"), stored.tobytes())

    def part(self, first: int, stop: int) -> "Shard":
        """A copy of a run of sentences."""
        chosen = self.sentences[first:stop]
        tokens = self.tokens[chosen.starts[0] : chosen.ends[-1] + chosen.gaps[-1]].copy()
        return Shard(
            tokens, Sentences.from_lengths(chosen.ends - chosen.starts, chosen.gaps.copy())
        )


def join_shards(shards: Sequence[Shard]) -> Shard:
    lengths = np.concatenate([shard.sentences.ends - shard.sentences.starts for shard in shards])
    gaps = np.concatenate([shard.sentences.gaps for shard in shards])
    tokens = np.concatenate([shard.tokens for shard in shards])
    return Shard(tokens, Sentences.from_lengths(lengths, gaps))


def tokenize_shard(lines: Sequence[str], tokenizer: Tokenizer) -> Shard:
    """Encode lines whole and find sentence ends by offset; encoding sentences changes tokens."""
    dtype = token_type(tokenizer.vocab_size)
    chunks: list[NDArray] = []
    ends: list[int] = []
    total = 0
    line_ends: dict[int, int] = {}
    for batch in _batches(lines):
        tokens: list[int] = []
        encodings = tokenizer.encode_with_offsets([piece.text for piece in batch])
        for piece, encoding in zip(batch, encodings, strict=True):
            ends += [total + len(tokens) + at for at in _sentence_starts(piece, encoding)]
            tokens += encoding.ids
            if piece.gap:
                line_ends[total + len(tokens)] = piece.gap
                tokens += [tokenizer.eos] * piece.gap
        chunks.append(np.array(tokens, dtype))
        total += len(tokens)
    all_ends = np.unique(np.array([*ends, *line_ends], np.int64))
    gaps = np.array([line_ends.get(end, Gap.SENTENCE) for end in all_ends.tolist()], np.uint8)
    starts = np.r_[0, all_ends + gaps][:-1]
    return Shard(np.concatenate(chunks), Sentences(starts, all_ends, gaps))


class _LinePiece(NamedTuple):
    """A line, or a part of a very long one."""

    text: str
    before: str  # The line's text just before it, in case a sentence ends at the cut.
    gap: int  # How many `</s>` tokens follow it.


def _sentence_starts(piece: _LinePiece, encoding: tokenizers.Encoding) -> Iterator[int]:
    """The first token of each sentence but the line's first."""
    import sentencex  # Only preparing needs it, and `check` runs on machines with less installed.

    for sentence in sentencex.get_sentence_boundaries("en", piece.before + piece.text)[1:]:
        start = sentence["start_index"] - len(piece.before)
        token = encoding.char_to_token(start) if start >= 0 else None
        if token or (token == 0 and piece.before):
            yield token


def _batches(lines: Sequence[str]) -> Iterator[list[_LinePiece]]:
    batch: list[_LinePiece] = []
    size = 0
    for line, following in itertools.zip_longest(lines, lines[1:]):
        if line == DOCUMENT_END:
            continue
        line_gap = Gap.DOCUMENT if following == DOCUMENT_END else Gap.LINE
        done = 0
        for piece in pieces(line, PIECE_CHARACTERS):
            before = line[max(0, done - CONTEXT_CHARACTERS) : done]
            done += len(piece)
            batch.append(_LinePiece(piece, before, line_gap if done == len(line) else 0))
            size += len(piece)
            if size >= BATCH_CHARACTERS:
                yield batch
                batch, size = [], 0
    if batch:
        yield batch
