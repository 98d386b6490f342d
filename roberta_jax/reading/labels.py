"""Checks on the labels that were read, whatever their layout."""

import re
from collections.abc import Collection, Iterator, Mapping
from typing import NoReturn

from roberta_jax.errors import InputError
from roberta_jax.reading.data_file import mostly
from roberta_jax.text.class_names import MAX_CLASSES, same_name
from roberta_jax.text.readers.records import number_in

LABELS_SHOWN = 20
_FRACTION = re.compile(r"[+-]?\d*[.,]\d*[1-9]\d*(e-\d+)?|\de-\d+")
_NO_NAMES = {
    "a piece of code. Write a label as its name, and several as a JSON list": re.compile(
        r"""[a-z_][\w.]*\(['"\[\d-].*|b?['"].*['"]|[\[{(]+['"].*|.*['"][\]})]+|<\w+\..*>|\w+=\w+\|.*"""
    ),
    "how a program writes a missing value. Empty such cells": re.compile(
        r"nan|NaN|<NA>|\\N|#N/A|#[A-Z/0]+[!?]"
    ),
}


def doubtful_names(places: Mapping[str, str], known: Collection[str]) -> Iterator[str]:
    """`places` has where each label first occurs."""
    are_numbers = mostly(number_in(label.replace(",", ".")) is not None for label in places)
    # SNLI has these for a row on which its annotators disagreed.
    placeholders = {
        "-1": {"0", "1", "2"} <= {*places} and "-2" not in places,
        "-": "+" not in places,
    }
    for label, where in unknown_among(places, known).items():
        if placeholders.get(label):
            yield f"{where}: {label!r} may stand for no label. If so, empty such cells."
        if are_numbers and _FRACTION.fullmatch(label):
            if_joined = " For several labels, set data.label_joiner=','." if "," in label else ""
            yield (
                f"{where}: the label {label} looks like a measurement or a probability. For a "
                f"number in each row, set data.regression=true.{if_joined}"
            )
        for problem, pattern in _NO_NAMES.items():
            if pattern.fullmatch(label):
                yield f"{where}: the label {label!r:.60} looks like {problem}."


def check_new(places: Mapping[str, str]) -> None:
    if len(places) > MAX_CLASSES:
        raise InputError(
            f"There are {len(places):,} labels, such as {max(places)!r:.40}, and the most is "
            f"{MAX_CLASSES:,}. Check data.label_column. Numbers need data.regression=true."
        )
    spellings: dict[str, str] = {}
    for label, where in places.items():
        if (other := spellings.setdefault(same_name(label).rstrip("."), label)) != label:
            raise InputError(
                f"{where}: the label {label!r} is spelled {other!r} at {places[other]}. Spell it "
                "in one way."
            )


def unknown_among(places: Mapping[str, str], known: Collection[str]) -> dict[str, str]:
    names = {*map(same_name, known)}
    # Transformers calls classes that were never named LABEL_0, LABEL_1 and so on.
    names |= {name.removeprefix("label_") for name in names}
    return {label: where for label, where in places.items() if same_name(label) not in names}


def refuse_unknown(places: Mapping[str, str], known: Collection[str]) -> NoReturn:
    label, where = next(iter(places.items()))
    raise InputError(
        f"{where}: the label {label!r:.60} is not one of those that the model learns "
        f"({', '.join([*known][:LABELS_SHOWN])})."
    )
