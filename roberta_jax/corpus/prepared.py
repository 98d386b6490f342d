"""A prepared corpus on disk or in a bucket; docs/formats.md describes the files."""

import dataclasses
import functools
import hashlib
import io
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roberta_jax.corpus.row_index import write_index
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.corpus.shard import Sentences, Shard
from roberta_jax.errors import InputError
from roberta_jax.storage import (
    Path,
    PathLike,
    as_path,
    bucket_files,
    in_bucket,
    read_ahead,
    read_versioned,
    refusing_damage,
    write_json,
)

FORMAT_VERSION = 1
MANIFEST = "corpus.json"


@dataclasses.dataclass(frozen=True)
class Manifest:
    text: str  # A digest of the lines and document ends.
    tokenizer: str  # Its fingerprint.
    reading: dict[str, Any]  # The `data.*` keys with which the text was read.
    token_type: str
    shard_tokens: list[int]
    documents: int
    unknown_tokens: int
    validation_tokens: int
    validation_is_whole_documents: bool


def corpus_fingerprint(text_digest: str, tokenizer_fingerprint: str) -> str:
    return hashlib.sha256(f"{text_digest} {tokenizer_fingerprint}".encode()).hexdigest()[:16]


def is_prepared(path: PathLike) -> bool:
    return (as_path(path) / MANIFEST).exists()


def shard_path(folder: Path, shard: int) -> Path:
    return folder / "shards" / f"{shard:05d}"


def write_manifest(folder: Path, manifest: Manifest) -> None:
    write_json(folder / MANIFEST, {"format_version": FORMAT_VERSION, **vars(manifest)})


class PreparedCorpus:
    def __init__(self, folder: Path) -> None:
        stored = read_versioned(folder / MANIFEST, FORMAT_VERSION)
        del stored["format_version"]
        self.folder = folder
        with refusing_damage(folder / MANIFEST):
            self.manifest = Manifest(**stored)
            self.token_type = np.dtype(self.manifest.token_type)
        self.fingerprint = corpus_fingerprint(self.manifest.text, self.manifest.tokenizer)

    @functools.cached_property
    def validation(self) -> Shard:
        return Shard.read(self.folder / "validation", self.token_type)

    @functools.cached_property
    def token_counts(self) -> NDArray[np.int64]:
        """How often each id occurs in the training text."""
        return self._array("token_counts.npy")

    def training_sentences(self) -> Iterator[Sentences]:
        """One shard at a time."""
        held_out = self._array("held_out.npy")
        paths = (shard_path(self.folder, n) for n in range(len(self.manifest.shard_tokens)))
        for shard, sentences in enumerate(read_ahead(Sentences.read, paths)):
            if (
                sentences.ends[-1:].sum() + sentences.gaps[-1:].sum()
                != self.manifest.shard_tokens[shard]
            ):
                raise InputError(f"Shard {shard} of {self.folder} is cut short. Copy it again.")
            kept = np.ones(len(sentences), bool)
            for run in held_out[held_out["shard"] == shard]:
                kept[run["first"] : run["stop"]] = False
            yield sentences[kept]

    def row_index(self, row_format: RowFormat, scratch: Path) -> Path:
        """Find the training rows' index, or build it under `scratch`: a corpus may be read-only."""
        name = f"{self.fingerprint}-{row_format.name}-{row_format.max_length}"
        for folder in (self.folder, scratch):
            if (folder / "rows" / f"{name}.json").exists():
                return folder / "rows" / f"{name}.index"
        index = scratch / "rows" / f"{name}.index"
        write_index(index, self.training_sentences(), len(self.manifest.shard_tokens), row_format)
        return index

    def check_whole(self) -> None:
        """A partly copied corpus should fail now, not hours into a run."""
        folder = self.folder / "shards"
        if in_bucket(folder):
            sizes = bucket_files(folder)
        else:
            sizes = {x: x.stat().length for x in folder.iterdir()} if folder.exists() else {}
        for shard, tokens in enumerate(self.manifest.shard_tokens):
            path = shard_path(self.folder, shard).with_suffix(".tokens")
            if sizes.get(path) != tokens * self.token_type.itemsize:
                raise InputError(f"{path} is missing or cut short. Copy or prepare it again.")

    def _array(self, name: str) -> NDArray:
        with refusing_damage(self.folder / name):
            return np.load(io.BytesIO((self.folder / name).read_bytes()), allow_pickle=False)
