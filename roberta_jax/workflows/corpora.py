"""From `--data` and the `data.*` keys to corpora."""

import contextlib
import dataclasses
import math
from collections.abc import Collection, Sequence

from ml_collections import ConfigDict

from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.prepared import PreparedCorpus, corpus_fingerprint, is_prepared
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.corpus.sources import RawText
from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.errors import InputError
from roberta_jax.model.spec import Head
from roberta_jax.storage import Path, as_path
from roberta_jax.text.documents import Reading
from roberta_jax.text.tokenizer import Tokenizer
from roberta_jax.workflows.settings import Overrides

Source = RawText | PreparedCorpus


def reading(data: ConfigDict, encoding: str) -> Reading:
    return Reading(encoding, data.text_columns, data.documents, data.join_lines)


def row_format(data: ConfigDict) -> RowFormat:
    return RowFormat(data.format, data.max_length)


def pretraining_head(data: ConfigDict) -> Head:
    return Head("mlm", next_sentence=row_format(data).has_pairs)


def masker(data: ConfigDict, tokenizer: Tokenizer) -> Masker:
    return Masker(tokenizer, data.mask_rate, data.whole_word)


def mixing_weights(data: ConfigDict, sources: int) -> list[float]:
    try:
        weights = [float(weight) for weight in data.weights]
    except ValueError:
        weights = [math.nan]
    if weights and (len(weights) != sources or not all(0 < x < math.inf for x in weights)):
        raise InputError(f"data.weights needs a positive number for each of the {sources} --data.")
    return weights


def open_sources(names: Sequence[str], data: ConfigDict, encoding: str) -> list[Source]:
    """Raw text is one corpus, unless `data.weights` gives each entry its own share."""
    how = reading(data, encoding)
    prepared = [name for name in names if not is_tfds(name) and is_prepared(name)]
    if mixing_weights(data, len(names)):
        return [PreparedCorpus(as_path(x)) if x in prepared else RawText((x,), how) for x in names]
    raw = tuple(name for name in names if name not in prepared)
    return [*([RawText(raw, how)] if raw else []), *(PreparedCorpus(as_path(x)) for x in prepared)]


def check_apart_from_run(sources: Sequence[Source], workdir: Path) -> None:
    written = ["run.json", "metrics.jsonl", "prepared/corpus/shards/00000.json"]
    for source in sources:
        if isinstance(source, RawText):
            source.check_apart_from(workdir, written)


def adopt_reading(sources: Sequence[Source], data: ConfigDict, overrides: Overrides | None) -> None:
    """With no raw text to read, the reading keys are those that `prepare` used."""
    prepared = [source for source in sources if isinstance(source, PreparedCorpus)]
    if len(prepared) < len(sources):
        return
    for key, stored in prepared[0].manifest.reading.items():
        value = tuple(stored) if isinstance(stored, list) else stored
        if f"data.{key}" in (overrides or {}) and data[key] != value:
            raise InputError(
                f"data.{key} has no effect on a prepared corpus. Give it to `prepare`."
            )
        data[key] = value


def text_digest(source: Source) -> str:
    return source.survey.digest if isinstance(source, RawText) else source.manifest.text


def as_trained_on(source: Source, digests: Collection[str]) -> Source:
    """The source, read in the way that gives one of a stored model's digests, if any does."""
    if digests and isinstance(source, RawText):
        earlier = RawText(source.sources, dataclasses.replace(source.reading, by_extension=True))
        for text in (source, earlier):
            with contextlib.suppress(InputError):
                if text.survey.digest in digests:
                    return text
    return source


def prepared_name(text: RawText, tokenizer: Tokenizer) -> str:
    return corpus_fingerprint(text.survey.digest, tokenizer.fingerprint)


def check_tokenizer(corpus: PreparedCorpus, tokenizer: Tokenizer) -> None:
    if corpus.manifest.tokenizer != tokenizer.fingerprint:
        raise InputError(
            f"{corpus.folder} was prepared with a different tokenizer, so its ids would mean "
            "other tokens. Prepare it again with this one, or give the raw text."
        )
