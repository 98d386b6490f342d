"""Class names: collecting them from data, matching them to a model's, and weighting them."""

import collections
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from roberta_jax.errors import InputError
from roberta_jax.text.class_names import MAX_CLASSES, plain_name, same_name

_INTEGER = re.compile(r"[+-]?\d{1,100}")
_DECIMAL = re.compile(r"[+-]?\d*[.,]\d+")
# More classes than this, named like 3.25, are surely measurements.
MAX_DECIMAL_CLASSES = 12


def is_numbered(labels: Iterable[str]) -> bool:
    """Transformers calls classes that were never named LABEL_0, LABEL_1 and so on."""
    return all(_INTEGER.fullmatch(same_name(label).removeprefix("label_")) for label in labels)


def one_spelling(labels: Collection[str]) -> dict[str, str]:
    """For each label its plainest spelling among them, such as `1` for `1.0`. Case stays."""
    chosen = {plain_name(x): x for x in sorted(labels, key=lambda x: (len(x), x), reverse=True)}
    return {label: chosen[plain_name(label)] for label in labels}


def collect_labels(first_seen: Mapping[str, str], order: Sequence[str] = ()) -> tuple[str, ...]:
    """Takes where each label first occurs. Returns the labels in `order`, or a natural one."""
    labels = sorted(first_seen)
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(same_name(label), label)) != label:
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
    numbers = {same_name(label): number for number, label in enumerate(order)}
    if numbers.keys() >= spellings.keys():
        return tuple(sorted(labels, key=lambda label: numbers[same_name(label)]))
    return tuple(sorted(labels, key=int) if all(map(_INTEGER.fullmatch, labels)) else labels)


def class_weights(
    setting: Sequence[str], labels: Sequence[str], seen: Sequence[str]
) -> dict[str, float]:
    """`balanced`, or `NAME=WEIGHT` items; a class that is not named has weight 1."""
    weights = dict.fromkeys(labels, 1.0)
    if tuple(setting) == ("balanced",):
        counts = collections.Counter(seen)
        return weights | {name: len(seen) / len(counts) / count for name, count in counts.items()}
    spellings = {plain_name(label): label for label in labels}
    for item in setting:
        name, _, number = item.rpartition("=")
        name = name if name in weights else spellings.get(plain_name(name), name)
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
