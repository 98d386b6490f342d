"""Find the devices. JAX falls back to the CPU with only a log line; a job here stops instead."""

import glob
import os
from typing import Any

import jax
from jax._src.hardware_utils import num_available_tpu_chips_and_device_id

from roberta_jax.errors import InputError

_ADVICE = {
    "GPU": "Install the extra [cuda] (NVIDIA driver 580 and compute capability 7.5, or later) or "
    "[cuda12] (driver 525 or later)",
    "TPU": "Install the extra [tpu], and stop any other program that holds the chips",
}
_KINDS = {"cuda": "GPU", "gpu": "GPU", "tpu": "TPU"}


def has_tpu() -> bool:
    return num_available_tpu_chips_and_device_id()[0] > 0


def has_gpu() -> bool:
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    return bool(glob.glob("/dev/nvidia[0-9]*")) and not is_hidden


def find_devices() -> list[Any]:
    """Every host's devices. They are CPUs only where there is nothing better, or by request."""
    platform = _expected_platform()
    try:
        found = jax.devices()
        return jax.devices(platform) if platform and found[0].platform == "cpu" else found
    # JAX passes over a GPU that was asked for and is not there, and then finds no back end at all.
    except (RuntimeError, AssertionError) as error:
        cause = str(error).strip() or "this machine has none"
        if platform not in _KINDS:
            raise InputError(f"JAX cannot start its devices: {cause}") from None
        raise InputError(
            f"This job should run on a {_KINDS[platform]}, but JAX cannot use one: {cause}\n"
            f"{_ADVICE[_KINDS[platform]]}. To use the CPU instead, set JAX_PLATFORMS=cpu."
        ) from None


def _expected_platform() -> str | None:
    if chosen := jax.config.values["jax_platforms"]:
        return chosen.split(",")[0]
    if has_gpu() or os.environ.get("SLURM_GPUS_ON_NODE", "0") != "0":
        return "cuda"
    return "tpu" if has_tpu() else None
