"""From a user's file to examples. A reader needs neither a tokenizer nor a model."""

import abc
import dataclasses
import functools
import hashlib
import json
from collections.abc import Collection, Hashable, Mapping, Sequence
from typing import Any, Generic, Self, TypeVar

from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.devices.cluster import on_leader
from roberta_jax.errors import InputError
from roberta_jax.text.readers.columns import ID_COLUMN, Columns
from roberta_jax.text.readers.records import Record
from roberta_jax.text.readers.tables import read_table

Example = TypeVar("Example")


@dataclasses.dataclass(frozen=True, kw_only=True)
class InputReader(abc.ABC, Generic[Example]):
    """Reads what `predict` is given. A field takes the value of the `data.*` key of its name."""

    @property
    @abc.abstractmethod
    def input_columns(self) -> Columns: ...

    @abc.abstractmethod
    def parse_input(self, record: Record) -> Example:
        """An example without a label."""

    def lacks_text(self, record: Record) -> bool:
        columns = self.input_columns
        return all(map(record.is_empty, (*columns.required, *columns.optional)))

    def with_standard_names(self, keys: Collection[str]) -> Self:
        """This reader, for files that may lack the columns that these `data.*` keys name."""
        return self


@dataclasses.dataclass(frozen=True, kw_only=True)
class Reader(InputReader[Example]):
    """Also reads labelled examples."""

    # The classes that the model already has.
    known_labels: tuple[str, ...] = ()
    # A run's data passed the checks of the release that began it, and its digest keeps it the same.
    has_begun: bool = False

    @abc.abstractmethod
    def read(self, source: str, split: str, encoding: str) -> list[Example]: ...

    @abc.abstractmethod
    def as_row(self, example: Example) -> dict[str, Any]:
        """The example, with its `id`, as a line of a JSON Lines file that `read` accepts."""

    @abc.abstractmethod
    def split_key(self, example: Example) -> tuple[Hashable, Hashable]:
        """The text that must stay on one side of a dev split, and the class to stratify by."""

    def split_keys(self, examples: Sequence[Example]) -> list[tuple[Hashable, Hashable]]:
        """For a reader whose `split_key` would depend on the other examples."""
        return [*map(self.split_key, examples)]

    def has_splits(self, source: str) -> bool:
        """Whether `source` is a whole data set rather than one file."""
        return False

    def is_labelled(self, examples: Sequence[Example]) -> bool:
        return True

    def for_dev(self, train: Sequence[Example]) -> Self:
        """The reader of the dev set that goes with these training examples."""
        return self

    def settled_keys(self, train: Sequence[Example]) -> dict[str, Any]:
        """The `data.*` keys that the training data decides."""
        return {}

    def digest(self, examples: Sequence[Example]) -> str:
        digest = hashlib.sha256()
        for example in examples:
            content = [value for name, value in self.as_row(example).items() if name != "id"]
            digest.update(json.dumps(content).encode())
        return digest.hexdigest()[:16]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Table(Reader[Record]):
    """Any CSV, TSV, JSON Lines or Parquet file. An example is a `Record` of the named columns."""

    inputs: tuple[str, ...]
    targets: tuple[str, ...]

    @property
    def input_columns(self) -> Columns:
        return Columns(self.inputs)

    def parse_input(self, record: Record) -> Record:
        return record

    def read(self, source: str, split: str, encoding: str) -> list[Record]:
        columns = Columns((*self.inputs, *self.targets), optional=[ID_COLUMN])
        return [
            Record({ID_COLUMN: number, **record.values}, record.where)
            for number, record in enumerate(read_table(source, columns, encoding))
        ]

    def as_row(self, example: Record) -> dict[str, Any]:
        return {name: example.field(name) for name in (ID_COLUMN, *self.inputs, *self.targets)}

    def split_key(self, example: Record) -> tuple[Hashable, Hashable]:
        return repr([*map(example.field, self.inputs)]), None


def read_examples(reader: Reader, source: str, split: str, encoding: str) -> list:
    read = functools.partial(reader.read, source, split, encoding)
    # One host downloads and prepares a data set. The others may not see its disk.
    examples = on_leader(f"reading {source}", read) if is_tfds(source) else read()
    if not examples:
        raise InputError(f"There are no examples in {source}.")
    return examples


def json_lines(rows: Sequence[Mapping[str, Any]]) -> str:
    return "".join(json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
