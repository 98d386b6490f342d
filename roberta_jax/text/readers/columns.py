"""The columns that are wanted of a table, and how they are found among its names."""

import dataclasses
import functools
import unicodedata
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self

from roberta_jax.errors import InputError
from roberta_jax.text.readers.damage import OnDamage, refuse
from roberta_jax.text.readers.records import Record, Row

ID_COLUMN = "id"


@dataclasses.dataclass(frozen=True)
class Columns:
    """Names, or positions from 0. A record's fields are called as they are spelled here."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    # None: there is a header, unless positions are wanted and the file has none of the names.
    header: bool | None = None
    # Other names to look for when a column is not there under its own.
    aliases: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    sheet: str = ""
    # For files known not to come from a spreadsheet: no TSV cell is ever unquoted.
    verbatim: bool = False
    keeps_line_ends: bool = False
    # Whether a Parquet file's other columns may stay unread, which saves time.
    only_these: bool = False
    damaged: OnDamage = refuse
    key: str = "data.text_columns"  # With which a user can name others, if there is one.

    @classmethod
    def of(cls, required: Iterable[Sequence[str]], **others: Any) -> Self:
        """Takes all the names of each required column."""
        aliases = {first: rest for first, *rest in required}
        return cls([*aliases], aliases=aliases, **others)

    def requiring(self, names: Sequence[str]) -> Self:
        aliases = {**self.aliases, names[0]: names[1:]}
        return dataclasses.replace(self, required=(*self.required, names[0]), aliases=aliases)

    def allowing(self, names: Sequence[str]) -> Self:
        aliases = {**self.aliases, names[0]: names[1:]}
        return dataclasses.replace(self, optional=(*self.optional, names[0]), aliases=aliases)

    def spellings(self, column: str) -> tuple[str, ...]:
        return (column, *self.aliases.get(column, ()))

    @property
    def positions(self) -> list[int]:
        return [int(x) for own in self.required for x in self.spellings(own) if x.isdecimal()]

    def count_named(self, names: Sequence[str]) -> int:
        """How many of the required columns a header with these names would give by name."""
        return sum(
            any(places_of(x, names) for x in self.spellings(column) if not x.isdecimal())
            for column in self.required
        )

    def place(self, column: str, row: Row) -> int | None:
        for name in self.spellings(column):
            if (at := named_place(name, row)) is not None:
                return at
        return int(column) if column.isdecimal() and int(column) < len(row.cells) else None

    def locate(self, row: Row) -> dict[str, int]:
        places = {column: self.place(column, row) for column in (*self.required, *self.optional)}
        for column in self.required:
            if places[column] is None:
                raise no_column(row, [column], self.key)
        found = {column: at for column, at in places.items() if at is not None}
        if len(set(found.values())) < len(found):
            raise InputError(f"{row.where}: two of {', '.join(found)} are the same column.")
        return found

    def records(self, rows: Iterable[Row]) -> Iterator[Record]:
        names: Sequence[str] | None = None
        for row in rows:
            if row.names is None or row.names != names:
                try:
                    names, positions = row.names, self.locate(row)
                except InputError as error:
                    if row.header_where:  # Every row has these names.
                        raise
                    self.damaged(error)
                    continue
            yield row.record(positions, self.keeps_line_ends)


def named_place(name: str, row: Row) -> int | None:
    """A number is a position and no name, unless the row has keys of its own, as in JSON."""
    if name.isdecimal() and row.header_where:
        return None
    if len(found := places_of(name, row.names or ())) > 1:
        where = row.header_where or row.where
        raise InputError(f"{where}: {len(found)} columns are called {name!r}.")
    return next(iter(found), None)


def places_of(wanted: str, names: Sequence[str]) -> list[int]:
    """Names match in any case, and a space matches an underscore, unless one matches exactly."""
    exact = [at for at, name in enumerate(names) if name == wanted]
    return exact or [at for at, name in enumerate(names) if plain(name) == plain(wanted)]


def no_column(row: Row, wanted: Sequence[str], key: str) -> InputError:
    names = row.names or [*map(str, range(len(row.cells)))]
    listed = ", ".join(f"{name!r:.40}" for name in names[:30])
    advice = f" Name yours, or give its position from 0, with --config.{key}." if key else ""
    return InputError(
        f"{row.header_where or row.where}: no column {' or '.join(map(repr, wanted[:3]))} among "
        f"{listed}.{advice}"
    )


@functools.lru_cache(maxsize=4096)  # JSON Lines has its names on every row.
def plain(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())
