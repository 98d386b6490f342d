"""Hand a model over to Transformers."""

import contextlib
import logging
from typing import Any

from roberta_jax.checkpoints.huggingface import CONFIG_FILE, write_huggingface
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.checkpoints.model_card import model_card
from roberta_jax.checkpoints.weight_files import WEIGHTS_FILE
from roberta_jax.errors import InputError
from roberta_jax.outputs import UNFINISHED_FILE, unfinished_files, writing_together
from roberta_jax.runs.config import ConfigSource, task_option
from roberta_jax.runs.configured import own_head
from roberta_jax.storage import Path, PathLike, as_path, is_draft, write_whole
from roberta_jax.text.tokenizers.saving import SAVED_FILES

logger = logging.getLogger(__name__)

CARD_FILE = "README.md"
_FILES = (WEIGHTS_FILE, *SAVED_FILES, CONFIG_FILE, CARD_FILE)


def export(model: PathLike, out: PathLike, *, task: ConfigSource | None = None) -> dict[str, Any]:
    """Write a Hugging Face folder: config, safetensors weights, tokenizer and model card."""
    folder = as_path(out)
    if folder.exists() and not (folder.is_dir() and _is_free(folder)):
        raise InputError(f"{out} is not an empty folder. Choose another --out, or delete it.")
    stored = open_model(model, None if task is None else own_head(task_option(task)))
    head = stored.required_head
    if not head.transformers_class:
        raise InputError(f"The {head.kind} head has no transformers_class to be exported as.")
    card = model_card(stored, head)
    try:
        with writing_together(folder, _FILES):
            _clear(folder)  # A killed export's config must not describe these weights.
            write_huggingface(stored, head, folder)
            write_whole(folder / CARD_FILE, card)
    except BaseException:
        with contextlib.suppress(OSError):
            _clear(folder)
            (folder / UNFINISHED_FILE).unlink()
        raise
    if remark := head.export_remark(stored.read_evaluation()):
        logger.info(remark)
    return {"out": str(folder), "head": head.kind}


def _is_free(folder: Path) -> bool:
    """Empty, but for what a killed export left."""
    own = (*unfinished_files(folder), UNFINISHED_FILE)
    return all(path.name in own or is_draft(path) for path in folder.iterdir())


def _clear(folder: Path) -> None:
    for name in _FILES:
        (folder / name).unlink(missing_ok=True)
