"""What pretraining and fine-tuning do alike: start or resume the run."""

import contextlib
import copy
import dataclasses
import logging
import math
from collections.abc import Iterator, Sequence

import jax
from ml_collections import ConfigDict

from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import InputError, RunError
from roberta_jax.model.blueprint import Parameters
from roberta_jax.text.tokenizer import Tokenizer
from roberta_jax.training.batch_shape import Shape
from roberta_jax.training.cluster import on_leader
from roberta_jax.training.hardware import is_out_of_memory, peak_flops
from roberta_jax.training.loop import BestCheckpoint, Intervals, Loop
from roberta_jax.training.optimizer import Optimizer
from roberta_jax.training.profiler import profiled_steps
from roberta_jax.training.saving import Progress, restore
from roberta_jax.training.speedometer import Speedometer
from roberta_jax.training.step import Trainer
from roberta_jax.training.task import Objective, Task
from roberta_jax.wording import counted
from roberta_jax.workflows.pretrained import reused_parameters
from roberta_jax.workflows.runtime import Runtime
from roberta_jax.workflows.settings import LENGTH_KEYS

logger = logging.getLogger(__name__)

MEMORY_ADVICE = (
    "Lower train.micro_batch_size, which leaves the update the same, or set model.remat=true, or "
    "raise mesh.fsdp. `roberta-jax plan` finds a size that fits."
)


def count_steps(config: ConfigDict, examples: int, batch_size: int) -> int:
    return config.train.steps or math.ceil(config.train.epochs * examples / batch_size)


def check_schedule(config: ConfigDict) -> None:
    """Before any slow work, if the run's length does not depend on the data."""
    profiled_steps(config.train.profile_steps, config.train.steps)
    if config.train.steps:
        Optimizer(config.train.steps, **config.optimizer)


def make_trainer(config: ConfigDict, runtime: Runtime, objective: Objective, steps: int) -> Trainer:
    optimizer = Optimizer(steps, **config.optimizer)
    return Trainer(runtime.model, objective, optimizer, runtime.devices, config.seed)


def describe_layout(runtime: Runtime, shapes: Sequence[Shape]) -> None:
    devices, compute = runtime.devices, runtime.compute
    mesh = ", ".join(f"{axis} {size}" for axis, size in devices.mesh.shape.items())
    logger.info(
        f"{runtime.model.parameter_count:,} parameters in {compute.dtype}, "
        f"on {jax.process_count()} x {jax.local_device_count()} "
        f"{devices.first.device_kind} (hosts x devices; mesh: {mesh})."
    )
    for number, shape in enumerate(shapes, 1):
        title, shards = f"Batch shape {number}: " if len(shapes) > 1 else "", devices.batch_shards
        logger.info(
            f"{title}{counted(shards, 'device')} x {shape.rows // shards} micro-batch x "
            f"{shape.accumulation} accumulation, in rows of {shape.length} tokens."
        )


@dataclasses.dataclass(frozen=True)
class Job:
    config: ConfigDict
    record: RunRecord
    tokenizer: Tokenizer
    runtime: Runtime
    task: Task
    examples: int  # In one pass over the data.
    batch_size: int
    longest_row: int
    start: StoredModel | None
    best: BestCheckpoint | None = None


def train(run: RunFolder, job: Job) -> Progress:
    settings = job.config.train
    steps = count_steps(job.config, job.examples, job.batch_size)
    trainer = make_trainer(job.config, job.runtime, job.task.objective, steps)
    passes = steps * job.batch_size / job.examples
    logger.info(
        f"{counted(steps, 'update')} of {job.batch_size:,}: {passes:,.2f} passes over the data."
    )
    values = {field.name: settings[field.name] for field in dataclasses.fields(Intervals)}
    values["profile_steps"] = profiled_steps(settings.profile_steps, steps)
    if settings.eval_every is None:
        values["eval_every"] = math.ceil(job.examples / job.batch_size)
    with explaining_out_of_memory():
        restored = restore(run.checkpoints, trainer.state_shapes)
        state, at = restored or (trainer.initial_state(_pretrained(job)), Progress())
        del restored
        if at.step > steps:
            raise InputError(
                f"{run.path} is already at step {at.step:,}, past the {steps:,} steps asked for."
            )
        if at.step:
            logger.info(
                "The run is finished." if at.step == steps else f"Resuming at step {at.step:,}."
            )
        if 0 < at.step < steps:
            trainer = dataclasses.replace(
                trainer, optimizer=_resumed_optimizer(trainer.optimizer, run, job, at)
            )
            at.second_warmup = trainer.optimizer.second_warmup
        _warn_of_untrained_positions(job)
        record = dataclasses.replace(
            job.record,
            steps=steps,
            trained_length=trained_length(job.start, job.longest_row),
            earlier=job.start.read_history() if job.start and not at.step else [],
        )
        on_leader("recording the run", lambda: run.register(record, job.tokenizer, at.step))
        loop = Loop(trainer, job.task, run, Intervals(**values), at, _speedometer(job), job.best)
        return loop.train(state, is_pretrained=job.start is not None)


def _resumed_optimizer(optimizer: Optimizer, run: RunFolder, job: Job, at: Progress) -> Optimizer:
    stored = on_leader("reading the run's settings", run.read).config_at(at.step)
    then = copy.deepcopy(job.config)
    then.update_from_flattened_dict(
        {key: x for key, x in stored.items() if key in LENGTH_KEYS or key.startswith("optimizer.")}
    )
    steps = count_steps(then, job.examples, job.batch_size)
    earlier = Optimizer(steps, **then.optimizer, second_warmup=at.second_warmup)
    resumed = optimizer.following(earlier, at.step)
    if resumed.second_warmup != earlier.second_warmup and resumed.second_warmup_steps:
        logger.warning(
            f"The new schedule's rate is higher at step {at.step:,}, so the run warms up again, "
            f"over {counted(resumed.second_warmup_steps, 'update')}."
        )
    return resumed


def trained_length(start: StoredModel | None, longest_row: int) -> int | None:
    """Of the model that a run makes; see `StoredModel`."""
    before = start.trained_length if start else 0
    return None if before is None else max(before, longest_row)


def _warn_of_untrained_positions(job: Job) -> None:
    before = job.start.trained_length if job.start else 0
    if before and before < job.longest_row and job.config.task != "mlm":
        logger.warning(
            f"The starting model has only seen rows of {before} tokens, and these have up to "
            f"{job.longest_row}. Its later positions are untrained: continue pretraining "
            "at that data.max_length first."
        )


def _speedometer(job: Job) -> Speedometer:
    devices = job.runtime.devices
    if peak := peak_flops(devices.first.device_kind):
        peak *= devices.mesh.size / job.task.flops_per_token(job.record.architecture)
    return Speedometer(peak)


def _pretrained(job: Job) -> Parameters:
    return reused_parameters(job.start, job.record.head, job.config.task) if job.start else {}


@contextlib.contextmanager
def explaining_out_of_memory() -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(f"Out of memory: {str(error).splitlines()[0]}\n{MEMORY_ADVICE}") from error
