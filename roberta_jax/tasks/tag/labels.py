"""Entities' labels: collecting them from data, and matching them to a model's."""

from collections.abc import Collection, Sequence

from roberta_jax.errors import InputError
from roberta_jax.tasks.tag.tagged import Tagged
from roberta_jax.text.class_names import MAX_CLASSES, same_name

LABELS_SHOWN = 20


def collect_labels(train: Sequence[Tagged], dev: Sequence[Tagged]) -> list[str]:
    if not any(example.entities for example in train):
        raise InputError(
            f"{_file(train[0])}: no training example has an entity. Check data.label_column."
        )
    # A rare label may have gone, with all its examples, to a dev set that was split off.
    same_file = dev if _file(dev[0]) == _file(train[0]) else ()
    first_seen: dict[str, tuple[str, str]] = {}
    for example in (*train, *same_file):
        for start, _, label in example.entities or ():
            here = example.where_is(start)
            other, where = first_seen.setdefault(same_name(label), (label, here))
            if other != label:
                raise InputError(
                    f"{here}: the label {label!r} is spelled {other!r} at {where}. Spell "
                    "it in one way."
                )
    labels = sorted(label for label, _ in first_seen.values())
    if len(labels) > MAX_CLASSES:
        raise InputError(
            f"There are {len(labels):,} labels, such as {labels[-1]!r:.40}. Check "
            f"data.label_column (at most {MAX_CLASSES:,})."
        )
    check_labels(dev, labels, "does not occur in the training data")
    return labels


def check_labels(examples: Sequence[Tagged], known: Collection[str], problem: str) -> None:
    names = set(map(same_name, known))
    for example in examples:
        for start, end, label in example.entities or ():
            if same_name(label) not in names:
                raise InputError(
                    f"{example.where_is(start)}: the label {label!r} of "
                    f"{example.text[start:end]!r:.40} {problem} "
                    f"({', '.join([*known][:LABELS_SHOWN])})."
                )


def _file(example: Tagged) -> str:
    return example.where.rpartition(", ")[0]
