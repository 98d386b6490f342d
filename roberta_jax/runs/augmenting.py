"""What a run's `augment.method` needs beside its training rows."""

import dataclasses
import functools
import hashlib
import json
import logging
import math
from collections.abc import Callable, Sequence
from typing import Any

from roberta_jax.checkpoints.locate import is_stored, open_model
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.cluster import on_every_host
from roberta_jax.errors import InputError
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.runs.configured import augmentation_for
from roberta_jax.runs.runtime import make_runtime
from roberta_jax.runs.settings import Settings
from roberta_jax.storage import PathLike, as_path
from roberta_jax.tasks.mlm.contextual import Contextual
from roberta_jax.tasks.supervised import Supervised
from roberta_jax.text.augment.augmentation import (
    Augmenter,
    Request,
    Rewriter,
    method_named,
    texts_of,
    warn_if_unspaced,
)
from roberta_jax.text.augment.methods import Method
from roberta_jax.text.augment.paraphrases import (
    PARAPHRASES_COLUMN,
    Paraphrases,
    paraphrase_rewriter,
)

logger = logging.getLogger(__name__)

SPACING_SAMPLE = 1024
# A call of the language model has a row for about this many of a batch's examples.
EXAMPLES_PER_ROW = 8


@dataclasses.dataclass(frozen=True)
class AugmentationSources:
    """Each is opened on first use."""

    settings: Settings
    init: PathLike = ""

    @property
    def _method(self) -> Method:
        return method_named(self.settings["augment.method"])

    def identity(self, examples: Sequence[Any]) -> dict[str, str]:
        """What may not change while the run lasts. Refuses a source that cannot be used."""
        if self._method.uses_language_model:
            return {"language_model": self._language_model.checksum}
        return self.of_rows(examples)

    def of_rows(self, examples: Sequence[Any]) -> dict[str, str]:
        """The part of the identity that comes from the data."""
        if self._method.reads_paraphrases:
            content = json.dumps(paraphrases_of(examples)).encode()
            return {PARAPHRASES_COLUMN: hashlib.sha256(content).hexdigest()[:16]}
        return {}

    @property
    def recorded_keys(self) -> dict[str, str]:
        """Exports are published, so a model on the disk loses its folders."""
        name = self.settings["augment.model"]
        return {"augment.model": as_path(name).name} if name and is_stored(name) else {}

    def augmenter(self, task: Supervised, units: Sequence[Any]) -> Augmenter:
        augmentation = augmentation_for(self.settings)
        if self._method.works_on_words:
            sample = units[:SPACING_SAMPLE]
            warn_if_unspaced([text for x in sample for text, _ in texts_of(x, task.augmented)])
        rewriter: Rewriter | None
        if self._method.uses_language_model:
            rewriter = self._contextual_rewriter(task.max_length)
        elif self._method.reads_paraphrases:
            by_row = paraphrases_of(units)
            logger.info(f"{sum(map(bool, by_row)):,} of {len(units):,} rows have paraphrases.")
            rewriter = paraphrase_rewriter(by_row)
        else:
            texts = (text for unit in units for text, _ in texts_of(unit, task.augmented))
            rewriter = augmentation.text_rewriter(texts)
        return Augmenter(augmentation, task.augmented, rewriter)

    def check_available(self, read_examples: Callable[[], Sequence[Any]]) -> None:
        """Refuses a method that lacks its word list, its column or its model."""
        self._method.check_installed()
        if self._method.reads_paraphrases:
            paraphrases_of(read_examples())
        if self._method.uses_language_model and self.init:
            open_language_model(self.settings["augment.model"] or self.init)

    @functools.cached_property
    def _language_model(self) -> StoredModel:
        name = self.settings["augment.model"] or self.init
        return on_every_host("opening the language model", lambda: open_language_model(name))

    def _contextual_rewriter(self, max_length: int) -> Rewriter:
        model = self._language_model
        length = model.trained_length or model.architecture.stated_length
        task = Contextual(model.tokenizer, min(max_length, length))
        # In bfloat16, the words drawn would depend on the devices.
        own = {"train.precision": "float32", "data.max_length": task.max_length}
        settings = self.settings.derived(own)
        runtime = make_runtime(settings, model.architecture, model.required_head, training=False)
        rows = math.ceil(settings.train.batch_size / EXAMPLES_PER_ROW)
        runner = runtime.prediction_runner(task, model.tokenizer, pack=True, rows=rows)
        parameters = runtime.devices.place_parameters(model.parameters)

        def rewrite(requests: Sequence[Request]) -> list[str]:
            found = zip(requests, runner.undecoded(parameters, requests), strict=True)
            return [task.decode(request, *outputs)["text"] for request, outputs in found]

        return rewrite


def open_language_model(name: PathLike) -> StoredModel:
    try:
        model = open_model(name)
    except InputError as error:
        raise InputError(
            f"augment.method=contextual needs its language model at every start. {error} "
            "If it has moved, name it as augment.model."
        ) from None
    if not isinstance(model.head, MaskedLM):
        raise InputError(
            f"augment.method=contextual needs a masked language model, and {name} has no such "
            "head. Name one as augment.model."
        )
    return model


def paraphrases_of(examples: Sequence[Any]) -> list[Paraphrases]:
    by_row = [getattr(example, "paraphrases", ()) for example in examples]
    if not any(by_row):
        raise InputError(
            f"augment.method=paraphrases needs a column {PARAPHRASES_COLUMN!r}, and no training "
            "row has one. `roberta-jax augment --method back-translation` writes it."
        )
    return by_row
