"""An export's README.md: the hub's metadata, how to use the model, its scores and what made it."""

import json
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from roberta_jax.checkpoints.card_snippets import snippet
from roberta_jax.checkpoints.onnx_files import FLOAT_FILE, INT8_FILE
from roberta_jax.checkpoints.onnx_report import Int8Scores, OnnxReport
from roberta_jax.checkpoints.onnx_snippets import onnx_snippet
from roberta_jax.checkpoints.run_folder import affecting_results
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.model.heads.head import Head
from roberta_jax.wording import interval_text, markdown_row, markdown_text

_PURPOSES = {"fill-mask": "masked words", "other": "a task of its own"}


def model_card(model: StoredModel, head: Head, onnx: OnnxReport | None = None) -> str:
    size, evaluation, history = model.architecture, model.read_evaluation(), model.read_history()
    title = f"{size.title} for {_PURPOSES.get(head.pipeline, head.pipeline.replace('-', ' '))}"
    exported = head.export_scores(evaluation)
    own = evaluation if exported is None else exported
    scores = _scores(own)
    settings = {key: x for key, x in affecting_results(model.config).items() if x is not None}
    scored_on = "the dev set that chose these weights" if head.is_finetuned else "held-out text"
    sections = {
        "Use": f"```python\n{snippet(model, head)}```",
        "Use with ONNX Runtime": _onnx_use(model, head, onnx) if onnx else "",
        "Int8": _int8_scores(onnx.int8) if onnx and onnx.int8 else "",
        f"Scores on {scored_on}": _score_table(own) + _what_was_scored(model, own),
        "Loss by source": _source_table(evaluation.get("eval_by_source", {}), history),
        "Scores by class": _class_table(evaluation.get("eval_per_class", {})),
        "The run's scores, with a part of the head that this model lacks": _score_table(
            {} if exported is None else evaluation
        ),
        "Labels": _block(head.labels),
        "Pretraining": _stage_table(history),
        "Training history": _block(history),
        "Settings": _block(settings),
    }
    parts = [
        f"---\n{_metadata(model, head, title, scores).to_yaml()}\n---",
        f"# {title}",
        _summary(model, head),
        *(f"## {heading}\n\n{text}" for heading, text in sections.items() if text),
    ]
    return "\n\n".join(parts) + "\n"


def _metadata(
    model: StoredModel, head: Head, title: str, scores: Mapping[str, float]
) -> ModelCardData:
    data = "dev set" if head.is_finetuned else "held-out text"
    results = [
        EvalResult(head.pipeline, "custom", data, metric_type=name, metric_value=value)
        for name, value in scores.items()
    ]
    origin = _origin(model)
    return ModelCardData(
        library_name=head.library,
        pipeline_tag=head.pipeline,
        tags=[model.architecture.model_types[0], "roberta_jax"],
        base_model=origin["model"].partition("@")[0] if origin.get("on_hub") else None,
        metrics=[*scores] or None,
        model_name=title if results else None,
        eval_results=results or None,
    )


def _origin(model: StoredModel) -> Mapping[str, Any]:
    return next(iter(model.read_history()), {})


def _summary(model: StoredModel, head: Head) -> str:
    size, origin = model.architecture, _origin(model).get("model")
    sentences = [f"It has {size.layers} layers of width {size.hidden_size}."]
    if size.adds_mean_layer(head.transformers_class or ""):
        sentences.append(
            "One more layer only takes the mean of the tokens, so their own vectors are "
            "`hidden_states[-2]`."
        )
    if origin:
        sentences.append(f"It began as {markdown_text(origin)}.")
    if tokens := sum(filter(None, map(_own_tokens, model.read_history()))):
        sentences.append(f"The stages below pretrained it on {tokens:,} tokens.")
    sentences.append(f"It accepts up to {size.max_length:,} tokens.")
    if model.trained_length and model.trained_length < size.max_length:
        sentences.append(f"It was trained on at most {model.trained_length:,} tokens at a time.")
    return " ".join([*sentences, "It was exported by roberta_jax."])


