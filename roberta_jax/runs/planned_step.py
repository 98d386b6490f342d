"""A config's real train step, without its data."""

import dataclasses
import functools
import logging
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from roberta_jax.batching.shapes import Shape
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.hardware import is_out_of_memory
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.axes import BATCH
from roberta_jax.runs.added_vocabulary import with_added_vocabulary
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.configured import task_for
from roberta_jax.runs.model_defaults import with_memory_for, with_model_defaults, with_own_pooling
from roberta_jax.runs.overrides import refuse_keys
from roberta_jax.runs.pretraining import new_architecture
from roberta_jax.runs.recipe import rate_for
from roberta_jax.runs.runtime import make_runtime
from roberta_jax.runs.settings import Settings
from roberta_jax.runs.train import make_trainer
from roberta_jax.storage import PathLike
from roberta_jax.training.flops import training_flops_per_token
from roberta_jax.training.step import Trainer

logger = logging.getLogger(__name__)

# Stands in for a length that only the data could give; it changes nothing that is reported.
_STEPS = 2**30
_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def planned_start(settings: Settings, init: PathLike) -> StoredModel:
    return with_added_vocabulary(open_model(init), settings, "utf-8")[0]


def planned_architecture(settings: Settings, init: PathLike | None) -> Architecture:
    if init:
        return planned_start(settings, init).architecture
    if settings["tokenizer.add"]:
        refuse_keys(["tokenizer.add"], "a run without --init")
    sized = settings if settings.values.get("model.layers") else resolve_settings("pretrain:base")
    return new_architecture(sized, sized["tokenizer.vocab_size"])


class PlannedStep:
    """A fine-tuning config is planned for its worst batch: every example at full length."""

    def __init__(
        self,
        settings: Settings,
        architecture: Architecture,
        absent_devices: Sequence[Any] | None = None,
        start: StoredModel | None = None,
    ) -> None:
        settings = with_model_defaults(settings, architecture)
        self.task, settings = with_own_pooling(task_for(settings), settings, start)
        settings = with_memory_for(settings.data.max_length, settings)
        if settings["optimizer.learning_rate"] is None:
            settings = settings.derived({"optimizer.learning_rate": rate_for(architecture, _STEPS)})
        self._settings, self.architecture = settings, architecture
        self._is_absent = bool(absent_devices)
        self.runtime = make_runtime(
            settings,
            architecture,
            self.task.head,
            training=True,
            device_list=absent_devices,
            is_absent=self._is_absent,
        )
        length, masked_share = self.task.max_length, self.task.masked_share
        self.tokens = settings.train.batch_size * self.task.typical_sequences * length
        self.flops_per_token = training_flops_per_token(architecture, length, masked_share)

    @functools.cached_property
    def trainer(self) -> Trainer:
        return make_trainer(self._settings, self.runtime, self.task, _STEPS)

    def shape(self, max_rows: int | None) -> Shape:
        capacity = dataclasses.replace(self.runtime.capacity, max_rows=max_rows)
        return self.task.largest_shape(self._settings.train.batch_size, capacity)

    def memory(self, shape: Shape) -> int | None:
        """Bytes on each device. A TPU compiler that runs out may not say how many it needed."""
        devices = self.runtime.devices
        logger.info(f"Compiling for a micro-batch of {shape.rows // devices.batch_shards}.")
        batch = {
            name: jax.ShapeDtypeStruct(
                (shape.accumulation, shape.rows, *np.shape(array)[1:]),
                array.dtype,
                sharding=devices.sharding(None, BATCH),
            )
            for name, array in self.task.empty_row(shape.length).items()
        }
        try:
            trainer = self.trainer
            compiled = trainer.lower(batch).compile() if self._is_absent else trainer.compile(batch)
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error):
                raise
            found = re.search(r"(?:Used |temporaries \()([\d.]+)([KMGT])", str(error))
            return int(float(found[1]) * _UNITS[found[2]]) if found else None
        usage = compiled.memory_analysis()
        kept = usage.argument_size_in_bytes + usage.output_size_in_bytes - usage.alias_size_in_bytes
        return kept + usage.temp_size_in_bytes + usage.generated_code_size_in_bytes
