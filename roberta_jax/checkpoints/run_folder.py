"""A run's folder: what the run is, its tokenizer and its checkpoints (see docs/formats.md)."""

import dataclasses
import itertools
import json
import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from roberta_jax.checkpoints.read_errors import exists, reaching
from roberta_jax.checkpoints.stage import Stage
from roberta_jax.checkpoints.staged_folder import STAGES_FILE
from roberta_jax.corpus.mixture import paths_of
from roberta_jax.corpus.tfds import is_tfds
from roberta_jax.errors import InputError
from roberta_jax.migrations.runs import upgraded
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.families import stored_architecture
from roberta_jax.model.heads import stored_head
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.storage import (
    Path,
    as_path,
    read_json,
    read_versioned,
    refusing_damage,
    write_json,
    write_whole,
)
from roberta_jax.text.copies import Fingerprints
from roberta_jax.text.tokenizers.formats import TOKENIZER_FILES, read_tokenizer
from roberta_jax.text.tokenizers.saving import TOKENIZER_FILE
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.versions import installed_version

logger = logging.getLogger(__name__)

FORMAT_VERSION = 3
RUN_FILE = "run.json"
FINGERPRINTS_FILE, NEGATIVES_FILE = "trained_rows.bin", "mined_negatives.json"
_NO_EFFECT_ON_RESULTS = re.compile(
    r"mesh\.|model\.(remat|fused)|train\.(micro|log|checkpoint|keep|profile|retries)"
)
_PACKAGES = ("roberta-jax", "jax", "flax", "optax", "orbax-checkpoint", "tokenizers")


@dataclasses.dataclass(frozen=True)
class RunRecord:
    config: dict[str, Any]  # By dotted key.
    architecture: Architecture
    head: dict[str, Any]  # As stored, because only the user's config may know its kind.
    # What may not differ when the run resumes.
    identity: dict[str, Any]
    # The arguments as the user gave them; for people to read.
    sources: dict[str, Any]
    metric: str | None = None  # The score that stands for the run; version 1 lacks it.
    steps: int = 0  # At which the run is finished.
    trained_length: int | None = None  # See `StoredModel`.
    # The `history` of the model that it started from.
    earlier: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # The settings that resumes changed: {"step": ..., "keys": {key: [old, new]}}.
    changes: list[dict[str, Any]] = dataclasses.field(default_factory=list)
    # The keys that the user set, and how each file of examples was read, when the run began.
    # Both are None if that was before version 3.
    given: list[str] | None = None
    readings: dict[str, Any] | None = None
    stage: Stage | None = None  # In pretraining, from version 3 on.

    @property
    def is_pretraining(self) -> bool:
        return self.head["kind"] == MaskedLM.kind

    def config_at(self, step: int) -> dict[str, Any]:
        """The settings under which the checkpoint of `step` was made."""
        config = self.config
        for change in itertools.takewhile(lambda x: x["step"] >= step, reversed(self.changes)):
            config = config | {key: old for key, (old, _) in change["keys"].items()}
        return config

    def differing_from(self, config: Mapping[str, Any]) -> dict[str, list[Any]]:
        """Its own value and the other's, by key."""
        return _differences(self.config, _as_stored(config))

    def ever_set(self, key: str) -> list[Any]:
        """The items of a key that holds a list, now or before a change."""
        earlier = (change["keys"][key][0] for change in self.changes if key in change["keys"])
        return [item for items in (*earlier, self.config.get(key, ())) for item in items]

    def history(self, step: int, tokens: int) -> list[dict[str, Any]]:
        """What led to the weights of `step`. Exports are published, so files lose their folders."""
        files: dict[str, Any] = {"data": [*map(_short, paths_of(self.sources["data"]))]}
        files["digests"] = self.identity["data"]
        if self.is_pretraining:
            files |= self._pretraining(tokens)
        elif dev := self.sources.get("dev"):
            files["dev"] = _short(dev)
        own = {"task": self.config["task"], **files, "step": step, "steps": self.steps}
        return [*self.earlier, own | ({"changes": self.changes} if self.changes else {})]

    def _pretraining(self, tokens: int) -> dict[str, Any]:
        """`tokens` includes those of the stages that it goes on from."""
        keys = ("data.max_length", "train.batch_size", "data.mask_rate", "optimizer.learning_rate")
        facts = {key.partition(".")[2]: self.config[key] for key in keys}
        facts |= {"tokens": tokens, "vocab_size": self.architecture.vocab_size}
        if stage := self.stage:
            facts |= {"name": stage.name, "tokens_before": stage.tokens_before}
            facts |= {"mixture": stage.mixture, "hardware": stage.hardware}
            if grown := [link.grown_text for link in stage.corpora if link.grown_text]:
                facts["grown_texts"] = grown
            facts["skipped_batches"] = stage.course.batch_after(self.steps) - self.steps
        return facts


def affecting_results(config: Mapping[str, Any]) -> dict[str, Any]:
    """Without the keys that change only speed, memory or what is kept."""
    return {key: value for key, value in config.items() if not _NO_EFFECT_ON_RESULTS.match(key)}


def _short(source: str) -> str:
    return source if is_tfds(source) else as_path(source).name


def is_run_folder(path: Path) -> bool:
    with reaching(path):
        return exists(path / RUN_FILE)


