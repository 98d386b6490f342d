"""Where a CSV or TSV table begins, and what separates its cells."""

import csv
import re
from collections.abc import Sequence
from typing import NamedTuple

from roberta_jax.errors import InputError
from roberta_jax.text.readers.columns import Columns

MAX_TITLE_LINES = 20
_SEPARATOR_LINE = re.compile(r'"?sep=([,;\t])[",;\s]*', re.IGNORECASE)


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool
    spaced: bool = False  # A space follows each delimiter.

    def split(self, line: str, spaced: bool = True) -> list[str]:
        if self.quoted:
            return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=spaced), [])
        return line.rstrip("\n").split(self.delimiter)


_COMMAS, _SEMICOLONS, _TABS = (Dialect(delimiter, quoted=True) for delimiter in ",;\t")
_ONE_COLUMN = Dialect("\0", quoted=True)  # No text that is read has a NUL.
CSV_DIALECTS = (_COMMAS, _SEMICOLONS, _TABS)
# In a TSV file quotation marks are ordinary text, unless even the header is quoted.
TSV_DIALECTS = (Dialect("\t", quoted=False), _TABS, _COMMAS, _SEMICOLONS)


class Start(NamedTuple):
    line: int  # From 0.
    dialect: Dialect
    titles: int = 0


def begins_table(line: str, columns: Columns) -> bool:
    """Prose may hold a column's name too, but it has a space after its commas."""
    return bool(_SEPARATOR_LINE.fullmatch(line)) or any(
        columns.are_among(names := dialect.split(line, spaced=False))
        and (dialect.delimiter == "\t" or not any(name.startswith(" ") for name in names))
        for dialect in TSV_DIALECTS
    )


def find_start(
    opening: Sequence[str], name: str, columns: Columns, dialects: Sequence[Dialect]
) -> Start:
    """The line and dialect that show every required column, or else the first line."""
    filled = [index for index, line in enumerate(opening) if line.strip(" \t\n,;")]
    if filled and (named := _SEPARATOR_LINE.fullmatch(opening[filled[0]])):
        dialects, filled = [Dialect(named[1], quoted=True)], filled[1:]
    if not filled:
        return Start(len(opening), dialects[0])
    lines = [opening[index] for index in filled]
    if columns.by_position:
        dialects = [*_on_every_line(lines, name, dialects), *dialects]
    searched = lines if columns.has_header and not columns.by_position else lines[:1]
    headers = [
        (at, dialect)
        for at, line in enumerate(searched)
        for dialect in dialects
        if columns.are_among(dialect.split(line))
    ]
    widest = max(dialects, key=lambda dialect: len(dialect.split(lines[0])))
    if not headers:
        return Start(filled[0], widest)
    at, dialect = headers[0]
    if at and dialect.quoted and columns.are_among(_first_row(opening[filled[0] :], dialect)):
        return Start(filled[0], dialect)  # One of the header's names has a line break.
    # One name, between commas and spaces, is as likely to be prose in a table of one column.
    is_prose = at and len(columns.required) == 1 and not begins_table(lines[at], columns)
    if is_prose or not _are_titles(lines[:at], lines[at], dialect):
        error = columns.missing(widest.split(lines[0]), f"{name}, line {filled[0] + 1}")
        raise InputError(f"{error} If line {filled[at] + 1} is the header, delete those above it.")
    if dialects == CSV_DIALECTS and columns.has_header and len(dialect.split(lines[at])) == 1:
        # Nothing separates one column, unless this line is the title of a wider table.
        wider = (
            other
            for at, other in headers
            if _filled_width(other.split(lines[at])) > 1 and begins_table(lines[at], columns)
        )
        dialect = next(wider, _ONE_COLUMN)
    spaced = columns.has_header and f"{dialect.delimiter} " in lines[at]
    return Start(filled[at], dialect._replace(spaced=spaced), titles=at)


def _first_row(lines: Sequence[str], dialect: Dialect) -> list[str]:
    return next(csv.reader(lines, delimiter=dialect.delimiter))


def _on_every_line(lines: Sequence[str], name: str, dialects: Sequence[Dialect]) -> list[Dialect]:
    found = [x for x in dialects if all(len(x.split(line)) > 1 for line in lines)]
    if found[:2] == [_COMMAS, _SEMICOLONS]:
        raise InputError(
            f"{name}: both commas and semicolons could separate its columns. Add a header, and "
            "choose the columns by name."
        )
    return found


def _are_titles(above: Sequence[str], header: str, dialect: Dialect) -> bool:
    """Not if `header` could as well be a row under one of them, or part of a quoted cell."""
    has_open_quote = any(line.count('"') % 2 for line in (*above, header))
    if above and (has_open_quote or len(dialect.split(header)) == 1):
        return False
    return not any(
        _filled_width(cells) <= _filled_width(other.split(line)) <= len(cells)
        for other in {dialect, *CSV_DIALECTS}
        if len(cells := other.split(header)) > 1
        for line in above
    )


def _filled_width(cells: Sequence[str]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if cell.strip()), default=0)
