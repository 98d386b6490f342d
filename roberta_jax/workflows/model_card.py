"""An export's README.md: how to load the model, and the data and settings that made it."""

import json
import textwrap
from typing import Any

from roberta_jax.checkpoints.huggingface import MODEL_CLASSES
from roberta_jax.checkpoints.run_folder import RunFolder
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.spec import Head
from roberta_jax.storage import as_path
from roberta_jax.workflows.results import deciding

_PIPELINES = {"mlm": "fill-mask", "choice": "multiple-choice", "span": "question-answering"}


def model_card(model: StoredModel, head: Head) -> str:
    size, model_class = model.architecture, f"AutoModel{MODEL_CLASSES[head.kind]}"
    sections = {
        "Labels": head.labels,
        "Training data and starting model": _sources(model),
        "Scores on held-out data": model.read_evaluation(),
        "Settings": deciding(model.config),
    }
    opening = f"""\
        ---
        library_name: transformers
        pipeline_tag: {_PIPELINES.get(head.kind, "text-classification")}
        tags: [roberta, roberta_jax]
        ---

        A RoBERTa model of {size.layers} layers of width {size.hidden_size}, which reads up to
        {size.max_length} tokens. It was exported by roberta_jax.

        ```python
        from transformers import {model_class}, AutoTokenizer

        model = {model_class}.from_pretrained(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        ```
        """
    parts = [_section(title, content) for title, content in sections.items() if content]
    return "\n".join([textwrap.dedent(opening), *parts])


def _section(title: str, content: Any) -> str:
    """In an indented block, the user's names and labels cannot act as Markdown."""
    block = textwrap.indent(json.dumps(content, indent=2, ensure_ascii=False), "    ")
    return f"## {title}\n\n{block}\n"


def _sources(model: StoredModel) -> dict[str, Any]:
    """Cards get published, so they name files without their folders."""
    if not model.run_folder:
        return {}
    given = RunFolder(model.run_folder).read().sources

    def short(name: str) -> str:
        is_path = name.startswith(("/", "~", ".", "gs://")) or name.count("/") > 1
        return as_path(name).name if is_path else name

    named = {key: short(given[key]) for key in ("dev", "init") if given.get(key)}
    return {"data": [*map(short, given["data"])], "digests": model.trained_on, **named}
