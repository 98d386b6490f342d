"""Turn a preset or a config file into `Settings`. No other module reads a ConfigDict."""

import dataclasses
import importlib
import math
import os
import pkgutil
import re
import runpy
import traceback
from collections.abc import Iterator
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from roberta_jax import configs
from roberta_jax.configs.common import PRETRAINING, Config, finetuning_config
from roberta_jax.errors import InputError
from roberta_jax.runs.overrides import LENGTH_KEYS, Overrides
from roberta_jax.runs.settings import Settings

ConfigSource: TypeAlias = str | os.PathLike[str] | ConfigDict
# Those that a starting model decides, unless they are set.
_MODELS_KEYS = ("model.dropout", "model.attention_dropout", "model.remat", "data.max_length")


def resolve_settings(source: ConfigSource, overrides: Overrides | None = None) -> Settings:
    if isinstance(source, ConfigDict):
        settings = _completed(source)
    elif names_file(name := os.fspath(source)):
        if not isinstance(config := call_in_file(name, "get_config"), ConfigDict):
            raise InputError(f"get_config in {name} should return a ConfigDict.")
        settings = _completed(config)
    else:
        settings = _as_settings(_preset(name))
    return settings.overridden(overrides or {})


def task_defaults(name: str) -> Settings:
    """Never runs a file, so the name may come from a stored model."""
    return _as_settings(_preset("pretrain:continue" if name == PRETRAINING else name))


def any_task_defaults(name: str) -> Settings:
    """A task of the user's that is named after no preset has the keys of all fine-tuning."""
    is_known = name == PRETRAINING or name in preset_names()
    return task_defaults(name) if is_known else _as_settings(finetuning_config(name))


def task_option(task: ConfigSource) -> Settings:
    """What the user gave as `--task`: a task's name, or a config."""
    return task_defaults(PRETRAINING) if task == PRETRAINING else resolve_settings(task)


def preset_names() -> list[str]:
    """Each file in configs/ that has `get_config` is a family of presets."""
    files = [module.name for module in pkgutil.iter_modules(configs.__path__)]
    return [
        f"{family}:{variant}".rstrip(":")
        for family in files
        if hasattr(_family(family), "get_config")
        for variant in getattr(_family(family), "VARIANTS", [""])
    ]


def _preset(name: str) -> ConfigDict:
    if name.lower() not in preset_names():
        raise InputError(f"There is no preset {name!r}. Choose from {', '.join(preset_names())}.")
    family, *variant = name.lower().split(":")
    return _family(family).get_config(*variant)


def _family(name: str) -> Any:
    return importlib.import_module(f"roberta_jax.configs.{name}")


def names_file(name: str) -> bool:
    return name.endswith(".py") or ".py:" in name


def call_in_file(name: str, function: str) -> Any:
    """`FILE.py:VARIANT` passes the variant to the function."""
    stem, _, variant = name.rpartition(".py")
    path, arguments = f"{stem}.py", variant.split(":", 1)[1:]
    if not os.path.isfile(path):
        raise InputError(f"The config file {path} does not exist.")
    try:
        # As a sibling of the presets, so that a copy of one keeps its relative imports.
        return runpy.run_path(path, run_name="roberta_jax.configs.file")[function](*arguments)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f" at line {frame.lineno}" for frame in frames if frame.filename == path]
        where = lines[-1] if lines else ""
        raise InputError(f"Calling {function} in {name} failed{where}: {error!r}") from None


def _as_settings(config: ConfigDict) -> Settings:
    entries = [entry for entry in _entries(config) if entry[0] != "stages"]
    values = {key: value for key, value, _ in entries}
    types = {key: kind for key, _, kind in entries if key not in ("task", "task_class")}
    return Settings(values, types, defaults=values, stages=_stages(config))


