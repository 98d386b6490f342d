"""Settle how a model runs on the devices at hand."""

import dataclasses
import logging
from collections.abc import Callable, Sequence
from typing import Any

import jax

from roberta_jax.batching.encoded import Fields, Outputs
from roberta_jax.batching.packing import row_lengths
from roberta_jax.batching.sequence_runner import SequenceRunner
from roberta_jax.batching.shapes import Capacity, Shape
from roberta_jax.devices import hardware
from roberta_jax.devices.cluster import from_every_host
from roberta_jax.devices.kernel_choice import choose_kernel, shortest_fused_row
from roberta_jax.devices.kernel_trial import Workload
from roberta_jax.devices.sharding import Batch, Devices
from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.axes import DATA
from roberta_jax.model.blueprint import Blueprint
from roberta_jax.model.compute import Compute
from roberta_jax.model.heads.head import Head
from roberta_jax.runs.settings import Settings
from roberta_jax.tasks.prediction import PredictionRunner, PredictionTask
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.training.forward import Forward
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)

# Rows in one call of a model that is not training; the micro-batch limit usually lowers it.
PREDICTION_ROWS = 4096
# The usual length, in a kernel's trial, of rows that are not known yet.
SCORED_LENGTH = 512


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
        sequences = self.sequence_runner(
            lambda model, batch: task.outputs(model, batch, None), task.fields, pack, rows
        )
        return PredictionRunner(task, tokenizer, sequences)

    def sequence_runner(
        self,
        outputs: Callable[[Any, Batch], Outputs],
        fields: Fields,
        pack: bool,
        rows: int = PREDICTION_ROWS,
    ) -> SequenceRunner:
        forward = Forward(self.scoring_model, self.devices, outputs)
        return SequenceRunner(forward, fields, self.capacity, rows, pack)

    @property
    def hardware(self) -> str:
        devices = counted(self.devices.mesh.size, f"{self.devices.first.device_kind} device")
        return f"{devices} of {hosts} hosts" if (hosts := jax.process_count()) > 1 else devices

    def describe_layout(self, shape: Shape) -> None:
        """`shape` is that of the run's usual batch."""
        mesh, where = self.devices.mesh, self.hardware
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
    """For training on rows of `data.max_length`, or for prediction.

    `is_absent` says that `device_list` can be compiled for, but runs nothing.
    """
    runtime = plain_runtime(settings, architecture, head, training, device_list)
    length = settings.data.max_length if training else None
    return with_kernels(runtime, settings, architecture, head, length, is_absent)


def plain_runtime(
    settings: Settings,
    architecture: Architecture,
    head: Head,
    training: bool,
    device_list: Sequence[Any] | None = None,
) -> Runtime:
    """With the reference attention."""
    length = settings.data.max_length
    check_length(length, architecture)
    devices = Devices.arrange(settings.mesh.fsdp, settings.mesh.tensor, device_list)
    platform = devices.first.platform
    dtype = settings.train.precision
    if dtype == "auto":
        is_fast = hardware.has_fast_bfloat16(devices.first) and (training or platform != "cpu")
        dtype = "bfloat16" if is_fast else "float32"
    compute = Compute(
        dtype=dtype,
        dropout=settings.model.dropout if training else 0.0,
        attention_dropout=settings.model.attention_dropout if training else 0.0,
        dropout_in_head=settings.model.dropout_in_head,
        remat=settings.model.remat and training,
        # Unrolling would undo what rematerialisation saves, and a TPU gains nothing from it.
        unroll=platform != "tpu" and not settings.model.remat,
    )
    model = head.blueprint(architecture, compute)
    parameters = model.parameter_count // (settings.mesh.fsdp * settings.mesh.tensor)
    tokens = hardware.tokens_per_device(
        devices.first, architecture, compute, length, parameters, training
    )
    # Hosts whose GPUs have unequal memory must still take steps of one shape.
    tokens = min(from_every_host(tokens, "its memory"))
    rows = settings.train.micro_batch_size
    tokens = rows * length if rows else tokens
    capacity = Capacity(devices.batch_shards, length, tokens, rows, is_cpu=platform == "cpu")
    return Runtime(model, model, compute, capacity, devices)


def with_kernels(
    runtime: Runtime,
    settings: Settings,
    architecture: Architecture,
    head: Head,
    training_length: int | None,
    is_absent: bool = False,
) -> Runtime:
    """`training_length` is that of the usual row in training, or None if nothing is trained."""
    if not settings.model.fused_attention or architecture.adds_to_scores:
        return runtime
    devices, plain = runtime.devices, runtime.compute
    longest = row_lengths((), settings.data.max_length)[-1]

    def chosen(purpose: str, usual_length: int) -> Compute:
        length = max(usual_length, shortest_fused_row(devices.first.platform))
        work = attention_workload(settings, architecture, purpose == "training", length)
        choice = choose_kernel(work, plain.dtype, devices, is_absent, longest)
        if devices.first.platform != "cpu" or choice.kernel != "reference":
            logger.info(f"Attention for {purpose}: {choice.kernel} ({choice.reason}).")
        if choice.kernel == "reference":
            return plain
        longest_fused = min(choice.longest_row, longest)
        return dataclasses.replace(plain, attention=choice.kernel, longest_fused=longest_fused)

    def blueprint(compute: Compute) -> Blueprint:
        return runtime.model if compute == plain else head.blueprint(architecture, compute)

    training = chosen("training", training_length) if training_length else None
    if training and not plain.attention_dropout:
        scoring = training
    else:  # Scoring drops nothing, so it has more kernels to choose from.
        scoring = dataclasses.replace(chosen("scoring", SCORED_LENGTH), attention_dropout=0.0)
    compute = training or scoring
    model = blueprint(compute)
    is_alike = scoring == compute or scoring.attention == compute.attention == "reference"
    scoring_model = model if is_alike else blueprint(scoring)
    return dataclasses.replace(runtime, model=model, scoring_model=scoring_model, compute=compute)


def attention_workload(
    settings: Settings, architecture: Architecture, training: bool, usual_length: int
) -> Workload:
    own_heads, left_over = divmod(architecture.heads, settings.mesh.tensor)
    return Workload(
        architecture.heads if left_over else own_heads,
        architecture.head_size,
        min(usual_length, settings.data.max_length),
        dropout=settings.model.attention_dropout if training else 0.0,
        gradients=training,
        window=architecture.local_window,
    )


def check_mesh(settings: Settings) -> None:
    """Refuse a bad mesh or accelerator before any slow work."""
    Devices.arrange(settings.mesh.fsdp, settings.mesh.tensor)


def check_length(length: int, architecture: Architecture) -> None:
    if length > architecture.max_length:
        raise InputError(
            f"data.max_length is {length}, but the model's position table allows at most "
            f"{architecture.max_length}."
        )
