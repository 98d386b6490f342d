"""A fine-tuning run's dev examples: where they come from, and their files in the workdir."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from roberta_jax.checkpoints.run_folder import RunFolder, is_run_folder
from roberta_jax.model.spec import Head
from roberta_jax.outputs import refuse_to_replace
from roberta_jax.storage import Path, write_whole
from roberta_jax.tasks.dev_split import choose_dev
from roberta_jax.tasks.labelled_texts import LabelledTexts
from roberta_jax.tasks.prediction import Prediction
from roberta_jax.tasks.supervised import Supervised, json_lines
from roberta_jax.workflows.task_catalogue import read_examples

logger = logging.getLogger(__name__)

DEV_FILE = "dev.jsonl"
# Not the run's seed: runs can be compared, or joined in an ensemble, only on rows that none saw.
SPLIT_SEED = 0


def read_dev(
    task: Supervised, data: str, dev: str | None, encoding: str, train: Sequence[Any] = ()
) -> list | None:
    """The user's or the data set's own, if there is one."""
    if not (dev or task.has_splits(data)):
        return None
    if isinstance(task, LabelledTexts) and not (task.regression or task.has_begun):
        # As a resume reads it: a file's class names give way to the training data's numbers.
        classes = tuple({example.label for example in train} - {None})
        task = dataclasses.replace(task, head=Head("classification", classes))
    # Another run's dev.jsonl has its ids under the standard name.
    lenient = dataclasses.replace(task, inherited_keys=frozenset({"id_column"}))
    return read_examples(lenient, dev or data, "dev", encoding)


def split_off_dev(
    task: Supervised, examples: list, share: float | None, seed: int
) -> tuple[list, list]:
    dev = choose_dev([task.split_key(example) for example in examples], share, seed)
    logger.info(
        f"No --dev was given, so part of --data is set aside; the run keeps it as {DEV_FILE}."
    )
    train = [example for position, example in enumerate(examples) if position not in dev]
    return train, [examples[position] for position in sorted(dev)]


@dataclasses.dataclass(frozen=True)
class DevFiles:
    run: RunFolder
    task: Supervised
    examples: Sequence[Any]

    def check_free(self) -> None:
        """Before a run's first result, another file of either name is the user's."""
        if self.run.started_run():
            return
        if not is_run_folder(self.run.path):
            refuse_to_replace(self.run.path, [self._predictions_file.name], "--workdir")
        if self._rows_file.exists() and self._rows_file.read_bytes() != self._rows():
            refuse_to_replace(self.run.path, [DEV_FILE], "--workdir")

    def write(self, predictions: Sequence[Prediction]) -> None:
        if not self._rows_file.exists():  # The rows never change, but the user may edit the file.
            write_whole(self._rows_file, self._rows())
        write_whole(self._predictions_file, self.task.predictions_file(self.examples, predictions))

    def _rows(self) -> bytes:
        return json_lines([*map(self.task.as_row, self.examples)]).encode()

    @property
    def _rows_file(self) -> Path:
        return self.run.path / DEV_FILE

    @property
    def _predictions_file(self) -> Path:
        return self.run.path / f"dev_predictions{self.task.predictions_suffix}"
