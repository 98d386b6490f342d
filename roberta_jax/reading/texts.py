"""Read the documents to search, or the queries: lines of text, or the rows of a table."""

import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from roberta_jax.errors import InputError
from roberta_jax.reading.column_keys import ColumnKey
from roberta_jax.reading.data_file import DataFile
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.files import shown_name
from roberta_jax.text.readers.inputs import given_rows, input_rows
from roberta_jax.text.readers.records import Record, Row
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)


class Text(NamedTuple):
    text: str  # Empty if the row has none.
    id: Any  # None if the table has no ids.
    row: Row
    cells: tuple[str, ...] = ()  # Those that its text joins, but for a title.


class Kind(NamedTuple):
    name: str
    key: str  # Which names its columns.
    text_names: Sequence[str]
    id_names: Sequence[str]
    title_names: Sequence[str] = ()


QUERIES = Kind(
    "queries",
    "text_columns",
    ("query", "text", "question", "anchor", "sentence"),
    ("_id", "id", "query_id", "query-id", "qid"),
)
DOCUMENTS = Kind(
    "documents",
    "corpus_columns",
    ("text", "document", "passage", "body", "content", "contents", "answer", "positive"),
    ("_id", "id", "document_id", "doc_id", "docid", "corpus_id", "corpus-id"),
    ("title",),
)


def read_texts(source: Any, kind: Kind, named: Sequence[str], encoding: str) -> list[Text]:
    """`source` is a path, a data frame, texts or dictionaries. The `named` columns are joined."""
    wanted = Columns.of([[x] for x in named] or [kind.text_names], key=f"data.{kind.key}")
    is_file = isinstance(source, str | os.PathLike)
    name = shown_name(source) if is_file else f"<{kind.name}>"
    rows = [*(input_rows(source, wanted, encoding) if is_file else given_rows(source, wanted))]
    if not rows:
        raise InputError(f"There are no {kind.name} in {name}.")
    data, key = DataFile.of(name, rows), ColumnKey(kind.key, named, is_set=bool(named))
    bodies = [key.require(data, kind.text_names, at) for at in range(len(named) or 1)]
    columns = bodies if named else [*data.among(kind.title_names), *bodies]
    ids = data.among(kind.id_names)[:1]
    unread = ", ".join(map(repr, data.others(*columns, *ids))) or "none"
    logger.info(
        f"Read {kind.name} from {counted(len(rows), 'row')} of {name}. Columns: "
        f"{', '.join(map(repr, (*ids, *columns)))}. Not read: {unread}."
    )
    texts = [
        Text(
            " ".join(_cells(record, columns)),
            _id(record, ids),
            record.row,
            tuple(_cells(record, bodies)),
        )
        for record in data.records
    ]
    if not (empty := [x.row.where for x in texts if not x.text]):
        return texts
    if len(empty) == len(texts):
        raise InputError(f"{name}: no row has a text in {' or '.join(map(repr, columns))}.")
    logger.warning(f"Skipped {counted(len(empty), 'row')} without text, first at {empty[0]}.")
    return texts


def _cells(record: Record, columns: Sequence[str]) -> list[str]:
    return [record.text(column) for column in columns if not record.is_empty(column)]


def _id(record: Record, columns: Sequence[str]) -> Any:
    return next((record.values[x] for x in columns if not record.is_empty(x)), None)


def by_id(texts: Sequence[Text]) -> dict[str, Text]:
    """A number and its digits are one id, since a table of judgements has only text."""
    return dict(_with_ids(texts))


def _with_ids(texts: Sequence[Text]) -> Iterator[tuple[str, Text]]:
    places: dict[str, str] = {}
    for text in texts:
        if text.id is None:
            raise InputError(f"{text.row.where}: this row has no `_id`.")
        if (own := str(text.id).strip()) in places:
            raise InputError(f"{text.row.where}: the id {own!r:.60} is also at {places[own]}.")
        places[own] = text.row.where
        yield own, text
