"""The files with which sentence-transformers turns a Transformers model into one of vectors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import safetensors.numpy

from roberta_jax.checkpoints.module_files import (
    ENCODER_FILE,
    ENCODER_MODULE,
    MODEL_FILE,
    MODULES_FILE,
    SHARED_FILES,
    Finder,
    ModuleFiles,
    activation_path,
    module_folder,
    write_modules,
)
from roberta_jax.checkpoints.weight_files import WEIGHTS_FILE, read_tensors
from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.heads.embedding import (
    DENSE_ACTIVATIONS,
    POOLING_MODES,
    SIMILARITIES,
    Embedding,
    dense_name,
)
from roberta_jax.storage import Path, refusing_damage, write_json, write_whole

_MODULE_FILE = "config.json"
_FIRST_DENSE = 2  # Its number among the modules.
_FLAGS = ("cls_token", "max_tokens", "mean_tokens", "mean_sqrt_len_tokens", "weightedmean_tokens")
# How versions up to 5 name each mode.
_MODE_FLAGS = {
    mode: f"pooling_mode_{flag}"
    for mode, flag in zip(POOLING_MODES, (*_FLAGS, "lasttoken"), strict=True)
}
_USUAL_ENCODER = {
    "transformer_task": "feature-extraction",
    "module_output_name": "token_embeddings",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}
_ON_THE_VECTOR = dict.fromkeys(("module_input_name", "module_output_name"), "sentence_embedding")
_SIDE_LENGTHS = ("query_length", "document_length")


def read_pooling(
    find: Finder, name: str, architecture: Architecture, has_head: bool
) -> Embedding | None:
    """None if the model has no pooling of its own. One with a head hardly ever has."""
    files = ModuleFiles(find, name, "vectors")
    if not (modules_file := (files.find_likely_absent if has_head else find)(MODULES_FILE)):
        return None
    with refusing_damage(modules_file.parent):
        model = files.settings(MODEL_FILE, is_likely_absent=True)
        if (kind := model.get("model_type", "SentenceTransformer")) == "CrossEncoder":
            return None
        if kind != "SentenceTransformer":
            raise files.refusal(f"model_type={kind!r}", MODEL_FILE)
        folders = _module_folders(files)
        encoder = files.encoder(_USUAL_ENCODER, _SIDE_LENGTHS)
        # Only versions whose encoder has a `modality_config` write a file for this module.
        for folder in folders["Normalize"] if "modality_config" in encoder else ():
            file = f"{folder}/{_MODULE_FILE}"
            files.check_usual(files.settings(file), _ON_THE_VECTOR, (), file)
        if not (pooling := files.settings(file := f"{folders['Pooling'][0]}/{_MODULE_FILE}")):
            raise InputError(f"{name} lacks {file}, which {MODULES_FILE} names.")
        reading, similarity = files.reading(model, encoder, architecture), "similarity_fn_name"
        for key in _SIDE_LENGTHS:
            if (files.count(encoder, key, ENCODER_FILE) or 0) > reading["max_length"]:
                raise files.refusal(f"{key}={encoder[key]}, above its longest text,", ENCODER_FILE)
        return Embedding(
            **reading,
            pooling=_modes(files, pooling, file),
            pools_prompt=pooling.get("include_prompt", True),
            dense=tuple(_dense(files, folder) for folder in folders["Dense"]),
            normalize=bool(folders["Normalize"]),
            dimensions=files.count(model, "truncate_dim", MODEL_FILE),
            # That library too takes any other name for the cosine.
            similarity=model[similarity] if model.get(similarity) in SIMILARITIES else "cosine",
            query_length=encoder.get("query_length"),
            document_length=encoder.get("document_length"),
        )


def _module_folders(files: ModuleFiles) -> dict[str, list[str]]:
    """By class. The modules have to come in the order that `Embedder` has."""
    modules = files.modules()
    names = [name for name, _ in modules]
    expected = _modules(names.count("Dense"), normalizes=True)
    for at, name in enumerate(names):
        if expected[at : at + 1] != [name]:
            raise files.refusal(f"the module {name} in place {at}", MODULES_FILE)
    if len(modules) < 2:
        raise InputError(f"{files.name} has no Pooling module in {MODULES_FILE}.")
    return {x: [path for name, path in modules if name == x] for x in (*expected, "Dense")}


def _modules(dense_layers: int, normalizes: bool) -> list[str]:
    last = ["Normalize"] if normalizes else []
    return [ENCODER_MODULE, "Pooling", *["Dense"] * dense_layers, *last]


def _modes(files: ModuleFiles, pooling: Mapping[str, Any], file: str) -> tuple[str, ...]:
    flagged = [mode for mode, flag in _MODE_FLAGS.items() if pooling.get(flag)]
    named = pooling.get("pooling_mode") or flagged or "mean"
    modes = (named,) if isinstance(named, str) else tuple(named)
    if not set(modes) <= set(POOLING_MODES):
        raise files.refusal(f"pooling_mode={named!r}", file)
    known = ("embedding_dimension", "word_embedding_dimension", "pooling_mode", "include_prompt")
    files.check_usual(pooling, {}, (*known, *_MODE_FLAGS.values()), file)
    return modes


def _dense(files: ModuleFiles, folder: str) -> tuple[int, bool, str]:
    file, key = f"{folder}/{_MODULE_FILE}", "activation_function"
    files.required(file)
    settings = files.settings(file)
    files.check_usual(settings, _ON_THE_VECTOR, ("in_features", "out_features", "bias", key), file)
    path = settings.get(key, activation_path("Tanh"))
    activation = files.activation(path, DENSE_ACTIVATIONS, key, file)
    return int(settings["out_features"]), bool(settings.get("bias", True)), activation


def read_dense_weights(find: Finder, name: str, shapes: Parameters) -> Parameters:
    """`shapes` are those of the whole `Embedder`."""
    if shapes.keys() == {"encoder"}:
        return {}
    parameters = {}
    for number, folder in enumerate(_module_folders(ModuleFiles(find, name, "vectors"))["Dense"]):
        if not (file := find(f"{folder}/{WEIGHTS_FILE}")):
            raise InputError(
                f"{name} has no {folder}/{WEIGHTS_FILE}. Pickled weights are not read; load them "
                "in sentence-transformers and call save to convert them."
            )
        expected, tensors = shapes[dense_name(number)], read_tensors(file)
        with refusing_damage(file):
            layer = {leaf: np.ascontiguousarray(tensors[_tensor(leaf)].T) for leaf in expected}
        if any(layer[leaf].shape != expected[leaf].shape for leaf in layer):
            raise InputError(f"{file} does not agree in shape with the modules' settings.")
        parameters[dense_name(number)] = layer
    return parameters


def _tensor(leaf: str) -> str:
    return "linear.bias" if leaf == "bias" else "linear.weight"


def pooling_files(head: Embedding) -> list[str]:
    """Those that `write_pooling` writes."""
    folders = [module_folder(_FIRST_DENSE + at, "Dense") for at in range(len(head.dense))]
    of_dense = [f"{folder}/{file}" for folder in folders for file in (_MODULE_FILE, WEIGHTS_FILE)]
    return [*SHARED_FILES, f"{module_folder(1, 'Pooling')}/{_MODULE_FILE}", *of_dense]


def write_pooling(
    head: Embedding, architecture: Architecture, parameters: Parameters, folder: Path
) -> None:
    model = {
        "similarity_fn_name": head.similarity,
        **({"truncate_dim": head.dimensions} if head.dimensions else {}),
    }
    lengths = {key: getattr(head, key) for key in _SIDE_LENGTHS if getattr(head, key)}
    write_modules(folder, head, _modules(len(head.dense), head.normalize), model, lengths)
    pooling = {
        "word_embedding_dimension": architecture.hidden_size,
        **_written_modes(head.pooling),
        **({} if head.pools_prompt else {"include_prompt": False}),
    }
    write_json(folder / module_folder(1, "Pooling") / _MODULE_FILE, pooling)
    for number, (size, has_bias, activation) in enumerate(head.dense):
        own = folder / module_folder(_FIRST_DENSE + number, "Dense")
        layer = parameters[dense_name(number)]
        sizes = {"in_features": len(layer["kernel"]), "out_features": size, "bias": has_bias}
        write_json(own / _MODULE_FILE, sizes | {"activation_function": activation_path(activation)})
        tensors = {_tensor(leaf): np.ascontiguousarray(x.T) for leaf, x in layer.items()}
        write_whole(own / WEIGHTS_FILE, safetensors.numpy.save(tensors, {"format": "pt"}))


def _written_modes(modes: tuple[str, ...]) -> dict[str, Any]:
    """Flags cannot say in which order vectors are joined."""
    if modes != tuple(mode for mode in POOLING_MODES if mode in modes):
        return {"pooling_mode": modes}
    return {flag: mode in modes for mode, flag in _MODE_FLAGS.items()}
