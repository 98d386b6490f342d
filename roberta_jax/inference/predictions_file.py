"""Which file `evaluate --predictions` may write."""

import json
import os

from roberta_jax.errors import InputError
from roberta_jax.storage import Path, in_bucket
from roberta_jax.text.readers.files import file_type


def check_predictions_path(path: Path, data: Path) -> None:
    if path.is_dir() or (path.exists() and _is_part_of(path, data)):
        raise InputError(f"--predictions {path} should name a file that is not part of the data.")
    if file_type(path) in (".csv", ".tsv"):
        raise InputError("Predictions are written as JSON; name the file .jsonl or .json.")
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
