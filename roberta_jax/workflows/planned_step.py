"""A config's real train step, without its data."""

import dataclasses
import functools
import logging
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from roberta_jax.checkpoints.locate import open_model
from roberta_jax.corpus.masking import masked_slots
from roberta_jax.model.axes import BATCH
from roberta_jax.model.spec import Architecture
from roberta_jax.storage import PathLike
from roberta_jax.tasks.layouts import unpacked_shape
from roberta_jax.tasks.mlm import MaskedLMObjective, empty_batch
from roberta_jax.tasks.packing import fill_batch
from roberta_jax.training.batch_shape import Shape
from roberta_jax.training.flops import training_flops_per_token
from roberta_jax.training.hardware import is_out_of_memory
from roberta_jax.training.sharding import Batch
from roberta_jax.training.step import Trainer
from roberta_jax.training.task import Objective
from roberta_jax.workflows.corpora import pretraining_head
from roberta_jax.workflows.pretrain import new_architecture
from roberta_jax.workflows.recipe import rate_for
from roberta_jax.workflows.runtime import make_runtime
from roberta_jax.workflows.settings import preset
from roberta_jax.workflows.task_catalogue import task_without_model
from roberta_jax.workflows.training_run import make_trainer

logger = logging.getLogger(__name__)

# Stands in for a length that only the data could give; it changes nothing that is reported.
_STEPS = 2**30
_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def planned_architecture(settings: ConfigDict, init: PathLike | None) -> Architecture:
    if init:
        return open_model(init).architecture
    sized = settings if settings.model.get("layers") else preset("pretrain:base")
    return new_architecture(sized, sized.tokenizer.vocab_size)


class PlannedStep:
    """A fine-tuning config is planned for its worst batch: every example at full length."""

    def __init__(
        self,
        settings: ConfigDict,
        architecture: Architecture,
        absent_devices: Sequence[Any] | None = None,
    ) -> None:
        self._settings, self.architecture, self._task = settings, architecture, None
        self.objective: Objective = MaskedLMObjective()
        if settings.task == "mlm":
            head, self.sequences = pretraining_head(settings.data), 1
        else:
            task = task_without_model(settings)
            head, self.sequences = task.typical_head, task.typical_sequences
            if settings.optimizer.learning_rate is None:
                settings.optimizer.learning_rate = rate_for(architecture, _STEPS)
            self.objective = self._task = dataclasses.replace(task, head=head)
        self._is_absent = bool(absent_devices)
        self.runtime = make_runtime(
            settings,
            architecture,
            head,
            training=True,
            device_list=absent_devices,
            is_absent=self._is_absent,
        )
        length, mask_rate = settings.data.max_length, settings.data.get("mask_rate", 0)
        self.tokens = settings.train.batch_size * self.sequences * length
        self.flops_per_token = training_flops_per_token(architecture, length, mask_rate)

    @functools.cached_property
    def trainer(self) -> Trainer:
        return make_trainer(self._settings, self.runtime, self.objective, _STEPS)

    def shape(self, max_rows: int | None) -> Shape:
        capacity = dataclasses.replace(self.runtime.capacity, max_rows=max_rows)
        examples, length = self._settings.train.batch_size, self._settings.data.max_length
        if self._task:
            return unpacked_shape(examples, length, self.sequences, capacity)
        return capacity.shape_for(examples, length)

    def empty_row(self, length: int) -> Batch:
        if self._task:
            return fill_batch([], 1, length, {**self._task.fields, "example": 0})
        data = self._settings.data
        slots = masked_slots(length, data.mask_rate, data.whole_word)
        return empty_batch(length, slots, pretraining_head(data).next_sentence)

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
            for name, array in self.empty_row(shape.length).items()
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
