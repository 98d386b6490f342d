"""Resolve MODEL and TOKENIZER: a run folder, `RUN@STEP`, a Hugging Face folder, or a hub name
with or without `@REVISION`."""

import contextlib
import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

from roberta_jax.checkpoints.huggingface import CONFIG_FILE, WEIGHTS_PATTERN, read_huggingface
from roberta_jax.checkpoints.read_errors import DamagedCheckpoint, reaching
from roberta_jax.checkpoints.run_folder import RUN_FILE, RunFolder, is_run_folder
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.heads import OwnHead, stored_head
from roberta_jax.storage import Path, PathLike, as_name, as_path
from roberta_jax.text.tokenizers.formats import TOKENIZER_FILES, read_tokenizer
from roberta_jax.text.tokenizers.tokenizer import TOKENIZER_FILE, Tokenizer

_HUB_NAME = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def open_model(source: PathLike, own_head: OwnHead = None) -> StoredModel:
    name, step = _split_step(as_name(source))
    folder = _folder(name, [CONFIG_FILE, WEIGHTS_PATTERN, *TOKENIZER_FILES])
    if is_run_folder(folder):
        return _open_run(RunFolder(folder), str(source), step, own_head)
    if step is not None or not (folder / CONFIG_FILE).exists():
        raise InputError(
            f"{source} is neither a run folder (with {RUN_FILE}) nor a Hugging Face model "
            f"(with {CONFIG_FILE})."
        )
    return read_huggingface(folder, name, own_head)


def open_tokenizer(source: PathLike) -> Tokenizer:
    folder = _folder(_split_step(as_name(source))[0], TOKENIZER_FILES)
    return read_tokenizer(folder.parent if folder.name == TOKENIZER_FILE else folder)


def is_stored(source: PathLike) -> bool:
    """Whether it names a folder that exists, and so not a model on the hub."""
    return _exists(_split_step(as_name(source))[0])


def _split_step(source: str) -> tuple[str, int | None]:
    name, _, step = source.rpartition("@")
    if name and step.isdecimal() and not _exists(source) and _exists(name):
        return name, int(step)
    return source, None


def _exists(name: str) -> bool:
    with reaching(as_path(name)):
        return as_path(name).exists()


def _folder(name: str, hub_files: Sequence[str]) -> Path:
    if _exists(name):
        return as_path(name)
    repository, _, revision = name.partition("@")
    # `runs/typo` has the form of a hub name, but not if there is a folder called `runs`.
    if not _HUB_NAME.fullmatch(repository) or os.path.isdir(repository.partition("/")[0]):
        raise InputError(f"{name} does not exist.")
    import huggingface_hub

    try:
        return Path(
            huggingface_hub.snapshot_download(
                repository, revision=revision or None, allow_patterns=list(hub_files)
            )
        )
    except Exception as error:  # The hub client passes on its HTTP library's errors.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f"{name} is not a folder, and fetching it from the Hugging Face hub failed: {cause}"
        ) from None


def _open_run(run: RunFolder, name: str, step: int | None, own_head: OwnHead) -> StoredModel:
    record, steps = run.read(), run.checkpoints.steps()
    if not steps:
        raise InputError(f"{run.path} has no finished checkpoint yet.")
    if step is not None and step not in steps:
        raise InputError(f"{run.path} has no checkpoint of step {step}; it has {steps}.")
    read = functools.partial(_read_run, run, steps, step)
    return StoredModel(
        name,
        record.architecture,
        stored_head(record.head, own_head),
        run.read_tokenizer(),
        read,
        record.config,
        tuple(record.identity["data"]),
        record.trained_length,
        lambda: record.history(_meant_step(run, steps, step)),
        run.path,
        functools.partial(_read_evaluation, run, steps, step),
    )


def _meant_step(run: RunFolder, steps: list[int], step: int | None) -> int:
    """Without a step, a fine-tuning run means its best checkpoint and any other its newest."""
    with _offering_others(run, steps):
        return step or run.checkpoints.read_progress(steps[-1])["best_step"] or steps[-1]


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
