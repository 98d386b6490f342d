"""A config's real train step, without its run."""

import dataclasses
import functools
import logging
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from roberta_jax.batching.shapes import Shape
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.exchanges import exchanged_bytes
from roberta_jax.devices.hardware import is_out_of_memory
from roberta_jax.errors import InputError
from roberta_jax.jax_internals import ABSENT_GPU_OPTIONS, assuming_cudnn, without_caching
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.axes import BATCH
from roberta_jax.reading.summary import show
from roberta_jax.runs.added_vocabulary import with_added_vocabulary
from roberta_jax.runs.config import resolve_settings
from roberta_jax.runs.configured import augmentation_for, count_steps, supervised_task
from roberta_jax.runs.examples import Examples, read_training_set, task_keys
from roberta_jax.runs.mining import with_stand_ins
from roberta_jax.runs.overrides import refuse_keys
from roberta_jax.runs.pretraining_model import new_architecture
from roberta_jax.runs.resolution import resolve
from roberta_jax.runs.runtime import make_runtime
from roberta_jax.runs.settings import Settings
from roberta_jax.runs.train import make_trainer
from roberta_jax.storage import PathLike
from roberta_jax.training.step import Trainer

logger = logging.getLogger(__name__)

# Stands in for a length that only the data could give; it changes nothing that is reported.
_STEPS = 2**30
_UNITS = {"K": 2**10, "M": 2**20, "G": 2**30, "T": 2**40}


def planned_start(settings: Settings, init: PathLike, encoding: str = "utf-8") -> StoredModel:
    return with_added_vocabulary(open_model(init), settings, encoding)


def planned_architecture(settings: Settings, init: PathLike | None) -> Architecture:
    if init:
        return planned_start(settings, init).architecture
    if settings["tokenizer.add"]:
        refuse_keys(["tokenizer.add"], "a run without --init")
    sized = settings if settings.values.get("model.layers") else resolve_settings("pretrain:base")
    return new_architecture(sized, sized["tokenizer.vocab_size"])


class Needs(NamedTuple):
    """Of each device. A TPU compiler that runs out of memory may give neither."""

    memory_bytes: int | None
    exchanged_bytes: int | None = None

    def fits(self, capacity: int) -> bool:
        return self.memory_bytes is not None and self.memory_bytes <= capacity


class PlannedStep:
    """A fine-tuning config is planned for its worst batch: every example at full length."""

    def __init__(
        self,
        given: Settings,
        architecture: Architecture,
        absent_devices: Sequence[Any] | None = None,
        start: StoredModel | None = None,
        examples: Examples | None = None,
    ) -> None:
        settings, self.task, training_set, architecture = resolve(
            given, architecture, start, examples=examples
        )
        self.updates = settings.train.steps
        if examples:
            copies = 1 + augmentation_for(settings).copies
            count = len(training_set) if training_set else len(examples.train) * copies
            self.updates = count_steps(settings, count, settings.train.batch_size)
        elif self.task.planning_caveat:
            logger.warning(self.task.planning_caveat)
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
        length = self.task.max_length
        self.tokens = settings.train.batch_size * self.task.sequences_per_example * length
        self.flops_per_token = self.task.flops_per_token(architecture, length)

    @functools.cached_property
    def trainer(self) -> Trainer:
        return make_trainer(self._settings, self.runtime, self.task, _STEPS)

    def shape(self, max_rows: int | None) -> Shape:
        capacity = dataclasses.replace(self.runtime.capacity, max_rows=max_rows)
        return self.task.largest_shape(self._settings.train.batch_size, capacity)

    def compiled(self, shape: Shape) -> Any:
        devices = self.runtime.devices
        batch = {
            name: jax.ShapeDtypeStruct(
                (shape.accumulation, shape.rows, *np.shape(array)[1:]),
                array.dtype,
                sharding=devices.sharding(None, BATCH),
            )
            for name, array in self.task.empty_row(shape.length).items()
        }
        if not self._is_absent:
            return self.trainer.compile(batch)
        with without_caching():
            if devices.first.platform != "gpu":
                return self.trainer.lower(batch).compile()
            with assuming_cudnn(devices.first.compute_capability):
                lowered = self.trainer.lower(batch, "cuda")
            return lowered.compile(ABSENT_GPU_OPTIONS)

    def needs(self, shape: Shape) -> Needs:
        rows = shape.rows // self.runtime.devices.batch_shards
        logger.info(f"Compiling for a micro-batch of {rows}.")
        try:
            compiled = self.compiled(shape)
        except jax.errors.JaxRuntimeError as error:
            if not is_out_of_memory(error):
                raise
            found = re.search(r"(?:Used |temporaries \()([\d.]+)([KMGT])", str(error))
            return Needs(int(float(found[1]) * _UNITS[found[2]]) if found else None)
        usage = compiled.memory_analysis()
        kept = usage.argument_size_in_bytes + usage.output_size_in_bytes - usage.alias_size_in_bytes
        memory = kept + usage.temp_size_in_bytes + usage.generated_code_size_in_bytes
        return Needs(memory, exchanged_bytes(compiled.as_text()))


def planned_examples(settings: Settings, data: PathLike, encoding: str) -> Examples:
    """All of them count as training examples."""
    if settings.is_pretraining:
        raise InputError("`plan --data` is for fine-tuning. Pretraining is planned by train.steps.")
    reader = supervised_task(settings).reader
    reading = read_training_set(reader, str(data), encoding)
    show(reading)
    rows, has_splits = reading.examples, reader.has_splits(str(data))
    train = with_stand_ins(settings, rows)
    return Examples(rows, train, rows, task_keys(reading, reader), has_splits=has_splits)
