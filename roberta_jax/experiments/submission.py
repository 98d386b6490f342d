"""The zip file that GLUE's leaderboard takes."""

import io
import logging
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.inference.ensemble import Models
from roberta_jax.inference.predictor import Predictor
from roberta_jax.model.heads.head import Prediction
from roberta_jax.outputs import write_new
from roberta_jax.reading.classes.glue import STSB_RANGE
from roberta_jax.runs.examples import read
from roberta_jax.runs.overrides import Overrides
from roberta_jax.storage import PathLike, as_path
from roberta_jax.tasks.supervised import Supervised

logger = logging.getLogger(__name__)

# Each file's task, folder, split and official number of rows.
FILES = {
    "CoLA.tsv": ("cola", "CoLA", "test", 1063),
    "SST-2.tsv": ("sst2", "SST-2", "test", 1821),
    "MRPC.tsv": ("mrpc", "MRPC", "test", 1725),
    "STS-B.tsv": ("stsb", "STS-B", "test", 1379),
    "QQP.tsv": ("qqp", "QQP", "test", 390_965),
    "MNLI-m.tsv": ("mnli", "MNLI", "test_matched", 9796),
    "MNLI-mm.tsv": ("mnli", "MNLI", "test_mismatched", 9847),
    "QNLI.tsv": ("qnli", "QNLI", "test", 5463),
    "RTE.tsv": ("rte", "RTE", "test", 3000),
    "WNLI.tsv": ("wnli", "WNLI", "test", 146),
    "AX.tsv": ("ax", "diagnostic", "test", 1104),
}
TASKS = [*dict.fromkeys(task for task, *_ in FILES.values() if task != "ax")]


def submission(
    models: Mapping[str, Models],
    data: PathLike,
    out: PathLike,
    *,
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """`models` has a model or an ensemble for each of the nine tasks; MNLI's also answers AX."""
    if wrong := sorted(set(models) ^ set(TASKS)):
        fault = f"{wrong[0]} is {'missing' if wrong[0] in TASKS else 'none of them'}"
        raise InputError(f"Give one TASK=MODEL for each of {', '.join(TASKS)}; {fault}.")
    if as_path(out).exists():
        raise InputError(f"{out} exists. Choose another --out, or delete it.")
    # Everything is checked first, because predicting takes long.
    tests = [_TestSet(name, models, data, overrides, encoding) for name in FILES]
    content, rows = io.BytesIO(), {}
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in FILES:
            predictions = tests.pop(0).predict()  # Which then frees its models' weights.
            archive.writestr(name, "".join(_lines(predictions)))
            rows[name] = len(predictions)
    write_new(as_path(out), content.getvalue())
    return {"out": str(as_path(out)), "rows": rows}


class _TestSet:
    def __init__(
        self,
        name: str,
        models: Mapping[str, Models],
        root: PathLike,
        overrides: Overrides | None,
        encoding: str,
    ) -> None:
        task, folder, split, official_rows = FILES[name]
        self._predictor = Predictor.open(
            models.get(task, models["mnli"]), f"glue:{task}", overrides
        )
        own = "glue:mnli" if task == "ax" else f"glue:{task}"
        for member in (self._predictor.model, *self._predictor.others):
            if (trained_for := member.config.get("task", own)) != own:
                logger.warning(f"{name} is answered by {member.name}, a model for {trained_for}.")
        source = f"tfds:glue/{task}" if root == "tfds:glue" else str(as_path(root) / folder)
        assert isinstance(self._predictor.task, Supervised)
        self._examples = read(self._predictor.task.reader, source, split, encoding).examples
        if len(self._examples) != official_rows:
            logger.warning(
                f"{name} gets {len(self._examples):,} rows; the leaderboard expects "
                f"{official_rows:,}."
            )

    def predict(self) -> Sequence[Prediction]:
        return self._predictor.score(self._examples).predictions


def _lines(predictions: Sequence[Prediction]) -> Iterator[str]:
    low, high = STSB_RANGE
    yield "index\tprediction\n"
    for index, found in enumerate(predictions):
        answer = found.get("label") or f"{max(low, min(found['value'], high)):.3f}"
        yield f"{index}\t{answer}\n"
