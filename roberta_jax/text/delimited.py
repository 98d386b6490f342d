"""CSV and TSV, as spreadsheets and people save them."""

import collections
import csv
import itertools
import logging
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from roberta_jax.errors import InputError
from roberta_jax.text.columns import Columns
from roberta_jax.text.files import MAX_LINE_CHARACTERS
from roberta_jax.text.records import Record, Row
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# The csv module has one limit for the whole process.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))

MAX_LINES_ABOVE_HEADER = 20
# How a spreadsheet writes a TSV cell that holds a quotation mark.
_ESCAPED_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')
# And one that holds a comma; but this could as well be a quotation.
_PERHAPS_QUOTED = re.compile(r'"[^",]*,[^"]*"')
_KEPT_QUOTES = "cells that keep their quotation marks (if a spreadsheet added those, use CSV)"


class _Dialect(NamedTuple):
    delimiter: str
    quoted: bool
    spaced: bool = False  # A space follows each delimiter.

    def split(self, line: str) -> list[str]:
        if self.quoted:
            return next(csv.reader([line], delimiter=self.delimiter, skipinitialspace=True), [])
        return line.rstrip("\n").split(self.delimiter)


_COMMAS, _SEMICOLONS, _TABS = (_Dialect(delimiter, quoted=True) for delimiter in ",;\t")
_CSV_DIALECTS = (_COMMAS, _SEMICOLONS, _TABS)
# In a TSV file quotation marks are ordinary text, unless even the header is quoted.
_TSV_DIALECTS = (_Dialect("\t", quoted=False), _TABS, _COMMAS, _SEMICOLONS)


def is_header(line: str, columns: Columns) -> bool:
    return any(_shows_columns(line, dialect, columns) for dialect in _TSV_DIALECTS)


def read_delimited(
    lines: Iterator[str], name: str, columns: Columns, is_csv: bool
) -> Iterator[Record]:
    opening = list(itertools.islice(lines, MAX_LINES_ABOVE_HEADER + 1))
    skipped, dialect = _find_first_row(
        opening, name, columns, _CSV_DIALECTS if is_csv else _TSV_DIALECTS
    )
    rows = _rows(itertools.chain(opening[skipped:], lines), name, skipped + 1, dialect)
    if not (first := next((row for row in rows if row[1]), None)):
        return
    where, names = first
    positions = columns.locate(names, where)
    header = names if columns.has_header else None
    ends_in_text = not dialect.quoted and len(names) == 2 and positions[columns.required[0]] == 1
    oddities: collections.Counter[str] = collections.Counter()
    blanks = 0
    for where, cells in rows if header else itertools.chain([first], rows):
        if not cells:
            blanks += 1
            continue
        oddities["blank rows, skipped"] += blanks
        blanks = 0
        if cells == header:
            oddities["repeated headers, skipped"] += 1
            continue
        if ends_in_text and len(cells) > 2:
            oddities["rows with a second tab, kept in the text"] += 1
            cells = [cells[0], "\t".join(cells[1:])]
        cells = _as_wide_as(names, cells, where, dialect)
        if not dialect.quoted and not columns.verbatim:
            oddities[_KEPT_QUOTES] += sum(bool(_PERHAPS_QUOTED.fullmatch(cell)) for cell in cells)
            cells = [_unescape(cell) for cell in cells]
        yield Row(header, cells, positions, dialect.delimiter, dialect.quoted).record(where)
    for oddity, count in (+oddities).items():
        logger.warning(f"{name}: {oddity}: {count:,}.")


def _as_wide_as(first: Sequence[str], cells: list[str], where: str, dialect: _Dialect) -> list[str]:
    """Only empty fields at the end may differ."""
    width = len(first)
    if any(cell.strip() for cell in (*cells[width:], *first[len(cells) :])):
        advice = "must be quoted" if dialect.quoted else "needs a CSV file, which can quote it"
        raise InputError(
            f"{where}: {counted(len(cells), 'field')} where the first row has {width}. "
            f"A field that holds {dialect.delimiter!r} or a line break {advice}."
        )
    return cells + [""] * (width - len(cells))


def _shows_columns(line: str, dialect: _Dialect, columns: Columns) -> bool:
    names = dialect.split(line)
    return all(columns.matching(column, names) for column in columns.required)


def _find_first_row(
    opening: Sequence[str], name: str, columns: Columns, dialects: Sequence[_Dialect]
) -> tuple[int, _Dialect]:
    """Look past a title for the line and delimiter that show every required column."""
    filled = [index for index, line in enumerate(opening) if line.strip(" \t\n,;")]
    if not filled:
        return len(opening), dialects[0]
    if columns.by_position:
        # Without names to go by, only a delimiter that is on every line will do.
        everywhere = [x for x in dialects if all(len(x.split(opening[at])) > 1 for at in filled)]
        if everywhere[:2] == [_COMMAS, _SEMICOLONS]:
            raise InputError(
                f"{name}: both commas and semicolons could separate its columns. Add a header, "
                "and choose the columns by name."
            )
        dialects = [*everywhere, *dialects]
    for index in filled if columns.has_header and not columns.by_position else filled[:1]:
        for dialect in dialects:
            if _shows_columns(opening[index], dialect, columns):
                spaced = columns.has_header and f"{dialect.delimiter} " in opening[index]
                return index, dialect._replace(spaced=spaced)
    return filled[0], max(dialects, key=lambda dialect: len(dialect.split(opening[filled[0]])))


def _rows(
    lines: Iterator[str], name: str, first_number: int, dialect: _Dialect
) -> Iterator[tuple[str, list[str]]]:
    """Yield the line on which each row begins, and its cells; a blank row has none."""
    if not dialect.quoted:
        for number, line in enumerate(lines, first_number):
            yield f"{name}, line {number}", dialect.split(line) if line.strip() else []
        return
    reader = csv.reader(
        lines, delimiter=dialect.delimiter, skipinitialspace=dialect.spaced, strict=True
    )
    number = first_number
    try:
        for cells in reader:
            yield f"{name}, line {number}", cells if any(map(str.strip, cells)) else []
            number = first_number + reader.line_num
    except csv.Error as error:
        if "field limit" in str(error):
            raise InputError(
                f"{name}, line {number}: a field of over {MAX_LINE_CHARACTERS:,} characters. Is "
                "a quotation mark left open?"
            ) from None
        raise InputError(
            f"{name}, line {number}: unbalanced quotation marks ({error}). In a quoted field, "
            'write " as "".'
        ) from None


def _unescape(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _ESCAPED_CELL.fullmatch(cell) else cell
