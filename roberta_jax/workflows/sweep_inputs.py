"""Runs can be compared only while their data and starting models are what they were."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord, is_run_folder
from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.errors import InputError
from roberta_jax.storage import Path, PathLike, read_json
from roberta_jax.workflows import corpora
from roberta_jax.workflows.dev_set import read_dev
from roberta_jax.workflows.results import SWEEP_FILE, stored_config
from roberta_jax.workflows.task_catalogue import read_examples, task_without_model
from roberta_jax.workflows.workdir import present_init


class RunInputs(NamedTuple):
    folder: Path
    data: str
    dev: str | None
    init: PathLike | None


def check_unchanged(runs: Sequence[RunInputs], encoding: str) -> None:
    """Each input is read once for each way in which the runs read it."""
    models, known = functools.cache(present_init), {}
    for run in runs:
        record = RunFolder(run.folder).started_run() if is_run_folder(run.folder) else None
        if not record:
            continue
        config = stored_config(record)
        reading = repr([config.task, record.head, run.data, run.dev, _reading_keys(config)])
        if reading not in known:
            known[reading] = list(_digests(config, record, run, encoding))
        model = models(str(run.init)).items() if run.init else ()
        then = _recorded(run.folder, record)
        for source, key, now in [*known[reading], *((run.init, *entry) for entry in model)]:
            if then.get(key, now) != now:
                raise InputError(
                    f"{source} has changed since {run.folder} used it, so the sweep's runs could "
                    "not be compared. Put it back as it was, or use another --workdir."
                )


def text_digests(
    name: str, config: ConfigDict, encoding: str, known: Sequence[str] = ()
) -> list[str]:
    sources = corpora.open_sources([name], config.data, encoding)
    return [corpora.text_digest(corpora.as_trained_on(source, known)) for source in sources]


def _recorded(folder: Path, record: RunRecord) -> dict[str, Any]:
    note = read_json(folder / SWEEP_FILE) if (folder / SWEEP_FILE).exists() else {}
    return record.identity | ({"dev": note["dev_digests"]} if "dev_digests" in note else {})


def _reading_keys(config: ConfigDict) -> dict[str, Any]:
    if config.task == "mlm":
        return vars(corpora.reading(config.data, "utf-8"))
    return config.data.to_dict()


def _digests(
    config: ConfigDict, record: RunRecord, run: RunInputs, encoding: str
) -> Iterator[tuple[str, str, Any]]:
    """Each source, its key in a run's identity and its digest now. TFDS's data cannot be edited."""
    dev_source = run.dev or run.data
    if config.task == "mlm":
        for key, source in (("data", run.data), ("dev", run.dev)):
            if source and not is_tfds(source):
                yield (
                    source,
                    key,
                    text_digests(source, config, encoding, record.identity.get(key, ())),
                )
        return
    task = dataclasses.replace(task_without_model(config), head=record.head, has_begun=True)
    if not is_tfds(run.data):
        yield run.data, "data", [task.digest(read_examples(task, run.data, "train", encoding))]
    if not is_tfds(dev_source) and (dev := read_dev(task, run.data, run.dev, encoding)):
        yield dev_source, "dev", task.digest(dev)
