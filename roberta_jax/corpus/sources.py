"""Raw text from any mix of files, folders, patterns and TFDS data sets."""

import dataclasses
import functools
import itertools
import math
import re
from collections.abc import Iterator, Sequence

from roberta_jax.corpus.holdout import HoldoutRule
from roberta_jax.corpus.prepared import MANIFEST
from roberta_jax.corpus.survey import TextSurvey, digest_of, survey_files
from roberta_jax.corpus.team import ALONE, Team
from roberta_jax.corpus.tfds import is_tfds, read_tfds
from roberta_jax.errors import InputError
from roberta_jax.outputs import check_apart
from roberta_jax.storage import Path, PathLike, as_name, as_path
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.damage import Damage
from roberta_jax.text.readers.documents import Reading
from roberta_jax.text.readers.files import codec_name, file_type, find_files
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import TABLE_TYPES

_NOTES = re.compile(r"((?i:readme)|LICEN[CS]E|COPYING|CHANGELOG)([._-].*)?")


class StrayFiles(InputError):
    """Files in a corpus's folder that may be no part of its text."""


def as_sources(given: PathLike | Sequence[PathLike]) -> tuple[str, ...]:
    is_several = isinstance(given, list | tuple | Iterator)
    return tuple(map(as_name, given if is_several else [given]))  # type: ignore[arg-type]


def _notes(folder: Path, files: Sequence[Path]) -> list[Path]:
    """On the data, at the folder's top. Among Markdown pages, README.md is one more page."""
    notes = [x for x in files if _NOTES.fullmatch(x.name) and x.parent == folder]
    if not notes:
        return []
    pages = {file_type(x) for x in files if x not in notes} - {"", ".txt"}
    return [x for x in notes if file_type(x) not in pages]


@dataclasses.dataclass(frozen=True)
class RawText:
    sources: tuple[str, ...]
    reading: Reading = Reading()
    team: Team = ALONE  # That surveys and prepares it.

    holdout_rule = HoldoutRule()

    def files(self) -> list[str]:
        """A TFDS data set counts as one."""
        paths: list[Path] = []
        for source in itertools.filterfalse(is_tfds, self.sources):
            found = find_files([source])
            for path in found:
                if path.name == MANIFEST and (path.parent / "shards").exists():
                    raise InputError(f"{path.parent} is a prepared corpus, and raw text is needed.")
            self.refuse_strays(source, found)
            paths += found
        return [*map(str, dict.fromkeys(paths)), *filter(is_tfds, self.sources)]

    def refuse_strays(self, source: str, files: Sequence[Path]) -> None:
        """A folder of shards often has a README or logs too, or an empty marker such as Spark's."""
        if notes := [x.name for x in _notes(as_path(source), files) if x.stat().length]:
            raise StrayFiles(
                f"{source} has notes on its data, which are no text to learn from: "
                f"{', '.join(notes)}. Move them away, or give a subfolder or a glob without them."
            )
        if not any(file_type(file) in TABLE_TYPES for file in files):
            return
        for file in files:
            if file_type(file) not in (*TABLE_TYPES, ".txt") and file.stat().length:
                raise StrayFiles(
                    f"Beside its tables, {source} has other files, such as {file}. Move them away, "
                    "or give only what is text to learn from: a subfolder, or globs such as "
                    "'DIR/*.parquet'."
                )

    def file_lines(self, file: str, damage: Damage) -> Iterator[str]:
        if not is_tfds(file):
            return self.reading.lines(file, damage)
        # Without their other fields, which could pass for WikiExtractor's.
        records = Columns(self.reading.text_columns).records(read_tfds(file, "train"))
        return self.reading.record_lines((Record(x.values, x.where) for x in records), damage)

    def lines(self) -> Iterator[str]:
        """Stripped lines; an empty one ends a document. Only `survey` tells what is skipped."""
        for file in self.files():
            yield from self.file_lines(file, Damage(math.inf if self.reading.skip_damaged else 0))

    @functools.cached_property
    def survey(self) -> TextSurvey:
        codec_name(self.reading.encoding)  # Or every file would seem damaged.
        files = self.team.on_first("listing the files", self.files)
        survey = survey_files(files, self.file_lines, self.reading.skip_damaged, self.team)
        if not survey.chunks:
            raise InputError(f"There is no text in {', '.join(self.sources)}.")
        return survey

    @property
    def digest(self) -> str:
        return digest_of(chunk.digest for chunk in self.survey.chunks)

    def check_apart_from(self, output: Path, written: Sequence[str]) -> None:
        """Files like those `written` under `output` would be read as text the next time."""
        for source in self.sources:
            if not is_tfds(source):
                check_apart(source, output, written)
