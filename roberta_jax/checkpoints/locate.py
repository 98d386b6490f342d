"""Resolve MODEL and TOKENIZER: a run folder, `RUN@STEP`, a Hugging Face folder, or a hub name
with or without `@REVISION`."""

import contextlib
import functools
import logging
import os
import re
from collections.abc import Iterator
from typing import Any

from roberta_jax.checkpoints.hub import HubModel
from roberta_jax.checkpoints.huggingface import CONFIG_FILE, read_huggingface
from roberta_jax.checkpoints.read_errors import DamagedCheckpoint, reaching
from roberta_jax.checkpoints.run_folder import RUN_FILE, RunFolder, RunRecord, is_run_folder
from roberta_jax.checkpoints.staged_folder import stage_folders
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.heads import OwnHead, stored_head
from roberta_jax.storage import Path, PathLike, as_name, as_path
from roberta_jax.text.tokenizers.formats import read_tokenizer
from roberta_jax.text.tokenizers.saving import TOKENIZER_FILE
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def open_model(source: PathLike, own_head: OwnHead = None) -> StoredModel:
    name, step = _split_step(as_name(source))
    hub = _hub_model(name)
    folder = hub.fetch_description(needs_config=True) if hub else as_path(name)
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
    if hub:
        return read_huggingface(folder, name, own_head, hub.find, hub.fetch_weights)
    return read_huggingface(
        folder, name, own_head, functools.partial(_find_in, folder), lambda: folder
    )


def open_tokenizer(source: PathLike) -> Tokenizer:
    hub = _hub_model(name := _split_step(as_name(source))[0])
    folder = hub.fetch_description(needs_config=False) if hub else as_path(name)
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


def _hub_model(name: str) -> HubModel | None:
    """None for a folder."""
    if _exists(name):
        return None
    repository = name.partition("@")[0]
    # `runs/typo` has the form of a hub name, but not if there is a folder called `runs`.
    if not _HUB_NAME.fullmatch(repository) or os.path.isdir(repository.partition("/")[0]):
        raise InputError(f"{name} does not exist.")
    return HubModel(name)


def _find_in(folder: Path, file: str) -> Path | None:
    return folder / file if (folder / file).exists() else None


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
