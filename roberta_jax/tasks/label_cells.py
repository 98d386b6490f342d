"""What a label's cell holds: one label, none, or several."""

import logging
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from roberta_jax.text.readers.literals import unpacked
from roberta_jax.text.readers.records import Record
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

Item = TypeVar("Item")
# In a column whose numbers have class names, as Hugging Face's `datasets` writes it.
NO_CLASS = -1


def cell_content(record: Record, column: str) -> Any:
    """A list, if the cell holds or spells one."""
    value = unpacked(record.values.get(column))
    is_from_label_studio = isinstance(value, dict) and "choices" in value
    value = value["choices"] if is_from_label_studio else value
    return list(value) if isinstance(value, tuple | set) or value == {} else value


def single_label(record: Record, column: str, advice: str = "Keep one.") -> Record | None:
    """A record with just the label, out of the list that annotation tools put around it."""
    if isinstance(value := cell_content(record, column), list):
        if len(value) > 1:
            raise record.error(
                f"{column!r} holds {len(value)} labels, {value!r:.60}, and this model learns one "
                f"for each row. {advice}"
            )
        value = value[0] if value else None
    label = Record({column: value}, record.where)
    is_hidden = column in record.class_names and value == NO_CLASS
    return None if is_hidden or label.is_empty(column) else label


def class_name(label: Record, column: str, names: Sequence[str]) -> str:
    if (number := label.field(column)) not in range(len(names)):
        raise label.error(f"{column!r} is {number!r}, and the file names {len(names)} classes.")
    return names[int(number)]


def without_unlabelled(rows: Sequence[tuple[Record, Item]], label: Callable[[Item], Any]) -> list:
    """Where no row has a label, the file is a test set, and all stay."""
    unlabelled = [record for record, item in rows if label(item) is None]
    if len(unlabelled) in (0, len(rows)):
        return [item for _, item in rows]
    logger.warning(
        f"Skipped {counted(len(unlabelled), 'row')} without a label, first at "
        f"{unlabelled[0].where}."
    )
    return [item for _, item in rows if label(item) is not None]
