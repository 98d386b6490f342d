"""All that the trainer knows about a task."""

from collections.abc import Generator
from typing import Any, Protocol

from jaxtyping import Array, Float

from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.dropout import DropoutKey
from roberta_jax.model.spec import Architecture
from roberta_jax.training.sharding import Batch

Terms = dict[str, Float[Array, ""]]


class Objective(Protocol):
    """The loss is the sum over named terms of `losses / weights`, each totalled over the global
    batch. A batch's `example_ids` is 0 on padding."""

    def weights(self, batch: Batch) -> Terms: ...

    def losses(self, model: Any, batch: Batch, key: DropoutKey) -> Terms: ...


class Task(Protocol):
    @property
    def objective(self) -> Objective: ...

    @property
    def metric(self) -> str | None:
        """The checkpoint with the highest value of this metric is kept."""

    def flops_per_token(self, architecture: Architecture) -> float: ...

    def batches(self, steps: range) -> Generator[Batch, None, None]:
        """For each step, counted from 0, this host's rows of every micro-batch."""

    def evaluate(self, parameters: Parameters) -> dict[str, Any]: ...
