"""Read a table of texts, or pairs of texts, each with a class or a number."""

import dataclasses
import functools
import logging
import math
import re
from collections.abc import Collection, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from roberta_jax.corpus.tfds import is_tfds, read_tfds
from roberta_jax.errors import InputError
from roberta_jax.tasks.classify.labels import is_numbered, one_spelling
from roberta_jax.tasks.label_cells import class_name, single_label, without_unlabelled
from roberta_jax.tasks.reading import Reader
from roberta_jax.text.augment.paraphrases import PARAPHRASES_COLUMN, Paraphrases, read_paraphrases
from roberta_jax.text.class_names import same_name, tidy
from roberta_jax.text.readers.columns import ID_COLUMN, Columns
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import read_table
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

STANDARD_COLUMNS = ("text", "text_pair")
_ADVICE_ON_SEVERAL = "Keep one, or train with data.multi_label=true."
_TOTAL = re.compile(r"\W*(grand )?(totals?|sum)\W*", re.IGNORECASE)
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")


@dataclasses.dataclass(frozen=True, slots=True)
class Labelled:
    texts: tuple[str, ...]
    label: Any = None  # A class name, a tuple of them, a number, or None.
    id: Any = None
    part: str = ""  # Which of a task's dev sets it belongs to.
    where: str = dataclasses.field(default="", compare=False)
    # Every class in its file's own order, where the file has one.
    classes: Sequence[str] = dataclasses.field(default=(), compare=False)
    paraphrases: Paraphrases = ()

    @property
    def names(self) -> tuple[str, ...]:
        if isinstance(self.label, tuple):
            return self.label
        return (self.label,) if isinstance(self.label, str) else ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledTexts(Reader[Labelled]):
    text_columns: tuple[str, ...] = ()
    label_column: str = "label"
    id_column: str = ID_COLUMN
    header: bool | None = None
    regression: bool = False
    # See `with_standard_names`.
    aliases: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    is_id_optional: bool = False
    reads_paraphrases: bool = False

    def __post_init__(self) -> None:
        if len(self.text_columns) > 2:
            raise InputError("data.text_columns takes one column, or two for a pair.")
        if self.label_column in self.text_columns:
            raise InputError(f"{self.label_column!r} is both a text column and the label column.")

    @property
    def has_several(self) -> bool:
        """Whether the settings say that a row may have several labels."""
        return False

    @property
    def input_columns(self) -> Columns:
        if not self.text_columns:
            return Columns(STANDARD_COLUMNS[:1], STANDARD_COLUMNS[1:], self.header, self.aliases)
        return Columns(self.text_columns, (), self.header, self.aliases)

    @property
    def labelled_columns(self) -> Columns:
        texts, label = self.input_columns, self.label_column
        columns = dataclasses.replace(texts, required=(*texts.required, label), sparse=[label])
        if self.reads_paraphrases:
            columns = dataclasses.replace(columns, optional=(*texts.optional, PARAPHRASES_COLUMN))
        needs_id = self.id_column != ID_COLUMN and not self.is_id_optional
        return columns.with_id(self.id_column, is_required=needs_id)

    def with_standard_names(self, keys: Collection[str]) -> Self:
        standard = {
            "text_columns": zip(self.text_columns, STANDARD_COLUMNS, strict=False),
            "label_column": [(self.label_column, "label")],
        }
        aliases = {own: [name] for key in standard if key in keys for own, name in standard[key]}
        return dataclasses.replace(self, aliases=aliases, is_id_optional="id_column" in keys)

    def for_dev(self, train: Sequence[Labelled]) -> Self:
        # Another run's dev.jsonl has its ids under the standard name.
        reader = dataclasses.replace(self, is_id_optional=True)
        if self.regression or self.has_begun:
            return reader
        # As a resume reads it: a file's class names give way to the training data's numbers.
        known = dict.fromkeys(label for example in train for label in example.names)
        return dataclasses.replace(reader, known_labels=tuple(known))

    def read(self, source: str, split: str, encoding: str) -> list[Labelled]:
        return self._examples(self._records(source, split, encoding))

    def _records(self, source: str, split: str, encoding: str) -> list[Record]:
        if is_tfds(source):
            return list(read_tfds(source, "train" if split == "train" else "test"))
        records = list(read_table(source, self.labelled_columns, encoding))
        # JSON objects may leave their label out, but not all of them.
        if records and not any(self.label_column in record.values for record in records):
            names = (records[0].row and records[0].row.names) or ()
            raise self.labelled_columns.missing(names, records[0].where, self.label_column)
        return records

    def _examples(self, records: Iterable[Record], part: str = "") -> list[Labelled]:
        if self.regression:
            records = _numeric_records(records, self.label_column, self.id_column)
        rows = [(x, self._example(x, self._label(x), n, part)) for n, x in enumerate(records)]
        examples = without_unlabelled(rows, lambda example: example.label)
        if not self.regression:
            examples = self._in_one_spelling(examples)
        elif not self.has_begun:
            examples = _measurements(examples)
        return self._with_checked_texts(examples)

    def _with_checked_texts(self, examples: list[Labelled]) -> list[Labelled]:
        if odd := next((x for x in examples if len(x.texts) != len(examples[0].texts)), None):
            raise InputError(f"{odd.where}: either every row has a text_pair, or none has.")
        if examples and not any(text.strip() for x in examples for text in x.texts):
            raise InputError(f"{examples[0].where}: no row has any text. See data.text_columns.")
        if empty := [example for example in examples if not all(map(str.strip, example.texts))]:
            logger.warning(
                f"{counted(len(empty), 'row has', 'rows have')} an empty text, "
                f"first at {empty[0].where}."
            )
        return examples

    def _example(self, record: Record, label: Any, number: int, part: str = "") -> Labelled:
        columns = self.input_columns
        is_blank = label is None and all(map(record.is_empty, columns.required))
        texts = ("",) * len(columns.required) if is_blank else self.parse_input(record).texts
        return Labelled(
            texts,
            label,
            record.values.get(self.id_column, number),
            part or self._part(record),
            record.where,
            record.class_names.get(self.label_column, ()),
            read_paraphrases(record, len(texts)) if self.reads_paraphrases else (),
        )

    def _part(self, record: Record) -> str:
        return ""

    def _label(self, record: Record) -> Any:
        """What the model has as a class is that class, however else it could be read."""
        column = self.label_column
        names = self._names_for(record.class_names.get(column, ()))
        written = str(record.values.get(column)).strip()
        if not names and not record.is_empty(column) and written in self._own_classes:
            return written
        if not (label := single_label(record, column, _ADVICE_ON_SEVERAL)):
            return None
        if self.regression:
            return label.number(column)
        if names and not isinstance(label.field(column), str):
            return tidy(class_name(label, column, names))
        return tidy(label.text(column)) or None

    @functools.cached_property
    def _own_classes(self) -> frozenset[str]:
        return frozenset(self.known_labels)

    def _names_for(self, names: Sequence[str]) -> Sequence[str]:
        """A file's class names are of no use to a model whose classes are mere numbers."""
        return () if names and _needs_numbers(self.known_labels, tuple(names)) else names

    def _in_one_spelling(self, examples: list[Labelled]) -> list[Labelled]:
        renamed = self._respellings({example.label for example in examples} - {None})
        return [
            dataclasses.replace(x, label=renamed[x.label]) if x.label in renamed else x
            for x in examples
        ]

    def _respellings(self, labels: Collection[str]) -> dict[str, str]:
        spelling = one_spelling(labels)
        renamed = {a: b for a, b in spelling.items() if a != b and a not in self._own_classes}
        for old, new in renamed.items():
            logger.info(f"The label {old!r} is read as {new!r}.")
        return renamed

    def parse_input(self, record: Record) -> Labelled:
        columns = self.input_columns
        present = [*columns.required, *(x for x in columns.optional if x in record.values)]
        return Labelled(tuple(map(record.text, present)))

    def as_row(self, example: Labelled) -> dict[str, Any]:
        texts = zip(self.text_columns or STANDARD_COLUMNS, example.texts, strict=False)
        return {"id": example.id, **dict(texts), self.label_column: example.label}

    def split_key(self, example: Labelled) -> tuple[Hashable, Hashable]:
        text = tuple(" ".join(text.casefold().split()) for text in example.texts)
        return text, None if self.regression else example.label

    def settled_keys(self, train: Sequence[Labelled]) -> dict[str, Any]:
        return {"text_columns": self.text_columns or STANDARD_COLUMNS[: len(train[0].texts)]}

    def is_labelled(self, examples: Sequence[Labelled]) -> bool:
        return all(example.label is not None for example in examples)


