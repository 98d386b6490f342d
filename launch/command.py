"""The command that a launcher runs: which of its arguments name files, and where those may be."""

import os
import re
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from roberta_jax.errors import InputError
from roberta_jax.text.readers.files import split_name

MULTI_HOST_COMMANDS = ("check", "prepare", "pretrain", "finetune", "evaluate", "sweep")
# 75 follows a saved checkpoint. The other is a SIGTERM that came before the run could catch it.
PREEMPTED_EXIT_CODES = (75, 128 + signal.SIGTERM)

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?(@[\w./-]+)?")
# What the words without an option are, by command. In most, they are a model.
_TEXT, _SPEC = "TEXT", "SPEC"
_BARE = {"prepare": _TEXT, "tokenizer": _TEXT, "sweep": _SPEC}
_CONFIG_OPTIONS = ("--config", "--task", _SPEC)
_MODEL_OPTIONS = ("--init", "--tokenizer", "--rerank", "--config.augment.model", "")
_SOURCE_OPTIONS = ("--data", "--dev", _TEXT)
_DATA_OPTIONS = (*_SOURCE_OPTIONS, "--test", "--corpus", "--config.tokenizer.add")
_FLAGS = ("--skip-damaged",)
_OUTPUT_OPTIONS = ("--workdir", "--out", "--predictions")
# The commands whose first word without an option is a model, and whose others are files.
_READ_A_MODEL = ("evaluate", "export", "predict", "search")


@dataclass(frozen=True)
class CommandArgument:
    """A value, its place in the command, and the option before it ("" if there is none)."""

    position: int
    option: str
    value: str

    def __str__(self) -> str:
        return f"{self.option} {self.value}" if self.option.startswith("--") else self.value


def arguments_of(command: Sequence[str]) -> Iterator[CommandArgument]:
    """A source's value is its path, without its name."""
    for argument in _as_written(command):
        is_source = argument.option in _SOURCE_OPTIONS
        yield replace(argument, value=split_name(argument.value)[1]) if is_source else argument


def _as_written(command: Sequence[str]) -> Iterator[CommandArgument]:
    option = bare = _BARE.get(command[0], "")
    takes_several = ("--data", "--dev") if command[0] != "sweep" else ()
    for position, word in enumerate(command[1:], start=1):
        if not word.startswith("--"):
            yield CommandArgument(position, option, word)
            option = option if option in takes_several else bare
        elif "=" in word:
            yield CommandArgument(position, *word.split("=", 1))
            option = bare
        else:
            option = bare if word in _FLAGS else word


def require_command(command: Sequence[str]) -> None:
    if not command or command[0].startswith("-"):
        raise InputError(
            "Put the command to run after `--`, as in `-- pretrain --config pretrain:base ...`."
        )


def require_multi_host_command(command: Sequence[str], place: str) -> None:
    if command[0] not in MULTI_HOST_COMMANDS:
        raise InputError(
            f"`{command[0]}` cannot be launched on {place}. "
            f"Choose from: {', '.join(MULTI_HOST_COMMANDS)}."
        )


def can_resume(command: Sequence[str]) -> bool:
    """Whether a second start goes on from the work of the first."""
    if command[0] == "demo":
        return any(argument.option == "--workdir" for argument in arguments_of(command))
    return command[0] in ("prepare", "pretrain", "finetune", "sweep")


def hub_models(command: Sequence[str]) -> list[CommandArgument]:
    """The models and tokenizers that the command names on the hub; an ensemble's one by one."""
    return [
        replace(argument, value=model)
        for argument in arguments_of(command)
        if argument.option in _MODEL_OPTIONS
        for model in argument.value.split(",")
        if _is_hub_name(model)
    ]


def inputs_of(command: Sequence[str]) -> list[CommandArgument]:
    """The files, folders and patterns that the command reads; an ensemble's models one by one."""
    arguments = list(arguments_of(command))
    bare = [argument for argument in arguments if not argument.option]
    data = [argument for argument in arguments if argument.option in _DATA_OPTIONS]
    models = [x for x in arguments if x.option and x.option in _MODEL_OPTIONS]
    if command[0] in _READ_A_MODEL and bare:
        models += [replace(bare[0], value=model) for model in bare[0].value.split(",")]
        data += bare[1:]
    return [
        *(x for x in data if x.value not in ("", "-") and not x.value.startswith("tfds:")),
        *(x for x in models if x.value and _is_model_folder(x.value)),
    ]


def outputs_of(command: Sequence[str]) -> list[CommandArgument]:
    return [argument for argument in arguments_of(command) if argument.option in _OUTPUT_OPTIONS]


def local_paths(command: Sequence[str]) -> list[str]:
    """The arguments, other than the config, that name a place on one machine's disk."""
    return [str(argument) for argument in arguments_of(command) if _is_local(argument)]


def move_config(command: Sequence[str], folder: str) -> tuple[list[str], Path | None]:
    """Point the command at a copy of its config in `folder`. Also return any file to copy."""
    moved = list(command)
    configs = [argument for argument in arguments_of(command) if argument.option in _CONFIG_OPTIONS]
    match = re.fullmatch(r"(.*\.py)(:[^/]*)?", configs[-1].value, re.DOTALL) if configs else None
    if match is None:
        return moved, None
    source = Path(match[1]).expanduser()
    if not source.is_file():
        raise InputError(f"The config file {match[1]} does not exist on this machine.")
    config = configs[-1]
    prefix = command[config.position].removesuffix(config.value)
    moved[config.position] = f"{prefix}{folder}/config.py{match[2] or ''}"
    return moved, source


def _is_local(argument: CommandArgument) -> bool:
    match argument.option:
        case option if option in _OUTPUT_OPTIONS:
            return not argument.value.startswith("gs://")
        case "--config.tokenizer.add":
            return bool(argument.value) and not argument.value.startswith("gs://")
        case option if option in _DATA_OPTIONS:
            return not argument.value.startswith(("gs://", "tfds:"))
        case option if option in _MODEL_OPTIONS:
            models = filter(None, argument.value.split(","))
            return not all(model.startswith("gs://") or _is_hub_name(model) for model in models)
    return False


def _is_hub_name(model: str) -> bool:
    return bool(_HUB_NAME.fullmatch(model)) and not os.path.exists(model.partition("@")[0])


def _is_model_folder(model: str) -> bool:
    """`runs/typo` has the form of a hub name, but not where there is a folder called `runs`."""
    return not _is_hub_name(model) or os.path.isdir(model.partition("/")[0])
