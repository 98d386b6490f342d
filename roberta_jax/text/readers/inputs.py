"""What `predict` reads: a table, or lines of text."""

import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.conll import CONLL_TYPES, is_like_columns, read_conll
from roberta_jax.text.readers.delimited import read_delimited
from roberta_jax.text.readers.files import (
    STANDARD_INPUT,
    data_lines,
    file_type,
    first_filled,
    shown_name,
)
from roberta_jax.text.readers.given_tables import GivenTable, is_frame, plain, splits_of
from roberta_jax.text.readers.header import (
    CSV_DIALECTS,
    MAX_TITLE_LINES,
    begins_table,
    has_even_rows,
    header_delimiter,
)
from roberta_jax.text.readers.records import Record, Row
from roberta_jax.text.readers.tables import JSON_START, TABLE_TYPES, read_json_lines, read_rows
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)


def input_rows(
    path: PathLike, columns: Columns, encoding: str, may_be_conll: bool = False
) -> Iterator[Row]:
    """Where no extension gives the format, as on standard input, the first lines do."""
    kind, name = file_type(path), shown_name(path)
    if kind in TABLE_TYPES and not (kind == ".tsv" and may_be_conll):
        return read_rows(path, columns, encoding)
    first, lines = first_filled(data_lines(path, encoding, newline=""))
    if JSON_START.match(first):
        return read_json_lines(lines, name)
    has_header = begins_table(first.rstrip("\r\n"), columns)
    is_typed = path == STANDARD_INPUT and os.isatty(0)  # Whoever types waits for each answer.
    if may_be_conll and not has_header:
        opening = list(itertools.islice(lines, 0 if is_typed else MAX_TITLE_LINES))
        lines = itertools.chain(opening, lines)
        if kind in CONLL_TYPES or is_like_columns(opening):
            return read_conll(lines, name)
    if kind == ".tsv" or has_header or columns.positions or len(columns.required) > 1:
        logger.info(f"Reading {name} as a table.")
        return read_delimited(lines, name, columns, is_csv=False)
    if not is_typed and (delimiter := header_delimiter(first)):
        lines, ahead = itertools.tee(lines)
        if has_even_rows(ahead, delimiter):
            advice = f" Name yours with --config.{columns.key}." if columns.key else ""
            raise InputError(
                f"{name} looks like a table, and its header {first.strip()!r:.80} has no column "
                f"{columns.required[0]!r}.{advice} If each whole line is a text, give JSON Lines."
            )
    return _text_rows(lines, name, columns)


def _text_rows(lines: Iterator[str], name: str, columns: Columns) -> Iterator[Row]:
    texts = last_text = 0
    has_warned = False
    for number, line in enumerate(lines, 1):
        if not has_warned and number <= MAX_TITLE_LINES and _is_like_a_row(line, columns):
            has_warned = True
            logger.warning(
                f"{name}, line {number} could be a table's, but each whole line is read as one "
                "text. Name a table .csv or .tsv, or choose a position with data.text_columns."
            )
        if line.strip():
            texts, last_text = texts + 1, number
            yield _text_row(line.rstrip(), columns, f"{name}, line {number}")
    if last_text > texts:
        logger.warning(f"{name}: skipped {counted(last_text - texts, 'blank line')}.")


def given_rows(inputs: Any, columns: Columns, pair: Sequence[str] = ()) -> Iterator[Row]:
    """From a data frame, texts or dictionaries. With the columns of a `pair`, from tuples too."""
    if splits := splits_of(inputs):
        raise InputError(f"Give one of the data's splits: {', '.join(splits)}.")
    if is_frame(inputs):
        yield from GivenTable(inputs, "inputs").rows()
        return
    for number, item in enumerate(map(plain, as_list(inputs)), 1):
        where = f"input {number}"
        if isinstance(item, Mapping):
            yield Row.of(item, where)
        elif isinstance(item, list) and len(item) == len(pair) == 2:
            yield Row(pair, item, where=where)
        else:
            yield _text_row(item, columns, where)


def as_list(inputs: Any, missing: str | None = "") -> list[Any]:
    """A lone text is one input, not one for each character."""
    if isinstance(inputs, os.PathLike) or is_frame(inputs):
        raise InputError(f"Give texts, not a {type(inputs).__name__}. `predict_file` reads a file.")
    if hasattr(inputs, "notna"):  # A pandas column, which has several kinds of missing value.
        return list(inputs.astype(object).where(inputs.notna(), missing))
    return [inputs] if isinstance(inputs, str | Mapping) else list(inputs)


def _is_like_a_row(line: str, columns: Columns) -> bool:
    rows = (dialect.split(line) for dialect in CSV_DIALECTS)
    return "\t" in line.strip() or any(len(row) > 1 and columns.count_named(row) for row in rows)


def _text_row(text: Any, columns: Columns, where: str) -> Row:
    if len(columns.required) > 1:
        raise InputError(
            f"{where}: this model needs the fields {' and '.join(columns.required)}, so give it "
            "JSON Lines, CSV, TSV or, in Python, dictionaries rather than plain text."
        )
    (column,) = columns.required
    # A list is a text's words, which only a tagger accepts.
    cell = text if isinstance(text, list) else Record({}, where).as_text(text, column)
    return Row([column], [cell], where=where)
