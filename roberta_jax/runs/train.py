"""What pretraining and fine-tuning do alike: start or resume the run."""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable
from typing import Any

from roberta_jax.checkpoints.run_folder import RunFolder, RunRecord
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.checkpoints.warm_start import reused_parameters
from roberta_jax.devices.cluster import on_every_host, on_leader
from roberta_jax.devices.cpu_memory import keeping_freed_memory
from roberta_jax.devices.hardware import explaining_out_of_memory, peak_flops
from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.heads.head import Head
from roberta_jax.runs.configured import count_steps, optimizer_for
from roberta_jax.runs.overrides import LENGTH_KEYS
from roberta_jax.runs.runtime import Runtime
from roberta_jax.runs.settings import Settings
from roberta_jax.text.copies import Fingerprints
from roberta_jax.text.tokenizers.tokenizer import Tokenizer
from roberta_jax.training.loop import Intervals, Loop
from roberta_jax.training.optimizer import Optimizer
from roberta_jax.training.profiler import profiled_steps
from roberta_jax.training.protocols import BestCheckpoint, Objective, TaskWithData
from roberta_jax.training.saving import Progress, restore
from roberta_jax.training.speedometer import Speedometer
from roberta_jax.training.step import State, Trainer
from roberta_jax.wording import counted

logger = logging.getLogger(__name__)


def make_trainer(settings: Settings, runtime: Runtime, objective: Objective, steps: int) -> Trainer:
    optimizer = optimizer_for(settings, steps)
    # A user's loss may join rows, or draw numbers for them, so it gets the whole micro-batch.
    exchanges_once = settings.task_class is None
    return Trainer(
        runtime.model, objective, optimizer, runtime.devices, settings.seed, exchanges_once
    )


@dataclasses.dataclass(frozen=True)
class RunPlan:
    settings: Settings
    record: RunRecord
    head: Head
    tokenizer: Tokenizer
    runtime: Runtime
    task: TaskWithData
    examples: int  # In one pass over the data.
    batch_size: int
    longest_row: int
    start: StoredModel | None
    best: BestCheckpoint | None = None
    fingerprints: Fingerprints | None = None
    negatives: dict[str, Any] | None = None  # Those that were mined for it.
    fit_head: Callable[[], Parameters] | None = None  # Gives a whole model to start from.
    can_score_start: bool = False  # No dev row is among those that `start` was trained on.


def train(run: RunFolder, plan: RunPlan) -> Progress:
    steps = count_steps(plan.settings, plan.examples, plan.batch_size)
    trainer = make_trainer(plan.settings, plan.runtime, plan.task.objective, steps)
    if stage := plan.record.stage:
        trainer = dataclasses.replace(trainer, updates_before=stage.updates_before)
    epochs = steps * plan.batch_size / plan.examples
    logger.info(
        f"Training for {counted(steps, 'step')} with batches of {plan.batch_size:,}, "
        f"which is {epochs:,.2f} epochs."
    )
    intervals = _intervals(plan, steps)
    with explaining_out_of_memory():
        make_start = None
        if restored := restore(run.checkpoints, trainer.state_shapes):
            state, at = restored
        else:
            pretrained = _pretrained(plan)
            state = _initial_state(trainer, pretrained, plan)
            at = Progress(tokens_seen=stage.tokens_before if stage else 0)
            if plan.can_score_start and pretrained.keys() == state.parameters.keys():
                make_start = functools.partial(trainer.initial_state, pretrained)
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
                trainer, optimizer=_resumed_optimizer(trainer.optimizer, run, plan, at)
            )
            at.second_warmup = trainer.optimizer.second_warmup
            if at.step == trainer.optimizer.flat_end:  # It is being finished early.
                at.flat_end = at.step
        _warn_of_untrained_positions(plan)
        record = dataclasses.replace(
            plan.record,
            steps=steps,
            trained_length=trained_length(plan.start, plan.longest_row),
            earlier=plan.start.read_history() if plan.start and not at.step else [],
        )
        tokenizer, defaults = plan.tokenizer, plan.settings.defaults
        on_leader("recording the run", lambda: run.register(record, tokenizer, at.step, defaults))
        if (fingerprints := plan.fingerprints) is not None and not at.step:
            on_leader("recording its rows", lambda: run.write_fingerprints(fingerprints))
        if (negatives := plan.negatives) and not at.step:
            on_leader("recording its negatives", lambda: run.write_negatives(negatives))
        speed = _speedometer(plan)
        loop = Loop(trainer, plan.task, run, intervals, at, speed, plan.best, make_start)
        with keeping_freed_memory(plan.runtime.capacity.is_cpu):
            return loop.train(state, is_pretrained=plan.start is not None)


