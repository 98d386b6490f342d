"""Defaults that depend on the kind of device."""

import os
import pathlib
import re
from typing import Any

from roberta_jax.model.architecture import Architecture
from roberta_jax.model.attention import LONG_ROW
from roberta_jax.model.compute import Compute

GIB = 2**30
# For compiling without the devices at hand; keyed by JAX's `device_kind`.
TPU_MEMORY = {
    "TPU v4": 32 * GIB,
    "TPU v5 lite": 16 * GIB,
    "TPU v5": 95 * GIB,
    "TPU v5p": 95 * GIB,
    "TPU v6 lite": 32 * GIB,
}
# Dense bfloat16 TFLOP/s by the makers' data sheets. The first name found in `device_kind` counts.
PEAK_TERAFLOPS = {
    "TPU v4": 275,
    "TPU v5 lite": 197,
    "TPU v5": 459,
    "TPU v5p": 459,
    "TPU v6 lite": 918,
    "A100": 312,
    "H100 PCIe": 756,
    "H100 NVL": 835,
    "H100": 989,
    "H200 NVL": 835,
    "H200": 989,
}
# The compute capability from which NVIDIA's GPUs have bfloat16.
AMPERE = 8
# Larger micro-batches than these are no faster.
CPU_TOKENS, ACCELERATOR_TOKENS = 2048, 32768
CPU_ACTIVATION_BYTES = 4 * GIB
# Weights, two moments, the summed and the current gradient, and a bfloat16 copy.
BYTES_PER_PARAMETER = 22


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


def training_compiler_options(device: Any) -> dict[str, str]:
    """The CPU's default order of work is no faster, and takes a tenth more scratch memory."""
    thrifty = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}
    return thrifty if device.platform == "cpu" else {}


def peak_flops(device_kind: str) -> float | None:
    if "MIG" in device_kind:  # A slice of a GPU.
        return None
    known = (rate for name, rate in PEAK_TERAFLOPS.items() if re.search(rf"{name}\b", device_kind))
    return next((rate * 1e12 for rate in known), None)


def memory_bytes(device: Any) -> int:
    if device.platform == "cpu":
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if device.device_kind in TPU_MEMORY:
        return TPU_MEMORY[device.device_kind]
    return device.client.local_devices()[0].memory_stats()["bytes_limit"]


def is_out_of_memory(error: Exception) -> bool:
    return "RESOURCE_EXHAUSTED" in str(error) or "Out of memory" in str(error)


def tokens_per_device(
    device: Any, architecture: Architecture, compute: Compute, length: int, parameters: int
) -> int:
    """A cautious micro-batch size, from an estimate of what the backward pass keeps.

    It assumes the reference attention, so that a run's shapes do not depend on a kernel's trial.
    """
    keys = architecture.keys_per_query(min(length, LONG_ROW))
    layer = 40 * architecture.hidden_size + 8 * architecture.heads * keys
    layers = architecture.layers * layer
    if compute.remat:
        layers = 2 * layer + 4 * architecture.layers * architecture.hidden_size
    per_token = layers * (1.6 if compute.dtype == "float32" else 1) + 2 * architecture.vocab_size
    if device.platform == "cpu":
        return min(CPU_TOKENS, int(CPU_ACTIVATION_BYTES / per_token))
    free = 0.8 * memory_bytes(device) - BYTES_PER_PARAMETER * parameters
    return min(ACCELERATOR_TOKENS, int(free / per_token))