class RunFolder:
    def __init__(self, path: Path) -> None:
        # Orbax is slow to import, and an export answers without it.
        from roberta_jax.checkpoints.orbax_store import CheckpointStore

        self.path = path
        self.checkpoints = CheckpointStore(path / "checkpoints")

    def read(self) -> RunRecord:
        stored = self._stored()
        with refusing_damage(self.path / RUN_FILE):
            stored_head(stored["head"])  # So that damage shows here.
            stored["architecture"] = stored_architecture(stored["architecture"])
            stored = upgraded(stored)
            if stored.get("stage"):
                stored["stage"] = Stage.from_stored(stored["stage"])
            del stored["format_version"], stored["versions"]
            return RunRecord(**stored)

    def started_run(self) -> RunRecord | None:
        """The run held here, if it has produced anything that could be lost."""
        has_results = self._holds("metrics.jsonl") or self._holds("metrics")
        if is_run_folder(self.path):
            record = self.read()  # Which refuses a run.json of the user's.
            return record if has_results or self.checkpoints.steps() else None
        if self._holds(STAGES_FILE):
            raise InputError(f"{self.path} holds stages. Use their config, or another --workdir.")
        for name in ("checkpoints", "metrics.jsonl", "metrics", *TOKENIZER_FILES):
            if self._holds(name):
                raise InputError(
                    f"{self.path} holds {name} but is not a run. Use another --workdir."
                )
        return None

    def check_identity(self, identity: Mapping[str, Any], defaults: Mapping[str, Any]) -> None:
        """A run that was stored before a key existed went by what is now that key's default."""
        if not (started := self.started_run()):
            return
        later = {key: x for key, x in defaults.items() if key not in started.config}
        if differences := _differences(_as_stored(later) | started.identity, _as_stored(identity)):
            listed = "".join(
                f"\n  {key}: {old} there, {new} now" for key, (old, new) in differences.items()
            )
            raise InputError(
                f"{self.path} holds a different run:{listed}\nUse another --workdir. To go on "
                f"from that run, also give --init {self.path}."
            )

    def register(
        self, record: RunRecord, tokenizer: Tokenizer, step: int, defaults: Mapping[str, Any]
    ) -> None:
        """Describe a new run, or note what a resume at `step` changes."""
        started = self.started_run()
        if started:
            keys = _differences(_as_stored(defaults) | started.config, _as_stored(record.config))
            if step == started.steps and step == record.steps:
                self._refuse_retraining(keys)
                return
            # An older version is raised, because the coming checkpoints have this one's format.
            is_current = self._stored()["format_version"] == FORMAT_VERSION
            if is_current and not keys and started.stage == record.stage:
                return
            for key, (old, new) in keys.items():
                logger.warning(f"From step {step:,} on, {key} is {new}; it was {old}.")
            changes = [*started.changes, {"step": step, "keys": keys}]
            at_start = {x: getattr(started, x) for x in ("earlier", "given", "readings")}
            changed = dataclasses.replace(record, changes=changes, **at_start)
            record = changed if keys else dataclasses.replace(started, stage=record.stage)
        versions = {package: installed_version(package) for package in _PACKAGES}
        stored = {"format_version": FORMAT_VERSION, **dataclasses.asdict(record)}
        stored |= {"architecture": record.architecture.stored(), "versions": versions}
        write_json(self.path / RUN_FILE, stored)
        if not started:
            tokenizer.save(self.path)

    def _refuse_retraining(self, keys: Mapping[str, list[Any]]) -> None:
        for key, (old, new) in keys.items():
            if key.startswith("optimizer.") or "dropout" in key or key == "train.best_margin":
                raise InputError(
                    f"{self.path} is finished, and was trained with {key}={old}. To train with "
                    f"{new}, use another --workdir."
                )

    def read_tokenizer(self) -> Tokenizer:
        with reaching(self.path / TOKENIZER_FILE):
            return read_tokenizer(self.path)

    def read_fingerprints(self) -> Fingerprints | None:
        """Of the rows that it, or a run that it started from, was fine-tuned on."""
        if not self._holds(FINGERPRINTS_FILE):
            return None
        with reaching(path := self.path / FINGERPRINTS_FILE), refusing_damage(path):
            return np.frombuffer(path.read_bytes(), "<u8")

    def write_fingerprints(self, fingerprints: Fingerprints) -> None:
        write_whole(self.path / FINGERPRINTS_FILE, fingerprints.astype("<u8").tobytes())

    def read_negatives(self) -> dict[str, Any]:
        if not self._holds(NEGATIVES_FILE):
            raise InputError(f"{self.path} lacks {NEGATIVES_FILE}, without which it cannot go on.")
        with reaching(path := self.path / NEGATIVES_FILE):
            return read_json(path)

    def write_negatives(self, mined: Mapping[str, Any]) -> None:
        write_whole(self.path / NEGATIVES_FILE, json.dumps(mined, ensure_ascii=False))

    def _stored(self) -> dict[str, Any]:
        with reaching(self.path / RUN_FILE):
            return read_versioned(self.path / RUN_FILE, FORMAT_VERSION)

    def _holds(self, name: str) -> bool:
        with reaching(self.path):
            return exists(self.path / name)


def _as_stored(values: Mapping[str, Any]) -> dict[str, Any]:
    return json.loads(json.dumps(dict(values)))


def _differences(old: Mapping[str, Any], new: Mapping[str, Any]) -> dict[str, list[Any]]:
    """A key that only one side has is no difference."""
    return {key: [old[key], new[key]] for key in new if key in old and old[key] != new[key]}
