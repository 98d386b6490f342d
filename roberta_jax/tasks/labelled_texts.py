"""Read a table of texts, or pairs of texts, each with a class or a number."""

import dataclasses
import logging
import re
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from roberta_jax.corpus.tfds import is_tfds, read_tfds
from roberta_jax.errors import InputError
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.augmentation import Rewrite
from roberta_jax.text.columns import ID_COLUMN, Columns
from roberta_jax.text.records import Record
from roberta_jax.text.tables import read_table
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

STANDARD_COLUMNS = ("text", "text_pair")
_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")


@dataclasses.dataclass(frozen=True, slots=True)
class Labelled:
    texts: tuple[str, ...]
    label: Any = None  # A class name, a number, or None.
    id: Any = None
    part: str = ""  # Which of a task's dev sets it belongs to.
    where: str = dataclasses.field(default="", compare=False)


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelledTexts(Supervised[Labelled]):
    text_columns: tuple[str, ...] = ()
    label_column: str = "label"
    id_column: str = ID_COLUMN
    header: bool | None = None
    regression: bool = False

    def __post_init__(self) -> None:
        if len(self.text_columns) > 2:
            raise InputError("data.text_columns takes one column, or two for a pair.")
        if self.label_column in self.text_columns:
            raise InputError(f"{self.label_column!r} is both a text column and the label column.")

    def has_splits(self, source: str) -> bool:
        return False

    @property
    def input_columns(self) -> Columns:
        if not self.text_columns:
            return Columns(STANDARD_COLUMNS[:1], STANDARD_COLUMNS[1:], self.header)
        aliases = self._aliases("text_columns", self.text_columns, STANDARD_COLUMNS)
        return Columns(self.text_columns, (), self.header, aliases)

    def _aliases(
        self, key: str, names: Sequence[str], standard: Sequence[str]
    ) -> dict[str, list[str]]:
        """A trained model also reads the standard names, but a name just typed must be there."""
        pairs = zip(names, standard, strict=False) if key in self.inherited_keys else ()
        return {name: [other] for name, other in pairs}

    @property
    def labelled_columns(self) -> Columns:
        texts = self.input_columns
        is_new = self.id_column != ID_COLUMN and "id_column" not in self.inherited_keys
        return Columns(
            (*texts.required, self.label_column),
            texts.optional,
            self.header,
            {**texts.aliases, **self._aliases("label_column", [self.label_column], ["label"])},
            texts.verbatim,
        ).with_id(self.id_column, is_required=is_new)

    def read(self, source: str, split: str, encoding: str) -> list[Labelled]:
        if is_tfds(source):
            return self._examples(read_tfds(source, "train" if split == "train" else "test"))
        return self._examples(read_table(source, self.labelled_columns, encoding))

    def _examples(self, records: Iterable[Record], part: str = "") -> list[Labelled]:
        if self.regression:
            records = _numeric_records(records, self.label_column, self.id_column)
        examples = [
            Labelled(
                self.parse_input(record).texts,
                self._label(record),
                record.values.get(self.id_column, number),
                part or self._part(record),
                record.where,
            )
            for number, record in enumerate(records)
        ]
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

    def _part(self, record: Record) -> str:
        return ""

    def _label(self, record: Record) -> Any:
        if self.regression:
            return record.number(self.label_column)
        if not (label := record.text(self.label_column).strip()):
            raise record.error(f"the label, {self.label_column!r}, is empty.")
        return label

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

    @property
    def settled_keys(self) -> dict[str, Any]:
        return {"text_columns": self.text_columns}

    def is_labelled(self, examples: Sequence[Labelled]) -> bool:
        return all(example.label is not None for example in examples)

    def augmented(self, example: Labelled, rewrite: Rewrite) -> Labelled:
        texts = tuple(rewrite(text, field) for field, text in enumerate(example.texts))
        return dataclasses.replace(example, texts=texts)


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
