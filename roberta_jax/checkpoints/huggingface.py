"""Read and write the folders that Transformers uses. Nothing here unpickles or runs code."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import safetensors
import safetensors.numpy

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.checkpoints.tensor_names import Tensors, from_tensors, to_tensors
from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.spec import FIRST_POSITION, Architecture, Head, HeadKind
from roberta_jax.storage import (
    Path,
    as_path,
    check_version,
    interpreting,
    read_json,
    write_json,
    write_whole,
)
from roberta_jax.text.tokenizer_formats import read_tokenizer

CONFIG_FILE = "config.json"
WEIGHTS_FILE = "model.safetensors"
# Also matches a large model's parts and their index.
WEIGHTS_PATTERN = "model*.safetensors*"
MODEL_TYPES = ("roberta", "xlm-roberta", "camembert")
# The entry of config.json that keeps a model's task and data settings.
OUR_ENTRY = "roberta_jax"
FORMAT_VERSION = 1

MODEL_CLASSES: dict[HeadKind, str] = {
    "mlm": "ForMaskedLM",
    "classification": "ForSequenceClassification",
    "regression": "ForSequenceClassification",
    "choice": "ForMultipleChoice",
    "span": "ForQuestionAnswering",
}
_SIZES = {
    "vocab_size": "vocab_size",
    "layers": "num_hidden_layers",
    "hidden_size": "hidden_size",
    "heads": "num_attention_heads",
    "feed_forward_size": "intermediate_size",
    "norm_epsilon": "layer_norm_eps",
}
# What the encoder computes; a config that says otherwise describes another model.
_FIXED = {
    "hidden_act": "gelu",
    "position_embedding_type": "absolute",
    "is_decoder": False,
    "tie_word_embeddings": True,
}
_FLOAT_TYPES: dict[str, Any] = {
    "F64": np.float64,
    "F32": np.float32,
    "F16": np.float16,
    "BF16": jnp.bfloat16,
}
_POSITIONS = "roberta.embeddings.position_embeddings.weight"
_SEGMENTS = "roberta.embeddings.token_type_embeddings.weight"


def read_huggingface(folder: Path, name: str) -> StoredModel:
    with interpreting(folder / CONFIG_FILE):
        return _described_model(read_json(folder / CONFIG_FILE), folder, name)


def _described_model(config: dict[str, Any], folder: Path, name: str) -> StoredModel:
    if config.get("model_type") not in MODEL_TYPES:
        raise InputError(
            f"{name} is a {config.get('model_type')!r} model; supported: {', '.join(MODEL_TYPES)}."
        )
    for key, value in _FIXED.items():
        if config.get(key, value) != value:
            raise InputError(f"{name} has {key}={config[key]!r}; only {value!r} is supported.")
    # Transformers numbers positions from the padding id plus one.
    shift = config.get("pad_token_id", 1) + 1 - FIRST_POSITION
    sizes = {ours: config[theirs] for ours, theirs in _SIZES.items()}
    architecture = Architecture(**sizes, positions=config["max_position_embeddings"] - shift)
    head = _head(config)
    read = functools.partial(_read_parameters, folder, name, head.kind if head else "mlm", shift)
    ours = config.get(OUR_ENTRY, {})
    if ours:
        check_version(ours, folder / CONFIG_FILE, FORMAT_VERSION)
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


def _head(config: dict[str, Any]) -> Head | None:
    model_class = (config.get("architectures") or [""])[0]
    kind = next(
        (kind for kind, ending in MODEL_CLASSES.items() if model_class.endswith(ending)), None
    )
    if kind != "classification":
        return Head(kind) if kind else None
    if config.get("problem_type") == "multi_label_classification":
        return None
    # Transformers leaves the names out when they are its defaults.
    names = config.get("id2label") or {"0": "LABEL_0", "1": "LABEL_1"}
    labels = tuple(str(names[index]) for index in sorted(names, key=int))
    return Head("classification", labels) if len(labels) > 1 else Head("regression")


def _read_parameters(
    folder: Path, name: str, kind: HeadKind, shift: int, shapes: Parameters
) -> Parameters:
    files, index = [folder / WEIGHTS_FILE], folder / f"{WEIGHTS_FILE}.index.json"
    if not files[0].exists() and index.exists():
        with interpreting(index):
            files = [folder / part for part in sorted(set(read_json(index)["weight_map"].values()))]
    if not files[0].exists():
        raise InputError(
            f"{name} has no model.safetensors. Pickled weights are not read; load them in "
            "Transformers and call save_pretrained to convert them."
        )
    tensors = {key: tensor for file in files for key, tensor in _read_tensors(file).items()}
    if not any(key.startswith("roberta.") for key in tensors):
        tensors = {f"roberta.{key}": tensor for key, tensor in tensors.items()}
    if _POSITIONS in tensors and _SEGMENTS in tensors:
        tensors[_POSITIONS] = _shift_rows(tensors[_POSITIONS], -shift)
        tensors[_SEGMENTS] = tensors[_SEGMENTS][:1]
    return from_tensors(tensors, shapes, kind, name)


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


def _shift_rows(table: np.ndarray, by: int) -> np.ndarray:
    return np.pad(table, ((by, 0), (0, 0))) if by >= 0 else table[-by:]


def write_huggingface(model: StoredModel, head: Head, folder: Path) -> None:
    """Transformers has no answerability classifier, so that one is left out."""
    architecture, tokenizer = model.architecture, model.tokenizer
    shift = tokenizer.pad + 1 - FIRST_POSITION
    tensors = to_tensors({part: model.parameters[part] for part in ("encoder", "head")}, head.kind)
    tensors[_POSITIONS] = _shift_rows(tensors[_POSITIONS], shift)
    config = {
        "model_type": "roberta",
        "architectures": [f"Roberta{MODEL_CLASSES[head.kind]}"],
        **{theirs: getattr(architecture, ours) for ours, theirs in _SIZES.items()},
        **_FIXED,
        "max_position_embeddings": architecture.positions + shift,
        "type_vocab_size": 1,
        "bos_token_id": tokenizer.bos,
        "pad_token_id": tokenizer.pad,
        "eos_token_id": tokenizer.eos,
        OUR_ENTRY: {
            "format_version": FORMAT_VERSION,
            "config": model.config,
            "trained_on": model.trained_on,
            "trained_length": model.trained_length,
            "history": model.read_history(),
        },
    }
    if head.kind == "classification":
        config["id2label"] = dict(enumerate(head.labels))
        config["label2id"] = {label: index for index, label in enumerate(head.labels)}
    if head.kind == "regression":
        config |= {"problem_type": "regression", "id2label": {0: "value"}, "label2id": {"value": 0}}
        # The exported model answers in the user's units.
        low, high = head.value_range
        weight, bias = "classifier.out_proj.weight", "classifier.out_proj.bias"
        tensors |= {
            weight: tensors[weight] * (high - low),
            bias: tensors[bias] * (high - low) + low,
        }
    write_whole(folder / WEIGHTS_FILE, safetensors.numpy.save(tensors, {"format": "pt"}))
    tokenizer.save(folder, model.trained_length or architecture.max_length)
    write_json(folder / CONFIG_FILE, config)
