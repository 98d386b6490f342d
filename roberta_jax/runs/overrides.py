"""Check a setting's key and value. A value may be text, as on the command line."""

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.wording import choice_among, nearest

Overrides = Mapping[str, Any]

PRECISIONS = ("auto", "bfloat16", "float32")
LENGTH_KEYS = ("train.steps", "train.epochs")
_OPTIONAL = (
    "train.micro_batch_size",
    "train.eval_every",
    "optimizer.cooldown",
    "model.rotary_base",
    "data.mix_power",
    "model.fit_head",
    "data.header",
    "data.scoring_mask_rate",
    "data.multi_label",
    "data.skip_blanks",
    "data.dev_share",
    "data.min_score",
    "data.mined_negatives",
    *("data.prompt", "data.query_prompt", "data.document_prompt"),
    "data.window_overlap",
    "data.max_question_length",
    "augment.alpha",
)
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}

# Numbers are at least 0 unless a rule here says more.
_MASK_RATES = ("data.mask_rate", "data.scoring_mask_rate")
_POSITIVE = (
    *LENGTH_KEYS,
    *("train.batch_size", "train.micro_batch_size", "train.keep_last", "optimizer.epsilon"),
    *("model.layers", "model.hidden_size", "model.heads", "model.feed_forward_size"),
    *("mesh.fsdp", "mesh.tensor", "data.max_length", "data.dev_share", "model.rotary_base"),
    *("data.max_question_length", "data.max_answer_length", *_MASK_RATES),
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
    (_MASK_RATES, lambda value: value <= 1, "at most 1"),
    (["seed"], lambda value: value < 2**32, "below 2^32"),
    (["train.precision"], PRECISIONS.__contains__, f"one of {', '.join(PRECISIONS)}"),
)


def with_overrides(
    values: Mapping[str, Any], types: Mapping[str, type], overrides: Overrides
) -> dict[str, Any]:
    """`types` has every key that may be overridden."""
    changed = dict(values)
    for key, value in overrides.items():
        if key not in types:
            raise InputError(f"Unknown config key {key}. {_advice(key, types)}")
        changed[key] = _convert(key, value, types[key], values[key])
    lengths = [key for key in LENGTH_KEYS if key in overrides and changed[key] is not None]
    if len(lengths) == 2:
        raise InputError("Set train.steps or train.epochs, and leave the other as None.")
    if lengths:
        changed |= {key: None for key in LENGTH_KEYS if key not in lengths}
    if any(map(values.get, LENGTH_KEYS)) and not any(map(changed.get, LENGTH_KEYS)):
        raise InputError("Set train.steps or train.epochs.")
    return changed


def with_stage_overrides(
    stages: Mapping[str, Overrides], overrides: Overrides
) -> tuple[dict[str, Overrides], Overrides]:
    """The stages with their own overrides, and the overrides that are for all of them."""
    changed, shared = dict(stages), {}
    for key, value in overrides.items():
        section, name, own_key = [*key.split(".", 2), "", ""][:3]
        if stages and section == "stages":
            if name not in stages:
                raise InputError(f"There is no stage {name!r}. {choice_among(name, stages)}")
            replaced = LENGTH_KEYS if own_key in LENGTH_KEYS else ()
            kept = {x: y for x, y in changed[name].items() if x not in replaced}
            changed[name] = kept | {own_key: value}
            continue
        for name, own in stages.items():
            if key in own or (key in LENGTH_KEYS and own.keys() & LENGTH_KEYS):
                raise InputError(f"The stage {name} sets {key} itself. Write stages.{name}.{key}.")
        shared[key] = value
    return changed, shared


def refuse_keys(keys: Iterable[str], context: str) -> None:
    """For keys that would be accepted and then do nothing."""
    for key in keys:
        raise InputError(f"{key} has no effect on {context}. Leave it out.")


def _advice(key: str, known: Collection[str]) -> str:
    """Names are compared without their sections, which would make any two of one look alike."""
    section, _, name = key.replace("-", "_").lower().rpartition(".")
    own_section_last = sorted(known, key=lambda other: other.startswith(f"{section}."))
    by_name = {other.rpartition(".")[2]: other for other in own_section_last}
    near = name if name in by_name else nearest(name, by_name)
    meant = [near] if near else [other for other in by_name if _is_short_for(name, other)]
    if len(meant) == 1:
        return f"Did you mean {by_name[meant[0]]}?"
    return "`roberta-jax settings PRESET` lists a preset's keys."


def _is_short_for(short: str, name: str) -> bool:
    """As `lr` is for `learning_rate`, and `eps` for `epsilon`."""
    initials = "".join(word[:1] for word in name.split("_"))
    return (len(short) > 1 and short == initials) or (len(short) > 2 and name.startswith(short))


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
