"""An export's ONNX files, and the record that tells whether they still are that model."""

import dataclasses
import json
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

from roberta_jax.checkpoints.pooling_files import pooling_files
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.checkpoints.weight_files import WEIGHTS_FILE
from roberta_jax.errors import InputError
from roberta_jax.storage import Path, read_versioned, refusing_damage, write_json

# Where other libraries look for them.
FLOAT_FILE, INT8_FILE = "onnx/model.onnx", "onnx/model_quantized.onnx"
# Weights beyond 2 GB lie in a second file, whose name ends with this.
DATA_ENDING = "_data"
RECORD_FILE = "onnx/made_from.json"
_GRAPH_FILES = tuple(x + ending for x in (FLOAT_FILE, INT8_FILE) for ending in ("", DATA_ENDING))
ONNX_FILES = (*_GRAPH_FILES, RECORD_FILE)
FORMAT_VERSION = 1
_POOLING_IN_GRAPH = ("pooling", "pools_prompt", "dense", "normalize", "dimensions")


class Outdated(InputError):
    """The folder has changed since its ONNX file was made."""


class OnnxFiles(NamedTuple):
    paths: list[Path]  # The graph's, and then that of its weights if they lie apart.
    checksums_of_weights: dict[str, str]  # Of the safetensors that it was made from.


def write_record(model: StoredModel, folder: Path) -> None:
    """`model` is the export in that folder."""
    pooling = model.required_head.text_vectors
    weights = [x for x in pooling_files(pooling) if x.endswith(WEIGHTS_FILE)] if pooling else []
    present = [x for x in (WEIGHTS_FILE, *weights, *_GRAPH_FILES) if (folder / x).exists()]
    record = {
        "format_version": FORMAT_VERSION,
        "class": model.required_head.transformers_class,
        "settings": _settings(model),
        "crc32": {name: _checksum(folder / name) for name in present},
    }
    write_json(folder / RECORD_FILE, record)


def find_onnx(model: StoredModel, name: str) -> OnnxFiles | None:
    """None unless an export wrote that file for this head: another tool's has not been checked."""
    if not (model.head and (path := model.find_file(RECORD_FILE))):
        return None
    try:
        record = read_versioned(path, FORMAT_VERSION)
        with refusing_damage(path):
            model_class, sums, then = (
                record["class"],
                dict(record["crc32"]),
                dict(record["settings"]),
            )
    except InputError as error:
        raise Outdated(f"{str(error).rstrip('.')}.") from None
    if model_class != model.head.transformers_class or not (name in sums and model.find_file(name)):
        return None
    now, own = _settings(model), [x for x in (name, name + DATA_ENDING) if x in sums]
    of_weights = {x: sums[x] for x in sums if x not in _GRAPH_FILES}
    changed = [key for key, value in then.items() if now.get(key, value) != value]
    changed += _changed(model, of_weights | {x: sums[x] for x in own})
    if changed:
        raise Outdated(
            f"{changed[0]} of {model.name} has changed since `export` made and checked {name}."
        )
    return OnnxFiles([*filter(None, map(model.find_file, own))], of_weights)


def check_weights(model: StoredModel, files: OnnxFiles) -> None:
    if changed := _changed(model, files.checksums_of_weights):
        raise Outdated(
            f"{changed[0]} of {model.name} has changed since it was loaded. Load it again."
        )


def _changed(model: StoredModel, checksums: Mapping[str, str]) -> list[str]:
    found = {name: model.find_file(name) for name in checksums}
    return [name for name, path in found.items() if not path or _checksum(path) != checksums[name]]


def _settings(model: StoredModel) -> dict[str, Any]:
    """Those that the graph has built in, as JSON has them."""
    settings = dataclasses.asdict(model.architecture)
    settings["the number of labels"] = len(model.required_head.labels)
    if pooling := model.required_head.text_vectors:
        settings |= {f"the vectors' {x}": getattr(pooling, x) for x in _POOLING_IN_GRAPH}
    return json.loads(json.dumps(settings))


def _checksum(path: Path) -> str:
    total = 0
    with path.open("rb") as file:
        while block := file.read(2**20):
            total = zlib.crc32(block, total)
    return f"{total:08x}"
