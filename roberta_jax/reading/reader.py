"""The one way from a file to examples: find the columns, choose a layout, read, and check."""

import abc
import dataclasses
import functools
import hashlib
import json
import logging
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Generic, Self, TypeVar

from roberta_jax.errors import InputError
from roberta_jax.reading import verdicts
from roberta_jax.reading.column_keys import ColumnKey
from roberta_jax.reading.data_file import DataFile, mostly
from roberta_jax.reading.labels import check_new, doubtful_names, refuse_unknown, unknown_among
from roberta_jax.reading.layouts import Layout, Remark, choose_layout, counted_remarks, layout_named
from roberta_jax.storage import PathLike
from roberta_jax.text import copies
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.files import file_type
from roberta_jax.text.readers.inputs import input_rows
from roberta_jax.text.readers.records import Record, Row
from roberta_jax.text.readers.tables import Source, read_rows
from roberta_jax.text.readers.workbooks import WORKBOOK_TYPES

logger = logging.getLogger(__name__)

Example = TypeVar("Example")


@dataclasses.dataclass(frozen=True)
class Reading(Generic[Example]):
    source: str
    reader: "Reader[Example]"  # With the layout and the keys that the file settled.
    examples: list[Example]
    remarks: Sequence[Remark]
    columns: Sequence[str]
    unread: Sequence[str]
    rows: Mapping[str, Row]  # By place, where each example has its own.

    @functools.cached_property
    def digest(self) -> str:
        return self.reader.digest(self.examples)

    @property
    def counted_remarks(self) -> list[str]:
        return counted_remarks(self.remarks)


