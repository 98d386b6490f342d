"""The columns that a reader is asked for, and how they are found in a file."""

import dataclasses
import functools
import unicodedata
from collections.abc import Mapping, Sequence

from roberta_jax.errors import InputError

ID_COLUMN = "id"


@dataclasses.dataclass(frozen=True)
class Columns:
    """Names, or positions from 0. A record's fields are called as they are spelled here."""

    required: Sequence[str]
    optional: Sequence[str] = ()
    # None: there is a header unless every required column is a position.
    header: bool | None = None
    # Other names to look for when a column is not there under its own.
    aliases: Mapping[str, Sequence[str]] = dataclasses.field(default_factory=dict)
    # For files known not to come from a spreadsheet: no TSV cell is ever unquoted.
    verbatim: bool = False
    # Required columns that a JSON object may leave out, which is like an empty cell.
    sparse: Sequence[str] = ()
    # Whether each record needs its `row`, for which Parquet has to read every column.
    whole_rows: bool = False
    # For texts that are counted by character: a quoted cell's CRLF stays, instead of being LF.
    keeps_line_ends: bool = False

    @property
    def has_header(self) -> bool:
        return not self.by_position if self.header is None else self.header

    @property
    def by_position(self) -> bool:
        return all(column.isdecimal() for column in self.required)

    def with_id(self, column: str, is_required: bool) -> "Columns":
        if is_required:
            return dataclasses.replace(self, required=(*self.required, column))
        aliases = {**self.aliases, column: [ID_COLUMN]}
        return dataclasses.replace(self, optional=(*self.optional, column), aliases=aliases)

    def matching(self, column: str, names: Sequence[str], keyed: bool = False) -> list[int]:
        """`keyed` says that the names are JSON keys, where even a number is a name."""
        spellings = dict.fromkeys((column, *self.aliases.get(column, ())))
        if column.isdecimal() and not (keyed and any(x in names for x in spellings)):
            return [int(column)] if int(column) < len(names) else []
        for wanted in spellings:
            for spelling in (str, _plain):
                if found := [at for at, x in enumerate(names) if spelling(x) == spelling(wanted)]:
                    return found
        return []

    def are_among(self, names: Sequence[str]) -> bool:
        return all(self.matching(column, names) for column in self.required)

    def locate(self, names: Sequence[str], where: str, keyed: bool = False) -> dict[str, int]:
        found = {}
        for column in (*self.required, *self.optional):
            matches = self.matching(column, names, keyed)
            if len(matches) > 1:
                raise InputError(f"{where}: {len(matches)} columns are called {column!r}.")
            if matches:
                found[column] = matches[0]
            elif column in self.required and not (keyed and column in self.sparse):
                raise self.missing(names, where, column)
        if len(set(found.values())) < len(found):
            raise InputError(f"{where}: two of {', '.join(found)} are the same column.")
        return found

    def missing(self, names: Sequence[str], where: str, column: str = "") -> InputError:
        column = column or next(x for x in self.required if not self.matching(x, names))
        listed = ", ".join(f"{name!r:.40}" for name in names[:30])
        flags = "--config.data.text_columns"
        if len(self.required) > 1:
            flags += ", --config.data.label_column or --config.data.id_column"
        hint = " For rows without labels, use `predict`." if column == "label" else ""
        return InputError(
            f"{where}: no column {column!r} among {listed}. Name your columns, or give their "
            f"positions from 0, with {flags}.{hint}"
        )


@functools.lru_cache(maxsize=4096)  # JSON Lines has its names on every row.
def _plain(name: str) -> str:
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())
