"""Read and write the folders that Transformers uses. Nothing here unpickles or runs code."""

from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.checkpoints.tensor_names import TensorNames
from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Tensors, TransformersConfig
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.families import BY_MODEL_TYPE
from roberta_jax.model.heads import HEADS, OwnHead, stored_head, transformers_head
from roberta_jax.model.heads.head import Head
from roberta_jax.storage import (
    Path,
    as_path,
    check_version,
    read_json,
    refusing_damage,
    write_json,
    write_whole,
)
from roberta_jax.text.tokenizers.formats import read_tokenizer

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
# Also matches a large model's parts and their index.
WEIGHTS_PATTERN = "model*.safetensors*"
# The entry of config.json that keeps a model's task and data settings.
OUR_ENTRY = "roberta_jax"
FORMAT_VERSION = 1
_FLOAT_TYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": jnp.bfloat16,
}


def read_huggingface(folder: Path, name: str, own_head: OwnHead = None) -> StoredModel:
    with refusing_damage(folder / CONFIG_FILE):
        return _described_model(read_json(folder / CONFIG_FILE), folder, name, own_head)


def _described_model(
    config: TransformersConfig, folder: Path, name: str, own_head: OwnHead
) -> StoredModel:
    if (model_type := config.get("model_type")) not in BY_MODEL_TYPE:
        raise InputError(
            f"{name} is a {model_type!r} model; supported: {', '.join(BY_MODEL_TYPE)}."
        )
    architecture = BY_MODEL_TYPE[model_type].from_transformers(config, name)
    if ours := config.get(OUR_ENTRY, {}):
        check_version(ours, folder / CONFIG_FILE, FORMAT_VERSION)
    head = (
        stored_head(ours["head"], own_head)
        if "head" in ours
        else transformers_head(config, own_head)
    )

    def read(shapes: Parameters) -> Parameters:
        tensors, prefix = _read_weights(folder, name), f"{architecture.tensor_prefix}."
        if not any(key.startswith(prefix) for key in tensors):  # A bare encoder's.
            tensors = {prefix + key: tensor for key, tensor in tensors.items()}
        tensors = architecture.imported(tensors, config)
        return TensorNames(architecture, head).from_tensors(tensors, shapes, name)

    origin = {"model": folder.name if folder == as_path(name) else name}
    return StoredModel(
        name,
        architecture,
        head,
        read_tokenizer(folder),
        read,
        ours.get("config", {}),
        tuple(ours.get("trained_on", ())),
        ours.get("trained_length"),
        lambda: list(ours.get("history", [origin])),
    )


def _read_weights(folder: Path, name: str) -> Tensors:
    files, index = [folder / WEIGHTS_FILE], folder / f"{WEIGHTS_FILE}.index.json"
    if not files[0].exists() and index.exists():
        with refusing_damage(index):
            files = [folder / part for part in sorted(set(read_json(index)["weight_map"].values()))]
    if not files[0].exists():
        raise InputError(
            f"{name} has no model.safetensors. Pickled weights are not read; load them in "
            "Transformers and call save_pretrained to convert them."
        )
    return {key: tensor for file in files for key, tensor in _read_tensors(file).items()}


def _read_tensors(file: Path) -> Tensors:
    try:
        stored = safetensors.deserialize(file.read_bytes())
    except safetensors.SafetensorError as error:
        raise InputError(f"{file} is damaged: {error}") from None
    return {
        key: np.frombuffer(tensor["data"], _FLOAT_TYPES[tensor["dtype"]])
        .astype(np.float32, copy=False)
        .reshape(tensor["shape"])
        for key, tensor in stored
        if tensor["dtype"] in _FLOAT_TYPES
    }


def write_huggingface(model: StoredModel, head: Head, folder: Path) -> None:
    architecture, tokenizer = model.architecture, model.tokenizer
    parameters, of_head = head.to_transformers(model.parameters)
    config = {
        "model_type": architecture.model_types[0],
        "architectures": [f"{architecture.transformers_class}{head.transformers_class}"],
        **architecture.to_transformers(tokenizer.pad),
        "bos_token_id": tokenizer.bos,
        "eos_token_id": tokenizer.eos,
        OUR_ENTRY: {
            "format_version": FORMAT_VERSION,
            "config": model.config,
            "trained_on": model.trained_on,
            "trained_length": model.trained_length,
            "history": model.read_history(),
            **({} if type(head) in HEADS else {"head": head.stored()}),
        },
        **of_head,
    }
    tensors = architecture.exported(TensorNames(architecture, head).to_tensors(parameters), config)
    write_whole(folder / WEIGHTS_FILE, safetensors.numpy.save(tensors, {"format": "pt"}))
    tokenizer.save(folder, model.trained_length or architecture.max_length)
    write_json(folder / CONFIG_FILE, config)
