"""Run a grid of settings and seeds; the same command goes on where it stopped."""

import dataclasses
import json
import logging
import re
from collections.abc import Sequence
from typing import Any

import jax

from roberta_jax.checkpoints.run_folder import (
    RunFolder,
    affecting_results,
    is_run_folder,
    with_later_keys,
)
from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.devices.cluster import join_cluster, on_leader, true_everywhere
from roberta_jax.devices.signals import take_sigterm
from roberta_jax.errors import InputError, Preempted, RunError
from roberta_jax.experiments.results import SWEEP_FILE, read_result, summarize, with_stored_data
from roberta_jax.experiments.sweep_inputs import (
    RunInputs,
    check_unchanged,
    scored_digest,
    text_digests,
)
from roberta_jax.experiments.sweep_spec import PlannedRun, Spec, planned_runs
from roberta_jax.inference.settings import with_inference_overrides
from roberta_jax.runs.augmenting import AugmentationSources
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.configured import check_settings
from roberta_jax.runs.dev_set import DEV_FILE
from roberta_jax.runs.finetuning import supervised_task
from roberta_jax.runs.overrides import LENGTH_KEYS, Overrides, refuse_keys
from roberta_jax.runs.pretraining import TOKENIZER_KEYS, masked_lm_task
from roberta_jax.runs.recipe import kept_recipe
from roberta_jax.storage import Path, PathLike, as_path, read_json, refusing_damage, write_json
from roberta_jax.tasks.mlm import corpora
from roberta_jax.tasks.reading import read_examples
from roberta_jax.wording import counted
from roberta_jax.workflows.evaluate import evaluate
from roberta_jax.workflows.finetune import finetune
from roberta_jax.workflows.pretrain import pretrain

logger = logging.getLogger(__name__)

# Of `classify`, in sweeps that were begun with format version 1.
_VERSION_1_RECIPE = {"optimizer.learning_rate": 2e-5, "train.steps": None, "train.epochs": 5.0}


