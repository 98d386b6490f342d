"""Resolve MODEL and TOKENIZER: a run folder, `RUN@STEP`, a Hugging Face folder, or a hub name
with or without `@REVISION`."""

import contextlib
import dataclasses
import functools
import logging
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from roberta_jax.checkpoints.huggingface import CONFIG_FILE, read_huggingface
from roberta_jax.checkpoints.module_files import MODULES_FILE, Finder, Unreachable
from roberta_jax.checkpoints.pooling_files import pooling_files
from roberta_jax.checkpoints.read_errors import DamagedCheckpoint, reaching
from roberta_jax.checkpoints.run_folder import RUN_FILE, RunFolder, RunRecord, is_run_folder
from roberta_jax.checkpoints.staged_folder import stage_folders
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.checkpoints.weight_files import WEIGHTS_FILE
from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.heads import OwnHead, stored_head
from roberta_jax.model.heads.embedding import Embedding
from roberta_jax.storage import Path, PathLike, as_name, as_path, read_json, refusing_damage
from roberta_jax.text.tokenizers.formats import SETTINGS_FILES, VOCABULARY_FILES, read_tokenizer
from roberta_jax.text.tokenizers.saving import TOKENIZER_FILE
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def open_model(source: PathLike, own_head: OwnHead = None) -> StoredModel:
    name, step = _split_step(as_name(source))
    folder, find = _folder(name, with_weights=True)
    stages, folder = stage_folders(folder), _latest_stage(folder)
    if stages and folder != stages[-1]:
        logger.warning(f"{name} has reached only its stage {folder.name}, not {stages[-1].name}.")
    if is_run_folder(folder):
        return _open_run(RunFolder(folder), str(source), step, own_head)
    if step is not None or not (folder / CONFIG_FILE).exists():
        raise InputError(
            f"{source} is neither a run folder (with {RUN_FILE}) nor a Hugging Face model "
            f"(with {CONFIG_FILE})."
        )
    return read_huggingface(folder, name, own_head, find)


def open_tokenizer(source: PathLike) -> Tokenizer:
    folder, _ = _folder(_split_step(as_name(source))[0], with_weights=False)
    return read_tokenizer(folder.parent if folder.name == TOKENIZER_FILE else _latest_stage(folder))


def is_stored(source: PathLike) -> bool:
    """Whether it names a folder that exists, and so not a model on the hub."""
    return _exists(_split_step(as_name(source))[0])


def stored_run(source: PathLike) -> RunFolder | None:
    """The run that it names, if any. The hub is not asked."""
    folder = _latest_stage(as_path(_split_step(as_name(source))[0]))
    return RunFolder(folder) if is_run_folder(folder) else None


def _latest_stage(folder: Path) -> Path:
    """A workdir of stages stands for the last one that has a checkpoint."""
    stages = stage_folders(folder)
    saved = (stage for stage in reversed(stages) if RunFolder(stage).checkpoints.steps())
    return next(saved, stages[0]) if stages else folder


def _split_step(source: str) -> tuple[str, int | None]:
    name, _, step = source.rpartition("@")
    if name and step.isdecimal() and not _exists(source) and _exists(name):
        return name, int(step)
    return source, None


def _exists(name: str) -> bool:
    with reaching(as_path(name)):
        return as_path(name).exists()


def _folder(name: str, with_weights: bool) -> tuple[Path, Finder]:
    if _exists(name):
        folder = as_path(name)
        return folder, lambda file: folder / file if (folder / file).exists() else None
    repository, _, revision = name.partition("@")
    # `runs/typo` has the form of a hub name, but not if there is a folder called `runs`.
    if not _HUB_NAME.fullmatch(repository) or os.path.isdir(repository.partition("/")[0]):
        raise InputError(f"{name} does not exist.")
    snapshot = _Snapshot(repository, revision or None)
    with _fetching(f"{name} is not a folder, and fetching it from the Hugging Face hub failed"):
        return _fetch(snapshot, with_weights), functools.partial(_fetch_pooling_file, snapshot)


