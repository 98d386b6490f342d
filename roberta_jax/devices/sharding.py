"""The device mesh, and where parameters and batches lie on it."""

import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec
from numpy.typing import NDArray

from roberta_jax.devices.accelerators import find_devices
from roberta_jax.devices.topology import lay_out
from roberta_jax.errors import InputError
from roberta_jax.model.axes import BATCH, DATA, FSDP, TENSOR
from roberta_jax.model.blueprint import Parameters
from roberta_jax.wording import counted

# Arrays that all begin with the same axis of rows. A row of zeros counts for nothing.
Batch = dict[str, Any]

# The first pattern that matches a parameter's path gives the mesh axis of each array axis.
# Anything else is replicated.
PARAMETER_AXES = (
    (r"layers/(query|key|value|expand|gate)/kernel", (None, FSDP, TENSOR)),
    (r"layers/(query|key|value|expand)/bias", (None, TENSOR)),
    (r"layers/(attention_output|contract)/kernel", (None, TENSOR, FSDP)),
    # RoBERTa's vocabulary size is odd, so embeddings are split along the hidden axis.
    (r"embeddings/(words|positions)", (None, FSDP)),
    (r"dense/kernel", (FSDP, None)),
)


@dataclasses.dataclass(frozen=True)
class Devices:
    mesh: Mesh

    @classmethod
    def arrange(
        cls, fsdp: int = 1, tensor: int = 1, devices: Sequence[Any] | None = None
    ) -> "Devices":
        """The data axis takes whatever the other two leave."""
        devices = devices or find_devices()
        if len(devices) % (fsdp * tensor):
            raise InputError(
                f"mesh.fsdp x mesh.tensor is {fsdp} x {tensor}, which does not divide the "
                f"{counted(len(devices), 'device')}."
            )
        shape = (len(devices) // (fsdp * tensor), fsdp, tensor)
        return cls(Mesh(lay_out(devices, shape), (DATA, FSDP, TENSOR), (AxisType.Auto,) * 3))

    @property
    def first(self) -> Any:
        return self.mesh.devices.flat[0]

    @property
    def batch_shards(self) -> int:
        """How many devices hold different rows."""
        return math.prod(self.mesh.shape[axis] for axis in BATCH)

    def sharding(self, *axes: Any) -> NamedSharding:
        return NamedSharding(self.mesh, PartitionSpec(*axes))

    def parameter_shardings(self, shapes: Parameters) -> Parameters:
        def choose(path: Any, array: Any) -> NamedSharding:
            name = jax.tree_util.keystr(path, simple=True, separator="/")
            axes = next((axes for rule, axes in PARAMETER_AXES if re.search(rule, name)), ())
            return self.sharding(
                *(
                    axis if axis and size % self.mesh.shape[axis] == 0 else None
                    for axis, size in zip(axes, array.shape, strict=False)
                )
            )

        return jax.tree.map_with_path(choose, shapes)

    def place_parameters(self, parameters: Parameters) -> Parameters:
        return jax.tree.map(_place_whole, parameters, self.parameter_shardings(parameters))

    def place_rows(self, batch: Batch) -> Batch:
        """For a batch that every host holds whole."""
        if self.mesh.size == 1:  # A jitted function places it sooner.
            return batch
        return {name: _place_whole(array, self.sharding(BATCH)) for name, array in batch.items()}

    def local_rows(self, rows: int) -> NDArray[np.int64]:
        """Which of a micro-batch's rows this host supplies."""
        return np.arange(rows).reshape(self.batch_shards, -1)[self._local_shards].ravel()

    def place_micro_batches(self, local: Batch) -> Batch:
        """For arrays of shape (accumulation, this host's rows, ...)."""

        def place(array: NDArray) -> jax.Array:
            rows = array.shape[1] // len(self._local_shards) * self.batch_shards
            shape = (len(array), rows, *array.shape[2:])
            return jax.make_array_from_process_local_data(self.sharding(None, BATCH), array, shape)

        return {name: place(array) for name, array in local.items()}

    @functools.cached_property
    def _local_shards(self) -> list[int]:
        by_shard = self.mesh.devices.reshape(self.batch_shards, -1)
        mine = set(jax.local_devices())
        return [shard for shard, devices in enumerate(by_shard) if mine.intersection(devices)]


def _place_whole(array: NDArray, sharding: NamedSharding) -> jax.Array:
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])
