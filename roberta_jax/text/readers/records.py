"""One row of a user's table, and where it came from."""

import contextlib
import contextvars
import dataclasses
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from roberta_jax.errors import InputError
from roberta_jax.text.readers.literals import parse_json, unpacked

_SURROGATE = re.compile("[\ud800-\udfff]")
# "1,234" could be either a thousand or a decimal, so it does not match.
_DECIMAL_COMMA = re.compile(r"[+-]?(0,\d+|\d+,(\d{1,2}|\d{4,}))")


class Row(NamedTuple):
    """A record's whole row, for writing it out again."""

    names: Sequence[str] | None  # None without a header.
    cells: Sequence[Any]
    positions: Mapping[str, int]  # Of the record's fields among the cells.
    delimiter: str | None = None  # None in JSON Lines, and NUL in a CSV file of one column.
    quoted: bool = False
    # By the column's name: what its numbers stand for, and its Arrow type, where the file says.
    class_names: Mapping[str, Sequence[str]] = {}
    types: Mapping[str, Any] = {}

    def record(self, where: str) -> "Record":
        if (kept := _kept_rows.get()) is not None:
            kept[where] = self
        values = {name: self.cells[at] for name, at in self.positions.items()}
        if not (self.class_names and self.names):
            return Record(values, where, self)
        classes = {name: self.class_names.get(self.names[x]) for name, x in self.positions.items()}
        return Record(values, where, self, {name: x for name, x in classes.items() if x})


_kept_rows = contextvars.ContextVar[dict[str, Row] | None]("kept_rows", default=None)


@contextlib.contextmanager
def keeping_rows() -> Iterator[dict[str, Row]]:
    """Gathers every row that is read, by its place. A task's reader keeps only what it needs."""
    rows: dict[str, Row] = {}
    earlier = _kept_rows.set(rows)
    try:
        yield rows
    finally:
        _kept_rows.reset(earlier)


def is_keeping_rows() -> bool:
    return _kept_rows.get() is not None


@dataclasses.dataclass(frozen=True)
class Record:
    values: Mapping[str, Any]
    where: str
    row: Row | None = None
    # What a field's numbers stand for, where the file says so.
    class_names: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)

    def error(self, problem: str) -> InputError:
        return InputError(f"{self.where}: {problem}")

    def field(self, name: str) -> Any:
        if name not in self.values:
            raise self.error(f"no field {name!r}; it has {', '.join(self.values) or 'none'}.")
        return self.values[name]

    def is_empty(self, name: str) -> bool:
        """JSON and Parquet write an empty cell as null, and pandas as NaN."""
        value = self.values.get(name)
        if isinstance(value, str):
            return not value.strip()
        return value is None or (isinstance(value, float) and math.isnan(value))

    def text(self, name: str) -> str:
        value = self.field(name)
        if isinstance(value, int) or (isinstance(value, float) and math.isfinite(value)):
            return json.dumps(value)
        if not isinstance(value, str):
            raise self.error(f"{name!r} should be text, not {json.dumps(value, default=str):.40}.")
        if _SURROGATE.search(value):
            raise self.error(f"{name!r} holds half of a surrogate pair, which is not a character.")
        return value

    def number(self, name: str) -> float:
        given = self.field(name)
        text = given.strip() if isinstance(given, str) else json.dumps(given, default=str)
        try:
            value = float(text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text)
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise self.error(f"{name!r} should be a number written like 1234.5, not {text!r:.40}.")
        return value

    def items(self, name: str) -> list[Any]:
        if not isinstance(value := unpacked(self.field(name)), list):
            raise self.error(f'{name!r} should be a list, such as ["a", "b"].')
        return value


def parse_object(text: str, where: str, advice: str = "") -> Record:
    return as_record(parse_json(text, where, advice), where, advice)


def as_record(value: Any, where: str, advice: str = "") -> Record:
    if not isinstance(value, dict):
        raise InputError(f"{where}: expected a JSON object. {advice}".strip())
    return Record(value, where)
