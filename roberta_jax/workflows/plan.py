"""Compile a run's real train step, without data, to see whether it fits."""

import math
from typing import Any

from roberta_jax.devices.absent_tpu import topology_devices
from roberta_jax.devices.hardware import memory_bytes
from roberta_jax.runs.config import ConfigSource, resolve_settings
from roberta_jax.runs.overrides import Overrides
from roberta_jax.runs.planned_step import PlannedStep, planned_architecture, planned_start
from roberta_jax.storage import PathLike


def plan(
    config: ConfigSource,
    *,
    topology: str | None = None,
    init: PathLike | None = None,
    overrides: Overrides | None = None,
) -> dict[str, Any]:
    """A fine-tuning config is planned for its worst batch: every example at full length."""
    settings = resolve_settings(config, overrides)
    start = planned_start(settings, init) if init else None
    architecture = start.architecture if start else planned_architecture(settings, None)
    absent_devices = topology_devices(topology) if topology else None
    step = PlannedStep(settings, architecture, absent_devices, start)
    runtime, shape = step.runtime, step.shape(step.runtime.capacity.max_rows)
    devices, capacity = runtime.devices, memory_bytes(runtime.devices.first)
    micro_batch = shape.rows // devices.batch_shards
    used = step.memory(shape)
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
        "flops_per_token": step.flops_per_token,
        "flops_per_step": step.flops_per_token * step.tokens,
        "memory_bytes": used,
        "capacity_bytes": capacity,
        "fits": used is not None and used <= capacity,
        "largest_micro_batch_size": _largest(step, micro_batch, used, capacity),
    }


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
    while (tried := tried // 2) * shards >= step.task.typical_sequences:
        tried, fits = rows_and_fit(tried)
        if fits:
            return tried
    return None