@contextlib.contextmanager
def _fetching(failure: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub client passes on its HTTP library's errors.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"{failure}: {cause}") from None


def _fetch_pooling_file(snapshot: "_Snapshot", file: str) -> Path | None:
    """To take a file that cannot be reached for one that does not exist would change vectors."""
    with _fetching(f"Fetching {file} of {snapshot.repository} failed"):
        path = snapshot.fetch(file)
    if not path and file in snapshot.unreachable:
        raise Unreachable(
            f"The cache has no {file} of {snapshot.repository}, which may say how its vectors are "
            "made, and the hub cannot be asked. Run this once online, or name the model's folder."
        )
    return path


def _fetch(snapshot: "_Snapshot", with_weights: bool) -> Path:
    """Ask for files by name: a mirror may have no listing, and a cache only some of the files."""
    snapshot.fetch_any([CONFIG_FILE], is_needed=with_weights)
    if not snapshot.fetch(TOKENIZER_FILE):
        snapshot.fetch_any(VOCABULARY_FILES, is_needed=True)
    snapshot.fetch_any(SETTINGS_FILES)
    if unknown := [file for file in SETTINGS_FILES if file in snapshot.unreachable]:
        logger.warning(
            f"The hub cannot be asked whether {snapshot.repository} has {' or '.join(unknown)}. "
            "If it has, its tokenizer may give other ids than it should."
        )
    is_new = with_weights and not (snapshot.folder and (snapshot.folder / WEIGHTS_FILE).exists())
    if with_weights and not snapshot.fetch(WEIGHTS_FILE):
        if index := snapshot.fetch(f"{WEIGHTS_FILE}.index.json"):
            with refusing_damage(index):
                parts = sorted(set(read_json(index)["weight_map"].values()))
            for part in parts:
                if not snapshot.fetch_any([part], is_needed=True):
                    raise InputError(f"It lacks {part}, which {index.name} names.")
        else:
            snapshot.fetch_any([WEIGHTS_FILE], is_needed=True)
    if snapshot.folder is None:
        raise InputError(f"It has neither {CONFIG_FILE} nor a tokenizer.")
    if is_new and (snapshot.folder / WEIGHTS_FILE).exists():
        with contextlib.suppress(InputError):  # Only so that vectors can be had offline later.
            if snapshot.fetch(MODULES_FILE):
                snapshot.fetch_any(pooling_files(Embedding()))
    return snapshot.folder


@dataclasses.dataclass
class _Snapshot:
    """The files of one commit of a hub repository, in the hub client's cache."""

    repository: str
    revision: str | None
    folder: Path | None = None  # Named after the commit.
    # Files that are not in the cache, and of which the hub could not say whether they exist.
    unreachable: dict[str, Exception] = dataclasses.field(default_factory=dict)

    def fetch_any(self, files: Sequence[str], is_needed: bool = False) -> bool:
        """Fetch all that exist. If one `is_needed`, fail where only the hub could have it."""
        found = [file for file in files if self.fetch(file)]
        if is_needed and not found and (unknown := [x for x in files if x in self.unreachable]):
            cause = next(iter(self.unreachable.values()))
            raise InputError(f"The cache has no {' or '.join(unknown)}. {cause}")
        return bool(found)

    def fetch(self, file: str) -> Path | None:
        import huggingface_hub

        if self.folder:
            known = huggingface_hub.try_to_load_from_cache(
                self.repository, file, revision=self.folder.name
            )
            if known is not None:
                return Path(known) if isinstance(known, str) else None
        if file.endswith(".safetensors") and not self.unreachable:
            logger.info(f"Downloading {file} of {self.repository} from the Hugging Face hub.")
        path = self._download(file, self.revision)
        if path and self.folder and self.folder not in path.parents:  # The branch has moved on.
            path = self._download(file, self.folder.name)
        if path and not self.folder:
            self.folder = path.parent
        return path

    def _download(self, file: str, revision: str | None) -> Path | None:
        from huggingface_hub import errors, hf_hub_download

        try:
            # After one failure to connect, each further file would wait through the same retries.
            only_cache = bool(self.unreachable)
            return Path(
                hf_hub_download(
                    self.repository, file, revision=revision, local_files_only=only_cache
                )
            )
        except errors.LocalEntryNotFoundError as error:
            answer = getattr(error.__cause__, "response", None)
            if answer is None:
                self.unreachable[file] = error
            elif answer.status_code != 404:  # Which a mirror may send without the hub's code.
                raise InputError(f"Asking for {file} gave status {answer.status_code}.") from None
        except errors.EntryNotFoundError:
            pass
        return None


def _open_run(run: RunFolder, name: str, step: int | None, own_head: OwnHead) -> StoredModel:
    record, steps = run.read(), run.checkpoints.steps()
    if not steps:
        raise InputError(f"{run.path} has no finished checkpoint yet.")
    if step is not None and step not in steps:
        raise InputError(f"{run.path} has no checkpoint of step {step}; it has {steps}.")
    read = functools.partial(_read_run, run, steps, step)
    read_evaluation = functools.partial(_read_evaluation, run, steps, step)
    head = stored_head(record.head, own_head)
    return StoredModel(
        name,
        record.architecture,
        head and head.as_evaluated(read_evaluation),
        run.read_tokenizer(),
        read,
        record.config,
        tuple(record.identity["data"]),
        record.trained_length,
        functools.cache(functools.partial(_read_history, run, record, steps, step)),
        run.path,
        read_evaluation,
        read_pooling=lambda: head.text_vectors if head else None,
        dev_digest=record.identity.get("dev"),
        read_fingerprints=run.read_fingerprints,
    )


def _meant_step(run: RunFolder, steps: list[int], step: int | None) -> int:
    """Without a step, a fine-tuning run means its best checkpoint and any other its newest."""
    if step is not None:
        return step
    with _offering_others(run, steps):
        best = run.checkpoints.read_progress(steps[-1])["best_step"]
    return steps[-1] if best is None else best


def _read_history(
    run: RunFolder, record: RunRecord, steps: list[int], step: int | None
) -> list[dict[str, Any]]:
    step = _meant_step(run, steps, step)
    with _offering_others(run, steps):
        return record.history(step, run.checkpoints.read_progress(step)["tokens_seen"])


def _read_evaluation(run: RunFolder, steps: list[int], step: int | None) -> dict[str, Any]:
    step = _meant_step(run, steps, step)
    with _offering_others(run, steps):
        latest = run.checkpoints.read_progress(step)["evaluation"]
    return latest if latest and latest["step"] == step else {}


def _read_run(run: RunFolder, steps: list[int], step: int | None, shapes: Parameters) -> Parameters:
    step = _meant_step(run, steps, step)
    with _offering_others(run, steps):
        return run.checkpoints.read_parameters(step, shapes)


@contextlib.contextmanager
def _offering_others(run: RunFolder, steps: list[int]) -> Iterator[None]:
    try:
        yield
    except DamagedCheckpoint as error:
        raise InputError(f"{error}\nChoose another with {run.path}@STEP, from {steps}.") from None
