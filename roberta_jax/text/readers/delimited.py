"""CSV and TSV, as spreadsheets and people save them."""

import collections
import csv
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator, Sequence

from roberta_jax.errors import InputError
from roberta_jax.text.readers.columns import Columns
from roberta_jax.text.readers.files import MAX_LINE_CHARACTERS
from roberta_jax.text.readers.header import (
    CSV_DIALECTS,
    MAX_TITLE_LINES,
    TSV_DIALECTS,
    Dialect,
    find_start,
)
from roberta_jax.text.readers.records import Record, Row
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# The csv module has one limit for the whole process.
csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_CHARACTERS))

MAX_TSV_ROW_LINES = 1000
# How a spreadsheet writes a TSV cell that holds a quotation mark.
_ESCAPED_CELL = re.compile(r'"[^"]*(?:""[^"]*)+"')
# And one that holds a comma; but this could as well be a quotation.
_PERHAPS_QUOTED = re.compile(r'"[^",]*,[^"]*"')
_KEPT_QUOTES = "cells that keep their quotation marks (if a spreadsheet added those, use CSV)"

# The line on which a row begins, and its cells.
_Rows = Iterator[tuple[int, list[str]]]


def read_delimited(
    lines: Iterator[str], name: str, columns: Columns, is_csv: bool
) -> Iterator[Record]:
    """The `lines` have their own ends. A record's row keeps those within its cells."""
    opening = list(itertools.islice(lines, MAX_TITLE_LINES + 1))
    start, dialect, titles = find_start(
        [*map(_with_plain_ends, opening)], name, columns, CSV_DIALECTS if is_csv else TSV_DIALECTS
    )
    lines = itertools.chain(opening[start:], lines)
    oddities = collections.Counter({"lines above the header, skipped": titles})
    if dialect.quoted:
        rows = _quoted_rows(lines, name, start + 1, dialect)
    else:
        rows = _tab_rows(map(_with_plain_ends, lines), start + 1, columns, oddities)
    if not (first := next((row for row in rows if any(map(str.strip, row[1]))), None)):
        return
    number, names = first
    positions = columns.locate(names, f"{name}, line {number}")
    header = names if columns.has_header else None
    unnamed = [at for at in _unnamed(header or ()) if at not in positions.values()]
    ends_in_text = not dialect.quoted and _ends_in_text(names, columns)
    blanks = 0
    for number, cells in rows if header else itertools.chain([first], rows):
        where = f"{name}, line {number}"
        # In one column, `""` is how an empty cell differs from a blank line.
        if not any(map(str.strip, cells)) and not (cells == [""] and len(names) == 1):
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
        cells = _fitted(cells, names, unnamed, where, dialect)
        record = Row(header, cells, positions, dialect.delimiter, dialect.quoted).record(where)
        if not columns.keeps_line_ends and any("\r" in x for x in record.values.values()):
            values = {column: _with_plain_ends(x) for column, x in record.values.items()}
            record = dataclasses.replace(record, values=values)
        yield record
    for oddity, count in (+oddities).items():
        logger.warning(f"{name}: {oddity}: {count:,}.")


def _with_plain_ends(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _unnamed(header: Sequence[str]) -> list[int]:
    """Not the leading ones, where pandas and R write their index."""
    named = [at for at, name in enumerate(header) if name.strip()]
    return [at for at, name in enumerate(header) if not name.strip() and at > named[0]]


def _ends_in_text(first: Sequence[str], columns: Columns) -> bool:
    return len(first) == 2 and columns.matching(columns.required[0], first) == [1]


def _is_as_wide(cells: Sequence[str], first: Sequence[str]) -> bool:
    """Only empty fields at the end may differ from the first row's."""
    return not any(cell.strip() for cell in (*cells[len(first) :], *first[len(cells) :]))


def _fitted(
    cells: list[str], first: Sequence[str], unnamed: Sequence[int], where: str, dialect: Dialect
) -> list[str]:
    width = len(first)
    padded = cells + [""] * (width - len(cells))
    if not _is_as_wide(cells, first):
        problem = f"{counted(len(cells), 'field')} where the first row has {width}."
    elif stray := next((padded[at] for at in unnamed if padded[at].strip()), None):
        problem = f"{stray!r:.40} is in a column without a name. Name it, if it is a column."
    else:
        return padded
    advice = "must be quoted" if dialect.quoted else "needs a CSV file, which can quote it"
    raise InputError(
        f"{where}: {problem} A field that holds {dialect.delimiter!r} or a line break {advice}."
    )


def _quoted_rows(lines: Iterator[str], name: str, first_number: int, dialect: Dialect) -> _Rows:
    reader = csv.reader(
        lines, delimiter=dialect.delimiter, skipinitialspace=dialect.spaced, strict=True
    )
    number = first_number
    try:
        for cells in reader:
            yield number, cells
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


def _tab_rows(
    lines: Iterator[str], number: int, columns: Columns, oddities: collections.Counter[str]
) -> _Rows:
    """Quotation marks are text, except where only a spreadsheet would have put them."""
    first: list[str] = []

    def is_row(cells: list[str]) -> bool:
        has_second_tab = len(cells) > 2 and _ends_in_text(first, columns)
        return has_second_tab or _is_as_wide(cells, first) or not any(map(str.strip, cells))

    while line := next(lines, ""):
        cells, height = line.rstrip("\n").split("\t") if line.strip() else [], 1
        first = first or cells
        if not columns.verbatim and any(cell.startswith('"') for cell in cells):
            lines, ahead = itertools.tee(lines)
            quoted, plain = _as_quoted(itertools.chain([line], ahead))
            del ahead  # Or it would hold on to every later line.
            encloses = len(quoted) == len(first) and [*map(len, plain)] != [len(first)]
            are_rows = len(first) > 1 and len(plain) > 1 and all(map(is_row, plain))
            if encloses and not are_rows:
                cells, height = quoted, len(plain)
                collections.deque(itertools.islice(lines, height - 1), maxlen=0)
                oddities["rows with a tab or line break in a quoted cell"] += 1
            else:
                oddities[_KEPT_QUOTES] += encloses
                oddities[_KEPT_QUOTES] += sum(bool(_PERHAPS_QUOTED.fullmatch(x)) for x in cells)
                cells = [*map(_unescape, cells)]
        yield number, cells
        number += height


def _as_quoted(lines: Iterator[str]) -> tuple[list[str], list[list[str]]]:
    """The next row's cells by standard quoting, and each of its lines' cells without it."""
    lines, same_lines = itertools.tee(itertools.islice(lines, MAX_TSV_ROW_LINES))
    reader = csv.reader(lines, delimiter="\t", strict=True)
    try:
        cells = next(reader)
    except csv.Error:
        return [], []
    return cells, [x.split("\t") for x in itertools.islice(same_lines, reader.line_num)]


def _unescape(cell: str) -> str:
    return cell[1:-1].replace('""', '"') if _ESCAPED_CELL.fullmatch(cell) else cell
