"""Try the devices, the workdir and a config before paying for its run."""

import contextlib
import dataclasses
import functools
import importlib.util
import logging
import tempfile
import uuid
from collections.abc import Iterator
from typing import Any

import jax

from roberta_jax.checkpoints.run_folder import RunFolder
from roberta_jax.checks.checkpoint import check_checkpoint
from roberta_jax.checks.devices import check_collective, check_kernel
from roberta_jax.checks.small_run import SmallRun
from roberta_jax.checks.stream import check_stream
from roberta_jax.checks.timed_step import Cost, check_step
from roberta_jax.checks.verdict import Check, Findings, Verdict
from roberta_jax.corpus.made_up import made_up_stream
from roberta_jax.devices.accelerators import find_devices
from roberta_jax.devices.cluster import join_cluster, on_leader, true_everywhere
from roberta_jax.devices.hardware import runs_fused_kernels
from roberta_jax.devices.kernel_choice import kernels_for, obstacle
from roberta_jax.devices.kernel_trial import Workload
from roberta_jax.devices.sharding import Devices
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.fused_attention import KERNELS
from roberta_jax.runs.config import ConfigSource, resolve_settings
from roberta_jax.runs.configured import check_settings
from roberta_jax.runs.overrides import Overrides
from roberta_jax.runs.planned_step import PlannedStep, planned_architecture
from roberta_jax.runs.resolution import resolve
from roberta_jax.runs.runtime import attention_workload
from roberta_jax.runs.settings import Settings
from roberta_jax.runs.stage_settings import stage_settings
from roberta_jax.runs.workdir import claimed, open_workdir
from roberta_jax.storage import PathLike
from roberta_jax.tasks.mlm.task import MaskedLanguageModelling
from roberta_jax.tasks.task import Task

logger = logging.getLogger(__name__)

# A CPU only interprets the kernels, so it tries them whatever the config's rows and dropout are.
INTERPRETED = Workload(heads=2, head_size=64, length=128, dropout=0.1, gradients=True)


def check(
    config: ConfigSource | None = None,
    *,
    workdir: PathLike | None = None,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """Returns `passed`, each of the `checks`, those `skipped`, and what the config's run costs."""
    join_cluster()
    if config is None:
        config = "pretrain:tiny" if find_devices()[0].platform == "cpu" else "pretrain:base"
        logger.info(f"Checking {config}; --config names another.")
    given = resolve_settings(config, overrides)
    if stages := stage_settings(given):
        name, given = next(iter(stages.items()))
        logger.info(f"Checking the first stage, {name}. `plan` compiles every stage.")
    check_settings(given)
    architecture = planned_architecture(given, init=None)
    settings = resolve(given, architecture).settings
    devices = Devices.arrange(settings.mesh.fsdp, settings.mesh.tensor)
    findings, cost = Findings(), Cost()
    # First and apart, because even choosing a kernel needs the hosts' devices to talk.
    findings.add("collective", lambda: check_collective(devices))
    if findings.passed:
        for name, one in _other_checks(settings, architecture, workdir, cost).items():
            findings.add(name, one)
        _compare_stream_with_step(findings, cost)
    return {
        "passed": findings.passed,
        "checks": findings.checks,
        "skipped": findings.skipped,
        "hosts": jax.process_count(),
        "device_kind": devices.first.device_kind,
        "mesh": dict(devices.mesh.shape),
        **dataclasses.asdict(cost),
    }


def _other_checks(
    settings: Settings, architecture: Architecture, workdir: PathLike | None, cost: Cost
) -> dict[str, Check]:
    step = PlannedStep(settings, architecture)
    runtime = step.runtime
    runtime.describe_layout(step.shape(runtime.capacity.max_rows))
    small_run = SmallRun(runtime.devices, runtime.compute, architecture.head_size)
    return {
        **dict(_kernel_checks(settings, step)),
        "bfloat16": small_run.check_bfloat16,
        "accumulation": small_run.check_accumulation,
        "learning": small_run.check_learning,
        "checkpoint": _checkpoint_check(settings, small_run, workdir),
        "stream": _stream_check(step.task),
        "step": lambda: check_step(step, settings.train.steps, cost),
    }


def _compare_stream_with_step(findings: Findings, cost: Cost) -> None:
    supplied = next((x["figure"] for x in findings.checks if x["name"] == "stream"), None)
    needed = (cost.tokens_per_second or 0) / jax.process_count()
    if supplied and supplied < needed:
        logger.warning(
            f"A host's devices take {needed:,.0f} tokens/s and its stream gives {supplied:,.0f}, "
            "so they would wait for input. Give the job more CPU cores."
        )


def _kernel_checks(settings: Settings, step: PlannedStep) -> Iterator[tuple[str, Check]]:
    devices = step.runtime.devices
    work = attention_workload(settings, step.architecture, True, settings.data.max_length)
    platform = devices.first.platform
    if on_cpu := platform == "cpu":
        platform, work = "tpu", INTERPRETED
    for name in kernels_for(platform):
        own = work if KERNELS[name].has_dropout else dataclasses.replace(work, dropout=0.0)
        if not settings.model.fused_attention:
            yield f"attention_{name}", "model.fused_attention is off."
        elif step.architecture.adds_to_scores:
            yield f"attention_{name}", f"It cannot add {step.architecture.title}'s distances."
        elif not (on_cpu or runs_fused_kernels(devices.first)):
            yield f"attention_{name}", f"It does not run on {devices.first.device_kind}."
        elif reason := obstacle(name, own):
            yield f"attention_{name}", f"It {reason}."
        else:
            yield f"attention_{name}", functools.partial(check_kernel, name, own, devices)


def _checkpoint_check(settings: Settings, small_run: SmallRun, workdir: PathLike | None) -> Check:
    if workdir is None and jax.process_count() > 1:
        return "Several hosts need a --workdir that they all see."

    def run() -> Verdict:
        state, _ = small_run.trained
        with _scratch_run(workdir) as scratch, claimed(scratch, {}, settings):
            return check_checkpoint(scratch.checkpoints, state, small_run.state_shapes)

    return run


@contextlib.contextmanager
def _scratch_run(workdir: PathLike | None) -> Iterator[RunFolder]:
    """A folder of its own, so that a run in the workdir is left as it is."""
    with tempfile.TemporaryDirectory() as temporary:
        name = on_leader("naming a folder", lambda: f".check-{uuid.uuid4().hex}")
        path = open_workdir(temporary if workdir is None else workdir).path / name
        try:
            yield RunFolder(path)
        finally:
            on_leader(f"deleting {path}", lambda: path.rmtree() if path.exists() else None)


def _stream_check(task: Task) -> Check:
    if not isinstance(task, MaskedLanguageModelling):
        return "Fine-tuning does not use it."
    is_installed = importlib.util.find_spec("tensorflow") is not None
    if not true_everywhere(is_installed, "every process to look for TensorFlow"):
        return "TensorFlow is not installed, and `pretrain` needs it."

    def run() -> Verdict:
        with tempfile.TemporaryDirectory() as folder:
            stream = made_up_stream(folder, task.row_format, task.mask_rate, task.whole_word)
            return check_stream(stream)

    return run
