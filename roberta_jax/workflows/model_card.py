"""An export's README.md: how to load the model, and the data and settings that made it."""

import json
import textwrap
from typing import Any

from roberta_jax.checkpoints.huggingface import MODEL_CLASSES
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.spec import Head
from roberta_jax.workflows.results import deciding

_PIPELINES = {"mlm": "fill-mask", "choice": "multiple-choice", "span": "question-answering"}


def model_card(model: StoredModel, head: Head) -> str:
    size, model_class = model.architecture, f"AutoModel{MODEL_CLASSES[head.kind]}"
    scored_on = "held-out text" if head.kind == "mlm" else "the dev set that chose these weights"
    sections = {
        "Labels": head.labels,
        "What led to it, oldest first": model.read_history(),
        **_scores(model.read_evaluation(), head, scored_on),
        "Settings": {key: x for key, x in deciding(model.config).items() if x is not None},
    }
    is_short = model.trained_length and model.trained_length < size.max_length
    seen = f" but was trained on at most {model.trained_length}" if is_short else ""
    opening = f"""\
        ---
        library_name: transformers
        pipeline_tag: {_PIPELINES.get(head.kind, "text-classification")}
        tags: [roberta, roberta_jax]
        ---

        A RoBERTa model of {size.layers} layers of width {size.hidden_size}, which reads up to
        {size.max_length} tokens{seen}. It was exported by roberta_jax.

        ```python
        from transformers import {model_class}, AutoTokenizer

        model = {model_class}.from_pretrained(folder)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        ```
        """
    parts = [_section(title, content) for title, content in sections.items() if content]
    return "\n".join([textwrap.dedent(opening), *parts])


def _scores(evaluation: dict[str, Any], head: Head, scored_on: str) -> dict[str, Any]:
    """The scores of the exported weights come first, under the usual title and names."""
    if not head.answerability:
        return {f"Scores on {scored_on}": evaluation}
    own = {key.replace("null_span_", ""): x for key, x in evaluation.items() if "null_span_" in key}
    return {
        f"Scores on {scored_on}": own,
        "The run's scores, with an answerability classifier that this model lacks": evaluation,
    }


def _section(title: str, content: Any) -> str:
    """In an indented block, the user's names and labels cannot act as Markdown."""
    block = textwrap.indent(json.dumps(content, indent=2, ensure_ascii=False), "    ")
    return f"## {title}\n\n{block}\n"
