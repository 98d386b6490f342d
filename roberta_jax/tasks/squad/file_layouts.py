"""Find the questions in SQuAD's layout, and in those of `datasets` and annotation tools."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.files import data_lines, file_type, first_filled
from roberta_jax.text.readers.literals import parse_json
from roberta_jax.text.readers.records import Record, as_record
from roberta_jax.text.readers.tables import JSON_LINES_TYPES, TABLE_TYPES, keyed_record, read_table

COLUMNS = Columns(
    ("question", "context"),
    ("answers", "answer_start", "id", "is_impossible"),
    aliases={
        "context": ["text"],
        "answers": ["answer", "answer_text", "answers.text"],
        "answer_start": ["answers.answer_start"],
    },
)
_NESTING = ("data", "paragraphs", "qas")


def question_records(path: str, encoding: str) -> Iterator[Record]:
    """One for each question, with those of `COLUMNS` that the file has."""
    kind = file_type(path)
    if kind not in TABLE_TYPES or kind in JSON_LINES_TYPES:
        first, lines = first_filled(data_lines(path, encoding))
        if kind in JSON_LINES_TYPES or first.lstrip().startswith(("{", "[")):
            for value, where in _json_values(list(lines), path):
                yield from _questions_in(value, where, {})
            return
    yield from read_table(path, COLUMNS, encoding)


def _json_values(lines: list[str], path: str) -> Iterator[tuple[Any, str]]:
    opening = [line.strip() for line in itertools.islice(filter(str.strip, lines), 2)]
    # Inside one JSON value, `{` never follows `}`.
    is_one_value = len(opening) == 2 and not (opening[0][-1] == "}" and opening[1][0] == "{")
    if is_one_value:
        yield parse_json("".join(lines), path), path
        return
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield parse_json(line, where := f"{path}, line {number}"), where


def _questions_in(value: Any, where: str, shared: Mapping[str, Any]) -> Iterator[Record]:
    if isinstance(value, list):
        for number, item in enumerate(value, 1):
            yield from _questions_in(item, f"{where}, item {number}", shared)
        return
    record = as_record(value, where)
    key = next((key for key in _NESTING if isinstance(value.get(key), list | dict)), None)
    if isinstance(value.get("question"), list | dict):
        yield from _questions_in(_rows_of_columns(record), where, shared)
    elif "question" in value or not key:
        where += f" (id {value['id']})" if "id" in value else ""
        yield keyed_record({**value, **shared}, COLUMNS, where)
    elif key == "data" and isinstance(value[key], dict):
        yield keyed_record(_from_label_studio(record), COLUMNS, where)
    else:
        context = {"context": value["context"]} if "context" in value else shared
        for index, item in enumerate(record.items(key)):
            yield from _questions_in(item, f"{where}, {key}[{index}]", context)


def _rows_of_columns(table: Record) -> list[dict[str, Any]]:
    """`Dataset.to_dict` keeps a list for each column, and pandas' `to_json` an object."""
    columns = [[*x.values()] if isinstance(x, dict) else x for x in table.values.values()]
    if not all(isinstance(x, list) and len(x) == len(columns[0]) for x in columns):
        raise table.error("'question' should be text, or every field a column of the same length.")
    return [dict(zip(table.values, row, strict=True)) for row in zip(*columns, strict=True)]


def _from_label_studio(task: Record) -> dict[str, Any]:
    given = task.items("annotations") if "annotations" in task.values else []
    annotations = [as_record(item, task.where) for item in given]
    done = [x for x in annotations if not x.values.get("was_cancelled")]
    results = [as_record(item, task.where) for x in done for item in x.items("result")]
    spans = [x.field("value") for x in results if x.values.get("type", "labels") == "labels"]
    identifier = {"id": task.field("id")} if "id" in task.values else {}
    return identifier | task.field("data") | ({"answers": spans} if done else {})
