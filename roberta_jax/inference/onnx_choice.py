"""Whether ONNX Runtime or JAX runs a model."""

import logging

import jax

from roberta_jax.checkpoints.onnx_files import (
    FLOAT_FILE,
    INT8_FILE,
    Outdated,
    check_weights,
    find_onnx,
)
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.errors import InputError, NotInstalled
from roberta_jax.inference.onnx_heads import Run
from roberta_jax.inference.onnx_runner import has_onnx_runtime, open_graph
from roberta_jax.runs.settings import Settings

logger = logging.getLogger(__name__)

_JAX_KEYS = (
    *("train.precision", "train.micro_batch_size", "data.pack"),
    *("mesh.fsdp", "mesh.tensor", "model.fused_attention"),
)


def onnx_for(model: StoredModel, settings: Settings) -> Run | None:
    """None if JAX is to run it."""
    if model.is_int8:
        return _int8(model, settings)
    is_on_one_cpu = jax.default_backend() == "cpu" and jax.process_count() == 1
    # A model on the hub would have its weights downloaded a second time.
    if model.is_on_hub or _needs_jax(settings) or not (is_on_one_cpu and has_onnx_runtime()):
        return None
    try:
        return _opened(model, FLOAT_FILE)
    except Outdated as error:
        logger.warning(f"{error} JAX runs the model instead.")
        return None


def check_weights_are_those_opened(model: StoredModel) -> None:
    """A model that ONNX Runtime runs reads them only if JAX is needed after all."""
    for files, _ in model.opened_graphs.values():
        check_weights(model, files)


def _int8(model: StoredModel, settings: Settings) -> Run:
    if needs_jax := _needs_jax(settings):
        raise InputError(f"{needs_jax} is for JAX, and int8 runs in ONNX Runtime.")
    if not has_onnx_runtime():
        raise NotInstalled("int8 runs in ONNX Runtime. Install the extra [onnxruntime].")
    if not (run := _opened(model, INT8_FILE)):
        raise InputError(
            f"{model.name} has no int8 file that `export` has checked for the task "
            f"{settings.task}. Leave int8 out, or make one with `export --int8 --task "
            f"{settings.task}`."
        )
    return run


def _opened(model: StoredModel, name: str) -> Run | None:
    key = name, model.head and model.head.transformers_class
    if key not in model.opened_graphs:
        if not (files := find_onnx(model, name)):
            return None
        logger.info(f"Running {name} of {model.name} with ONNX Runtime.")
        model.opened_graphs[key] = files, open_graph(*files.paths)
    return model.opened_graphs[key][1]


def _needs_jax(settings: Settings) -> str | None:
    """What does, if anything. A task of the user's may call any part of its module."""
    if settings.task_class:
        return "A task of your own"
    return next((key for key in _JAX_KEYS if key in settings.given), None)
