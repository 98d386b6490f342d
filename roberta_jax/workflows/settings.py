"""Resolve a preset or config file, apply overrides, and check the values."""

import difflib
import importlib
import math
import os
import pkgutil
import runpy
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeAlias

from ml_collections import ConfigDict

from roberta_jax import configs
from roberta_jax.errors import InputError

Overrides = Mapping[str, Any]
ConfigSource: TypeAlias = str | os.PathLike[str] | ConfigDict

PRECISIONS = ("auto", "bfloat16", "float32")
LENGTH_KEYS = ("train.steps", "train.epochs")
_OPTIONAL = (
    "train.micro_batch_size",
    "train.eval_every",
    "data.header",
    "data.dev_share",
    "data.window_overlap",
    "data.max_question_length",
    "augment.alpha",
)
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}

# Numbers are at least 0 unless a rule here says more.
_POSITIVE = (
    *LENGTH_KEYS,
    *("train.batch_size", "train.micro_batch_size", "train.keep_last", "optimizer.epsilon"),
    *("model.layers", "model.hidden_size", "model.heads", "model.feed_forward_size"),
    *("mesh.fsdp", "mesh.tensor", "data.max_length", "data.dev_share"),
    *("data.max_question_length", "data.max_answer_length", "data.mask_rate"),
)
_BELOW_ONE = (
    "model.dropout",
    "model.attention_dropout",
    "optimizer.beta1",
    "optimizer.beta2",
    "data.dev_share",
)
_RULES: tuple[tuple[Collection[str], Callable[[Any], bool], str], ...] = (
    (_POSITIVE, lambda value: value > 0, "above 0"),
    (_BELOW_ONE, lambda value: value < 1, "below 1"),
    (["data.mask_rate"], lambda value: value <= 1, "at most 1"),
    (["seed"], lambda value: value < 2**32, "below 2^32"),
    (["train.precision"], PRECISIONS.__contains__, f"one of {', '.join(PRECISIONS)}"),
)


def resolve_config(source: ConfigSource, overrides: Overrides | None = None) -> ConfigDict:
    return resolve_choices(source, overrides)[0]


def resolve_choices(
    source: ConfigSource, overrides: Overrides | None
) -> tuple[ConfigDict, dict[str, Any]]:
    """The config, and the keys that the user set, whether in a file or as overrides."""
    if isinstance(source, ConfigDict):
        config, chosen = _completed(source)
    elif names_file(name := os.fspath(source)):
        if not isinstance(given := call_in_file(name, "get_config"), ConfigDict):
            raise InputError(f"get_config in {name} should return a ConfigDict.")
        config, chosen = _completed(given)
    else:
        config, chosen = preset(name), {}
    return apply_overrides(config, overrides or {}), chosen | dict(overrides or {})


def preset_names() -> list[str]:
    """Each file in configs/ that has `get_config` is a family of presets."""
    files = [module.name for module in pkgutil.iter_modules(configs.__path__)]
    return [
        f"{family}:{variant}".rstrip(":")
        for family in files
        if hasattr(_family(family), "get_config")
        for variant in getattr(_family(family), "VARIANTS", [""])
    ]


def preset(name: str) -> ConfigDict:
    if name.lower() not in preset_names():
        raise InputError(f"There is no preset {name!r}. Choose from {', '.join(preset_names())}.")
    family, *variant = name.lower().split(":")
    return _family(family).get_config(*variant)


def task_preset(task: str) -> ConfigDict:
    return preset("pretrain:continue" if task == "mlm" else task)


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
        raise InputError(f"Calling {function} in {name} failed: {error!r}") from None


