"""From `--data` to named sources, raw or prepared."""

import contextlib
import dataclasses
from collections.abc import Collection, Iterable, Sequence

from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.mixture import named_sources, read_weights
from roberta_jax.corpus.prepared import PreparedCorpus, corpus_fingerprint, is_prepared
from roberta_jax.corpus.sources import RawText
from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.errors import InputError
from roberta_jax.migrations.corpora import as_trained_on
from roberta_jax.reading.reader import InputReader
from roberta_jax.storage import Path, as_path
from roberta_jax.tasks.mlm.fill_mask import Prompt
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.documents import Reading
from roberta_jax.text.readers.records import Record
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

# Beyond this, "words" are whole clauses of a script that has no spaces.
MAX_TOKENS_PER_WORD = 8

Source = RawText | PreparedCorpus
Sources = dict[str, Source]  # By name.


@dataclasses.dataclass(frozen=True, kw_only=True)
class Corpora(InputReader[Prompt]):
    text_columns: tuple[str, ...] = ("text",)
    documents: str = "blank-line"
    join_lines: bool = False
    skip_damaged: bool = False
    weights: tuple[str, ...] = ()
    mix_power: float | None = None

    def __post_init__(self) -> None:
        if self.weights and self.mix_power is not None:
            raise InputError("Set data.weights or data.mix_power, not both.")

    def reading(self, encoding: str) -> Reading:
        keys = self.text_columns, self.documents, self.join_lines, self.skip_damaged
        return Reading(encoding, *keys)

    @property
    def is_mixed(self) -> bool:
        return bool(self.weights) or self.mix_power is not None

    def mixing_weights(self, names: Collection[str]) -> list[float]:
        return read_weights(self.weights, [*names], "data.weights")

    def open(self, entries: Sequence[str], encoding: str, alone: Collection[str] = ()) -> Sources:
        """Raw entries without a name are one source, unless they are mixed by a key or `alone`."""

        def source(paths: tuple[str, ...]) -> Source:
            if len(paths) == 1 and _is_corpus(paths[0]):
                return PreparedCorpus(as_path(paths[0]))
            return RawText(paths, self.reading(encoding))

        groups = named_sources(entries, lambda x: self.is_mixed or x in alone or _is_corpus(x))
        sources = {name: source(paths) for name, paths in groups.items()}
        self.mixing_weights(sources)
        if self.is_mixed:
            return sources
        # Stored runs depend on this order.
        return dict(sorted(sources.items(), key=lambda x: isinstance(x[1], PreparedCorpus)))

    def open_as_known(
        self, entries: Sequence[str], encoding: str, known: Collection[str]
    ) -> Sources:
        """Text that has one of the `known` digests is grouped and read as it was then."""

        def opened(alone: Collection[str]) -> Sources:
            sources = self.open(entries, encoding, alone)
            return {name: as_trained_on(source, known) for name, source in sources.items()}

        def is_known(text: RawText) -> bool:
            with contextlib.suppress(InputError):  # It may have no text, or stray files.
                return text.digest in known
            return False

        def by_itself(path: str) -> RawText:
            return as_trained_on(RawText((path,), self.reading(encoding)), known)

        sources = opened(alone=())
        pools = [x for x in sources.values() if isinstance(x, RawText) and len(x.sources) > 1]
        paths = [path for x in pools if known and not is_known(x) for path in x.sources]
        alone = [path for path in paths if path in entries and is_known(by_itself(path))]
        return opened(alone) if alone else sources

    @property
    def input_columns(self) -> Columns:
        return Columns.of([self.key("text_columns").names(["text"])])

    def parse_input(self, record: Record) -> Prompt:
        return Prompt(record.text(self.input_columns.required[0]), record)


def _is_corpus(path: str) -> bool:
    return not is_tfds(path) and is_prepared(path)


def in_known_edition(source: Source, digests: Collection[str]) -> Source:
    """Files may have been added to a corpus since a run began with it."""
    return (isinstance(source, PreparedCorpus) and source.edition_among(digests)) or source


def check_apart_from_run(sources: Iterable[Source], workdir: Path) -> None:
    written = ["run.json", "metrics.jsonl", "prepared/corpus/shards/00000.json"]
    for source in sources:
        if isinstance(source, RawText):
            source.check_apart_from(workdir, written)


def prepared_name(text: RawText, tokenizer: Tokenizer) -> str:
    return corpus_fingerprint(text.digest, tokenizer.fingerprint)


def check_tokenizer(corpus: PreparedCorpus, tokenizer: Tokenizer) -> None:
    if corpus.manifest.tokenizer != tokenizer.fingerprint:
        raise InputError(
            f"{corpus.folder} was prepared with a different tokenizer, so its ids would mean "
            "other tokens. Prepare it again with this one, or give the raw text."
        )


def check_words_exist(corpus: PreparedCorpus, masker: Masker) -> None:
    counts = corpus.token_counts
    words = counts[masker.tokenizer.word_starts].sum() + corpus.manifest.documents
    if masker.whole_word and counts.sum() > MAX_TOKENS_PER_WORD * words:
        raise InputError(
            "data.whole_word needs spaces between words, but this text has only one in every "
            f"{counts.sum() / words:.0f} tokens. Turn it off, or segment the text first."
        )