def _initial_state(trainer: Trainer, pretrained: Parameters, plan: RunPlan) -> State:
    if not trainer.updates_before:
        return trainer.initial_state(pretrained)
    assert plan.start and plan.start.run_folder
    store, step = (
        RunFolder(plan.start.run_folder).checkpoints,
        plan.start.read_history()[-1]["step"],
    )
    parameters = trainer.initial_state(pretrained).parameters
    read = functools.partial(store.read_sharded, step, "optimizer", trainer.state_shapes.moments)
    return State(parameters, on_every_host("reading the optimiser's state", read))


def _intervals(plan: RunPlan, steps: int) -> Intervals:
    train, each_epoch = plan.settings.train, math.ceil(plan.examples / plan.batch_size)
    return Intervals(
        log_every=train.log_every,
        eval_every=each_epoch if train.eval_every is None else train.eval_every,
        checkpoint_every=train.checkpoint_every,
        checkpoint_minutes=train.checkpoint_minutes,
        keep_last=train.keep_last,
        keep_every=train.keep_every,
        profile_steps=profiled_steps(train.profile_steps, steps),
    )


def _resumed_optimizer(
    optimizer: Optimizer, run: RunFolder, plan: RunPlan, at: Progress
) -> Optimizer:
    record = on_leader("reading the run's settings", run.read)

    def optimizer_at(step: int) -> Optimizer:
        stored = {**plan.settings.defaults, **record.config_at(step)}.items()
        keys = {key: x for key, x in stored if key in LENGTH_KEYS or key.startswith("optimizer.")}
        then = plan.settings.derived(keys)
        return optimizer_for(then, count_steps(then, plan.examples, plan.batch_size))

    def with_first_warmup(later: Optimizer) -> Optimizer:
        """A share of a new length could reach into the flat part."""
        if later.flat_end is None or later.warmup >= 1:
            return later
        first = round(later.warmup * optimizer_at(1).steps)
        return dataclasses.replace(later, warmup=min(first, later.flat_end))

    optimizer, earlier = map(with_first_warmup, (optimizer, optimizer_at(at.step)))
    earlier = dataclasses.replace(earlier, second_warmup=at.second_warmup)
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


def _warn_of_untrained_positions(plan: RunPlan) -> None:
    before = plan.start.trained_length if plan.start else 0
    if before and before < plan.longest_row and plan.head.is_finetuned:
        logger.warning(
            f"The starting model has only seen rows of {before} tokens, and these have up to "
            f"{plan.longest_row}. Its later positions are untrained: continue pretraining "
            "at that data.max_length first."
        )


def _speedometer(plan: RunPlan) -> Speedometer:
    devices = plan.runtime.devices
    if peak := peak_flops(devices.first.device_kind):
        peak *= devices.mesh.size / plan.task.flops_per_token(plan.record.architecture)
    return Speedometer(peak)


def _pretrained(plan: RunPlan) -> Parameters:
    if plan.fit_head:
        return plan.fit_head()
    return reused_parameters(plan.start, plan.head, plan.settings.task) if plan.start else {}
