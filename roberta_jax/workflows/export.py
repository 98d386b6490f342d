"""Hand a model over to Transformers."""

import contextlib
import logging
import re
from collections.abc import Sequence
from typing import Any

from roberta_jax.checkpoints.huggingface import CONFIG_FILE, write_huggingface
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.model_card import model_card
from roberta_jax.checkpoints.module_files import SHARED_FILES
from roberta_jax.checkpoints.pooling_files import pooling_files
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.checkpoints.weight_files import WEIGHTS_FILE
from roberta_jax.errors import InputError
from roberta_jax.inference.predictor import Predictor
from roberta_jax.inference.run_state import checkpoint_remarks
from roberta_jax.inference.settings import as_asked, inference_settings
from roberta_jax.model.heads.head import Head
from roberta_jax.outputs import UNFINISHED_FILE, unfinished_files, writing_together
from roberta_jax.runs.config import ConfigSource, task_defaults, task_option
from roberta_jax.runs.configured import own_head
from roberta_jax.runs.settings import Settings
from roberta_jax.storage import Path, PathLike, as_path, is_draft, write_whole
from roberta_jax.text.tokenizers.saving import SAVED_FILES

logger = logging.getLogger(__name__)

CARD_FILE = "README.md"
_FILES = (WEIGHTS_FILE, *SAVED_FILES, *SHARED_FILES, CONFIG_FILE, CARD_FILE)
_MODULES_FILE = re.compile(r"\d+_(Pooling|Dense)/\w+\.\w+")


def export(model: PathLike, out: PathLike, *, task: ConfigSource | None = None) -> dict[str, Any]:
    """Write a Hugging Face folder: config, safetensors weights, tokenizer and model card."""
    folder = as_path(out)
    _check_free(folder)
    named = None if task is None else task_option(task)
    stored, named = as_asked(open_model(model, own_head(named) if named else None), named)
    head = _exported_head(stored, named)
    if not head.transformers_class:
        raise InputError(f"The {head.kind} head has no transformers_class to be exported as.")
    card = model_card(stored, head)
    # The weights are read before a second look, because the user may save a file meanwhile.
    _ = stored.parameters
    _check_free(folder)
    of_vectors = pooling_files(head.text_vectors) if head.text_vectors else []
    left_over = filter(_MODULES_FILE.fullmatch, unfinished_files(folder))
    files = [*dict.fromkeys([*_FILES, *of_vectors, *left_over])]
    try:
        with writing_together(folder, files):
            _clear(folder, files)  # A killed export's config must not describe these weights.
            write_whole(folder / CARD_FILE, card)
            write_huggingface(stored, head, folder)
    except BaseException:
        with contextlib.suppress(OSError):
            _clear(folder, files)
            (folder / UNFINISHED_FILE).unlink()
        raise
    if remark := head.export_remark(stored.read_evaluation()):
        logger.info(remark)
    for remark in checkpoint_remarks(stored):
        logger.warning(remark)
    return {"out": str(folder), "head": head.kind}


def _exported_head(model: StoredModel, named: Settings | None) -> Head:
    head = model.required_head

    def read_max_length() -> int:
        settings = inference_settings(model, named or task_defaults(head.default_task), {})
        return Predictor(model, settings).task.max_length

    return head.as_exported(read_max_length)


def _check_free(folder: Path) -> None:
    if folder.exists() and not (folder.is_dir() and _is_free(folder)):
        raise InputError(f"{folder} is not an empty folder. Choose another --out, or delete it.")


def _is_free(folder: Path) -> bool:
    """Empty, but for what a killed export left."""
    own = (*unfinished_files(folder), UNFINISHED_FILE)
    paths = {path.name: path for path in folder.iterdir()}
    for name in _subfolders(own):
        if name in paths and paths[name].is_dir():
            paths |= {f"{name}/{x.name}": x for x in paths.pop(name).iterdir()}
    return all(name in own or is_draft(path) for name, path in paths.items())


def _subfolders(files: Sequence[str]) -> set[str]:
    return {name.partition("/")[0] for name in files if "/" in name}


def _clear(folder: Path, files: Sequence[str]) -> None:
    for name in files:
        (folder / name).unlink(missing_ok=True)
    for name in _subfolders(files):
        if (folder / name).exists():
            (folder / name).rmtree()
