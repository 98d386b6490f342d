"""Where a CSV or TSV table begins, and what separates its cells."""

import csv
import itertools
import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from roberta_jax.errors import InputError
from roberta_jax.text.readers.columns import Columns

MAX_TITLE_LINES = 20
_SEPARATOR_LINE = re.compile(r'"?sep=([,;\t])[",;\s]*', re.IGNORECASE)
_ROWS_COMPARED = 10
_LINES_AHEAD = 200  # A quotation mark that is never closed would take all the rest.


class Dialect(NamedTuple):
    delimiter: str
    quoted: bool
    spaced: bool = False  # A space follows each delimiter.

    def split(self, *lines: str, spaced: bool = True) -> list[str]:
        """The first row of these lines."""
        if self.quoted:
            return next(csv.reader(lines, delimiter=self.delimiter, skipinitialspace=spaced), [])
        return lines[0].rstrip("\n").split(self.delimiter)


_COMMAS, _SEMICOLONS, _TABS = (Dialect(delimiter, quoted=True) for delimiter in ",;\t")
_ONE_COLUMN = Dialect("\0", quoted=True)  # No text that is read has a NUL.
CSV_DIALECTS = (_COMMAS, _SEMICOLONS, _TABS)
# In a TSV file quotation marks are ordinary text, unless even the header is quoted.
TSV_DIALECTS = (Dialect("\t", quoted=False), _TABS, _COMMAS, _SEMICOLONS)


class Start(NamedTuple):
    line: int  # From 0.
    dialect: Dialect
    has_header: bool = True
    titles: int = 0


def begins_table(line: str, columns: Columns) -> bool:
    """Prose may hold a column's name too, but it has a space after its commas."""
    return bool(_SEPARATOR_LINE.fullmatch(line)) or any(
        columns.count_named(names := dialect.split(line, spaced=False))
        and (dialect.delimiter == "\t" or not any(name.startswith(" ") for name in names))
        for dialect in TSV_DIALECTS
    )


def header_delimiter(line: str) -> str | None:
    """If the line could name any columns. Prose has a space after its commas."""
    for dialect in CSV_DIALECTS:
        names = [*filter(None, dialect.split(line.strip(), spaced=False))]
        has_index = line.startswith(",") and dialect == _COMMAS  # As pandas writes it.
        if len(names) + has_index > 1 and not any(x[0] == " " or x[0].isdigit() for x in names):
            return dialect.delimiter
    return None


def has_even_rows(lines: Iterable[str], delimiter: str) -> bool:
    """Whether the first rows all have as many cells."""
    rows = csv.reader(filter(str.strip, itertools.islice(lines, _LINES_AHEAD)), delimiter=delimiter)
    widths = [*map(len, itertools.islice(rows, _ROWS_COMPARED))]
    return len(widths) > 1 and min(widths) == max(widths)


def find_start(
    opening: Sequence[str], name: str, columns: Columns, dialects: Sequence[Dialect]
) -> Start:
    """The line and dialect that show the most of the wanted columns, or else the first line."""
    filled = [index for index, line in enumerate(opening) if line.strip(" \t\n,;")]
    if filled and (named := _SEPARATOR_LINE.fullmatch(opening[filled[0]])):
        dialects, filled = [Dialect(named[1], quoted=True)], filled[1:]
    if not filled:
        return Start(len(opening), dialects[0])
    lines = [opening[index] for index in filled]
    counts = {
        (at, dialect): count
        for at in range(len(lines))
        for dialect in dialects
        if (count := columns.count_named(dialect.split(*lines[at:])))
        and (at == 0 or _are_titles(lines[:at], lines[at], dialect))
        and (at == 0 or count > 1 or begins_table(lines[at], columns))
    }
    if columns.header is False or not counts:
        has_header = not columns.positions if columns.header is None else columns.header
        return Start(filled[0], _without_names(lines, name, columns, dialects), has_header)
    at, dialect = max(counts, key=counts.__getitem__)
    # Nothing separates one column, unless this line is the title of a wider table.
    if dialects == CSV_DIALECTS and len(dialect.split(*lines[at:])) == 1:
        dialect = next((wider for line, wider in counts if line > at), _ONE_COLUMN)
    spaced = f"{dialect.delimiter} " in lines[at]
    return Start(filled[at], dialect._replace(spaced=spaced), titles=at)


def _without_names(
    lines: Sequence[str], name: str, columns: Columns, dialects: Sequence[Dialect]
) -> Dialect:
    on_every_line = [x for x in dialects if all(len(x.split(line)) > 1 for line in lines)]
    if columns.positions and on_every_line[:2] == [_COMMAS, _SEMICOLONS]:
        raise InputError(
            f"{name}: both commas and semicolons could separate its columns. Add a header, and "
            "choose the columns by name."
        )
    widths = {x: len(x.split(lines[0])) for x in (*on_every_line, *dialects)}
    wide_enough = (x for x in widths if columns.positions and widths[x] > max(columns.positions))
    return next(wide_enough, max(widths, key=widths.__getitem__))


def _are_titles(above: Sequence[str], header: str, dialect: Dialect) -> bool:
    """Not if `header` could as well be a row under one of them, or part of a quoted cell."""
    has_open_quote = any(line.count('"') % 2 for line in (*above, header))
    if has_open_quote or len(dialect.split(header)) == 1:
        return False
    return not any(
        filled_width(cells) <= filled_width(other.split(line)) <= len(cells)
        for other in {dialect, *CSV_DIALECTS}
        if len(cells := other.split(header)) > 1
        for line in above
    )


def filled_width(cells: Sequence[object]) -> int:
    return max((at for at, cell in enumerate(cells, 1) if str(cell).strip()), default=0)
