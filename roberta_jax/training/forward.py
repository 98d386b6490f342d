"""Run a model over batches without training it."""

import contextlib
import logging
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax

from roberta_jax.devices.cluster import waiting_for
from roberta_jax.devices.cpu_memory import keeping_freed_memory
from roberta_jax.devices.hardware import PREDICTION_MEMORY_ADVICE, explaining_out_of_memory
from roberta_jax.devices.sharding import Batch, Devices
from roberta_jax.model.blueprint import Blueprint, Parameters
from roberta_jax.progress import note_compiling

logger = logging.getLogger(__name__)

# Whatever the caller needs beside a result to tell what it is of.
Tag = TypeVar("Tag")


class Forward:
    def __init__(
        self, model: Blueprint, devices: Devices, compute: Callable[[Any, Batch], Any]
    ) -> None:
        self.devices = devices
        self._compiled_shapes: set[tuple[int, ...]] = set()
        self._jitted = jax.jit(
            lambda parameters, batch: compute(model.bind(parameters), batch),
            out_shardings=devices.sharding(),
        )

    def __call__(
        self, parameters: Parameters, batches: Iterable[tuple[Tag, Batch]]
    ) -> Iterator[tuple[Tag, Any]]:
        """Every host passes whole batches and gets all results, each with its batch's tag."""
        running: list[tuple[Tag, Any]] = []
        with contextlib.ExitStack() as stack:
            stack.enter_context(explaining_out_of_memory(PREDICTION_MEMORY_ADVICE))
            for number, (tag, batch) in enumerate(batches):
                if number == 1:  # A single batch would gain nothing.
                    stack.enter_context(keeping_freed_memory(self.devices.first.platform == "cpu"))
                self._note_shape(batch["input_ids"].shape)
                with waiting_for("an evaluation batch"), jax.set_mesh(self.devices.mesh):
                    running.append((tag, self._jitted(parameters, self.devices.place_rows(batch))))
                # Results are read one batch late, so that the devices work while the host does.
                if len(running) == 2:
                    yield _fetch(*running.pop(0))
            if running:
                yield _fetch(*running.pop())

    def compile(self, parameters: Parameters, batch: Batch) -> None:
        """For batches of this shape, without running one."""
        self._note_shape(batch["input_ids"].shape)
        with jax.set_mesh(self.devices.mesh):
            self._jitted.lower(parameters, self.devices.place_rows(batch)).compile()

    def _note_shape(self, shape: tuple[int, ...]) -> None:
        if not self._compiled_shapes:
            logger.info("Compiling the model for prediction.")
        if shape not in self._compiled_shapes:
            self._compiled_shapes.add(shape)
            note_compiling()


def _fetch(tag: Tag, result: Any) -> tuple[Tag, Any]:
    with waiting_for("an evaluation batch"):
        return tag, jax.device_get(result)
