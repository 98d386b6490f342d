"""One run of a sweep: its settings, its checks, and the note that says it is finished."""

import dataclasses
import json
from typing import Any

from roberta_jax.checkpoints.run_folder import (
    RunFolder,
    affecting_results,
    is_run_folder,
    with_later_keys,
)
from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.devices.cluster import on_leader
from roberta_jax.errors import InputError
from roberta_jax.experiments.results import SWEEP_FILE, with_stored_data
from roberta_jax.experiments.sweep_inputs import (
    scored_digest,
    text_digests,
)
from roberta_jax.experiments.sweep_spec import PlannedRun
from roberta_jax.inference.settings import with_inference_overrides
from roberta_jax.runs.augmenting import open_language_model, paraphrases_of
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.configured import check_settings
from roberta_jax.runs.dev_set import DEV_FILE
from roberta_jax.runs.finetuning import supervised_task
from roberta_jax.runs.overrides import LENGTH_KEYS, Overrides
from roberta_jax.runs.pretraining import TOKENIZER_KEYS, masked_lm_task
from roberta_jax.storage import Path, PathLike, as_path, read_json, refusing_damage, write_json
from roberta_jax.tasks.mlm import corpora
from roberta_jax.tasks.reading import read_examples
from roberta_jax.text.augment.augmentation import idle_keys
from roberta_jax.text.augment.wordnet import english_lexicon
from roberta_jax.workflows.evaluate import evaluate
from roberta_jax.workflows.finetune import finetune
from roberta_jax.workflows.pretrain import pretrain


@dataclasses.dataclass
class SweepRun:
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
        # Where arms differ in their method, each takes only the keys of its own.
        method = self.run.varied.get("augment.method")
        idle = idle_keys(method) if method else ()
        given = {key: value for key, value in self.given_overrides.items() if key not in idle}
        if swept := varied & set(given):
            raise InputError(f"The sweep itself sets {swept.pop()}. Change it in the sweep's file.")
        known = resolve_settings(stage.config).values
        if self.init:  # Which brings its tokenizer.
            known = {key: value for key, value in known.items() if key not in TOKENIZER_KEYS}
        own = {key: value for key, value in given.items() if key in known}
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
        new = self._note["plan"]
        old = {"test": None} | with_later_keys(self.stored_plan() or new)
        # A run that began before a key existed went by that key's default.
        changed = [x for x in self.settings.given if self.settings[x] != self.settings.defaults[x]]
        is_same = {key: old[key] == new[key] if key in old else key not in changed for key in new}
        if keys := [key for key in new if not is_same[key]]:
            raise InputError(
                f"{self.folder} was run with another {', '.join(keys)}. Use another --workdir."
            )

    def why_not_augmentable(self) -> str | None:
        """Its method may lack a word list, a column or a model."""
        method = self.settings.values.get("augment.method")
        try:
            if method == "eda":
                english_lexicon()
            elif method == "paraphrases":
                reader = supervised_task(self.settings).reader
                paraphrases_of(read_examples(reader, self.data, "train", self.encoding))
            elif method == "contextual" and self.init and not self.parent:
                open_language_model(self.settings["augment.model"] or self.init)
        except InputError as error:
            return str(error)
        return None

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
