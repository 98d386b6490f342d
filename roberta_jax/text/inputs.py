"""What `predict` reads: a table, or lines of text."""

import itertools
import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike
from roberta_jax.text.files import STANDARD_INPUT, file_type, read_lines
from roberta_jax.text.records import Record
from roberta_jax.text.tables import TABLE_TYPES, Columns, keyed_record, read_json_lines, read_table


def read_inputs(path: PathLike, columns: Columns, encoding: str) -> Iterator[Record]:
    if file_type(path) in TABLE_TYPES:
        return read_table(path, columns, encoding)
    lines, name = read_lines(path, encoding), str(path)
    if path == STANDARD_INPUT:
        name, opening = "standard input", []
        for line in lines:
            opening.append(line)
            if line.strip():
                break
        lines = itertools.chain(opening, lines)
        if opening and _is_json_object(opening[-1]):
            return read_json_lines(lines, name, columns)
    numbered = ((number, line.rstrip("\n")) for number, line in enumerate(lines, 1))
    return (
        _text_record(line, columns, f"{name}, line {number}")
        for number, line in numbered
        if line.strip()
    )


def given_inputs(items: Iterable[str | Mapping[str, Any]], columns: Columns) -> Iterator[Record]:
    for number, item in enumerate(items, 1):
        if isinstance(item, Mapping):
            yield keyed_record(item, columns, f"input {number}")
        else:
            yield _text_record(item, columns, f"input {number}")


def _is_json_object(line: str) -> bool:
    try:
        return isinstance(json.loads(line), dict)
    except (ValueError, RecursionError):
        return False


def _text_record(text: str, columns: Columns, where: str) -> Record:
    if len(columns.required) > 1:
        raise InputError(
            f"{where}: this model needs the fields {' and '.join(columns.required)}, so give it "
            "JSON Lines, CSV or TSV rather than plain text."
        )
    return Record({columns.required[0]: text}, where)
