"""Our parameter tree against Transformers' tensors, in both directions."""

from collections.abc import Mapping

import numpy as np
from flax import traverse_util
from numpy.typing import NDArray

from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.spec import HeadKind

Tensors = dict[str, NDArray[np.float32]]

_ENCODER_MODULES = {
    "encoder/embeddings/words": "embeddings.word_embeddings.weight",
    "encoder/embeddings/positions": "embeddings.position_embeddings.weight",
    "encoder/embeddings/segments": "embeddings.token_type_embeddings.weight",
    "encoder/embeddings/norm": "embeddings.LayerNorm",
    "encoder/layers/query": "encoder.layer.{}.attention.self.query",
    "encoder/layers/key": "encoder.layer.{}.attention.self.key",
    "encoder/layers/value": "encoder.layer.{}.attention.self.value",
    "encoder/layers/attention_output": "encoder.layer.{}.attention.output.dense",
    "encoder/layers/attention_norm": "encoder.layer.{}.attention.output.LayerNorm",
    "encoder/layers/expand": "encoder.layer.{}.intermediate.dense",
    "encoder/layers/contract": "encoder.layer.{}.output.dense",
    "encoder/layers/output_norm": "encoder.layer.{}.output.LayerNorm",
}
_CLASSIFIER = {"head/dense": "classifier.dense", "head/output": "classifier.out_proj"}
_HEAD_MODULES = {
    "mlm": {"head/dense": "lm_head.dense", "head/norm": "lm_head.layer_norm", "head": "lm_head"},
    "classification": _CLASSIFIER,
    "regression": _CLASSIFIER,
    "choice": {"head/dense": "roberta.pooler.dense", "head/output": "classifier"},
    "span": {"head": "qa_outputs"},
}


def _tensor_name(path: str, kind: HeadKind) -> str:
    """`{}` in the name stands for the layer number."""
    modules = {ours: f"roberta.{theirs}" for ours, theirs in _ENCODER_MODULES.items()}
    modules |= _HEAD_MODULES[kind]
    if path in modules:
        return modules[path]
    module, _, leaf = path.rpartition("/")
    return f"{modules[module]}.{'bias' if leaf == 'bias' else 'weight'}"


def to_tensors(parameters: Parameters, kind: HeadKind) -> Tensors:
    tensors = {}
    for path, array in traverse_util.flatten_dict(parameters, sep="/").items():
        name = _tensor_name(path, kind)
        array = np.asarray(array).mT if path.endswith("kernel") else np.asarray(array)
        for layer, tensor in enumerate(array if "{}" in name else [array]):
            tensors[name.format(layer)] = np.ascontiguousarray(tensor)
    return tensors


def from_tensors(
    tensors: Mapping[str, NDArray[np.float32]], shapes: Parameters, kind: HeadKind, source: str
) -> Parameters:
    """Every array in `shapes` must be there: a missing one would silently stay random."""
    parameters = {}
    for path, expected in traverse_util.flatten_dict(shapes, sep="/").items():
        name = _tensor_name(path, kind)
        is_stacked = "{}" in name
        shape = expected.shape[1:] if is_stacked else expected.shape
        arrays = []
        for layer in range(expected.shape[0] if is_stacked else 1):
            if (tensor := tensors.get(name.format(layer))) is None:
                raise InputError(f"{source} lacks the tensor {name.format(layer)}.")
            arrays.append(tensor.T if path.endswith("kernel") else tensor)
            if arrays[-1].shape != shape:
                raise InputError(
                    f"{source}: {name.format(layer)} has shape {tensor.shape}, which does not "
                    "agree with config.json."
                )
        parameters[path] = np.stack(arrays) if is_stacked else np.ascontiguousarray(arrays[0])
    return traverse_util.unflatten_dict(parameters, sep="/")
