"""Rows that are both trained on and scored."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.configs.common import PRETRAINING
from roberta_jax.devices.cluster import on_every_host
from roberta_jax.errors import InputError
from roberta_jax.reading.labels import unknown_among
from roberta_jax.reading.reader import Reader
from roberta_jax.tasks.scoring import unseen
from roberta_jax.text.copies import Fingerprints
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)


def without_dev_rows(reader: Reader, train: list, dev: Sequence[Any]) -> list:
    is_shared = np.isin(reader.fingerprints(train), reader.fingerprints(dev))
    if is_shared.all():
        raise InputError(
            "Every row of --data is also in --dev, so none would be left to train on. Give other "
            "rows as --dev, leave it out, or set data.allow_dev_copies=true."
        )
    kept = unseen(train, is_shared.tolist())
    if lost := unknown_among(reader.label_places(train), reader.label_places(kept)):
        label, where = next(iter(lost.items()))
        raise InputError(
            f"{where}: every row with the label {label!r:.60} is also in --dev, so it could not "
            "be learnt. Remove those rows from --dev."
        )
    if is_shared.any():
        logger.warning(
            f"{counted(int(is_shared.sum()), 'row of --data is', 'rows of --data are')} also in "
            f"--dev, and so left out of training, first at {train[is_shared.argmax()].where}."
        )
    return kept


def trained_rows(reader: Reader, train: Sequence[Any], start: StoredModel) -> Fingerprints:
    """Those that a run's model will have seen, in this run or an earlier one."""
    own = np.unique(reader.fingerprints(train))
    earlier = on_every_host("reading the starting model", start.read_fingerprints)
    return own if earlier is None else np.union1d(own, earlier)


def known_rows(models: Sequence[StoredModel]) -> Fingerprints | None:
    """Those that any of them has trained on; None if none has a record."""
    records = on_every_host("reading the model", lambda: [x.read_fingerprints() for x in models])
    known = [record for record in records if record is not None]
    return np.concatenate(known) if known else None


def may_have_seen(start: StoredModel) -> bool:
    """Whether it was fine-tuned here on rows that are not known, as those of an export are not."""

    def has_unknown_rows() -> bool:
        was_finetuned = start.config.get("task", PRETRAINING) != PRETRAINING
        return was_finetuned and start.read_fingerprints() is None

    return on_every_host("reading the starting model", has_unknown_rows)


def seen_dev_rows(reader: Reader, dev: Sequence[Any], trained: Fingerprints) -> list[bool]:
    """An official data set may repeat a row, and --init may have trained on some."""
    is_seen = np.isin(reader.fingerprints(dev), trained).tolist()
    warn_of_seen(is_seen, "dev rows")
    return is_seen


def warn_of_seen(is_seen: Sequence[bool], rows: str) -> None:
    if all(is_seen):
        logger.warning(f"The model has trained on all the {rows}, so their scores flatter it.")
    elif any(is_seen):
        logger.warning(
            f"The model has trained on {sum(is_seen):,} of the {len(is_seen):,} {rows}. The scores "
            "whose names have `unseen` leave those out."
        )
