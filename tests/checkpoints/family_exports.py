"""Train each head briefly, and have Transformers predict with its export.

Transformers' side imports nothing of ours, so that it runs beside any version.
"""

import json

import numpy as np

CASES_FILE = "cases.json"


def train_and_export(start, kind, folder, text_file):
    """Leaves some inputs, with the run's own numbers for them, beside the export."""
    import roberta_jax
    from roberta_jax.checkpoints.locate import open_tokenizer
    from tests import support
    from tests.tasks import samples

    run, settings = folder / "run", {"train.steps": 2, "train.batch_size": 8}
    settings |= {"optimizer.learning_rate": 1e-2, "data.max_length": 96}
    if kind == "masks":
        roberta_jax.pretrain("pretrain:continue", text_file, run, init=start, overrides=settings)
    else:
        preset, own = samples.KINDS[kind]
        data = support.write_json_lines(folder / "train.jsonl", samples.rows(kind, 30))
        roberta_jax.finetune(preset, data, start, run, overrides=own | settings)
    roberta_jax.export(run, folder / "export")
    if kind == "masks":
        mask = (tokenizer := open_tokenizer(run)).tokens[tokenizer.mask]
        rows = [{"text": f"The {mask} carried a basket."}, {"text": f"A ladder {mask}"}]
    else:
        rows = samples.rows(kind, 6, seed=1)
    # Transformers has no answerability classifier, so the best span is what can be compared.
    model = roberta_jax.load(run, task="squad:v1" if kind == "spans" else None)
    cases = {"kind": kind, "rows": rows, "predictions": model.predict(rows)}
    (folder / CASES_FILE).write_text(json.dumps(cases))
    return folder


def check_in_transformers(folder):
    import transformers

    cases = json.loads((folder / CASES_FILE).read_text())
    suffix, check = _CHECKS[cases["kind"]]
    model, report = getattr(transformers, f"AutoModelFor{suffix}").from_pretrained(
        folder / "export", output_loading_info=True
    )
    assert not report["missing_keys"] and not report["mismatched_keys"], report
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "export")
    for row, ours in zip(cases["rows"], cases["predictions"], strict=True):
        check(model.eval().requires_grad_(False), tokenizer, row, ours)


def _masks(model, tokenizer, row, ours):
    inputs = tokenizer(row["text"], return_tensors="pt")
    (logits,) = model(**inputs).logits[inputs["input_ids"] == tokenizer.mask_token_id]
    scores, ids = logits.softmax(-1).topk(5)
    assert [x["id"] for x in ours["masks"][0]] == ids.tolist()
    np.testing.assert_allclose([x["score"] for x in ours["masks"][0]], scores, rtol=1e-4)


def _classes(model, tokenizer, row, ours):
    (logits,) = model(**tokenizer(row["text"], row["text_pair"], return_tensors="pt")).logits
    chances = [ours["probabilities"][model.config.id2label[x]] for x in range(len(logits))]
    np.testing.assert_allclose(chances, logits.softmax(-1), atol=1e-5)


def _numbers(model, tokenizer, row, ours):
    value = model(**tokenizer(row["text"], return_tensors="pt")).logits.item()
    np.testing.assert_allclose(ours["value"], value, atol=1e-2)  # Of a range of 800.


def _choices(model, tokenizer, row, ours):
    statements = [row["question"].replace("_", option) for option in row["options"]]
    inputs = tokenizer(statements, [row["context"]] * 3, padding=True, return_tensors="pt")
    (logits,) = model(**{name: x[None] for name, x in inputs.items()}).logits
    np.testing.assert_allclose(ours["probabilities"], logits.softmax(-1), atol=1e-5)


def _spans(model, tokenizer, row, ours):
    inputs = tokenizer(row["question"], row["context"], return_tensors="pt")
    output = model(**inputs)
    context = [at for at, text in enumerate(inputs.sequence_ids()) if text == 1]
    spans = [(first, last) for first in context for last in context if 0 <= last - first < 30]
    starts, ends = output.start_logits[0], output.end_logits[0]
    first, last = map(inputs.token_to_chars, max(spans, key=lambda x: starts[x[0]] + ends[x[1]]))
    assert ours["answer"] == row["context"][first.start : last.end].strip()


_CHECKS = {
    "masks": ("MaskedLM", _masks),
    "classes": ("SequenceClassification", _classes),
    "numbers": ("SequenceClassification", _numbers),
    "choices": ("MultipleChoice", _choices),
    "spans": ("QuestionAnswering", _spans),
}
KINDS = tuple(_CHECKS)
