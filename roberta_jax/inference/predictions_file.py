"""What `evaluate --predictions` writes, and which file it may replace."""

import dataclasses
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.inference.answer_sheet import answer_cells, input_cells, write_answers
from roberta_jax.model.heads.head import Prediction
from roberta_jax.storage import Path, in_bucket, write_whole
from roberta_jax.tasks.prediction import public
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.readers.files import compression, file_type
from roberta_jax.text.readers.records import Row
from roberta_jax.text.readers.tables import SPREADSHEET_TYPES
from roberta_jax.text.sheets import JSON_LINES, SHEET_TYPES, Sheet, check_sheet_name


@dataclasses.dataclass(frozen=True)
class PredictionsFile:
    path: Path
    has_byte_order_mark: bool

    def write(
        self,
        task: Supervised,
        examples: Sequence[Any],
        predictions: Sequence[Prediction],
        rows: Mapping[str, Row],
    ) -> None:
        """`rows` are the data's own, by place; an example may come from no table."""
        if file_type(self.path) not in SHEET_TYPES:
            write_whole(self.path, task.predictions_file(examples, predictions))
            return

        def whole_row(example: Any) -> Row:
            if row := rows.get(getattr(example, "where", "")):
                return row
            cells = task.reader.as_row(example)
            return Row(list(cells), [*cells.values()], {})

        def line(example: Any, prediction: Prediction) -> dict[str, Any]:
            given = input_cells(whole_row(example)) | task.reader.as_row(example)
            answer = public(prediction) | answer_cells(task.head, prediction)
            return {"id": given["id"], **answer, "input": given}

        pairs = zip(examples, predictions, strict=True)
        if file_type(self.path) in JSON_LINES:
            Sheet(self.path, names=()).write([line(*pair)] for pair in pairs)
        else:
            # Beside true labels, `labels` could be taken for them when the sheet is scored again.
            prefix = "predicted_" * task.reader.is_labelled(examples)
            answers = ((whole_row(x), answer_cells(task.head, y, prefix)) for x, y in pairs)
            write_answers(self.path, answers, self.has_byte_order_mark)


def check_predictions_path(path: Path, data: Path) -> None:
    if path.is_dir() or (path.exists() and _is_part_of(path, data)):
        raise InputError(f"--predictions {path} should name a file that is not part of the data.")
    if compression(path) or file_type(path) in SPREADSHEET_TYPES:
        check_sheet_name(path, "--predictions")
    if path.exists() and file_type(path) in (".csv", ".tsv", ".parquet") and path.stat().length:
        # Nothing would show whether someone has worked on the sheet since.
        raise InputError(f"--predictions {path} exists. Choose another name, or delete it.")
    if path.exists() and not _holds_only_predictions(path):
        raise InputError(
            f"--predictions {path} exists, and does not hold earlier predictions. Choose another "
            "name, or delete it."
        )


def _is_part_of(path: Path, data: Path) -> bool:
    path, data = (x if in_bucket(x) else Path(os.path.realpath(x)) for x in (path, data))
    return data in (path, *path.parents)


def _holds_only_predictions(path: Path) -> bool:
    """True of an empty file too."""
    if not (in_bucket(path) or os.path.isfile(path)):
        return False
    try:
        with path.open("rb") as file:
            if file.read(2) == b"{\n":
                return _is_answers(b"{\n" + file.read())
            file.seek(0)
            return all(map(_is_prediction, file))
    except (ValueError, RecursionError):
        return False


def _is_prediction(line: bytes) -> bool:
    match json.loads(line):
        case {"id": own, "input": {"id": given}, **prediction}:
            return bool(prediction) and json.dumps(own) == json.dumps(given)
    return False


def _is_answers(content: bytes) -> bool:
    """SQuAD's layout, spaced exactly as it is written here."""
    answers = json.loads(content)
    is_text = all(isinstance(answer, str) for answer in answers.values())
    return is_text and content.decode() == json.dumps(answers, indent=0) + "\n"
