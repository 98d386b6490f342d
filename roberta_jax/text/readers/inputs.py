"""What `predict` reads: a table, or lines of text."""

import logging
import os
from collections.abc import Iterator, Mapping
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.delimited import read_delimited
from roberta_jax.text.readers.files import data_lines, file_type, first_filled, shown_name
from roberta_jax.text.readers.given_tables import GivenTable, is_frame, plain, splits_of
from roberta_jax.text.readers.header import CSV_DIALECTS, MAX_TITLE_LINES, begins_table
from roberta_jax.text.readers.records import Record, Row
from roberta_jax.text.readers.tables import (
    JSON_START,
    TABLE_TYPES,
    keyed_record,
    read_json_lines,
    read_table,
)
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)


def read_inputs(path: PathLike, columns: Columns, encoding: str) -> Iterator[Record]:
    """Where no extension gives the format, as on standard input, the first line does."""
    if file_type(path) in TABLE_TYPES:
        return read_table(path, columns, encoding)
    name = shown_name(path)
    first, lines = first_filled(data_lines(path, encoding, newline=""))
    if JSON_START.match(first):
        return read_json_lines(lines, name, columns)
    if (
        columns.by_position
        or len(columns.required) > 1
        or begins_table(first.rstrip("\r\n"), columns)
    ):
        logger.info(f"Reading {name} as a table.")
        return read_delimited(lines, name, columns, is_csv=False)
    return _text_records(lines, name, columns)


def _text_records(lines: Iterator[str], name: str, columns: Columns) -> Iterator[Record]:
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
            yield _text_record(line.rstrip(), columns, f"{name}, line {number}")
    if last_text > texts:
        logger.warning(f"{name}: skipped {counted(last_text - texts, 'blank line')}.")


def given_inputs(inputs: Any, columns: Columns) -> Iterator[Record]:
    """From a data frame, or from texts and dictionaries."""
    if splits := splits_of(inputs):
        raise InputError(f"Give one of the data's splits: {', '.join(splits)}.")
    if is_frame(inputs):
        yield from GivenTable(inputs, "inputs").records(columns)
        return
    for number, item in enumerate(as_list(inputs), 1):
        if isinstance(item, Mapping):
            values = {str(name): plain(cell) for name, cell in item.items()}
            yield keyed_record(values, columns, f"input {number}")
        else:
            yield _text_record(plain(item), columns, f"input {number}")


def as_list(inputs: Any) -> list[Any]:
    """A lone text is one input, not one for each character."""
    if isinstance(inputs, os.PathLike) or is_frame(inputs):
        raise InputError(f"Give texts, not a {type(inputs).__name__}. `predict_file` reads a file.")
    if hasattr(inputs, "notna"):  # A pandas column, which has several kinds of missing value.
        return list(inputs.astype(object).where(inputs.notna(), ""))
    return [inputs] if isinstance(inputs, str | Mapping) else list(inputs)


def _is_like_a_row(line: str, columns: Columns) -> bool:
    rows = (dialect.split(line) for dialect in CSV_DIALECTS)
    return "\t" in line.strip() or any(len(row) > 1 and columns.are_among(row) for row in rows)


def _text_record(text: Any, columns: Columns, where: str) -> Record:
    if len(columns.required) > 1:
        raise InputError(
            f"{where}: this model needs the fields {' and '.join(columns.required)}, so give it "
            "JSON Lines, CSV, TSV or, in Python, dictionaries rather than plain text."
        )
    (column,) = columns.required
    # A list is a text's words, which only a tagger accepts.
    cell = text if isinstance(text, list) else Record({column: text}, where).text(column)
    return Row([column], [cell], {column: 0}).record(where)
