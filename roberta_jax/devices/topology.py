"""Lay devices out as a mesh whose last axes, which talk the most, have the fastest links."""

import collections
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from jax.experimental import mesh_utils
from numpy.typing import NDArray


def lay_out(devices: Sequence[Any], shape: Sequence[int]) -> NDArray[np.object_]:
    """A slice is a group of devices with fast links: a TPU slice, or the GPUs of one host."""
    slice_sizes = collections.Counter(getattr(device, "slice_index", 0) for device in devices)
    if len(slice_sizes) == 1 or len(set(slice_sizes.values())) > 1:
        return _as_one_group(devices, shape)
    within = _within_a_slice(shape, len(devices) // len(slice_sizes))
    across = [size // part for size, part in zip(shape, within, strict=True)]
    return mesh_utils.create_hybrid_device_mesh(
        within, across, devices, allow_split_physical_axes=True
    )


def _as_one_group(devices: Sequence[Any], shape: Sequence[int]) -> NDArray[np.object_]:
    try:
        return mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True)
    except (TypeError, ValueError):
        # JAX factors some lengths wrongly, such as the 28 of a 4x4x28 slice.
        return np.reshape(sorted(devices, key=lambda device: tuple(device.coords)), shape)


def _within_a_slice(shape: Sequence[int], slice_size: int) -> list[int]:
    """As much of each axis as fits, from the last to the first."""
    parts: list[int] = []
    for size in reversed(shape):
        parts.insert(0, math.gcd(size, slice_size // math.prod(parts)))
    return parts
