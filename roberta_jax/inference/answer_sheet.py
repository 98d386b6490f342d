"""A sheet of inputs, each with its own columns and then its answer's."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

from roberta_jax.model.heads.head import Head, Prediction
from roberta_jax.storage import Path
from roberta_jax.tasks.prediction import WAS_CUT, public
from roberta_jax.text.readers.files import file_type
from roberta_jax.text.readers.records import Row
from roberta_jax.text.sheets import Cells, Sheet, column_types
from roberta_jax.text.spool import spooled


def answer_cells(head: Head, prediction: Prediction, prefix: str = "") -> dict[str, Any]:
    """An input without text has no answer, and so no cells."""
    if WAS_CUT not in prediction:
        return {}
    cells = head.cells(public(prediction))
    answer = {name if name == "score" else prefix + name: x for name, x in cells.items()}
    return answer | {"truncated": prediction[WAS_CUT]}


def input_cells(row: Row) -> dict[str, Any]:
    """Without a header, columns are named by position. Class numbers give way to their names."""
    names = list(row.names or map(str, range(len(row.cells))))
    while row.delimiter and not names[-1].strip():  # A spreadsheet's unused columns.
        names.pop()
    cells: dict[str, Any] = {}
    for name, cell in zip(names, row.cells, strict=False):
        classes = row.class_names.get(name)
        cells[_unused(name, cells, "{}_")] = _class_name(cell, classes) if classes else cell
    return cells


def write_answers(
    path: Path, answers: Iterable[tuple[Row, Cells]], has_byte_order_mark: bool
) -> None:
    """Any row may bring a new column, so the rows wait on disk until all names are known."""
    columns = _Columns()
    with spooled(columns.noting(answers), path) as rows:

        def chunks() -> Iterator[list[Cells]]:
            return map(columns.joined, rows.chunks())

        types = column_types(chunks()) | columns.types if file_type(path) == ".parquet" else {}
        Sheet(path, columns.names, types, columns.delimiter, has_byte_order_mark).write(chunks())


@dataclasses.dataclass
class _Columns:
    of_inputs: dict[str, None] = dataclasses.field(default_factory=dict)
    of_answers: dict[str, None] = dataclasses.field(default_factory=dict)
    types: dict[str, Any] = dataclasses.field(default_factory=dict)
    delimiter: str = ","

    def noting(self, answers: Iterable[tuple[Row, Cells]]) -> Iterator[tuple[Cells, Cells]]:
        for number, (row, answer) in enumerate(answers):
            if not number:
                self.types = {x: kind for x, kind in row.types.items() if x not in row.class_names}
                self.delimiter = ";" if row.delimiter == ";" else ","
            cells = input_cells(row)
            self.of_inputs |= dict.fromkeys(cells)
            self.of_answers |= dict.fromkeys(answer)
            yield cells, answer

    @property
    def names(self) -> list[str]:
        return [*self.of_inputs, *self._answer_names.values()]

    def joined(self, rows: Sequence[tuple[Cells, Cells]]) -> list[Cells]:
        names = self._answer_names.items()
        return [{**cells, **{new: answer.get(x) for x, new in names}} for cells, answer in rows]

    @property
    def _answer_names(self) -> dict[str, str]:
        """The user's columns keep their names, which match in any case."""
        taken = {name.strip().casefold() for name in self.of_inputs}
        return {name: _unused(name, taken, "predicted_{}") for name in self.of_answers}


def _unused(name: str, taken: Collection[str], pattern: str) -> str:
    while name in taken:
        name = pattern.format(name)
    return name


def _class_name(cell: Any, classes: Sequence[str]) -> Any:
    if isinstance(cell, list):
        return [_class_name(item, classes) for item in cell]
    if isinstance(cell, int):
        return classes[cell] if 0 <= cell < len(classes) else None
    return cell