def _stages(config: ConfigDict) -> dict[str, Overrides]:
    listed, stages = config.get("stages") or [], dict[str, Overrides]()
    if listed and config.task != PRETRAINING:
        raise InputError("config.stages is for pretraining.")
    for number, stage in enumerate(listed, 1):
        if not isinstance(stage, dict):
            raise InputError('config.stages is a list of dictionaries, as in [{"train.steps": 9}].')
        name = str(stage.get("name", f"stage-{number}"))
        if name in (*stages, "prepared", "compiled") or not re.fullmatch(r"\w[\w-]*", name):
            raise InputError(f"A stage cannot be named {name!r}; each needs a folder of its own.")
        stages[name] = {key: value for key, value in stage.items() if key != "name"}
    return stages


def _entries(config: ConfigDict, prefix: str = "") -> Iterator[tuple[str, Any, type]]:
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            yield from _entries(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value, config.get_type(name)


def _completed(config: ConfigDict) -> Settings:
    """Keys that the user's config lacks, such as those of a later release, take defaults."""
    if "task" not in config:
        raise InputError("The config has no `task`. Start from a preset in roberta_jax.configs.")
    written = _as_settings(config)
    base = _base_of_own_task(written) if "task_class" in written else task_defaults(written.task)
    values = {key: written[key] for key in written.types}
    origin = _most_similar_preset(written) or finetuning_config(written.task)
    then, assigned = _as_settings(origin).values, dict(_assignments(origin))
    changed = [key for key in values if then.get(key) != values[key]]
    restated = [
        key
        for key, count in _assignments(config)
        if key in values and key not in changed and count > assigned.get(key, count)
    ]
    given = [*changed, *restated]
    if any(values.get(key) for key in LENGTH_KEYS if key in changed):  # The preset's gives way.
        values |= {key: None for key in LENGTH_KEYS if key not in changed}
    return dataclasses.replace(
        base.derived(values), given=tuple(given), restated=tuple(restated), stages=written.stages
    )


def _assignments(config: ConfigDict, prefix: str = "") -> Iterator[tuple[str, float]]:
    """A plain ConfigDict keeps no count. What it says, a model must not overrule."""
    for name, value in config.items():
        key = f"{prefix}{name}"
        if isinstance(value, ConfigDict):
            yield from _assignments(value, f"{key}.")
        elif isinstance(config, Config):
            yield key, config.assignments[name]
        elif key in _MODELS_KEYS:
            yield key, math.inf


def _base_of_own_task(written: Settings) -> Settings:
    """The defaults of a config with a `task_class`, which may bring `data.*` keys of its own."""
    name, task_class = written.task, written["task_class"]
    if not isinstance(task_class, type):
        raise InputError(f"config.task_class should be a class, not {task_class!r}.")
    if name == PRETRAINING or name.startswith("pretrain"):
        raise InputError("config.task_class is for fine-tuning; start from a fine-tuning preset.")
    if not re.fullmatch(r"[\w:-]+", name):
        raise InputError(f"The task's name is {name!r}; use letters, digits, _, - and : only.")
    base = any_task_defaults(name)
    own = [key for key in written.types if key.startswith("data.") and key not in base]
    for key in own:
        if written.types[key] not in (str, bool, int, float, tuple):
            raise InputError(f"{key} should be text, true or false, a number, or a tuple of texts.")
    values = {**base.values, **{key: written[key] for key in own}}
    # A run stores this, so a class with other keys counts as another class.
    signature = f"{task_class.__name__}({', '.join(sorted(own))})" if own else task_class.__name__
    return Settings(
        values | {"task_class": signature},
        {**base.types, **{key: written.types[key] for key in own}},
        defaults=values,
        task_class=task_class,
        own_keys=tuple(own),
    )


def _most_similar_preset(written: Settings) -> ConfigDict | None:
    def differences(preset: ConfigDict) -> int:
        values = _as_settings(preset).values
        return sum(values.get(key) != value for key, value in written.values.items())

    presets = [x for x in map(_preset, preset_names()) if x.task == written.task]
    return min(presets, key=differences, default=None)
