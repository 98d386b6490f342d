"""Read and write the folders that Transformers uses. Nothing here unpickles or runs code."""

import dataclasses
import functools
import logging
from collections.abc import Callable

import numpy as np
import safetensors
import safetensors.numpy

from roberta_jax.checkpoints.module_files import MODULES_FILE, Finder
from roberta_jax.checkpoints.pooling_files import read_dense_weights, read_pooling, write_pooling
from roberta_jax.checkpoints.reranker_files import (
    activation_entries,
    is_marked,
    read_reranking,
    write_reranking,
)
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.checkpoints.tensor_names import TensorNames
from roberta_jax.checkpoints.weight_files import WEIGHTS_FILE, WeightFiles
from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture, Tensors, TransformersConfig
from roberta_jax.model.blueprint import Parameters
from roberta_jax.model.compute import Compute
from roberta_jax.model.config_reader import ConfigReader
from roberta_jax.model.families import BY_MODEL_TYPE
from roberta_jax.model.heads import HEADS, OwnHead, stored_head, transformers_head
from roberta_jax.model.heads.head import Head
from roberta_jax.model.heads.masked_lm import MaskedLM
from roberta_jax.model.heads.regression import Regression
from roberta_jax.model.heads.reranking import Reranking
from roberta_jax.model.heads.sentence import SentenceHead
from roberta_jax.model.layers import untrained_matrix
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

logger = logging.getLogger(__name__)

CONFIG_FILE = "config.json"
# The entry of config.json that keeps a model's task and data settings.
OUR_ENTRY = "roberta_jax"
FORMAT_VERSION = 1


def read_huggingface(
    folder: Path, name: str, own_head: OwnHead, find: Finder, fetch_weights: Callable[[], Path]
) -> StoredModel:
    """The last two are for the files that a model from the hub fetches only once it needs them."""
    with refusing_damage(folder / CONFIG_FILE):
        return _described_model(folder, name, own_head, find, fetch_weights)


def _described_model(
    folder: Path, name: str, own_head: OwnHead, find: Finder, fetch_weights: Callable[[], Path]
) -> StoredModel:
    config: TransformersConfig = read_json(folder / CONFIG_FILE)
    if (model_type := config.get("model_type")) not in BY_MODEL_TYPE:
        raise InputError(
            f"{name} is a {model_type!r} model; supported: {', '.join(BY_MODEL_TYPE)}."
        )
    if ours := config.get(OUR_ENTRY, {}):
        check_version(ours, folder / CONFIG_FILE, FORMAT_VERSION)
    tokenizer, reader = read_tokenizer(folder), ConfigReader(config, name)
    architecture = BY_MODEL_TYPE[model_type].from_transformers(reader, tokenizer)
    if unknown := [key for key in reader.unknown_keys if key != OUR_ENTRY]:
        logger.warning(
            f"{name} has settings that are unknown here, and unused: {', '.join(unknown)}."
        )
    weights = WeightFiles(fetch_weights, name, architecture)
    if ours.get("added_mean_layer"):
        architecture = architecture.without_mean_layer(weights.read())
    has_module_files = (folder / MODULES_FILE).exists()
    classes = config.get("architectures") or [""]
    if has_module_files and classes[0].endswith("Model"):  # Its weights can wait for its pooling.
        head, why_no_head = None, f"its architectures is {classes}"
    else:
        head, why_no_head = _usable_head(config, architecture, weights, own_head)

    def read(shapes: Parameters) -> Parameters:
        tensors = architecture.imported(weights.read(), config)
        return TensorNames(architecture, head).from_tensors(tensors, shapes, name)

    is_on_hub = folder != as_path(name)
    origin = {"model": name, "on_hub": True} if is_on_hub else {"model": folder.name}
    return StoredModel(
        name,
        architecture,
        head,
        tokenizer,
        read,
        ours.get("config", {}),
        tuple(ours.get("trained_on", ())),
        ours.get("trained_length"),
        lambda: list(ours.get("history", [origin])),
        why_no_head=why_no_head,
        read_pooling=functools.cache(
            functools.partial(read_pooling, find, name, architecture, head is not None)
        ),
        read_dense_weights=functools.partial(read_dense_weights, find, name),
        read_reranking=functools.partial(read_reranking, find, name, architecture, config),
        has_module_files=has_module_files,
        is_marked_as_reranker=isinstance(head, SentenceHead)
        and (has_module_files or is_marked(config)),
        find_file=find,
        is_on_hub=is_on_hub,
    )


