"""Show how a file was read."""

import collections
import json
import logging
from typing import Any

from roberta_jax.reading.labels import LABELS_SHOWN
from roberta_jax.reading.reader import Reading
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

EXAMPLES_SHOWN, CHARACTERS_SHOWN = 3, 200


def summary(reading: Reading) -> dict[str, Any]:
    reader = reading.reader
    labels = collections.Counter(x for one in reading.examples for x, _ in reader.labels_of(one))
    keys = {key: getattr(reader, key) for key in reader.keys if key != "layout"}
    return {
        "layout": reader.layout,
        "keys": {f"data.{key}": x for key, x in keys.items() if x not in ("", (), None)},
        "read": [column for column in reading.columns if column not in reading.unread],
        "unread": reading.unread,
        "examples": len(reading.examples),
        "skipped": sum(remark.skips for remark in reading.remarks),
        "remarks": reading.counted_remarks,
        "labels": dict(labels.most_common()),
        "first": [*map(reader.shown_row, reading.examples[:EXAMPLES_SHOWN])],
    }


def show(reading: Reading, with_examples: bool = False) -> None:
    found = summary(reading)
    read, unread = (", ".join(map(repr, found[key][:LABELS_SHOWN])) for key in ("read", "unread"))
    logger.info(
        f"Read {counted(found['examples'], 'example')} from {reading.source} as "
        f"{found['layout']}. Columns: {read}. Not read: {unread or 'none'}."
    )
    if not with_examples:
        return
    if labels := [f"{label!r} {count:,}" for label, count in found["labels"].items()]:
        more = ", ..." if len(labels) > LABELS_SHOWN else ""
        logger.info(f"{counted(len(labels), 'label')}: {', '.join(labels[:LABELS_SHOWN])}{more}.")
    first = (f"{key} {_shortened(value)}" for key, value in found["first"][0].items())
    logger.info(f"The first: {', '.join(first)}")


def _shortened(value: Any) -> str:
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if len(text) <= CHARACTERS_SHOWN else f"{text[:CHARACTERS_SHOWN]}..."
