"""Pack sequences into batches, run a model on them, and hand back each one's outputs."""

from collections.abc import Sequence
from typing import Any

import jax

from roberta_jax.batching.encoded import Encoded, Fields, Outputs
from roberta_jax.batching.packing import fill_batch, places, prediction_batches, prediction_shapes
from roberta_jax.batching.shapes import Capacity
from roberta_jax.model.blueprint import Parameters
from roberta_jax.training.forward import Forward

# To run a longer row would take far more time than it saves.
LONGEST_WARM_UP = 512


class SequenceRunner:
    def __init__(
        self, forward: Forward, fields: Fields, capacity: Capacity, max_rows: int, pack: bool = True
    ) -> None:
        self._forward, self._fields = forward, fields
        self._capacity, self._max_rows, self._pack = capacity, max_rows, pack

    def __call__(self, parameters: Parameters, sequences: Sequence[Encoded]) -> list[Outputs]:
        for sequence in sequences:
            sequence.check(self._fields, self._capacity.max_length)
        results = [Outputs()] * len(sequences)
        batches = prediction_batches(
            sequences, self._fields, self._capacity, self._max_rows, self._pack
        )
        for rows, outputs in self._forward(parameters, batches):
            for row, indices in enumerate(rows):
                for slot, tokens in enumerate(places([sequences[index] for index in indices])):
                    results[indices[slot]] = Outputs(
                        select(outputs.by_slot, (row, slot)),
                        select(outputs.by_token, (row, tokens)),
                    )
        return results

    def warm_up(self, parameters: Parameters) -> None:
        for rows, length in prediction_shapes(self._capacity, self._max_rows, self._pack):
            batch = fill_batch([], rows, length, self._fields)
            if length <= LONGEST_WARM_UP:  # A program's first run is slow too.
                list(self._forward(parameters, [(None, batch)]))
            else:
                self._forward.compile(parameters, batch)


def select(arrays: Any, index: tuple) -> Any:
    return jax.tree.map(lambda array: array[index], arrays)