@dataclasses.dataclass(frozen=True, kw_only=True)
class InputReader(abc.ABC, Generic[Example]):
    """Reads what `predict` is given. A field takes the value of the `data.*` key of its name."""

    sheet: str = ""
    # The keys that nobody set for this file. Their columns may have the usual names instead.
    inherited: frozenset[str] = frozenset()

    def for_task(self, task: str) -> Self:
        """With what the task's name decides, as `glue:mrpc` does."""
        return self

    @property
    @abc.abstractmethod
    def input_columns(self) -> Columns: ...

    @abc.abstractmethod
    def parse_input(self, record: Record) -> Example:
        """An example without a label."""

    def input_records(self, path: PathLike, columns: Columns, encoding: str) -> Iterator[Record]:
        return columns.records(input_rows(path, self._in_sheet(columns, path), encoding))

    def lacks_text(self, record: Record) -> bool:
        columns = self.input_columns
        return all(map(record.is_empty, (*columns.required, *columns.optional)))

    def key(self, name: str) -> ColumnKey:
        value = getattr(self, name)
        columns = [*filter(None, [value] if isinstance(value, str) else value)]
        return ColumnKey(name, columns, is_set=bool(columns) and name not in self.inherited)

    def _in_sheet(self, columns: Columns, source: Source) -> Columns:
        if self.sheet and file_type(str(source)) not in WORKBOOK_TYPES:
            raise InputError(f"data.sheet has no effect on {source}, which is no workbook.")
        return dataclasses.replace(columns, sheet=self.sheet)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reader(InputReader[Example]):
    """Also reads labelled examples."""

    layout: str = ""
    unread_columns: tuple[str, ...] = ()
    known_labels: tuple[str, ...] = ()  # Those of the model, or of the training data.
    # For scoring: a label that is not among the known ones counts as a mistake of the model's.
    takes_unknown_labels: bool = False
    vouched_for: tuple[str, ...] = ()  # A column of labels that the user has named.

    # The fields that say how a file is read. A run stores them, and reads by them when it resumes.
    keys: ClassVar[tuple[str, ...]] = ("layout", "sheet", "unread_columns")
    layouts: ClassVar[Sequence[Layout]]

    # What a reader provides.

    @abc.abstractmethod
    def with_columns(self, data: DataFile) -> Self:
        """With the names that its columns have in this file."""

    @property
    @abc.abstractmethod
    def read_columns(self) -> Sequence[str]: ...

    @abc.abstractmethod
    def as_row(self, example: Example) -> dict[str, Any]:
        """The example, with its `id`, as a line of a JSON Lines file that `read` accepts."""

    def shown_row(self, example: Example) -> dict[str, Any]:
        """With the repairs that training uses."""
        return self.as_row(example)

    @abc.abstractmethod
    def split_key(self, example: Example) -> tuple[Hashable, Hashable]:
        """The text that must stay on one side of a dev split, and the class to stratify by."""

    @abc.abstractmethod
    def texts_of(self, example: Example) -> Sequence[str]:
        """All that the model is given, by which a copy is recognised."""

    # What a reader may change.

    def open(self, source: Source, split: str, encoding: str) -> DataFile:
        columns = self._in_sheet(self.header_columns, source)
        return DataFile.of(
            str(source), self.rows(source, split, columns, encoding), columns.keeps_line_ends
        )

    def rows(self, source: Source, split: str, columns: Columns, encoding: str) -> Iterable[Row]:
        return read_rows(source, columns, encoding)

    @property
    def header_columns(self) -> Columns:
        """Those by which a table's header is recognised."""
        return self.input_columns

    def doubts(self, examples: Sequence[Example], data: DataFile) -> Iterator[str]:
        """What no real data has. Each names the place, the cause and a way out."""
        return doubtful_names(self.label_places(examples), self.known_names)

    def check(self, examples: Sequence[Example], data: DataFile, split: str) -> None:
        """Refuse what is wrong under any layout."""
        verdicts.refuse_verdicts(data, data.others(*self.read_columns))
        if not self.known_labels:
            check_new(self.label_places(examples))
        elif unknown := self.unknown_labels(examples):
            # Many unknown labels mean another column or another way to name the classes.
            is_unknown = (x in unknown for one in examples for x, _ in self.labels_of(one))
            if not self.takes_unknown_labels or mostly(is_unknown):
                refuse_unknown(unknown, self.known_names)

    @property
    def known_names(self) -> Sequence[str]:
        """The known labels, as a file spells them."""
        return self.known_labels

    def labels_of(self, example: Example) -> Sequence[tuple[str, str]]:
        """Each of its labels, with the place where the file has it."""
        return ()

    def has_splits(self, source: Source) -> bool:
        """Whether `source` is a whole data set rather than one file."""
        return False

    def is_labelled(self, examples: Sequence[Example]) -> bool:
        return True

    def for_dev(self, train: Sequence[Example]) -> Self:
        """A dev set may have the usual names, as another run's dev.jsonl does."""
        named = self.key("label_column").columns if "label_column" in self.keys else ()
        return dataclasses.replace(
            self,
            inherited=frozenset(self.keys),
            known_labels=tuple(self.label_places(train)),
            vouched_for=() if "label_column" in self.inherited else tuple(named),
            sheet="",
        )

    def task_keys(self, train: Sequence[Example]) -> dict[str, Any]:
        """The `data.*` keys that the training data decides for the model."""
        return {}

    # What follows from the above.

    def read(self, source: Source, split: str, encoding: str) -> Reading[Example]:
        data = self.open(source, split, encoding)
        data = verdicts.with_hidden_columns(data, self.unread_columns, self.vouched_for)
        reader = self.settled(data)
        reading = reader.parse(data)
        if not self.layout and (doubt := next(reader.doubts(reading.examples, data), "")):
            raise InputError(f"{doubt} Or overrule this with data.layout={reader.layout}.")
        reader.check(reading.examples, data, split)
        for remark in reading.counted_remarks:
            logger.warning(remark)
        return reading

    def settled(self, data: DataFile) -> Self:
        """With the layout and the keys that this file has."""
        reader = self.with_columns(data)
        return dataclasses.replace(reader, **choose_layout(reader, data))

    def parse(self, data: DataFile) -> Reading[Example]:
        """By the keys of a `settled` reader alone, without choosing or checking anything."""
        layout, remarks = layout_named(self.layout, self.layouts), list[Remark]()
        read = [*self.read_columns]
        is_free = verdicts.PRODIGY_VERDICT not in (*read, *self.unread_columns)
        if is_free and verdicts.has_prodigy_verdicts(data):
            data, remarks = verdicts.accepted_rows(data)
            read.append(verdicts.PRODIGY_VERDICT)
        found = list(layout.read(self, data)) if data.records else []
        if not (examples := [x for x in found if not isinstance(x, Remark)]):
            raise InputError(f"There are no examples in {data.name}.")
        remarks += [x for x in found if isinstance(x, Remark)]
        unread = [column for column in data.columns if column not in read]
        rows = {} if layout.joins_rows else {x.where: x.row for x in data.records}
        return Reading(data.name, self, examples, remarks, data.columns, unread, rows)

    def label_places(self, examples: Sequence[Example]) -> dict[str, str]:
        """Where each label first occurs."""
        places: dict[str, str] = {}
        for example in examples:
            for label, where in self.labels_of(example):
                places.setdefault(label, where)
        return places

    def unknown_labels(self, examples: Sequence[Example]) -> dict[str, str]:
        return unknown_among(self.label_places(examples), self.known_names)

    def fingerprints(self, examples: Sequence[Example]) -> copies.Fingerprints:
        return copies.fingerprints(map(self.texts_of, examples))

    def digest(self, examples: Sequence[Example]) -> str:
        digest = hashlib.sha256()
        for example in examples:
            content = [value for name, value in self.as_row(example).items() if name != "id"]
            digest.update(json.dumps(content).encode())
        return digest.hexdigest()[:16]
