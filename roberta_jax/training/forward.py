"""Run a model over batches without training it."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax

from roberta_jax.devices.cluster import waiting_for
from roberta_jax.devices.cpu_memory import keeping_freed_memory
from roberta_jax.devices.sharding import Batch, Devices
from roberta_jax.model.blueprint import Blueprint, Parameters

# Whatever the caller needs beside a result to tell what it is of.
Tag = TypeVar("Tag")


class Forward:
    def __init__(
        self,
        model: Blueprint,
        devices: Devices,
        compute: Callable[[Any, Batch], Any],
        dtype: str = "float32",
    ) -> None:
        """`dtype` is that of the model's products."""
        self.devices, self._dtype = devices, dtype
        self._is_cpu = devices.first.platform == "cpu"
        self._jitted = jax.jit(
            lambda parameters, batch: compute(model.bind(parameters), batch),
            out_shardings=devices.sharding(),
        )

    def __call__(
        self, parameters: Parameters, batches: Iterable[tuple[Tag, Batch]]
    ) -> Iterator[tuple[Tag, Any]]:
        """Every host passes whole batches and gets all results, each with its batch's tag."""
        running: list[tuple[Tag, Any]] = []
        if self._is_cpu and self._dtype != "float32":
            parameters = _with_rounded_layers(parameters, self._dtype)
        with contextlib.ExitStack() as stack:
            for number, (tag, batch) in enumerate(batches):
                if number == 1:  # A single batch would gain nothing.
                    stack.enter_context(keeping_freed_memory(self._is_cpu))
                with waiting_for("an evaluation batch"), jax.set_mesh(self.devices.mesh):
                    running.append((tag, self._jitted(parameters, self.devices.place_rows(batch))))
                # Results are read one batch late, so that the devices work while the host does.
                if len(running) == 2:
                    yield _fetch(*running.pop(0))
            if running:
                yield _fetch(*running.pop())


def _with_rounded_layers(parameters: Parameters, dtype: str) -> Parameters:
    """Each batch would round the layers' matrices again, which takes a CPU some time."""

    def rounded(path: Any, array: jax.Array) -> jax.Array:
        names = [part.key for part in path]
        is_matrix = names[:2] == ["encoder", "layers"] and names[-1] == "kernel"
        return array.astype(dtype) if is_matrix else array

    return jax.tree.map_with_path(rounded, parameters)


def _fetch(tag: Tag, result: Any) -> tuple[Tag, Any]:
    with waiting_for("an evaluation batch"):
        return tag, jax.device_get(result)
