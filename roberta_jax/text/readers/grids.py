"""The rows of a table whose cells stand in a grid, as in CSV, TSV or a workbook."""

import collections
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.text.readers.columns import Columns, no_column
from roberta_jax.text.readers.records import Row, is_blank
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# Each row's place and cells.
Grid = Iterator[tuple[str, list[Any]]]
Oddities = collections.Counter[str]


def grid_rows(
    grid: Grid, form: Row, has_header: bool, columns: Columns, oddities: Oddities
) -> Iterator[Row]:
    """`form` has what all the rows share, and the file's name as its place."""
    if not (first := next((row for row in grid if not all(map(is_blank, row[1]))), None)):
        return
    first_where, first_cells = first
    header = [*map(str, first_cells)] if has_header else None
    unnamed = [at for at in _unnamed(header or ()) if at not in columns.positions]
    form, blanks = form._replace(names=header, header_where=first_where), 0
    if header and not (columns.positions or columns.count_named(header)):
        wanted = columns.spellings(columns.required[0])
        raise no_column(form, wanted, columns.key)
    for where, cells in grid if header else itertools.chain([first], grid):
        # In one column, `""` is how an empty cell differs from a blank line.
        is_empty_cell = form.delimiter and cells == [""] and len(first_cells) == 1
        if all(map(is_blank, cells)) and not is_empty_cell:
            blanks += 1
        elif cells == header:
            oddities["repeated headers, skipped"] += 1
        else:
            row = form._replace(cells=cells, where=where, follows_blank=blanks > 0)
            if misfit := _misfit(row, first_cells, unnamed):
                columns.damaged(InputError(f"{where}: {misfit}"))
            else:
                yield row._replace(cells=[*cells, *[""] * len(first_cells)][: len(first_cells)])
            oddities["blank rows, skipped"] += blanks
            blanks = 0
    for oddity, count in (+oddities).items():
        logger.warning(f"{form.where}: {oddity}: {count:,}.")


def is_as_wide(cells: Sequence[Any], first: Sequence[Any]) -> bool:
    """Only empty fields at the end may differ from the first row's."""
    return all(map(is_blank, (*cells[len(first) :], *first[len(cells) :])))


def _unnamed(header: Sequence[str]) -> list[int]:
    """Not the leading ones, where pandas and R write their index."""
    named = [at for at, name in enumerate(header) if name.strip()]
    return [at for at, name in enumerate(header) if not name.strip() and at > named[0]]


def _misfit(row: Row, first: Sequence[Any], unnamed: Sequence[int]) -> str:
    cells = row.cells
    if not is_as_wide(row.cells, first):
        problem = f"{counted(len(row.cells), 'field')} where the first row has {len(first)}."
    elif stray := [cells[at] for at in unnamed if at < len(cells) and not is_blank(cells[at])]:
        problem = f"{stray[0]!r:.40} is in a column without a name. Name it, if it is a column."
    else:
        return ""
    if row.delimiter:
        advice = "must be quoted" if row.quoted else "needs a CSV file, which can quote it"
        problem += f" A field that holds {row.delimiter!r} or a line break {advice}."
    return problem
