"""From the records that `predict` is given to their predictions, in order."""

import collections
import dataclasses
import functools
import itertools
import logging
import math
from collections.abc import Iterable, Iterator, Sized
from typing import Any

from roberta_jax.batching.encoded import CHUNK_EXAMPLES
from roberta_jax.errors import InputError
from roberta_jax.inference.answer_sheet import answer_cells, write_answers
from roberta_jax.inference.predictor import Predictor
from roberta_jax.model.heads.head import Prediction
from roberta_jax.reading.classes.reader import STANDARD_COLUMNS
from roberta_jax.reading.reader import InputReader
from roberta_jax.runs.settings import Settings
from roberta_jax.storage import Path, PathLike
from roberta_jax.tasks.prediction import PredictionRunner, public
from roberta_jax.text.readers.columns import ID_COLUMN, Columns
from roberta_jax.text.readers.inputs import given_rows
from roberta_jax.text.readers.records import Record, Row
from roberta_jax.text.spool import spooled
from roberta_jax.text.writers.tables import check_fits
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

Counts = collections.Counter[str]
TEXT_PAIR = STANDARD_COLUMNS[1]


class Answerer:
    def __init__(self, predictor: Predictor) -> None:
        self._predictor, self._settings = predictor, _without_column_positions(predictor.settings)
        self._id_column = self._settings.values.get("data.id_column", ID_COLUMN)

    def file_records(self, path: PathLike, encoding: str) -> Iterator[Record]:
        return self._reader.input_records(path, self._columns, encoding)

    def given_records(self, inputs: Any) -> Iterator[Record]:
        """From a data frame, texts, pairs of texts or dictionaries."""
        own = self._reader.input_columns
        rows = given_rows(inputs, self._columns, pair=(*own.required, *own.optional))
        return self._columns.records(rows)

    @property
    def _columns(self) -> Columns:
        if self._settings.is_set("data.id_column"):
            return self._reader.input_columns.requiring([self._id_column])
        return self._reader.input_columns.allowing([self._id_column, ID_COLUMN])

    def __call__(
        self, records: Iterable[Record], chunk_size: int = CHUNK_EXAMPLES, reads_ahead: bool = True
    ) -> Iterator[Prediction]:
        answered = self._answered(
            self._predictor.runner, records, Counts(), chunk_size, reads_ahead
        )
        return (_identifier(x, self._id_column) | public(answer) for x, answer in answered)

    def write(
        self, records: Iterable[Record], path: Path, has_byte_order_mark: bool
    ) -> dict[str, int]:
        """Every record is read first, so that a mistake in the last one costs no time."""
        head, counts = self._predictor.task.head, Counts()
        with spooled(map(self._checked, records), path) as checked:
            if not checked:
                raise InputError("There is no input to predict for, so no sheet was written.")
            check_fits(path, (x.row for x in checked))
            answered = self._answered(
                self._predictor.runner, checked, counts, CHUNK_EXAMPLES, reads_ahead=True
            )
            rows = ((x.row, answer_cells(head, answer)) for x, answer in answered)
            write_answers(path, rows, has_byte_order_mark)
            return {"rows": len(checked), **{x: counts[x] for x in ("without_text", "truncated")}}

    def _answered(
        self,
        runner: PredictionRunner,
        records: Iterable[Record],
        counts: Counts,
        chunk_size: int,
        reads_ahead: bool,
    ) -> Iterator[tuple[Record, Prediction]]:
        """Takes the runner, so that an ensemble's members are read before the call returns."""
        total = len(records) if isinstance(records, Sized) else None
        lacks_text = self._reader.lacks_text
        records, same_records = itertools.tee(records)
        examples = (
            self._reader.parse_input(record) for record in records if not lacks_text(record)
        )
        parameters = self._predictor.parameters
        predictions = runner(parameters, examples, counts, chunk_size, total, reads_ahead)
        first_empty = ""
        for record in same_records:
            counts["unread_pairs"] += _has_unread_pair(record.row)
            if lacks_text(record):
                counts["without_text"] += 1
                first_empty = first_empty or record.where
                yield record, dict.fromkeys(runner.task.prediction_fields)
            else:
                yield record, next(predictions)
        next(predictions, None)  # Ends the progress display.
        _report(counts, first_empty)

    def _checked(self, record: Record) -> Record:
        if not self._reader.lacks_text(record):
            self._reader.parse_input(record)
        return record

    @functools.cached_property
    def _reader(self) -> InputReader:
        return dataclasses.replace(self._predictor, settings=self._settings).task.reader


def _has_unread_pair(row: Row) -> bool:
    names = row.names or ()
    return TEXT_PAIR in names and names.index(TEXT_PAIR) not in row.positions.values()


def _report(counts: Counts, first_empty: str) -> None:
    if counts["unread_pairs"]:
        logger.warning(
            f"The model does not read {TEXT_PAIR!r}, so that had no part in its answers."
        )
    if empty := counts["without_text"]:
        logger.warning(
            f"{counted(empty, 'input has', 'inputs have')} no text, and so no prediction, "
            f"first at {first_empty}."
        )
    elif not counts["examples"]:
        logger.warning("There is no input to predict for.")
    report_cuts(counts)


def report_cuts(counts: Counts) -> None:
    if counts["truncated"]:
        logger.warning(f"{counts['truncated']:,} of {counts['examples']:,} inputs were cut short.")


def _without_column_positions(settings: Settings) -> Settings:
    """A file without labels has its columns elsewhere, so it is read by the standard names."""
    inherited = {key: x for key, x in settings.values.items() if key not in settings.given}
    standard: dict[str, Any] = {}
    if inherited.get("data.id_column", "").isdecimal():
        standard["data.id_column"] = ID_COLUMN
    columns = inherited.get("data.text_columns", ())
    if any(column.isdecimal() for column in columns):
        standard |= {"data.text_columns": STANDARD_COLUMNS[: len(columns)], "data.header": None}
    return settings.derived({key: x for key, x in standard.items() if key in settings})


def _identifier(record: Record, column: str) -> dict[str, Any]:
    """JSON has no NaN, which is how pandas writes a missing id."""
    if column not in record.values:
        return {}
    value = record.values[column]
    return {ID_COLUMN: None if isinstance(value, float) and not math.isfinite(value) else value}
