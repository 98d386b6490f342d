"""Read texts with their entities, from a table or from CoNLL-style columns."""

import dataclasses
import logging
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, Self

from roberta_jax.errors import InputError
from roberta_jax.tasks.reading import Reader
from roberta_jax.tasks.tag.annotations import Annotated, annotations_in, with_entities
from roberta_jax.tasks.tag.schemes import tags_at
from roberta_jax.tasks.tag.tagged import Tagged, joined
from roberta_jax.tasks.tag.word_tags import check_sentences, tag_name, tagged_sentence
from roberta_jax.text.readers.columns import ID_COLUMN, Columns
from roberta_jax.text.readers.conll import TAG, Word, read_conll
from roberta_jax.text.readers.delimited import read_delimited
from roberta_jax.text.readers.files import data_lines, file_type, first_filled
from roberta_jax.text.readers.literals import unpacked
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import JSON_START, TABLE_TYPES, read_json_lines, read_table
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# Label Studio has a row's own columns in this one.
_TASK = "data"
# Of several that a file has, the first is read.
TEXT_COLUMNS, WORD_COLUMNS = ("text", "sentence", _TASK), ("tokens", "words")
LABEL_COLUMNS = ("ner_tags", "entities", "spans", "ents", "tags", "labels", "label", "annotations")
# What Prodigy and Label Studio say of a text that someone has looked at.
_VERDICT, _ANNOTATION_ID = "answer", "annotation_id"

# A row holds words with their tags, or a text with its spans.
_Row = list[Word] | Annotated


