"""How earlier releases read and divided a corpus. A stored digest shows which way it was."""

import contextlib
import dataclasses
import functools
import hashlib
from collections.abc import Collection, Iterator, Sequence
from typing import TypeVar

import numpy as np

from roberta_jax.corpus.document_keys import DocumentSample, Keys
from roberta_jax.corpus.holdout import (
    RUN,
    Holdout,
    HoldoutRule,
    ReadSentences,
    Validation,
    last_lines,
    token_budget,
)
from roberta_jax.corpus.shard import Gap, Shard
from roberta_jax.corpus.sources import RawText, StrayFiles
from roberta_jax.errors import InputError
from roberta_jax.progress import progress
from roberta_jax.storage import Path, PathLike
from roberta_jax.text.readers.damage import Damage
from roberta_jax.text.readers.documents import Reading
from roberta_jax.text.readers.files import file_type, read_lines
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import TABLE_TYPES
from roberta_jax.text.shuffling import random_bits

Source = TypeVar("Source")

_DIGEST_LENGTH = 16  # In corpora of version 1. Later ones are longer.


class _StillEscaped(Reading):
    """With run folders of version 2, WikiExtractor's articles kept their `&amp;`."""

    def article(self, record: Record) -> Record:
        return record


class _ByExtension(_StillEscaped):
    """With version 1, only a file's extension showed that it was no plain text."""

    def sound_lines(self, path: PathLike, damage: Damage) -> Iterator[str]:
        if file_type(path) in TABLE_TYPES:
            return super().sound_lines(path, damage)
        return self.plain_lines(read_lines(path, self.encoding))


class _ByPlace(HoldoutRule):
    """Corpora of version 1 ranked documents by where they stand, and trained on their copies."""

    def choose(
        self, sample: DocumentSample, shard_tokens: Sequence[int], read: ReadSentences
    ) -> Holdout:
        budget, starts_document = token_budget(sum(shard_tokens)), True
        runs, sizes, ranks = np.empty(0, RUN), np.empty(0, np.int64), np.empty(0, np.uint64)
        for shard in range(len(shard_tokens)):
            sentences = read(shard)
            edges = np.flatnonzero(np.r_[starts_document, sentences.gaps == Gap.DOCUMENT])
            starts_document = sentences.gaps[-1] == Gap.DOCUMENT
            documents = np.empty(max(len(edges) - 1, 0), RUN)
            documents["shard"], documents["first"], documents["stop"] = shard, edges[:-1], edges[1:]
            lengths = sentences.ends[edges[1:] - 1] - sentences.starts[edges[:-1]] + Gap.DOCUMENT
            runs, sizes = np.concatenate([runs, documents]), np.concatenate([sizes, lengths])
            ranks = np.concatenate([ranks, random_bits(shard, edges[:-1])])
            order = np.argsort(ranks)
            order = order[sizes[order] <= budget]
            order = order[np.cumsum(sizes[order]) - sizes[order] < budget]
            runs, sizes, ranks = runs[order], sizes[order], ranks[order]
        if budget / 2 <= sizes.sum() < sum(shard_tokens):
            return Holdout(np.sort(runs), whole_documents=True)
        return last_lines(shard_tokens, read)

    def copies(self, validation: Validation, shard: Shard, keys: Keys) -> list[tuple[int, int]]:
        return []


class _WithStrays(RawText):
    """Every file of a folder was read, whatever stood beside it."""

    def refuse_strays(self, source: str, files: Sequence[Path]) -> None:
        pass


class _AsOneFile(_WithStrays):
    """Corpora of version 1 joined their files before cutting them into shards."""

    holdout_rule = _ByPlace()

    def files(self) -> list[str]:
        return [", ".join(self.sources)]

    def file_lines(self, file: str, damage: Damage) -> Iterator[str]:
        for path in super().files():
            yield from super().file_lines(path, damage)

    @functools.cached_property
    def digest(self) -> str:
        digest = hashlib.sha256()
        with progress("Reading", total=None) as report:
            for number, line in enumerate(self.lines()):
                digest.update(f"{line}\n".encode())
                if number % 1000 == 0:
                    report(number, "lines")
        return digest.hexdigest()[:_DIGEST_LENGTH]


def as_trained_on(source: Source, digests: Collection[str]) -> Source | RawText:
    """The source, read in the way that gives one of the digests, if an earlier way does."""
    if not (isinstance(source, RawText) and digests):
        return source
    if any(len(x) == _DIGEST_LENGTH for x in digests):
        keys = dataclasses.asdict(source.reading)
        for way in (Reading, _StillEscaped, _ByExtension):
            text = _AsOneFile(source.sources, way(**keys))
            with contextlib.suppress(InputError):
                if text.digest in digests:
                    return text
    try:
        source.files()
    except StrayFiles:
        with contextlib.suppress(InputError):
            if (whole := _WithStrays(source.sources, source.reading)).digest in digests:
                return whole
    return source
