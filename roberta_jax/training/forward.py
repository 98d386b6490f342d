"""Run a model over batches without training it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import jax

from roberta_jax.model.blueprint import Blueprint, Parameters
from roberta_jax.training.cluster import waiting_for
from roberta_jax.training.sharding import Batch, Devices

Note = TypeVar("Note")


class Forward:
    def __init__(
        self, model: Blueprint, devices: Devices, compute: Callable[[Any, Batch], Any]
    ) -> None:
        self.devices = devices
        self._jitted = jax.jit(
            lambda parameters, batch: compute(model.bind(parameters), batch),
            out_shardings=devices.sharding(),
        )

    def __call__(
        self, parameters: Parameters, batches: Iterable[tuple[Note, Batch]]
    ) -> Iterator[tuple[Note, Any]]:
        """Every host passes whole batches and gets all results, each with its batch's note."""
        running: list[tuple[Note, Any]] = []
        for note, batch in batches:
            with waiting_for("an evaluation batch"), jax.set_mesh(self.devices.mesh):
                running.append((note, self._jitted(parameters, self.devices.place_rows(batch))))
            # Results are read one batch late, so that the devices work while the host does.
            if len(running) == 2:
                yield _fetch(*running.pop(0))
        if running:
            yield _fetch(*running.pop())


def _fetch(note: Note, result: Any) -> tuple[Note, Any]:
    with waiting_for("an evaluation batch"):
        return note, jax.device_get(result)
