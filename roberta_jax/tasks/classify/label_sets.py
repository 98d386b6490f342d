"""Read a table of texts that have one label each, or any number."""

import collections
import contextlib
import dataclasses
import logging
import re
from collections.abc import Hashable, Sequence
from typing import Any, Self

from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.errors import InputError
from roberta_jax.tasks.classify.joined_labels import are_joined, cut_cells, cut_into_known
from roberta_jax.tasks.classify.label_columns import (
    as_vector,
    other_cells,
    ticked_columns,
    ticked_labels,
    vector_size,
)
from roberta_jax.tasks.classify.labelled_texts import Labelled, LabelledTexts
from roberta_jax.tasks.label_cells import (
    NO_CLASS,
    cell_content,
    class_name,
    without_unlabelled,
)
from roberta_jax.text.augment.paraphrases import PARAPHRASES_COLUMN
from roberta_jax.text.class_names import same_name, tidy
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import read_table
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

_BEGINS_LIST = re.compile(r"""\s*[\[{]\s*["']""")


@dataclasses.dataclass(frozen=True, kw_only=True)
class LabelSets(LabelledTexts):
    """Where a row may have several labels, an example's `label` is a sorted tuple."""

    multi_label: bool | None = None
    label_columns: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.has_several and self.regression:
            raise InputError("data.regression cannot go with data.multi_label or label_columns.")
        if self.label_columns and self.multi_label is False:
            raise InputError("data.label_columns cannot go with data.multi_label=false.")
        if len(set(self.label_columns)) == 1:
            raise InputError("data.label_columns takes several; for one use data.label_column.")

    @property
    def has_several(self) -> bool:
        return bool(self.multi_label or self.label_columns)

    @property
    def _data_decides(self) -> bool:
        is_settled = self.regression or self.has_begun or self.known_labels
        return self.multi_label is None and not is_settled

    @property
    def labelled_columns(self) -> Columns:
        columns, label = super().labelled_columns, self.label_column
        others = [*columns.aliases.get(label, ())]
        plural = ["labels"] if "label" in (label, *others) else []
        return dataclasses.replace(columns, aliases={**columns.aliases, label: others + plural})

    def for_dev(self, train: Sequence[Labelled]) -> Self:
        reader = super().for_dev(train)
        if not (self.has_several and train):
            return reader
        known = dict.fromkeys((*reader.known_labels, *train[0].classes))
        return dataclasses.replace(reader, known_labels=tuple(known))

    def read(self, source: str, split: str, encoding: str) -> list[Labelled]:
        if self.has_several and self.known_labels and split == "train":  # As when the run began.
            return dataclasses.replace(self, known_labels=()).read(source, split, encoding)
        if not (self.has_several or self._data_decides):
            return super().read(source, split, encoding)
        if self.label_columns:
            return self._read_named_columns(source, split, encoding)
        try:
            records = self._records(source, split, encoding)
        except InputError:
            if not (examples := self._from_found_columns(source, encoding)):
                raise
            return examples
        if self.has_several or self._holds_several(records):
            return self._from_cells(records)
        return self._examples(records)

    def _holds_several(self, records: Sequence[Record]) -> bool:
        first_seen: dict[str, str] = {}
        for record in records:
            content = cell_content(record, self.label_column)
            if isinstance(content, list) and len(content) > 1:
                return True
            if isinstance(content, str) and tidy(content):
                first_seen.setdefault(tidy(content), record.where)
        return are_joined(first_seen)

    # One column for each label.

    def _read_named_columns(self, source: str, split: str, encoding: str) -> list[Labelled]:
        try:
            return self._from_named_columns(source, encoding)
        except InputError:
            if self.known_labels:  # A model also scores lists, such as its run's dev.jsonl has.
                of_lists = dataclasses.replace(self, label_columns=(), multi_label=True)
                with contextlib.suppress(InputError):
                    return of_lists.read(source, split, encoding)
            raise

    def _from_named_columns(self, source: str, encoding: str) -> list[Labelled]:
        records = list(read_table(source, self._columns_with(self.label_columns), encoding))
        labels = {x: tidy(_title(records[0], x)) for x in self.label_columns if records}
        return self._with_sets(records, ticked_labels(records, labels), [*labels.values()])

    def _from_found_columns(self, source: str, encoding: str) -> list[Labelled]:
        """For a table without the label column. Empty if it has no columns of ticks either."""
        if is_tfds(source) or self.label_column.isdecimal():
            return []
        columns = dataclasses.replace(self._columns_with(()), whole_rows=True)
        records, rows = [], []
        try:
            for record in read_table(source, columns, encoding):
                records.append(record)
                rows.append(other_cells(record))
                if columns.matching(self.label_column, [*rows[-1].values]):
                    return []
        except InputError:
            return []
        if not (names := self._label_columns_among(rows)):
            return []
        header = [*((records[0].row and records[0].row.names) or ())]
        if twice := [name for name in names if header.count(name) > 1]:
            raise InputError(f"{source}: several columns are called {twice[0]!r}.")
        labels = {name: tidy(name) for name in names}
        return self._with_sets(records, ticked_labels(rows, labels), [*labels.values()])

    def _label_columns_among(self, rows: Sequence[Record]) -> list[str]:
        others = [*dict.fromkeys(name for row in rows for name in row.values)]
        if PARAPHRASES_COLUMN in others and PARAPHRASES_COLUMN not in ticked_columns(rows):
            others.remove(PARAPHRASES_COLUMN)
        if known := {*map(same_name, self.known_labels)}:
            names = [name for name in others if same_name(name) in known]
            if len(names) != len(known):
                return []
            if unknown := [name for name in ticked_columns(rows) if name not in names]:
                logger.warning(
                    f"{rows[0].where}: the column {unknown[0]!r} looks like a label, but the model "
                    "has none of that name, so it is not scored."
                )
            return names
        if len(names := ticked_columns(rows)) < 2 or self.label_column != "label":
            return []
        if names != others:
            raise InputError(
                f"{rows[0].where}: there is no column 'label'. If each label has a column, set "
                f"data.label_columns={','.join(names)}. Otherwise set data.label_column."
            )
        logger.info(f"Each of these columns is a label: {', '.join(names)}.")
        return names

    def _columns_with(self, labels: Sequence[str]) -> Columns:
        usual = self.labelled_columns
        others = (name for name in usual.required if name != self.label_column)
        return dataclasses.replace(usual, required=(*others, *labels))

    # All of a row's labels in one cell.

    def _from_cells(self, records: Sequence[Record]) -> list[Labelled]:
        contents = [cell_content(record, self.label_column) for record in records]
        lists = [content for content in contents if isinstance(content, list)]
        names = (
            self._names_for(records[0].class_names.get(self.label_column, ())) if records else ()
        )
        filled = [
            y for x, y in zip(records, contents, strict=True) if not x.is_empty(self.label_column)
        ]
        if not names and (size := vector_size(filled)):
            return self._from_vectors(records, contents, size)
        cells = [self._cell(*pair, names) for pair in zip(records, contents, strict=True)]
        texts = {cell for cell in cells if isinstance(cell, str)}
        if self.known_labels:
            parts = cut_into_known(texts, self.known_labels)
        else:
            parts = cut_cells(texts, are_all_joined=not any(lists))
        # Where `[]` stands for no labels, an empty cell is a row that nobody has labelled.
        blank: list[str] | None = None if [] in lists else []
        found = [parts[x] if isinstance(x, str) else blank if x is None else x for x in cells]
        return self._with_sets(records, found, names)

    def _cell(self, record: Record, content: Any, names: Sequence[str]) -> list[str] | str | None:
        """A list of labels, a text that may join several, or None if it is empty."""
        column, labels = self.label_column, []
        if isinstance(content, str) and _BEGINS_LIST.match(content):
            raise record.error(f'{content!r:.60} is not a whole list, such as ["a", "b"].')
        for item in content if isinstance(content, list) else [content]:
            label = Record({column: item}, record.where)
            if label.is_empty(column) or (column in record.class_names and item == NO_CLASS):
                continue
            is_number = names and not isinstance(item, str)
            labels.append(
                tidy(class_name(label, column, names) if is_number else label.text(column))
            )
        labels = [*filter(None, labels)]
        if isinstance(content, list):
            return labels
        return (labels[0] if isinstance(content, str) else labels) if labels else None

    def _from_vectors(
        self, records: Sequence[Record], contents: Sequence[Any], size: int
    ) -> list[Labelled]:
        found: list[list[str] | None] = []
        for record, content in zip(records, contents, strict=True):
            if record.is_empty(self.label_column):
                found.append(None)
            elif (vector := as_vector(content)) and len(vector) == size:
                found.append([str(place) for place, tick in enumerate(vector) if tick])
            else:
                raise record.error(f"{content!r:.40} should be a 0 or 1 for each of {size} labels.")
        logger.info(f"Each list has a 0 or 1 for each of the labels 0 to {size - 1}.")
        return self._with_sets(records, found, [*map(str, range(size))])

    def _with_sets(
        self, records: Sequence[Record], found: Sequence[list[str] | None], classes: Sequence[str]
    ) -> list[Labelled]:
        renamed = self._respellings({label for own in found for label in own or ()})
        is_test_set, rows = not any(found), []
        for number, (record, own) in enumerate(zip(records, found, strict=True)):
            if is_test_set or own is None or (not own and self.lacks_text(record)):
                labels = None
            else:
                labels = tuple(sorted({renamed.get(label, label) for label in own}))
            example = self._example(record, labels, number)
            rows.append((record, dataclasses.replace(example, classes=classes)))
        examples = without_unlabelled(rows, lambda example: example.label)
        if bare := [example for example in examples if example.label == ()]:
            logger.info(
                f"{counted(len(bare), 'row is an example', 'rows are examples')} of having none "
                f"of the labels, first at {bare[0].where}."
            )
        return self._with_checked_texts(examples)

    def settled_keys(self, train: Sequence[Labelled]) -> dict[str, Any]:
        several = {"multi_label": True} if isinstance(train[0].label, tuple) else {}
        return super().settled_keys(train) | several

    def split_keys(self, examples: Sequence[Labelled]) -> list[tuple[Hashable, Hashable]]:
        """An example counts for its rarest label, and each such class stays in training."""
        keys = super().split_keys(examples)
        if not self.has_several:
            return keys
        counts = collections.Counter(label for x in examples for label in x.names)
        classes: list[Hashable] = [
            min(x.names, key=counts.__getitem__, default=None) for x in examples
        ]
        covered = set(classes)
        for number, example in enumerate(examples):
            if not covered.issuperset(example.names):
                classes[number] = number  # A class of its own, and so never set aside.
                covered.update(example.names)
        return [(text, own) for (text, _), own in zip(keys, classes, strict=True)]


def _title(record: Record, column: str) -> str:
    """A column that was chosen by its position may still have a name."""
    row = record.row
    return row.names[row.positions[column]] if column.isdecimal() and row and row.names else column
