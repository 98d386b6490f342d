"""An export's README.md: how to load the model, and the data and settings that made it."""

import json
import textwrap
from typing import Any

from roberta_jax.checkpoints.run_folder import affecting_results
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.heads.embedding import Embedding
from roberta_jax.model.heads.head import Head


def model_card(model: StoredModel, head: Head) -> str:
    size, (library, usage) = model.architecture, _library_and_usage(head)
    scored_on = "the dev set that chose these weights" if head.is_finetuned else "held-out text"
    settings = affecting_results(model.config)
    sections = {
        "Labels": head.labels,
        "What led to it, oldest first": model.read_history(),
        **_scores(model.read_evaluation(), head, scored_on),
        "Settings": {key: x for key, x in settings.items() if x is not None},
    }
    is_short = model.trained_length and model.trained_length < size.max_length
    seen = f" but was trained on at most {model.trained_length}" if is_short else ""
    opening = f"""\
        ---
        library_name: {library}
        pipeline_tag: {head.pipeline}
        tags: [{size.model_types[0]}, roberta_jax]
        ---

        A {size.title} model of {size.layers} layers of width {size.hidden_size}, which reads up to
        {size.max_length} tokens{seen}. It was exported by roberta_jax.
        """
    parts = [_section(title, content) for title, content in sections.items() if content]
    return "\n".join([textwrap.dedent(opening), f"```python\n{usage}\n```\n", *parts])


def _library_and_usage(head: Head) -> tuple[str, str]:
    if isinstance(head, Embedding):
        return "sentence-transformers", (
            "from sentence_transformers import SentenceTransformer\n\n"
            "vectors = SentenceTransformer(folder).encode(texts)"
        )
    model_class = f"AutoModel{head.transformers_class}"
    return "transformers", (
        f"from transformers import {model_class}, AutoTokenizer\n\n"
        f"model = {model_class}.from_pretrained(folder)\n"
        "tokenizer = AutoTokenizer.from_pretrained(folder)"
    )


def _scores(evaluation: dict[str, Any], head: Head, scored_on: str) -> dict[str, Any]:
    """The scores of the exported weights come first, under the usual title and names."""
    if (own := head.export_scores(evaluation)) is None:
        return {f"Scores on {scored_on}": evaluation}
    return {
        f"Scores on {scored_on}": own,
        "The run's scores, with a part of the head that this model lacks": evaluation,
    }


def _section(title: str, content: Any) -> str:
    """In an indented block, the user's names and labels cannot act as Markdown."""
    block = textwrap.indent(json.dumps(content, indent=2, ensure_ascii=False), "    ")
    return f"## {title}\n\n{block}\n"
