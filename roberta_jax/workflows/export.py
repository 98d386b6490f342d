"""Hand a model over to Transformers."""

import contextlib
import logging
from typing import Any

from roberta_jax.checkpoints.huggingface import write_huggingface
from roberta_jax.checkpoints.locate import open_model
from roberta_jax.errors import InputError
from roberta_jax.storage import PathLike, as_path, write_whole
from roberta_jax.workflows.inference_settings import required_head
from roberta_jax.workflows.model_card import model_card

logger = logging.getLogger(__name__)


def export(model: PathLike, out: PathLike) -> dict[str, Any]:
    """Write a Hugging Face folder: config, safetensors weights, tokenizer and model card."""
    folder = as_path(out)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{out} is not an empty folder. Choose another --out, or delete it.")
    stored = open_model(model)
    head = required_head(stored)
    card = model_card(stored, head)
    try:
        write_huggingface(stored, head, folder)
        write_whole(folder / "README.md", card)
    except BaseException:
        # The folder was empty, and has to be so for the next try.
        with contextlib.suppress(OSError):
            for written in list(folder.iterdir()):
                written.unlink()
        raise
    if head.answerability:
        logger.info("The export has no answerability classifier; it decides by the null span.")
    if head.next_sentence:
        logger.info("The export has neither the second segment nor the next-sentence classifier.")
    return {"out": str(folder), "head": head.kind}
