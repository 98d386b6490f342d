"""Class names: collecting them from data, matching them to a model's, and weighting them."""

import collections
import math
import re
from collections.abc import Mapping, Sequence

from roberta_jax.errors import InputError

MAX_CLASSES = 10_000
_INTEGER = re.compile(r"[+-]?\d{1,100}")
_NEEDLESS_ZEROS = re.compile(r"([+-]?\d+)\.0+")
_DECIMAL = re.compile(r"[+-]?\d*[.,]\d+")
# More classes than this, named like 3.25, are surely measurements.
MAX_DECIMAL_CLASSES = 12


def same_name(label: str) -> str:
    """Labels that are equal under this function are one class."""
    return label.casefold()


def collect_labels(first_seen: Mapping[str, str]) -> tuple[str, ...]:
    """Takes where each label first occurs, and returns the labels in a natural order."""
    labels = sorted(first_seen)
    spellings: dict[str, str] = {}
    for label in labels:
        value = whole[1] if (whole := _NEEDLESS_ZEROS.fullmatch(label)) else same_name(label)
        if (other := spellings.setdefault(value, label)) != label:
            raise InputError(
                f"{first_seen[label]}: the label {label!r} is spelled {other!r} at "
                f"{first_seen[other]}. Spell a class in one way."
            )
    if len(labels) < 2:
        raise InputError(f"Every training example has the label {labels[0]!r}; two are needed.")
    are_decimals = sum(bool(_DECIMAL.fullmatch(label)) for label in labels) > MAX_DECIMAL_CLASSES
    if are_decimals or len(labels) > MAX_CLASSES:
        raise InputError(
            f"The labels have {len(labels):,} different values, such as {labels[-1]!r:.40}. For "
            f"numbers set data.regression=true; otherwise check data.label_column (at most "
            f"{MAX_CLASSES:,} classes)."
        )
    return tuple(sorted(labels, key=int) if all(map(_INTEGER.fullmatch, labels)) else labels)


def class_weights(
    setting: Sequence[str], labels: Sequence[str], seen: Sequence[str]
) -> dict[str, float]:
    """`balanced`, or `NAME=WEIGHT` items; a class that is not named has weight 1."""
    weights = dict.fromkeys(labels, 1.0)
    if tuple(setting) == ("balanced",):
        counts = collections.Counter(seen)
        return weights | {name: len(seen) / len(counts) / count for name, count in counts.items()}
    for item in setting:
        name, _, number = item.rpartition("=")
        try:
            weight = float(number)
        except ValueError:
            weight = math.nan
        if name not in weights or not 0 < weight < math.inf:
            raise InputError(
                f"data.class_weights has {item!r}. Give `balanced`, or positive weights as in "
                f"{labels[0]}=1,{labels[1]}=3."
            )
        weights[name] = weight
    return weights
