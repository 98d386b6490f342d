"""Defaults that depend on the kind of device."""

import contextlib
import os
import pathlib
from collections.abc import Iterator
from typing import Any

import jax

from roberta_jax.devices.chips import GIB, chip_of
from roberta_jax.errors import RunError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.attention import LONG_ROW
from roberta_jax.model.compute import Compute

# Of a GPU's memory, unless the user asks for more.
JAX_SHARE = 0.75
UNKNOWN_GPU_GIBIBYTES = 8
# The compute capability from which NVIDIA's GPUs have bfloat16.
AMPERE = 8
# Larger micro-batches than these are no faster.
CPU_TOKENS, ACCELERATOR_TOKENS = 2048, 32768
CPU_ACTIVATION_BYTES = 4 * GIB
# Weights, two moments, the summed and the current gradient, and a bfloat16 copy.
TRAINING_BYTES_PER_PARAMETER = 22
PREDICTION_BYTES_PER_PARAMETER = 6

_MORE_MEMORY = (
    f"JAX takes only {JAX_SHARE:.0%} of a GPU's memory; XLA_PYTHON_CLIENT_MEM_FRACTION=0.9 gives "
    "it more."
)
MEMORY_ADVICE = (
    "Lower train.micro_batch_size, which leaves the update the same, or set model.remat=true, or "
    f"raise mesh.fsdp. `roberta-jax plan` finds a size that fits. {_MORE_MEMORY}"
)
PREDICTION_MEMORY_ADVICE = f"Lower train.micro_batch_size. {_MORE_MEMORY}"


def has_fast_bfloat16(device: Any) -> bool:
    if device.platform == "gpu":
        return _cuda_capability(device) >= AMPERE
    if device.platform == "cpu":
        description = pathlib.Path("/proc/cpuinfo")
        return description.exists() and "avx512_bf16" in description.read_text()
    return True


def runs_fused_kernels(device: Any) -> bool:
    if device.platform == "tpu":
        return not device.device_kind.startswith(("TPU v2", "TPU v3"))
    return device.platform == "gpu" and _cuda_capability(device) >= AMPERE


def _cuda_capability(device: Any) -> float:
    """0 for another maker's GPU, which has a name here, such as gfx90a."""
    capability = str(getattr(device, "compute_capability", 0))
    return float(capability) if capability[0].isdigit() else 0


def training_compiler_options(device: Any) -> dict[str, Any]:
    if device.platform == "cpu":
        # The default order of work is no faster, and takes a tenth more scratch memory.
        return {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    if device.platform == "gpu":
        # XLA would otherwise skip roundings to bfloat16, and store float32 arrays in their place.
        return {"xla_allow_excess_precision": False}
    return {}


def peak_flops(device_kind: str) -> float | None:
    chip = chip_of(device_kind)
    return chip.teraflops * 1e12 if chip else None


def memory_bytes(device: Any) -> int:
    if device.platform == "cpu":
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    chip = chip_of(device.device_kind)
    if chip and device.platform == "tpu":
        return int(chip.gibibytes * GIB)
    whole = chip.gibibytes if chip else UNKNOWN_GPU_GIBIBYTES
    return _allocators_limit(device) or int(JAX_SHARE * whole * GIB)


def _allocators_limit(device: Any) -> int | None:
    """An absent device has no allocator, and not every allocator has a limit."""
    local_devices = device.client.local_devices() if hasattr(device, "client") else []
    statistics = local_devices[0].memory_stats() if local_devices else None
    return (statistics or {}).get("bytes_limit")


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


@contextlib.contextmanager
def explaining_out_of_memory(advice: str = MEMORY_ADVICE) -> Iterator[None]:
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(f"Out of memory: {str(error).splitlines()[0]}\n{advice}") from error


def tokens_per_device(
    device: Any,
    architecture: Architecture,
    compute: Compute,
    length: int,
    parameters: int,
    training: bool,
) -> int:
    """A cautious micro-batch size, from an estimate of the activations that are held at once.

    It assumes the reference attention, so that a run's shapes do not depend on a kernel's trial.
    """
    keys = architecture.keys_per_query(min(length, LONG_ROW))
    per_score = 16 if architecture.adds_to_scores else 8
    layer = 40 * architecture.hidden_size + per_score * architecture.heads * keys
    if not training:
        layers = 2 * layer
    elif compute.remat:
        layers = 2 * layer + 4 * architecture.layers * architecture.hidden_size
    else:
        layers = architecture.layers * layer
    per_token = layers * (1.6 if compute.dtype == "float32" else 1) + 2 * architecture.vocab_size
    if device.platform == "cpu":
        return min(CPU_TOKENS, int(CPU_ACTIVATION_BYTES / per_token))
    per_parameter = TRAINING_BYTES_PER_PARAMETER if training else PREDICTION_BYTES_PER_PARAMETER
    free = 0.8 * memory_bytes(device) - per_parameter * parameters
    return min(ACCELERATOR_TOKENS, int(free / per_token))
