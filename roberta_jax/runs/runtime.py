"""Settle how a model runs on the devices at hand."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import jax

from roberta_jax.batching.sequence_runner import SequenceRunner
from roberta_jax.batching.shapes import Capacity, Shape
from roberta_jax.devices import hardware
from roberta_jax.devices.cluster import from_every_host
from roberta_jax.devices.kernel_choice import choose_kernel
from roberta_jax.devices.kernel_trial import Workload
from roberta_jax.devices.sharding import Devices
from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.attention import LONG_ROW
from roberta_jax.model.axes import DATA
from roberta_jax.model.blueprint import Blueprint
from roberta_jax.model.compute import AttentionBackend, Compute
from roberta_jax.model.heads.head import Head
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.prediction import PredictionRunner, PredictionTask
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.training.forward import Forward
from roberta_jax.wording import counted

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
        self, task: PredictionTask, tokenizer: Tokenizer, pack: bool, rows: int = PREDICTION_ROWS
    ) -> PredictionRunner:
        forward = Forward(
            self.scoring_model, self.devices, lambda model, batch: task.outputs(model, batch, None)
        )
        sequences = SequenceRunner(forward, task.fields, self.capacity, rows, pack)
        return PredictionRunner(task, tokenizer, sequences)

    def describe_layout(self, shape: Shape) -> None:
        """`shape` is that of the run's usual batch."""
        mesh, hosts = self.devices.mesh, jax.process_count()
        where = counted(mesh.size, f"{self.devices.first.device_kind} device")
        where += f" of {hosts} hosts" if hosts > 1 else ""
        if (parts := mesh.size // mesh.shape[DATA]) > 1:
            where += f", each with 1/{parts} of the weights"
        sequences = counted(shape.rows // self.devices.batch_shards, "sequence")
        turns = f", {shape.accumulation} times for an update" if shape.accumulation > 1 else ""
        logger.info(
            f"{self.model.parameter_count:,} parameters in {self.compute.dtype} on {where}. "
            f"A device takes {sequences} of {shape.length} tokens at once{turns}."
        )


def make_runtime(
    settings: Settings,
    architecture: Architecture,
    head: Head,
    training: bool,
    device_list: Sequence[Any] | None = None,
    is_absent: bool = False,
) -> Runtime:
    """`is_absent` says that `device_list` can be compiled for, but runs nothing."""
    length = settings.data.max_length
    check_length(length, architecture)
    devices = Devices.arrange(settings.mesh.fsdp, settings.mesh.tensor, device_list)
    platform = devices.first.platform
    dtype = settings.train.precision
    if dtype == "auto":
        is_fast = hardware.has_fast_bfloat16(devices.first) and (training or platform != "cpu")
        dtype = "bfloat16" if is_fast else "float32"

    def kernel(purpose: str, is_training: bool) -> AttentionBackend:
        if not settings.model.fused_attention:
            return "reference"
        work = attention_workload(settings, architecture, is_training)
        choice = choose_kernel(work, dtype, devices, is_absent)
        if platform != "cpu" or choice.kernel != "reference":
            logger.info(f"Attention for {purpose}: {choice.kernel} ({choice.reason}).")
        return choice.kernel

    compute = Compute(
        dtype=dtype,
        dropout=settings.model.dropout if training else 0.0,
        attention_dropout=settings.model.attention_dropout if training else 0.0,
        dropout_in_head=settings.model.dropout_in_head,
        remat=settings.model.remat and training,
        # Unrolling would undo what rematerialisation saves, and a TPU gains nothing from it.
        unroll=platform != "tpu" and not settings.model.remat,
        attention=kernel("training" if training else "scoring", training),
    )
    model = scoring_model = head.blueprint(architecture, compute)
    # Scoring drops nothing, so it has more kernels to choose from.
    for_scoring = kernel("scoring", False) if compute.attention_dropout else compute.attention
    if for_scoring != compute.attention:
        scoring = dataclasses.replace(compute, attention=for_scoring)
        scoring_model = head.blueprint(architecture, scoring)
    parameters = model.parameter_count // (settings.mesh.fsdp * settings.mesh.tensor)
    tokens = hardware.tokens_per_device(devices.first, architecture, compute, length, parameters)
    # Hosts whose GPUs have unequal memory must still take steps of one shape.
    tokens = min(from_every_host(tokens, "its memory"))
    rows = settings.train.micro_batch_size
    tokens = rows * length if rows else tokens
    capacity = Capacity(devices.batch_shards, length, tokens, rows, is_cpu=platform == "cpu")
    return Runtime(model, scoring_model, compute, capacity, devices)


def attention_workload(settings: Settings, architecture: Architecture, training: bool) -> Workload:
    own_heads, left_over = divmod(architecture.heads, settings.mesh.tensor)
    return Workload(
        architecture.heads if left_over else own_heads,
        architecture.head_size,
        min(settings.data.max_length, LONG_ROW),
        dropout=settings.model.attention_dropout if training else 0.0,
        gradients=training,
    )


def check_fit(settings: Settings, architecture: Architecture) -> None:
    """Refuse a bad length, mesh or accelerator before any slow work."""
    check_length(settings.data.max_length, architecture)
    Devices.arrange(settings.mesh.fsdp, settings.mesh.tensor)


def check_length(length: int, architecture: Architecture) -> None:
    if length > architecture.max_length:
        raise InputError(
            f"data.max_length is {length}, but the model's position table allows at most "
            f"{architecture.max_length}."
        )
