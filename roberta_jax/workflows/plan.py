"""Compile a run's real train step, without data, to see whether it fits."""

import dataclasses
import logging
import math
import re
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
from roberta_jax.training.absent_tpu import topology_devices
from roberta_jax.training.batch_shape import Shape
from roberta_jax.training.flops import training_flops_per_token
from roberta_jax.training.hardware import is_out_of_memory, memory_bytes
from roberta_jax.training.task import Objective
from roberta_jax.workflows.corpora import pretraining_head
from roberta_jax.workflows.pretrain import new_architecture
from roberta_jax.workflows.runtime import Runtime, make_runtime
from roberta_jax.workflows.settings import ConfigSource, Overrides, preset, resolve_config
from roberta_jax.workflows.task_catalogue import task_without_model
from roberta_jax.workflows.training_run import make_trainer

logger = logging.getLogger(__name__)

# Stands in for a length that only the data could give; it changes nothing that is reported.
_STEPS = 2**30
_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def plan(
    config: ConfigSource,
    *,
    topology: str | None = None,
    init: PathLike | None = None,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """A fine-tuning config is planned for its worst batch: every example at full length."""
    settings = resolve_config(config, overrides)
    architecture = planned_architecture(settings, init)
    step = PlannedStep(settings, architecture, topology_devices(topology) if topology else None)
    runtime, shape = step.runtime, step.shape(step.runtime.capacity.max_rows)
    devices, capacity = runtime.devices, memory_bytes(runtime.devices.first)
    micro_batch = shape.rows // devices.batch_shards
    used = step.memory(shape)
    flops = training_flops_per_token(architecture, shape.length, settings.data.get("mask_rate", 0))
    return {
        "devices": devices.mesh.size,
        "device_kind": devices.first.device_kind,
        "mesh": dict(devices.mesh.shape),
        "batch_size": settings.train.batch_size,
        "micro_batch_size": micro_batch,
        "accumulation": shape.accumulation,
        "precision": runtime.compute.dtype,
        "attention": runtime.compute.attention,
        "parameters": runtime.model.parameter_count,
        "flops_per_token": flops,
        "flops_per_step": flops * settings.train.batch_size * step.sequences * shape.length,
        "memory_bytes": used,
        "capacity_bytes": capacity,
        "fits": used is not None and used <= capacity,
        "largest_micro_batch_size": _largest(step, micro_batch, used, capacity),
    }


def planned_architecture(settings: ConfigDict, init: PathLike | None) -> Architecture:
    if init:
        return open_model(init).architecture
    sized = settings if settings.model.get("layers") else preset("pretrain:base")
    return new_architecture(sized, sized.tokenizer.vocab_size)


class PlannedStep:
    def __init__(self, settings: ConfigDict, architecture: Architecture, devices: Any) -> None:
        self._settings, self._task = settings, None
        self.objective: Objective = MaskedLMObjective()
        if settings.task == "mlm":
            head, self.sequences = pretraining_head(settings.data), 1
        else:
            task = task_without_model(settings)
            head, self.sequences = task.typical_head, task.typical_sequences
            self.objective = self._task = dataclasses.replace(task, head=head)
        self.runtime: Runtime = make_runtime(settings, architecture, head, True, devices)

    def shape(self, max_rows: int | None) -> Shape:
        capacity = dataclasses.replace(self.runtime.capacity, max_rows=max_rows)
        examples, length = self._settings.train.batch_size, self._settings.data.max_length
        if self._task:
            return unpacked_shape(examples, length, self.sequences, capacity)
        return capacity.shape_for(examples, length)

    def memory(self, shape: Shape) -> int | None:
        """Bytes on each device. A TPU compiler that runs out may not say how many it needed."""
        devices, data = self.runtime.devices, self._settings.data
        logger.info(f"Compiling for a micro-batch of {shape.rows // devices.batch_shards}.")
        if self._task:
            row = fill_batch([], 1, shape.length, {**self._task.fields, "example": 0})
        else:
            slots = masked_slots(shape.length, data.mask_rate, data.whole_word)
            row = empty_batch(shape.length, slots, pretraining_head(data).next_sentence)
        batch = {
            name: jax.ShapeDtypeStruct(
                (shape.accumulation, shape.rows, *np.shape(array)[1:]),
                array.dtype,
                sharding=devices.sharding(None, BATCH),
            )
            for name, array in row.items()
        }
        trainer = make_trainer(self._settings, self.runtime, self.objective, _STEPS)
        try:
            usage = trainer.lower(batch).compile().memory_analysis()
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error):
                raise
            found = re.search(r"(?:Used |temporaries \()([\d.]+)([KMGT])", str(error))
            return int(float(found[1]) * _UNITS[found[2]]) if found else None
        kept = usage.argument_size_in_bytes + usage.output_size_in_bytes - usage.alias_size_in_bytes
        return kept + usage.temp_size_in_bytes + usage.generated_code_size_in_bytes


def _largest(step: PlannedStep, tried: int, used: int | None, capacity: int) -> int | None:
    """Double or halve the micro-batch until the answer changes. None if not even one row fits."""
    shards = step.runtime.devices.batch_shards

    def rows_and_fit(limit: int) -> tuple[int, bool]:
        shape = step.shape(limit)
        return shape.rows // shards, (step.memory(shape) or math.inf) <= capacity

    if used is not None and used <= capacity:
        while step.shape(tried).accumulation > 1:
            rows, fits = rows_and_fit(2 * tried)
            if not fits or rows <= tried:
                break
            tried = rows
        return tried
    while (tried := tried // 2) * shards >= step.sequences:
        tried, fits = rows_and_fit(tried)
        if fits:
            return tried
    return None