@functools.lru_cache(maxsize=1)
def _needs_numbers(classes: tuple[str, ...], names: tuple[str, ...]) -> bool:
    return is_numbered(classes) and not {*map(same_name, classes)} <= {*map(same_name, names)}


def _measurements(examples: list[Labelled]) -> list[Labelled]:
    """Refuse a test set's placeholder for every value, and a spreadsheet's row of totals."""
    if len(examples) < 2 or examples[0].label is None:
        return examples
    *others, last = examples
    if all(example.label == last.label for example in others):
        raise InputError(
            f"{others[0].where}: every row has the value {last.label:g}, so there is nothing to "
            "learn or score. For a file without labels, use `predict`."
        )
    if _TOTAL.fullmatch(last.texts[0]) and math.isclose(last.label, sum(x.label for x in others)):
        raise InputError(f"{last.where} is the total of the other rows. Delete it.")
    return examples


def _numeric_records(records: Iterable[Record], column: str, id_column: str) -> Iterator[Record]:
    """Guard against what would silently stretch the range of values."""
    forms: dict[str, Record] = {}
    for record in records:
        others = (x for name, x in record.values.items() if name not in (column, id_column))
        if not any(str(value).strip() for value in others):
            logger.warning(f"{record.where}: skipped a value without text, such as a total.")
            continue
        number = str(record.values.get(column)).strip()
        mark = "," if "," in number else "." if "." in number else "whole"
        forms.setdefault("thousands" if _THOUSANDS.fullmatch(number) else mark, record)
        yield record
    if (doubtful := forms.get("thousands")) and (sign := _sign_of_decimal_commas(forms)):
        raise doubtful.error(
            f"{doubtful.text(column)} is ambiguous beside {sign.text(column)} ({sign.where}). "
            "Write numbers like 1234.5."
        )


def _sign_of_decimal_commas(forms: Mapping[str, Record]) -> Record | None:
    """Spreadsheets that separate columns with semicolons write a thousand as 1.000."""
    whole = forms.get("whole")
    has_semicolons = whole and whole.row and whole.row.delimiter == ";"
    return forms.get(",") or (whole if has_semicolons and "." not in forms else None)
