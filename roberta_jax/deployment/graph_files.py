"""Save and open ONNX graphs of any size."""

import onnx

from roberta_jax.checkpoints.onnx_files import DATA_ENDING
from roberta_jax.inference.onnx_heads import Run
from roberta_jax.inference.onnx_runner import open_graph
from roberta_jax.storage import Path

# A protocol buffer holds 2 GiB, the graph included.
MOST_WEIGHT_BYTES = 2_000_000_000


def save_and_open(graph: onnx.ModelProto, path: Path) -> Run:
    """A large `graph` is left without its weights."""
    delete(path)
    path.parent.mkdir(exist_ok=True)
    is_large = sum(len(x.raw_data) for x in graph.graph.initializer) > MOST_WEIGHT_BYTES
    onnx.save(graph, str(path), save_as_external_data=is_large, location=path.name + DATA_ENDING)
    return open_graph(path)


def delete(path: Path) -> None:
    for ending in ("", DATA_ENDING):
        path.with_name(path.name + ending).unlink(missing_ok=True)
