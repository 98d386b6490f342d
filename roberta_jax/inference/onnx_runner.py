"""Run an export's ONNX file with ONNX Runtime on the CPU."""

import collections
import functools
import importlib.util
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import joblib

from roberta_jax.batching.encoded import Encoded, Fields, Outputs
from roberta_jax.batching.packing import fill_batch
from roberta_jax.batching.sequence_runner import LONGEST_WARM_UP, select
from roberta_jax.devices.sharding import Batch
from roberta_jax.inference.onnx_heads import Run, Signature
from roberta_jax.model.blueprint import Parameters
from roberta_jax.storage import Path, as_path, in_bucket

_ONLY_ERRORS = 3


def has_onnx_runtime() -> bool:
    return importlib.util.find_spec("onnxruntime") is not None


def import_onnx_runtime() -> Any:
    """Unless it is told not to, it reports each use to its makers."""
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    return onnxruntime


def open_graph(graph: Path, *weights: Path) -> Run:
    if in_bucket(graph):
        with tempfile.TemporaryDirectory() as folder:
            copies = [as_path(folder) / file.name for file in (graph, *weights)]
            for file, copy in zip((graph, *weights), copies, strict=True):
                copy.write_bytes(file.read_bytes())
            return open_graph(*copies)
    runtime = import_onnx_runtime()
    options = runtime.SessionOptions()
    # Its own count is that of the host's cores, even within a container's limit.
    options.intra_op_num_threads = joblib.cpu_count()
    options.log_severity_level = _ONLY_ERRORS
    return runtime.InferenceSession(str(graph), options, providers=["CPUExecutionProvider"]).run


class OnnxRunner:
    """Only sequences of one length share a call. Padding would cost time, and would change the
    order of sums, which int8's rounding can magnify."""

    def __init__(
        self,
        run: Run,
        signature: Signature,
        outputs: Callable[[Any, Batch], Outputs],
        fields: Fields,
        max_length: int,
        max_rows: int,
    ) -> None:
        self._outputs = functools.partial(outputs, functools.partial(signature.call, run))
        self._fields, self._max_length = fields, max_length
        self._max_tokens, self._max_rows = signature.tokens_per_core * joblib.cpu_count(), max_rows

    def __call__(self, parameters: Parameters, sequences: Sequence[Encoded]) -> list[Outputs]:
        """The file has its own parameters."""
        for sequence in sequences:
            sequence.check(self._fields, self._max_length)
        results = [Outputs()] * len(sequences)
        for length, indices in self._calls(sequences):
            rows = [[sequences[index]] for index in indices]
            by_slot, by_token = self._outputs(fill_batch(rows, len(rows), length, self._fields, 1))
            for row, index in enumerate(indices):
                results[index] = Outputs(select(by_slot, (row, 0)), select(by_token, (row,)))
        return results

    def warm_up(self, parameters: Parameters) -> None:
        length = min(self._max_length, LONGEST_WARM_UP)
        self._outputs(fill_batch([], 1, length, self._fields, 1))

    def _calls(self, sequences: Sequence[Encoded]) -> Iterator[tuple[int, list[int]]]:
        by_length = collections.defaultdict(list)
        for index, sequence in enumerate(sequences):
            by_length[len(sequence.ids)].append(index)
        # The longest come first, so that the memory that they took serves all the others.
        for length, indices in sorted(by_length.items(), reverse=True):
            rows = min(max(1, self._max_tokens // length), self._max_rows)
            for first in range(0, len(indices), rows):
                yield length, indices[first : first + rows]
