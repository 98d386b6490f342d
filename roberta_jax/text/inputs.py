"""What `predict` reads: a table, or lines of text."""

import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike
from roberta_jax.text.columns import Columns
from roberta_jax.text.delimited import is_header, read_delimited
from roberta_jax.text.files import STANDARD_INPUT, file_type, first_filled, read_lines
from roberta_jax.text.records import Record
from roberta_jax.text.tables import TABLE_TYPES, keyed_record, read_json_lines, read_table
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)


def read_inputs(path: PathLike, columns: Columns, encoding: str) -> Iterator[Record]:
    """Where no extension gives the format, as on standard input, the first line does."""
    if file_type(path) in TABLE_TYPES:
        return read_table(path, columns, encoding)
    name = "standard input" if path == STANDARD_INPUT else str(path)
    first, lines = first_filled(read_lines(path, encoding))
    if _is_json_object(first):
        return read_json_lines(lines, name, columns)
    if columns.by_position or is_header(first, columns):
        return read_delimited(lines, name, columns, is_csv=False)
    if "\t" in first.strip():
        logger.warning(
            f"{name} has tabs, but each whole line is read as one text. If it is a table, choose "
            "a column with data.text_columns."
        )
    return _text_records(lines, name, columns)


def _text_records(lines: Iterator[str], name: str, columns: Columns) -> Iterator[Record]:
    texts = last_text = 0
    for number, line in enumerate(lines, 1):
        if line.strip():
            texts, last_text = texts + 1, number
            yield _text_record(line.rstrip(), columns, f"{name}, line {number}")
    if last_text > texts:
        logger.warning(f"{name}: skipped {counted(last_text - texts, 'blank line')}.")


def given_inputs(items: Iterable[str | Mapping[str, Any]], columns: Columns) -> Iterator[Record]:
    for number, item in enumerate(items, 1):
        if isinstance(item, Mapping):
            yield keyed_record(item, columns, f"input {number}")
        else:
            yield _text_record(item, columns, f"input {number}")


def _is_json_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except ValueError:
        return False
    except RecursionError:  # So that the JSON reader refuses it.
        return True


def _text_record(text: str, columns: Columns, where: str) -> Record:
    if len(columns.required) > 1:
        raise InputError(
            f"{where}: this model needs the fields {' and '.join(columns.required)}, so give it "
            "JSON Lines, CSV, TSV or, in Python, dictionaries rather than plain text."
        )
    return Record({columns.required[0]: text}, where)
