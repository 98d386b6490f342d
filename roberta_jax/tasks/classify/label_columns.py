"""Labels that are ticked: a column for each, or a list with 0 or 1 for each."""

import re
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

from roberta_jax.tasks.label_cells import NO_CLASS
from roberta_jax.text.class_names import same_name
from roberta_jax.text.readers.records import Record

_TICKS: dict[str, bool | None] = {
    **dict.fromkeys(("1", "true", "yes", "y", "x"), True),
    **dict.fromkeys(("0", "false", "no", "n"), False),
    **dict.fromkeys(("", "none", "nan", str(NO_CLASS)), None),
}


def _spelled(cell: Any) -> str:
    try:
        return f"{float(cell):g}"
    except (TypeError, ValueError, OverflowError):
        return same_name(str(cell))


def other_cells(record: Record) -> Record:
    """The cells that the record was not asked for, by their columns' names."""
    if not (row := record.row) or not row.names:
        return Record({}, record.where)
    named = enumerate(zip(row.names, row.cells, strict=False))
    taken = set(row.positions.values())
    return Record({x: cell for at, (x, cell) in named if at not in taken and x}, record.where)


def ticked_columns(rows: Sequence[Record]) -> list[str]:
    """Those whose filled cells are mostly ticks, so that a slip is refused and not left out."""

    def is_ticked(name: str) -> bool:
        cells = (_spelled(row.values.get(name)) for row in rows)
        filled = [cell for cell in cells if _TICKS.get(cell, True) is not None]
        return 2 * sum(cell in _TICKS for cell in filled) > len(filled)

    return [*filter(is_ticked, dict.fromkeys(name for row in rows for name in row.values))]


def ticked_labels(rows: Sequence[Record], labels: Mapping[str, str]) -> list[list[str] | None]:
    """Takes each column's label. An empty cell is a no, unless the file writes those out."""
    ticks = [{column: _tick(row, column) for column in labels} for row in rows]
    writes_no = any(False in own.values() for own in ticks)
    found: list[list[str] | None] = []
    for row, own in zip(rows, ticks, strict=True):
        unfilled = [column for column, tick in own.items() if tick is None and writes_no]
        if 0 < len(unfilled) < len(own):
            raise row.error(f"{unfilled[0]!r} is not filled in. Write 0 or 1, as in other rows.")
        found.append(None if unfilled else [labels[column] for column in own if own[column]])
    return found


def _tick(row: Record, column: str) -> bool | None:
    if (cell := _spelled(row.values.get(column))) not in _TICKS:
        raise row.error(f"{column!r} should be 0 or 1, not {row.values[column]!r:.40}.")
    return _TICKS[cell]


def as_vector(cell: Any) -> list[bool] | None:
    """Transformers' trainer takes labels as `[0, 1, 1, 0]`. None for any other cell."""
    items = re.split("[,;| ] ?", cell) if isinstance(cell, str) else cell
    spelled = [*map(_spelled, items)] if isinstance(items, list) else []
    return [x == "1" for x in spelled] if spelled and {*spelled} <= {"0", "1"} else None


def vector_size(cells: Sequence[Any]) -> int | None:
    """If most of the filled cells are vectors, so that a slip is refused and not read as labels."""
    vectors = [*filter(None, map(as_vector, cells))]
    if 2 * len(vectors) <= len(cells):
        return None
    # A list of labels' numbers would not repeat one.
    are_pairs = len(vectors) == len(cells) and {*map(len, vectors)} == {2}
    are_vectors = are_pairs or any(len(own) > len(set(own)) for own in vectors)
    return statistics.mode(map(len, vectors)) if are_vectors else None