def _usable_head(
    config: TransformersConfig, architecture: Architecture, weights: WeightFiles, own_head: OwnHead
) -> tuple[Head | None, str]:
    """The head, or None and the reason, which only a command that needs the head reports."""
    if "head" in (ours := config.get(OUR_ENTRY, {})):
        named = stored_head(ours["head"], own_head)
    else:
        named = transformers_head(config, own_head)
    head = named or MaskedLM()  # Many models have that one without saying so.
    shapes = head.blueprint(architecture, Compute()).shapes
    needed = TensorNames(architecture, head).of_head(shapes)
    if missing := [name for name in needed if name not in weights.names]:
        if named:
            return None, f"it lacks the tensor {missing[0]}"
        described = {
            key: config[key] for key in ("architectures", "problem_type") if config.get(key)
        }
        return None, " and ".join(f"its {key} is {value}" for key, value in described.items())
    if head.ties_word_embeddings:
        if not config.get("tie_word_embeddings", True):
            return None, "it has tie_word_embeddings=False"
        if untied := weights.untied():
            return None, f"its {untied[0]} is not tied, although tie_word_embeddings says so"
    return head, ""


def write_huggingface(model: StoredModel, head: Head, folder: Path) -> None:
    architecture, tokenizer = model.architecture, model.tokenizer
    parameters, of_head = head.to_transformers(model.parameters)
    model_class = f"{architecture.transformers_class}{head.transformers_class}"
    reranking = _reranking(model, head)
    has_mean_layer = architecture.adds_mean_layer(model_class)
    layers = architecture.layers + 1 if has_mean_layer else architecture.layers
    config = {
        "model_type": architecture.model_types[0],
        "architectures": [model_class],
        **dataclasses.replace(architecture, layers=layers).to_transformers(tokenizer),
        "tie_word_embeddings": True,
        "pad_token_id": tokenizer.pad,
        "bos_token_id": tokenizer.bos,
        "eos_token_id": tokenizer.eos,
        OUR_ENTRY: {
            "format_version": FORMAT_VERSION,
            "config": model.config,
            "trained_on": model.trained_on,
            "trained_length": model.trained_length,
            "history": model.read_history(),
            **({"added_mean_layer": True} if has_mean_layer else {}),
            **({} if type(head) in HEADS else {"head": head.stored()}),
        },
        **of_head,
        **(activation_entries(reranking.activation) if reranking else {}),
    }
    if head.text_vectors:
        write_pooling(head.text_vectors, architecture, parameters, folder)
        parameters = {"encoder": parameters["encoder"]}
    if reranking:
        write_reranking(reranking, architecture, folder)
    tensors = architecture.exported(TensorNames(architecture, head).to_tensors(parameters), config)
    if "lm_head.bias" in tensors:  # Transformers 4.44 would tie it to a missing one's zeros.
        tensors["lm_head.decoder.bias"] = tensors["lm_head.bias"]
    if not head.has_weights:
        tensors = _as_bare_model(tensors, architecture)
    write_whole(folder / WEIGHTS_FILE, safetensors.numpy.save(tensors, {"format": "pt"}))
    # `CrossEncoder` cuts texts at the tokenizer's length, also for a model that it has not saved.
    is_foreign_scorer = model.can_rerank and not (model.config or reranking)
    reading = model.reranking if is_foreign_scorer else reranking or head
    own_length = reading.default_settings.get("data.max_length")
    tokenizer.save(folder, own_length or model.trained_length or architecture.stated_length)
    write_json(folder / CONFIG_FILE, config)


def _reranking(model: StoredModel, head: Head) -> Reranking | None:
    """What `CrossEncoder` has to be told. Untold, it puts a sigmoid on any single value."""
    if isinstance(head, Reranking):
        return head
    if model.is_marked_as_reranker and isinstance(head, SentenceHead):
        return model.read_reranking()
    is_own_regression = isinstance(head, Regression) and model.config
    return Reranking(activation="Identity") if is_own_regression else None


def _as_bare_model(tensors: Tensors, architecture: Architecture) -> Tensors:
    """Exactly the tensors of `AutoModel`, which otherwise reports the model as incomplete."""
    prefix, size = f"{architecture.tensor_prefix}.", architecture.hidden_size
    bare = {name.removeprefix(prefix): x for name, x in tensors.items() if name.startswith(prefix)}
    if not architecture.has_unused_pooler:
        return bare
    unused = {"weight": untrained_matrix(size), "bias": np.zeros(size, np.float32)}
    return bare | {f"pooler.dense.{name}": tensor for name, tensor in unused.items()}
