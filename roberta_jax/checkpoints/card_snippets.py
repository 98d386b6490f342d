"""The Python with which a model card shows an export at work. It runs in the export's folder."""

import json
import textwrap

from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.heads.head import Head

_FOLDER = 'name = "."  # Run this in the model\'s folder, or give its path or its name on the hub.'
_PIPELINE = """\
    from transformers import pipeline

    {folder}
    model = pipeline("{task}", model=name{options})
    print(model({inputs}))
    """
_VECTORS = """\
    from sentence_transformers import SentenceTransformer

    {folder}
    model = SentenceTransformer(name)
    vectors = model.encode(["A first text.", "A second text."])
    print(model.similarity(vectors, vectors))
    """
_RERANKING = """\
    from sentence_transformers import CrossEncoder

    {folder}
    model = CrossEncoder(name)
    print(model.rank("Who came?", ["It rained all day.", "The baker came at dawn."]))
    """
_OF_SENTENCE_TRANSFORMERS = {"sentence-similarity": _VECTORS, "text-ranking": _RERANKING}
_LOADING = """\
    from transformers import AutoModel{kind}, AutoTokenizer

    {folder}
    model = AutoModel{kind}.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    """
# Transformers has no pipeline for these.
_CALLS = {
    "question-answering": """\
    question, context = "Who came?", "The baker came at dawn."
    inputs = tokenizer(question, context, return_tensors="pt")
    outputs = model(**inputs)
    start = outputs.start_logits[0].argmax()
    end = start + outputs.end_logits[0, start:].argmax()
    print(tokenizer.decode(inputs.input_ids[0, start : end + 1], skip_special_tokens=True))
    """,
    "multiple-choice": """\
    statements, passage = ["Who came? The baker", "Who came? Nobody"], "The baker came at dawn."
    inputs = tokenizer(statements, [passage] * 2, padding=True, return_tensors="pt")
    print(model(**{key: rows[None] for key, rows in inputs.items()}).logits.softmax(-1))
    """,
}
_ANY_CALL = 'print(model(**tokenizer("Your text here.", return_tensors="pt")))\n'
_OPTIONS = {
    "multi_label": ", top_k=None",
    "regression": ', function_to_apply="none"',
}


def snippet(model: StoredModel, head: Head) -> str:
    if own := _OF_SENTENCE_TRANSFORMERS.get(head.pipeline):
        return textwrap.dedent(own).format(folder=_FOLDER)
    if inputs := _pipeline_inputs(model, head):
        return textwrap.dedent(_PIPELINE).format(
            folder=_FOLDER, task=head.pipeline, options=_options(model, head), inputs=inputs
        )
    loading = textwrap.dedent(_LOADING).format(folder=_FOLDER, kind=head.transformers_class)
    return loading + textwrap.dedent(_CALLS.get(head.pipeline, _ANY_CALL))


def _pipeline_inputs(model: StoredModel, head: Head) -> str | None:
    if head.pipeline == "fill-mask":
        return json.dumps(f"This is a {model.tokenizer.mask_token}.")
    if (
        head.pipeline == "text-classification"
        and len(model.config.get("data.text_columns", ())) > 1
    ):
        return '{"text": "A first text.", "text_pair": "A second text."}'
    if head.pipeline in ("text-classification", "token-classification"):
        return '"Your text here."'
    return None


def _options(model: StoredModel, head: Head) -> str:
    if head.pipeline == "token-classification":
        # Only WordPiece tells the pipeline where words begin.
        strategy = "first" if model.tokenizer.continuation_prefix else "simple"
        return f', aggregation_strategy="{strategy}"'
    return _OPTIONS.get(head.kind, "")
