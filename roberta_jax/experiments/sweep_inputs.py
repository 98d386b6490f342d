"""Runs can be compared only while their data and starting models are what they were."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord, is_run_folder
from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.errors import InputError
from roberta_jax.experiments.results import SWEEP_FILE, with_stored_data
from roberta_jax.runs.added_vocabulary import words_identity
from roberta_jax.runs.augmenting import AugmentationSources
from roberta_jax.runs.configured import own_head
from roberta_jax.runs.dev_set import read_dev
from roberta_jax.runs.finetuning import supervised_task
from roberta_jax.runs.pretraining import masked_lm_task
from roberta_jax.runs.settings import Settings
from roberta_jax.runs.workdir import present_init
from roberta_jax.storage import Path, PathLike, read_json
from roberta_jax.tasks.mlm import corpora
from roberta_jax.tasks.reading import read_examples


class RunInputs(NamedTuple):
    folder: Path
    settings: Settings
    data: str
    dev: str | None
    test: str | None
    init: PathLike | None


def check_unchanged(runs: Sequence[RunInputs], encoding: str) -> None:
    """Each input is read once for each way in which the runs read it."""
    models, known = functools.cache(present_init), {}
    for run in runs:
        record = RunFolder(run.folder).started_run() if is_run_folder(run.folder) else None
        if not record:
            continue
        settings = with_stored_data(run.settings, record)
        reading = repr([settings.task, record.head, run.data, run.dev, _reading_keys(settings)])
        if reading not in known:
            known[reading] = list(_digests(settings, record, run, encoding))
        model = models(str(run.init), own_head(settings)).items() if run.init else ()
        then = _recorded(run.folder, record)
        words = [(settings[key], key, x) for key, x in words_identity(settings, encoding).items()]
        for source, key, now in [*known[reading], *words, *((run.init, *x) for x in model)]:
            if then.get(key, now) != now:
                raise InputError(
                    f"{source} has changed since {run.folder} used it, so the sweep's runs could "
                    "not be compared. Put it back as it was, or use another --workdir."
                )


def text_digests(
    name: str, settings: Settings, encoding: str, known: Sequence[str] = ()
) -> list[str]:
    sources = masked_lm_task(settings).reader.open([name], encoding)
    return [corpora.text_digest(corpora.as_trained_on(source, known)) for source in sources]


def check_scorable(test: str, settings: Settings, data: str, encoding: str) -> None:
    """Before any run: whether a model that has learnt `data` can be scored on `test`."""
    reader = supervised_task(settings).reader
    train = read_examples(reader, data, "train", encoding)
    settled = {f"data.{key}": value for key, value in reader.settled_keys(train).items()}
    task = supervised_task(settings.derived(settled))
    reader = task.reader.with_standard_names(settings.section("data")).for_dev(train)
    if not reader.is_labelled(examples := read_examples(reader, test, "dev", encoding)):
        raise InputError(f"--test {test} has no labels to score.")
    task.fitted_to(train, examples)


def scored_digest(name: str, settings: Settings, record: RunRecord, encoding: str) -> str:
    """Of a fine-tuned run's test set, with the names that `evaluate` would also take."""
    settings = with_stored_data(settings, record)
    reader = supervised_task(settings, record).reader.with_standard_names(settings.section("data"))
    return reader.digest(read_examples(reader, name, "dev", encoding))


def _recorded(folder: Path, record: RunRecord) -> dict[str, Any]:
    note = read_json(folder / SWEEP_FILE) if (folder / SWEEP_FILE).exists() else {}
    noted = {"dev": "dev_digests", "test": "test_digest"}
    return record.identity | {key: note[name] for key, name in noted.items() if name in note}


def _reading_keys(settings: Settings) -> dict[str, Any]:
    if settings.task == "mlm":
        return vars(masked_lm_task(settings).reader.reading("utf-8"))
    return settings.section("data") | {"paraphrases": settings["augment.method"] == "paraphrases"}


def _digests(
    settings: Settings, record: RunRecord, run: RunInputs, encoding: str
) -> Iterator[tuple[str, str, Any]]:
    """Each source, its key in a run's identity and its digest now. TFDS's data cannot be edited."""
    dev_source = run.dev or run.data
    if settings.task == "mlm":
        for key, source in (("data", run.data), ("dev", run.dev)):
            if source and not is_tfds(source):
                yield (
                    source,
                    key,
                    text_digests(source, settings, encoding, record.identity.get(key, ())),
                )
        return
    reader = supervised_task(settings, record).reader
    if not is_tfds(run.data):
        examples = read_examples(reader, run.data, "train", encoding)
        yield run.data, "data", [reader.digest(examples)]
        if settings["augment.method"] == "paraphrases":
            yield from (
                (run.data, *x) for x in AugmentationSources(settings).identity(examples).items()
            )
    if run.test and not is_tfds(run.test):
        yield run.test, "test", scored_digest(run.test, settings, record, encoding)
    if not is_tfds(dev_source) and (dev := read_dev(reader, run.data, run.dev, encoding)):
        yield dev_source, "dev", reader.digest(dev)
