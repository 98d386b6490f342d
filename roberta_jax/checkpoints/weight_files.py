"""The safetensors files of a Hugging Face folder."""

import functools
import json
import os
from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors

from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture, Tensors
from roberta_jax.storage import Path, read_json, refusing_damage

WEIGHTS_FILE, INDEX_FILE = "model.safetensors", "model.safetensors.index.json"
_FLOAT_TYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": jnp.bfloat16,
}
# As the format defines it.
_MAX_HEADER_BYTES = 100_000_000


class WeightFiles:
    """Gives tensors the names that a model with a head has for them today."""

    def __init__(
        self, fetch: Callable[[], Path], model_name: str, architecture: Architecture
    ) -> None:
        """`fetch` gives their folder, and is called only once they are needed."""
        self._fetch, self._model_name = fetch, model_name
        self._tied, self._prefix = architecture.tied_tensors, f"{architecture.tensor_prefix}."

    @functools.cached_property
    def _files(self) -> list[Path]:
        return _find(self._fetch(), self._model_name)

    @functools.cached_property
    def _renamed(self) -> dict[str, str]:
        stored = [name for file in self._files for name in _read_names(file)]
        missing_prefix = "" if any(x.startswith(self._prefix) for x in stored) else self._prefix
        return {name: missing_prefix + _modern(name) for name in stored}

    @functools.cached_property
    def names(self) -> set[str]:
        """Found without reading any tensor."""
        names = set(self._renamed.values())
        return names | {original for copy, original in self._tied.items() if copy in names}

    def read(self) -> Tensors:
        tensors = {
            self._renamed[name]: tensor
            for file in self._files
            for name, tensor in read_tensors(file).items()
        }
        return {self._tied[copy]: tensors[copy] for copy in self._tied if copy in tensors} | tensors

    def untied(self) -> list[str]:
        """The tensors that should be copies of others, and are not."""
        stored = set(self._renamed.values())
        pairs = {copy: x for copy, x in self._tied.items() if stored >= {copy, x}}
        tensors = self.read() if pairs else {}
        return [copy for copy, x in pairs.items() if not np.array_equal(tensors[copy], tensors[x])]


def _modern(name: str) -> str:
    return name.replace("LayerNorm.gamma", "LayerNorm.weight").replace("Norm.beta", "Norm.bias")


def indexed_parts(index: Path) -> list[str]:
    with refusing_damage(index):
        return sorted(set(map(os.fspath, read_json(index)["weight_map"].values())))


def _find(folder: Path, model_name: str) -> list[Path]:
    files, index = [folder / WEIGHTS_FILE], folder / INDEX_FILE
    if not files[0].exists() and index.exists():
        files = [folder / part for part in indexed_parts(index)]
    if not files[0].exists():
        raise InputError(
            f"{model_name} has no model.safetensors. Pickled weights are not read; load them in "
            "Transformers and call save_pretrained to convert them."
        )
    return files


def _read_names(file: Path) -> list[str]:
    """The library reads a header alone only from a local disk."""
    with refusing_damage(file), file.open("rb") as content:
        size = int.from_bytes(content.read(8), "little")
        return list(json.loads(content.read(min(size, _MAX_HEADER_BYTES))))


def read_tensors(file: Path) -> Tensors:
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
