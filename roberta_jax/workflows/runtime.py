"""Settle how a model runs on the devices at hand."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from ml_collections import ConfigDict

from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Blueprint
from roberta_jax.model.roberta import roberta
from roberta_jax.model.spec import Architecture, AttentionBackend, Compute, Head
from roberta_jax.tasks.prediction import PredictionRunner, Predictor, SequenceRunner
from roberta_jax.training import hardware
from roberta_jax.training.batch_shape import Capacity
from roberta_jax.training.cluster import from_every_host
from roberta_jax.training.kernel_choice import choose_kernel
from roberta_jax.training.kernel_trial import Workload
from roberta_jax.training.sharding import Devices

logger = logging.getLogger(__name__)

# Rows in one call of a model that is not training; the micro-batch limit usually lowers it.
PREDICTION_ROWS = 4096


@dataclasses.dataclass(frozen=True)
class Runtime:
    model: Blueprint
    scoring_model: Blueprint  # The same parameters, for calls without dropout.
    compute: Compute
    capacity: Capacity
    devices: Devices

    def prediction_runner(
        self, task: Predictor, pack: bool, rows: int = PREDICTION_ROWS
    ) -> PredictionRunner:
        sequences = SequenceRunner(
            task.outputs, self.scoring_model, self.devices, self.capacity, rows, pack
        )
        return PredictionRunner(task, sequences)


def make_runtime(
    config: ConfigDict,
    architecture: Architecture,
    head: Head,
    training: bool,
    device_list: Sequence[Any] | None = None,
    is_absent: bool = False,
) -> Runtime:
    """`is_absent` says that `device_list` can be compiled for, but runs nothing."""
    length = config.data.max_length
    check_length(length, architecture)
    devices = Devices.arrange(config.mesh.fsdp, config.mesh.tensor, device_list)
    platform = devices.first.platform
    dtype = config.train.precision
    if dtype == "auto":
        is_fast = hardware.has_fast_bfloat16(devices.first) and (training or platform != "cpu")
        dtype = "bfloat16" if is_fast else "float32"

    def kernel(purpose: str, is_training: bool) -> AttentionBackend:
        if not config.model.fused_attention:
            return "reference"
        work = attention_workload(config, architecture, is_training)
        choice = choose_kernel(work, dtype, devices, is_absent)
        if is_training or platform != "cpu":
            logger.info(f"Attention for {purpose}: {choice.kernel} ({choice.reason}).")
        return choice.kernel

    compute = Compute(
        dtype=dtype,
        dropout=config.model.dropout if training else 0.0,
        attention_dropout=config.model.attention_dropout if training else 0.0,
        remat=config.model.remat and training,
        # Unrolling would undo what rematerialisation saves, and a TPU gains nothing from it.
        unroll=platform != "tpu" and not config.model.remat,
        attention=kernel("training" if training else "scoring", training),
    )
    model = scoring_model = roberta(architecture, head, compute)
    # Scoring drops nothing, so it has more kernels to choose from.
    for_scoring = kernel("scoring", False) if compute.attention_dropout else compute.attention
    if for_scoring != compute.attention:
        scoring = dataclasses.replace(compute, attention=for_scoring)
        scoring_model = roberta(architecture, head, scoring)
    parameters = model.parameter_count // (config.mesh.fsdp * config.mesh.tensor)
    tokens = hardware.tokens_per_device(devices.first, architecture, compute, length, parameters)
    # Hosts whose GPUs have unequal memory must still take steps of one shape.
    tokens = min(from_every_host(tokens, "its memory"))
    rows = config.train.micro_batch_size
    capacity = Capacity(devices.batch_shards, length, rows * length if rows else tokens, rows)
    return Runtime(model, scoring_model, compute, capacity, devices)


def attention_workload(config: ConfigDict, architecture: Architecture, training: bool) -> Workload:
    own_heads, left_over = divmod(architecture.heads, config.mesh.tensor)
    return Workload(
        architecture.heads if left_over else own_heads,
        architecture.head_size,
        config.data.max_length,
        dropout=config.model.attention_dropout if training else 0.0,
        gradients=training,
    )


def check_fit(config: ConfigDict, architecture: Architecture) -> None:
    """Refuse a bad length, mesh or accelerator before any slow work."""
    check_length(config.data.max_length, architecture)
    Devices.arrange(config.mesh.fsdp, config.mesh.tensor)


def check_length(length: int, architecture: Architecture) -> None:
    if length > architecture.max_length:
        raise InputError(
            f"data.max_length is {length}, but the model's position table allows at most "
            f"{architecture.max_length}."
        )