def sweep(
    spec: Spec,
    data: PathLike,
    workdir: PathLike,
    *,
    init: PathLike | None = None,
    test: PathLike | None = None,
    shard: str = "0/1",
    overrides: Overrides | None = None,
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Returns each setting's median and spread. Shard `I/N` takes the Ith of N shares."""
    join_cluster()
    index, count = _parse_shard(shard)
    root, given = as_path(workdir), overrides or {}
    jobs = [
        _SweepRun(run, root, str(data), str(test) if test else None, init, given, encoding)
        for run in planned_runs(spec)
    ]
    _keep_settings(jobs)
    if unused := [key for key in given if not any(key in job.overrides for job in jobs)]:
        jobs[0].settings.overridden({unused[0]: given[unused[0]]})  # Suggests the nearest key.
        refuse_keys(unused, "this sweep")
    published = {task for job in jobs for task in job.run.published}
    if absent := published - {job.settings.task for job in jobs}:
        raise InputError(f"`published` names the task {min(absent)}, which no run trains.")
    if test and all(job.settings.task == "mlm" for job in jobs):
        raise InputError("--test scores fine-tuned runs, and this sweep has none.")
    jobs = _checked(jobs)
    _check_inputs(jobs, encoding)
    failed, waiting, has_trained = [], [], False
    own = _share(jobs, index, count)
    for number, job in enumerate(own, 1):
        if _is_finished(job.folder):
            continue
        if job.parent and not _is_finished(job.parent):
            waiting.append(job.run.folder)
            continue
        if not true_everywhere(not take_sigterm(), "every process to begin the next run"):
            raise Preempted("Stopped between two runs; the same command resumes.")
        if has_trained:  # Which left time for an edit.
            _check_inputs([other for other in jobs if other.data == job.data], encoding)
        has_trained = True
        logger.info(f"Run {number} of {len(own)}: {job.run.folder}")
        try:
            job.train()
        except RunError as error:
            if jax.process_count() > 1:
                raise
            logger.error(f"{job.run.folder} failed: {error}")
            failed.append(job.run.folder)
        jax.clear_caches()
    if failed:
        raise RunError(f"These runs failed: {', '.join(failed)}. `report` shows the others.")
    if waiting:
        logger.warning(
            f"{counted(len(waiting), 'run waits', 'runs wait')} for other shards' runs. "
            "Run this again later."
        )
    results = [read_result(job.folder) for job in jobs if _is_finished(job.folder)]
    return {"planned": len(jobs), "finished": len(results), "settings": summarize(results)}


def _checked(jobs: Sequence["_SweepRun"]) -> list["_SweepRun"]:
    """Without the optional arms that cannot run, and have not begun."""
    _check([job for job in jobs if not job.run.is_optional])
    begun = on_leader("reading the sweep", lambda: {x.run.setting for x in jobs if x.stored_plan()})
    lacking: dict[tuple[str, ...], str] = {}
    for setting, job in {job.run.setting: job for job in jobs}.items():
        try:
            job.check_augmentation()
        except InputError as error:
            if setting in begun or not job.run.is_optional:
                raise
            lacking[setting] = str(error)
    kept = [job for job in jobs if job.run.setting not in lacking]
    _check([job for job in kept if job.run.is_optional])
    for setting, reason in lacking.items():
        logger.warning(f"Leaving out {'/'.join(setting)}: {reason}")
    return kept


def _check(jobs: Sequence["_SweepRun"]) -> None:
    on_leader("checking the sweep", lambda: [*map(_SweepRun.check, jobs)])


def _keep_settings(jobs: Sequence["_SweepRun"]) -> None:
    """Runs can be compared only if all take the defaults with which the first of them began."""
    plans = on_leader("reading the sweep", lambda: [job.stored_plan() for job in jobs])
    older = {plan["task"] for plan in plans if plan and with_later_keys(plan) != plan}
    for job in jobs:
        if (task := job.settings.task) in older:
            defaults = with_later_keys({"task": task} | _VERSION_1_RECIPE)
            job.overrides |= kept_recipe(job.settings, defaults)
            job.settings = resolve_settings(job.run.stage.config, job.overrides)


def _check_inputs(jobs: Sequence["_SweepRun"], encoding: str) -> None:
    runs = [
        RunInputs(job.folder, job.settings, job.data, job.dev, job.test, job.init) for job in jobs
    ]
    on_leader("checking the sweep's data", lambda: check_unchanged(runs, encoding))


def _parse_shard(shard: str) -> tuple[int, int]:
    found = re.fullmatch(r"(\d+)/(\d+)", shard)
    if not found or int(found[1]) >= int(found[2]):
        raise InputError(f"--shard is {shard!r}; write I/N with I from 0 to N - 1, as in 0/4.")
    return int(found[1]), int(found[2])


def _share(jobs: Sequence["_SweepRun"], index: int, count: int) -> list["_SweepRun"]:
    """Dealt out from the first stage on, so that the long runs that others await are spread."""
    return sorted(jobs, key=lambda job: len(job.run.seeds))[index::count]


def _is_finished(folder: Path) -> bool:
    note = folder / SWEEP_FILE
    return on_leader("looking for a run", lambda: note.exists() and "scores" in read_json(note))


@dataclasses.dataclass
class _SweepRun:
    run: PlannedRun
    root: Path
    data_root: str
    given_test: str | None
    given_init: PathLike | None
    given_overrides: Overrides
    encoding: str

    def __post_init__(self) -> None:
        stage, self.folder = self.run.stage, self.root / self.run.folder
        self.parent = self.root / self.run.parent.folder if self.run.parent else None
        self.init = self.parent or self.given_init
        self.data = self._under_root(stage.data)
        self.dev = self._under_root(stage.dev) if stage.dev else None
        varied = set(self.run.varied)
        if varied & set(LENGTH_KEYS):
            varied.update(LENGTH_KEYS)
        if swept := varied & set(self.given_overrides):
            raise InputError(f"The sweep itself sets {swept.pop()}. Change it in the sweep's file.")
        known = resolve_settings(stage.config).values
        if self.init:  # Which brings its tokenizer.
            known = {key: value for key, value in known.items() if key not in TOKENIZER_KEYS}
        own = {key: value for key, value in self.given_overrides.items() if key in known}
        self.overrides: dict[str, Any] = {}
        for layer in (stage.overrides, own, self.run.varied):
            if layer.keys() & LENGTH_KEYS:
                self.overrides |= dict.fromkeys(LENGTH_KEYS)
            self.overrides |= layer
        self.settings = resolve_settings(stage.config, self.overrides)
        self.test = None if self.settings.task == "mlm" else self.given_test

    def _under_root(self, name: str) -> str:
        if is_tfds(name or self.data_root):
            return name or self.data_root
        # Not made absolute, so that a sweep can move together with its data.
        return str(Path(self.data_root) / name)

    @property
    def _note(self) -> dict[str, Any]:
        settings = affecting_results(self.settings.values) | {
            "score_with": self.run.stage.score_with
        }
        init = self.given_init and str(self.given_init)
        sources = {"data": self.data, "dev": self.dev, "test": self.test, "init": init}
        return {
            "setting": "/".join(self.run.setting),
            "published": self.run.published.get(self.settings.task),
            "plan": json.loads(json.dumps(settings | sources)),
        }

    def check(self) -> None:
        """Before the first run, so that no mistake waits for hours to show."""
        if self.settings.task != "mlm" and not self.init:
            raise InputError("This sweep fine-tunes a model, so give --init.")
        for source in (self.data, self.dev):
            if source and not (is_tfds(source) or "*" in source or as_path(source).exists()):
                raise InputError(f"{source} does not exist; the sweep looks in the folder --data.")
        check_settings(self.settings)
        check_settings(with_inference_overrides(self.settings, self.run.stage.score_with or {}))
        if self.settings.task == "mlm":
            sources = masked_lm_task(self.settings).reader.open([self.data], self.encoding)
            corpora.check_apart_from_run(sources, self.folder)
        if self.test and not (is_tfds(self.test) or as_path(self.test).exists()):
            raise InputError(f"--test {self.test} does not exist.")
        new = self._note["plan"]
        old = {"test": None} | with_later_keys(self.stored_plan() or new)
        # A run that began before a key existed went by that key's default.
        changed = [x for x in self.settings.given if self.settings[x] != self.settings.defaults[x]]
        is_same = {key: old[key] == new[key] if key in old else key not in changed for key in new}
        if keys := [key for key in new if not is_same[key]]:
            raise InputError(
                f"{self.folder} was run with another {', '.join(keys)}. Use another --workdir."
            )

    def check_augmentation(self) -> None:
        """Whether its method has the word list, model or column that it needs."""
        method = self.settings.values.get("augment.method")
        check_settings(self.settings)
        if method == "paraphrases":
            reader = supervised_task(self.settings).reader
            examples = read_examples(reader, self.data, "train", self.encoding)
            AugmentationSources(self.settings).identity(examples)
        elif method == "contextual" and self.init and not self.parent:
            AugmentationSources(self.settings, self.init).identity([])

    def stored_plan(self) -> dict[str, Any]:
        """Empty until the run has begun."""
        if not (note := self.folder / SWEEP_FILE).exists():
            return {}
        with refusing_damage(note):
            plan = dict(read_json(note)["plan"])
        return plan if is_run_folder(self.folder) else {}

    def train(self) -> None:
        stage = self.run.stage
        shared: dict[str, Any] = {"overrides": self.overrides, "encoding": self.encoding}
        on_leader("noting the run", lambda: self._write_note({}))
        if self.settings.task == "mlm":
            found = pretrain(stage.config, self.data, self.folder, init=self.init, **shared)
        else:
            assert self.init
            found = finetune(
                stage.config, self.data, self.init, self.folder, dev=self.dev, **shared
            )
        scores = {key.removeprefix("eval_"): x for key, x in found.items() if "eval_" in key}
        # Pretraining itself scores only its held-out text.
        if self.test or stage.score_with is not None or (self.dev and self.settings.task == "mlm"):
            scores |= self._score(stage.score_with or {})
        on_leader("noting the run", lambda: self._write_note({"scores": scores} | self._digests()))

    def _digests(self) -> dict[str, Any]:
        """Of what the run was scored on. A fine-tuning run records its dev set itself."""
        if self.test:
            record = RunFolder(self.folder).read()
            return {"test_digest": scored_digest(self.test, self.settings, record, self.encoding)}
        if not self.dev or is_tfds(self.dev) or self.settings.task != "mlm":
            return {}
        settings = with_stored_data(self.settings, RunFolder(self.folder).read())
        return {"dev_digests": text_digests(self.dev, settings, self.encoding)}

    def _score(self, overrides: Overrides) -> dict[str, Any]:
        if self.settings.task != "mlm":
            own = self.run.stage.config if self.settings.task_class else None
            data, encoding = (
                (self.test, self.encoding) if self.test else (self.folder / DEV_FILE, "utf-8")
            )
            return evaluate(self.folder, data, task=own, overrides=overrides, encoding=encoding)
        text, split = (self.dev, None) if self.dev else (self.data, "validation")
        return evaluate(self.folder, text, split=split, overrides=overrides, encoding=self.encoding)

    def _write_note(self, outcome: dict[str, Any]) -> None:
        note = self._note | outcome
        write_json(self.folder / SWEEP_FILE, note | {"plan": self.stored_plan() or note["plan"]})