def _completed(given: ConfigDict) -> tuple[ConfigDict, dict[str, Any]]:
    """Keys that the user's config lacks, such as those of a later release, take defaults."""
    if "task" not in given:
        raise InputError("The config has no `task`. Start from a preset in roberta_jax.configs.")
    values = flatten(given)
    config, chosen = task_preset(values["task"]), _departures(values)
    del values["task"]
    if any(chosen.get(key) for key in LENGTH_KEYS):  # The preset's own length gives way.
        values |= {key: chosen.get(key) for key in LENGTH_KEYS}
    return apply_overrides(config, values), chosen


def _departures(values: Mapping[str, Any]) -> dict[str, Any]:
    """The values that differ from those of the most similar preset."""
    presets = [flatten(preset(name)) for name in preset_names()]
    differences = (
        {key: value for key, value in values.items() if known.get(key) != value}
        for known in presets
        if known["task"] == values["task"]
    )
    return min(differences, key=len, default={})


def flatten(config: ConfigDict) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, ConfigDict):
            flat |= {f"{key}.{inner}": item for inner, item in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def apply_overrides(config: ConfigDict, overrides: Overrides) -> ConfigDict:
    """Values may be strings, as on the command line. Changes `config` in place."""
    known = [key for key in flatten(config) if key != "task"]
    needs_length = any(config[key] for key in LENGTH_KEYS)
    for key, value in overrides.items():
        if key not in known:
            nearest = difflib.get_close_matches(key, known, n=1, cutoff=0)[0]
            same_name = (other for other in known if other.split(".")[-1] == key.split(".")[-1])
            raise InputError(f"Unknown config key {key}. Did you mean {next(same_name, nearest)}?")
        *sections, name = key.split(".")
        section = config[sections[0]] if sections else config
        section[name] = _convert(key, value, section.get_type(name), section[name])
    given = [key for key in LENGTH_KEYS if key in overrides and config[key] is not None]
    if len(given) == 2:
        raise InputError("Set train.steps or train.epochs, and leave the other as None.")
    if given:
        config.train["epochs" if given == ["train.steps"] else "steps"] = None
    if needs_length and not any(config[key] for key in LENGTH_KEYS):
        raise InputError("Set train.steps or train.epochs.")
    return config


def _convert(key: str, value: Any, kind: type, current: Any) -> Any:
    if value is None or (value == "None" and kind is not str):
        if current is None or key in LENGTH_KEYS or key in _OPTIONAL:
            return None
        raise InputError(f"{key} cannot be None.")
    try:
        converted = _PARSERS[kind](value)
    except (KeyError, TypeError, ValueError, OverflowError):
        expected = {int: "a whole number", float: "a number", bool: "true or false"}
        raise InputError(f"{key} should be {expected.get(kind, 'text')}, not {value!r}.") from None
    if kind in (int, float) and not 0 <= converted < math.inf:
        raise InputError(f"{key} is {value}; it must be a finite number, and not negative.")
    for keys, holds, requirement in _RULES:
        if key in keys and not holds(converted):
            raise InputError(f"{key} is {value}; it must be {requirement}.")
    return converted


def _whole_number(value: Any) -> int:
    if float(value) != int(float(value)):
        raise ValueError
    return int(float(value))


def as_names(value: Any) -> tuple[str, ...]:
    """`a,b`, or the same as Python writes a tuple or list."""
    if isinstance(value, Mapping):
        return tuple(f"{name}={item}" for name, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(str, value))
    text = str(value).strip()
    if text[:1] + text[-1:] in ("()", "[]"):
        text = text[1:-1]
    return tuple(item.strip().strip("'\"") for item in text.split(",") if item.strip())


_PARSERS: dict[type, Callable[[Any], Any]] = {
    int: _whole_number,
    float: float,
    str: str,
    bool: lambda value: _BOOLEANS[str(value).lower()],
    tuple: as_names,
}


def only_keys(overrides: Overrides | None, allowed: Collection[str], context: str) -> None:
    """Refuse a key that would be accepted and then do nothing."""
    for key in overrides or {}:
        if key not in allowed:
            raise InputError(f"{key} has no effect on {context}. Leave it out.")