def _onnx_use(model: StoredModel, head: Head, onnx: OnnxReport) -> str:
    return (
        f"This needs only `pip install onnxruntime 'tokenizers<1' numpy`. "
        f"It reads the first {onnx.max_length:,} tokens of a text.\n\n"
        f"```python\n{onnx_snippet(model, head, onnx.max_length)}```\n\n"
        f"On random tokens, `{FLOAT_FILE}` differed from the model by at most "
        f"{onnx.largest_difference:.0e}, as a share of its largest output where that exceeds 1."
    )


def _int8_scores(found: Int8Scores) -> str:
    row = [found.metric, found.float32, found.int8, f"{found.points_lost:.2f}"]
    return (
        f"`{INT8_FILE}` is smaller and faster, and is used in the same way. "
        f"{found.products - found.products_in_float32} of the layers' {found.products} products "
        f"with weights are in int8. This is what `evaluate` gives the two files on the "
        f"{found.examples:,} examples that chose those products. On others, the loss may be "
        "larger.\n\n" + _table(["Score", "float32", "int8", "Points lost"], [row])
    )


def _scores(evaluation: Mapping[str, Any]) -> dict[str, float]:
    """Whole numbers are counts."""
    return {
        name.removeprefix("eval_"): value
        for name, value in evaluation.items()
        if isinstance(value, float) and math.isfinite(value)
    }


def _score_table(evaluation: Mapping[str, Any]) -> str:
    rows = [
        [name, value, interval_text(evaluation.get(f"eval_{name}_interval"))]
        for name, value in _scores(evaluation).items()
    ]
    return _table(["Score", "Value", "95% interval"], rows)


def _what_was_scored(model: StoredModel, evaluation: Mapping[str, Any]) -> str:
    if "eval_perplexity" not in evaluation:
        return ""
    config = model.config
    rate = config.get("data.scoring_mask_rate") or config["data.mask_rate"]
    is_mixed = len(model.read_history()[-1].get("mixture", ())) > 1
    return (
        f"\n\nThese are from {evaluation['eval_masked_tokens']:,} masked tokens of the last "
        f"stage's held-out text, in rows of {config['data.max_length']:,} with {rate:.0%} masked."
        + (" Each source counts by its share." if is_mixed else "")
    )


def _source_table(losses: Mapping[str, float], history: Sequence[Mapping[str, Any]]) -> str:
    rows = [[x, f"{history[-1]['mixture'].get(x, 0):.1%}", losses[x]] for x in losses]
    return _table(["Source", "Share", "Loss"], rows) if len(rows) > 1 else ""


def _own_tokens(stage: Mapping[str, Any]) -> int | None:
    return stage["tokens"] - stage.get("tokens_before", 0) if "tokens" in stage else None


def _stage_table(history: Sequence[Mapping[str, Any]]) -> str:
    """Earlier releases recorded less."""
    rows = []
    for number, stage in enumerate((x for x in history if x.get("task") == "mlm"), 1):
        shares = [f"{name} {x:.1%}" for name, x in stage.get("mixture", {}).items() if x]
        sizes = stage["step"], _own_tokens(stage), stage.get("max_length"), stage.get("batch_size")
        rows.append(
            [
                stage.get("name") or number,
                *(size and f"{size:,}" for size in sizes),
                ", ".join(shares or stage["data"]),
                "; ".join(stage.get("hardware", ())),
            ]
        )
    return _table(["Stage", "Updates", "Tokens", "Length", "Batch", "Mixture", "Hardware"], rows)


def _class_table(per_class: Any) -> str:
    """A task of the user's may have something else under that name."""
    by_class = per_class if isinstance(per_class, dict) else {}
    rows = {name: own for name, own in by_class.items() if isinstance(own, dict)}
    columns = [*next(iter(rows.values()), ())]
    return _table(["Class", *columns], [[x, *map(own.get, columns)] for x, own in rows.items()])


def _table(titles: list[str], rows: list[list[Any]]) -> str:
    lines = [markdown_row(titles), "|---" * len(titles) + "|", *map(markdown_row, rows)]
    return "\n".join(lines) if rows else ""


def _block(content: Any) -> str:
    """In an indented block, the user's names and labels cannot act as Markdown."""
    text = json.dumps(content, indent=2, ensure_ascii=False)
    return textwrap.indent(text, "    ") if content else ""