class _LabelledColumns(Columns):
    def missing(self, names: Sequence[str], where: str, column: str = "") -> InputError:
        (label,) = self.required
        wanted, listed = " or ".join([label, *self.aliases[label]]), ", ".join(map(repr, names))
        return InputError(
            f"{where}: no column {wanted} among {listed:.400}. Name the column of tags or spans "
            "with --config.data.label_column."
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class TaggedTexts(Reader[Tagged]):
    text_columns: tuple[str, ...] = ()
    label_column: str = ""
    tag_names: tuple[str, ...] = ()
    # The keys whose columns a file may lack; see `with_standard_names`.
    inherited: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if len(self.text_columns) > 1:
            raise InputError("For tag, data.text_columns takes one column: the text or its words.")

    def with_standard_names(self, keys: Collection[str]) -> Self:
        return dataclasses.replace(self, inherited=tuple(keys))

    def _names(self, key: str, usual: Sequence[str]) -> list[str]:
        """The names under which a column is looked for."""
        own = "".join(getattr(self, key))
        if own and key not in self.inherited:
            return [own]
        # A position belongs to the file that the model was trained on.
        is_new = own and not own.isdecimal() and own.casefold() not in WORD_COLUMNS
        return [own, *usual] if is_new else [*usual]

    @property
    def input_columns(self) -> Columns:
        name, *others = self._names("text_columns", TEXT_COLUMNS[:1] + WORD_COLUMNS + TEXT_COLUMNS)
        return Columns([name], aliases={name: others}, keeps_line_ends=True)

    def lacks_text(self, record: Record) -> bool:
        return super().lacks_text(record) or record.values[self.input_columns.required[0]] == []

    def parse_input(self, record: Record) -> Tagged:
        (column,) = self.input_columns.required
        cell = unpacked(record.field(column))
        # A text may look like a list, as `[1]` does.
        is_list = isinstance(record.field(column), list)
        if is_list or (isinstance(cell, list) and cell and all(isinstance(x, str) for x in cell)):
            return dataclasses.replace(joined(_words(record, column)), where=record.where)
        return Tagged(_text(record, column), where=record.where)

    def read(self, source: str, split: str, encoding: str) -> list[Tagged]:
        columns = self._labelled_columns
        if file_type(source) in TABLE_TYPES and file_type(source) != ".tsv":
            return self._from_table(read_table(source, columns, encoding))
        # A pipe can be read only once.
        first, lines = first_filled(data_lines(source, encoding, newline=""))
        if JSON_START.match(first):
            return self._from_table(read_json_lines(lines, source, columns))
        if self._is_header(first):
            return self._from_table(read_delimited(lines, source, columns, is_csv=False))
        positions = (self._position(key, source) for key in ("text_columns", "label_column"))
        sentences = [
            [x._replace(tag=x.tag and tag_name(x.tag, self.tag_names, x.where)) for x in words]
            for words in read_conll(lines, source, *positions)
        ]
        return _examples(dict(enumerate(sentences)), range(len(sentences)))

    def _is_header(self, line: str) -> bool:
        """Columns of words are often named .tsv too, but only a table names its labels."""
        cells = [cell.strip('"\r\n') for cell in line.split("\t")] if "\t" in line else []
        names = (x for x in self._names("label_column", LABEL_COLUMNS) if not x.isdecimal())
        has_name = any(Columns([name]).are_among(cells) for name in names)
        return has_name and not any(map(TAG.fullmatch, cells))

    def _position(self, key: str, source: str) -> int | None:
        own = "".join(getattr(self, key))
        if own and not own.isdecimal() and key not in self.inherited:
            raise InputError(
                f"data.{key} is {own!r}, but {source} has no header that names it. Give the "
                "column's position, from 0."
            )
        return int(own) if own.isdecimal() else None

    @property
    def _labelled_columns(self) -> Columns:
        """The label's column is required, and the text's is the first of the optional ones."""
        label, *other_labels = self._names("label_column", LABEL_COLUMNS)
        text, *other_texts = self._names("text_columns", TEXT_COLUMNS)
        words = WORD_COLUMNS[:1] if other_texts else ()
        others = dict.fromkeys([*words, ID_COLUMN, _VERDICT, _ANNOTATION_ID])
        optional = [text, *(name for name in others if name not in (text, label))]
        aliases = {WORD_COLUMNS[0]: WORD_COLUMNS, label: other_labels, text: other_texts or [_TASK]}
        return _LabelledColumns(
            [label], optional, True, aliases, sparse=[label], keeps_line_ends=True
        )

    def _from_table(self, table: Iterable[Record]) -> list[Tagged]:
        columns, records = self._labelled_columns, list(table)
        label, text = columns.required[0], columns.optional[0]
        if records and not any(label in record.values for record in records):
            names = (records[0].row and records[0].row.names) or ()
            raise columns.missing(names, records[0].where, label)
        rows = {at: self._row(record, text, label) for at, record in enumerate(records)}
        if skipped := [records[at].where for at, row in rows.items() if row is None]:
            logger.warning(
                f"Skipped {counted(len(skipped), 'row')} without text or without accepted "
                f"annotations, first at {skipped[0]}."
            )
        ids = [record.values.get(ID_COLUMN, at) for at, record in enumerate(records)]
        return _examples({at: row for at, row in rows.items() if row is not None}, ids)

    def _row(self, record: Record, text: str, label: str) -> _Row | None:
        """None if there is nothing to learn from."""
        sources = [x for x in (text, WORD_COLUMNS[0]) if x in record.values]
        if not sources or self._lacks_own_column(record, text):
            raise record.error(
                f"no column {text!r} or {WORD_COLUMNS[0]!r}. Name the text's or the words' with "
                "--config.data.text_columns."
            )
        verdict = record.values.get(_VERDICT)
        was_seen = verdict == "accept" or not record.is_empty(_ANNOTATION_ID)
        if verdict in ("reject", "ignore") or (record.is_empty(label) and not was_seen):
            return None
        items = [] if record.is_empty(label) else _items(record, label)
        filled = [x for x in sources if not record.is_empty(x)]
        if not filled and items:
            raise record.error("it has tags or spans, but no text.")
        if not filled:
            return None
        is_split = isinstance(record.values[filled[0]], list) or filled[0] in WORD_COLUMNS
        if is_split or (items and not isinstance(items[0], list | tuple | Mapping)):
            return self._with_tags(record, filled[-1], label, items) or None
        if not items and _is_label_studio_task(record, filled[0]):
            return None
        if (annotations := annotations_in(items, record)) is None:
            return None
        return Annotated(Tagged(_text(record, filled[0]), where=record.where), annotations)

    def _lacks_own_column(self, record: Record, text: str) -> bool:
        """Only a task of Label Studio's stands in for the column that the user names."""
        if self._names("text_columns", TEXT_COLUMNS) != [text] or not record.row:
            return False
        is_there = Columns([text]).matching(text, record.row.names or ())
        return not (is_there or _is_label_studio_task(record, text))

    def _with_tags(self, record: Record, column: str, label: str, tags: list[Any]) -> list[Word]:
        words = _words(record, column)
        names = self.tag_names or record.class_names.get(label, ())
        tags = [tag_name(tag, names, record.where) for tag in tags]
        if len(words) != len(tags):
            raise record.error(
                f"{counted(len(words), 'word')} and {counted(len(tags), 'tag')}. Each word needs "
                "one tag."
            )
        return [Word(word, tag, record.where) for word, tag in zip(words, tags, strict=True)]

    def is_labelled(self, examples: Sequence[Tagged]) -> bool:
        return all(example.entities is not None for example in examples)

    def as_row(self, example: Tagged) -> dict[str, Any]:
        text, entities = example.text, example.entities
        if example.words is None:
            spans = [x._asdict() | {"text": text[x.start : x.end]} for x in entities or ()]
            return {ID_COLUMN: example.id, "text": text, "spans": spans}
        row = {ID_COLUMN: example.id, "tokens": [text[start:end] for start, end in example.words]}
        starts = [start for start, _ in example.words]
        return row if entities is None else row | {"ner_tags": tags_at(starts, entities)}

    def split_key(self, example: Tagged) -> tuple[Hashable, Hashable]:
        return example.text, bool(example.entities)


def holds_entities(cells: Sequence[Any]) -> bool:
    """Whether a table's row has a list of spans or of tags."""
    for cell in map(unpacked, cells):
        match cell:
            case [[int(), int(), _], *_] | [{"start": _} | {"start_offset": _}, *_]:
                return True
            case [*items] if any(isinstance(x, str) and x.startswith("B-") for x in items):
                return True
    return False


def _examples(rows: Mapping[int, _Row], ids: Sequence[Any]) -> list[Tagged]:
    annotated = {at: row for at, row in rows.items() if isinstance(row, Annotated)}
    sentences = {at: row for at, row in rows.items() if not isinstance(row, Annotated)}
    check_sentences([*sentences.values()])
    examples = dict(zip(annotated, with_entities([*annotated.values()]), strict=True))
    examples |= {at: tagged_sentence(words) for at, words in sentences.items()}
    return [dataclasses.replace(examples[at], id=ids[at]) for at in rows]


def _items(record: Record, column: str) -> list[Any]:
    """A list, or in a sheet also words or tags with spaces between them."""
    cell = unpacked(record.field(column))
    if isinstance(cell, Mapping) and "entities" in cell:  # spaCy's training data.
        return Record(cell, record.where).items("entities")
    return cell.split() if isinstance(cell, str) else record.items(column)


def _words(record: Record, column: str) -> list[str]:
    return [Record({column: x}, record.where).text(column).strip() for x in _items(record, column)]


def _is_label_studio_task(record: Record, column: str) -> bool:
    return isinstance(record.values[column], Mapping)


def _text(record: Record, column: str) -> str:
    if _is_label_studio_task(record, column):
        task = record.values[column]
        if not (names := [x for x in (column, "text") if x in task] or [*task][: len(task) == 1]):
            raise record.error(
                f"{_TASK!r} has {', '.join(task) or 'nothing'}. Name the text's field with "
                "--config.data.text_columns."
            )
        return Record(task, record.where).text(names[0])
    return record.text(column)
