"""Settle how a model runs on the devices at hand."""

import dataclasses
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from roberta_jax.errors import InputError
from roberta_jax.model.attention import choose_backend
from roberta_jax.model.blueprint import Blueprint
from roberta_jax.model.roberta import roberta
from roberta_jax.model.spec import Architecture, Compute, Head
from roberta_jax.tasks.prediction import PredictionRunner, Predictor, SequenceRunner
from roberta_jax.training import hardware
from roberta_jax.training.batch_shape import Capacity
from roberta_jax.training.sharding import Devices

# Rows in one call of a model that is not training; the micro-batch limit usually lowers it.
PREDICTION_ROWS = 4096


@dataclasses.dataclass(frozen=True)
class Runtime:
    model: Blueprint
    compute: Compute
    capacity: Capacity
    devices: Devices

    def prediction_runner(
        self, task: Predictor, pack: bool, rows: int = PREDICTION_ROWS
    ) -> PredictionRunner:
        sequences = SequenceRunner(
            task.outputs, self.model, self.devices, self.capacity, rows, pack
        )
        return PredictionRunner(task, sequences)


def make_runtime(
    config: ConfigDict,
    architecture: Architecture,
    head: Head,
    training: bool,
    device_list: Sequence[Any] | None = None,
) -> Runtime:
    length = config.data.max_length
    check_length(length, architecture)
    devices = Devices.arrange(config.mesh.fsdp, config.mesh.tensor, device_list)
    platform = devices.first.platform
    dtype = config.train.precision
    if dtype == "auto":
        is_fast = hardware.has_fast_bfloat16(devices.first) and (training or platform != "cpu")
        dtype = "bfloat16" if is_fast else "float32"
    attention_dropout = config.model.attention_dropout if training else 0.0
    compute = Compute(
        dtype=dtype,
        dropout=config.model.dropout if training else 0.0,
        attention_dropout=attention_dropout,
        remat=config.model.remat and training,
        # Unrolling would undo what rematerialisation saves, and a TPU gains nothing from it.
        unroll=platform != "tpu" and not config.model.remat,
        attention=choose_backend(platform, dtype, attention_dropout, architecture, length),
    )
    model = roberta(architecture, head, compute)
    if rows := config.train.micro_batch_size:
        capacity = Capacity(devices.batch_shards, length, rows * length, max_rows=rows)
    else:
        parameters = model.parameter_count // (config.mesh.fsdp * config.mesh.tensor)
        tokens = hardware.tokens_per_device(
            devices.first, architecture, compute, length, parameters
        )
        capacity = Capacity(devices.batch_shards, length, tokens)
    return Runtime(model, compute, capacity, devices)


def check_length(length: int, architecture: Architecture) -> None:
    if length > architecture.max_length:
        raise InputError(
            f"data.max_length is {length}, but the model's position table allows at most "
            f"{architecture.max_length}."
        )
