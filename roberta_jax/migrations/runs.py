"""What run folders and sweeps of versions 1 and 2 lack, and what they went by instead."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from roberta_jax.corpus.course import Course, Place, Source
from roberta_jax.corpus.prepared import corpus_fingerprint

if TYPE_CHECKING:
    from roberta_jax.checkpoints.run_folder import RunRecord
    from roberta_jax.runs.settings import Settings

_COOLDOWN = "optimizer.cooldown"
_IMPLIED_BY_VERSION_1: dict[str, dict[str, Any]] = {
    "classify": {"train.best_margin": 0.0},
    "race": {"model.dropout_in_head": True},
}
_IMPLIED_BY_VERSION_2 = {
    "data.allow_dev_copies": True,
    "data.keep_classes": False,
    "model.fit_head": False,
}
_PRETRAINING_IMPLIED_BY_VERSION_2 = {"train.start_afresh": True}
_VERSION_1_RECIPE = {"optimizer.learning_rate": 2e-5, "train.steps": None, "train.epochs": 5.0}
# These presets gave any data the paper's recipe.
_SQUAD_RECIPE = {"optimizer.learning_rate": 1.5e-5, "train.epochs": 2.0, "train.batch_size": 48}
_PAPERS_RECIPES: dict[str, dict[str, Any]] = {
    **dict.fromkeys(("squad:v1", "squad:v2"), _SQUAD_RECIPE | {"data.max_answer_length": 30}),
    "race": {"optimizer.learning_rate": 1e-5, "train.epochs": 4.0},
}


def upgraded(stored: dict[str, Any]) -> dict[str, Any]:
    """The content of a run.json, with what its version implied."""
    if stored["format_version"] > 2:
        return stored
    identity = _implied_by_version_2(stored["config"]) | stored["identity"]
    # Version 1 split its data by the run's seed, and read dev rows at full length.
    if stored["format_version"] == 1 and "dev" in identity:
        split = {} if stored["sources"]["dev"] else {"split_seed": identity["seed"]}
        identity = identity | split | {"dev_length": identity["data.max_length"]}
    config = with_later_keys(stored["config"])
    if config.get(_COOLDOWN) == 1:  # One update of it, whose rate is still the peak.
        config[_COOLDOWN] = 0.0
    return stored | {"config": config, "identity": identity, "head": _as_trained(stored["head"])}


def _as_trained(head: dict[str, Any]) -> dict[str, Any]:
    """Both texts of a pair got the default prompt, whatever others the model had."""
    if not (prompts := dict(head.get("prompts", ()))):
        return head
    sides = dict.fromkeys(("query", "document"), prompts.get(head["prompt_name"], ""))
    return head | {"prompts": [*map(list, (prompts | sides).items())]}


def with_later_keys(config: Mapping[str, Any]) -> dict[str, Any]:
    """Earlier settings, with the values by which their version went where it had no key."""
    implied = _IMPLIED_BY_VERSION_1.get(config["task"], {}) | _implied_by_version_2(config)
    return {**implied, **config}


def _implied_by_version_2(config: Mapping[str, Any]) -> dict[str, Any]:
    if config["task"] == "classify":
        return dict(_IMPLIED_BY_VERSION_2)
    if config["task"] == "mlm":
        return dict(_PRETRAINING_IMPLIED_BY_VERSION_2)
    if config["task"] == "tag":
        return {"data.allow_dev_copies": True, "data.keep_classes": False}
    return {"data.allow_dev_copies": True} if "data.dev_share" in config else {}


def earlier_defaults(plan: Mapping[str, Any]) -> dict[str, Any]:
    """Those with which an earlier version began a sweep. Empty for a plan of this one."""
    if not plan:
        return {}
    implied = {key: x for key, x in with_later_keys(plan).items() if key not in plan}
    if implied and plan["task"] in _PAPERS_RECIPES:
        return implied | _PAPERS_RECIPES[plan["task"]]
    is_version_1 = implied.keys() - _implied_by_version_2(plan).keys()
    return implied | _VERSION_1_RECIPE if is_version_1 else implied


def as_then_understood(given: "Settings", started: "RunRecord") -> "Settings":
    """Before version 3, a preset's value in a config file left the key to the model. So did the
    preset's length in a flag, if the model could not read so much. A cooldown of 1 was one step."""
    if started.given is not None:
        return given
    if given.values.get(_COOLDOWN) == 1 and started.config.get(_COOLDOWN) == 0:
        given = given.derived({_COOLDOWN: 0.0})
    length, left_open = "data.max_length", set(given.restated)
    if given[length] == given.defaults[length] and started.config[length] < given[length]:
        left_open.add(length)
    return dataclasses.replace(given, given=tuple(x for x in given.given if x not in left_open))


def earlier_course(record: "RunRecord", known: Sequence[Source]) -> Course | None:
    """That of a pretraining run which stored none, if the `known` sources show its sizes.

    In a format other than the default, its batch size followed from figures that it did not store.
    """
    identity, rows = record.identity, {source.rows_name: source.rows for source in known}
    fingerprints = [corpus_fingerprint(x, identity["tokenizer"]) for x in identity["data"]]
    names = [f"{x}-full-sentences-{identity['data.max_length']}" for x in fingerprints]
    weights = identity["data.weights"] or [rows.get(name) for name in names]
    is_known = identity["data.format"] == "full-sentences" and len(set(names)) == len(names)
    if not (is_known and all(weights)):
        return None
    # A source's place depends on the others' weights, and not on their sizes.
    sources = [
        Source(x if x in rows else f"unknown-{x}", rows.get(x, 1), w)
        for x, w in zip(names, weights, strict=True)
    ]
    start = Place().with_sources(sources, identity["seed"], first_number=0)
    return Course(sources, identity["train.batch_size"], start)
