"""Turn files into one stream of stripped lines, in which an empty string ends a document."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator

from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.files import file_type, first_filled, read_lines
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import JSON_START, TABLE_TYPES, read_json_lines, read_table
from roberta_jax.text.readers.wikiextractor import DOC_TAG, read_articles
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

DOCUMENT_END = ""
READING_KEYS = ("text_columns", "documents", "join_lines")
DOCUMENT_RULES = ("blank-line", "line", "file")
# Keeps memory bounded when a file has no blank line to end a paragraph.
MAX_JOINED_LINES = 10_000


@dataclasses.dataclass(frozen=True)
class Reading:
    """How to read a corpus."""

    encoding: str = "utf-8"
    text_columns: tuple[str, ...] = ("text",)
    documents: str = "blank-line"
    join_lines: bool = False
    # Release 0.1.0 knew a format only by its extension.
    by_extension: bool = False

    def __post_init__(self) -> None:
        if self.documents not in DOCUMENT_RULES:
            raise InputError(
                f"data.documents is {self.documents!r}; choose {', '.join(DOCUMENT_RULES)}."
            )


def file_lines(path: PathLike, reading: Reading) -> Iterator[str]:
    name, columns = str(path), Columns(reading.text_columns)
    if file_type(path) in TABLE_TYPES:
        return record_lines(read_table(path, columns, reading.encoding), name, reading)
    first, lines = first_filled(read_lines(path, reading.encoding))
    if JSON_START.match(first) and not reading.by_extension:
        return record_lines(read_json_lines(lines, name, columns), name, reading)
    if DOC_TAG.fullmatch(first) and not reading.by_extension:
        return record_lines(read_articles(lines, name), name, reading)
    return _divide([lines], reading, blank_line_ends=reading.documents == "blank-line")


def record_lines(records: Iterable[Record], name: str, reading: Reading) -> Iterator[str]:
    """A record is a document, whatever blank lines its text holds."""

    def texts() -> Iterator[list[str]]:
        empty = 0
        for record in records:
            present = [
                column for column in reading.text_columns if record.field(column) is not None
            ]
            text = "\n\n".join(record.text(column) for column in present)
            empty += not text.strip()
            yield text.replace("\r\n", "\n").split("\n")
        if empty:
            logger.warning(f"{name}: skipped {counted(empty, 'record')} without text.")

    return _divide(texts(), reading, blank_line_ends=False)


def _divide(
    texts: Iterable[Iterable[str]], reading: Reading, blank_line_ends: bool
) -> Iterator[str]:
    is_open = False
    for text in texts:
        lines = map(str.strip, text)
        for line in _paragraphs(lines) if reading.join_lines else lines:
            if line:
                yield line
                is_open = True
            if is_open and (reading.documents == "line" or (blank_line_ends and not line)):
                yield DOCUMENT_END
                is_open = False
        if is_open and reading.documents != "file":
            yield DOCUMENT_END
            is_open = False
    if is_open:
        yield DOCUMENT_END


def _paragraphs(lines: Iterable[str]) -> Iterator[str]:
    """Join each run of lines with spaces, and keep the blank lines between runs."""
    run: list[str] = []
    for line in lines:
        if run and (not line or len(run) == MAX_JOINED_LINES):
            yield " ".join(run)
            run = []
        if line:
            run.append(line)
        else:
            yield line
    if run:
        yield " ".join(run)
