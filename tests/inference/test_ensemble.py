import json
import zipfile

import numpy as np
import pytest
import torch

import roberta_jax
from roberta_jax import InputError
from roberta_jax.cli.main import main
from roberta_jax.reading.classes.glue import GLUE_SETS
from tests import support
from tests.tasks import samples


def classifier(folder, tokenizer, labels, **settings):
    names = {"id2label": dict(enumerate(labels)), "initializer_range": 0.3}
    return support.save_torch_model(
        folder, tokenizer, "ForSequenceClassification", **names | settings
    )


def torch_outputs(folder, kind, *texts):
    model, tokenizer = support.load_torch(folder, kind)
    with torch.no_grad():
        inputs = tokenizer(*texts, return_tensors="pt", padding=True)
        return model(**inputs), inputs


def test_probabilities_are_averaged_by_name_across_tokenizers(tokenizers, tmp_path):
    labels, rows = support.WHO[:3], samples.rows("classes", 20)
    first = classifier(tmp_path / "a", tokenizers["byte-bpe"], labels)
    second = classifier(
        tmp_path / "b", tokenizers["char-bpe"], [x.upper() for x in labels[::-1]], hidden_size=16
    )
    texts = [[row[name] for row in rows] for name in ("text", "text_pair")]
    a, b = (
        torch_outputs(x, "ForSequenceClassification", *texts)[0].logits.softmax(-1).numpy()
        for x in (first, second)
    )
    expected = (a + b[:, ::-1]) / 2
    found = list(roberta_jax.predict(f"{first},{second}", rows))
    np.testing.assert_allclose([[*x["probabilities"].values()] for x in found], expected, atol=1e-5)
    answers = [labels[at] for at in expected.argmax(-1)]
    assert [x["label"] for x in found] == answers
    scores = roberta_jax.evaluate(
        [first, second], support.write_json_lines(tmp_path / "d.jsonl", rows)
    )
    assert scores["accuracy"] == np.mean(
        [x["label"] == y for x, y in zip(rows, answers, strict=True)]
    )


@pytest.mark.parametrize(
    ("kind", "model_class", "field"),
    [
        ("numbers", "ForSequenceClassification", "value"),
        ("choices", "ForMultipleChoice", "probabilities"),
    ],
)
def test_values_and_choices_are_the_members_mean(tokenizer, tmp_path, kind, model_class, field):
    models = [
        support.save_torch_model(
            tmp_path / str(size),
            tokenizer,
            model_class,
            hidden_size=size,
            num_labels=1,
            initializer_range=0.3,
        )
        for size in (16, 32)
    ]
    a, b, both = (
        np.array([x[field] for x in roberta_jax.predict(model, samples.rows(kind, 6))])
        for model in (*models, models)
    )
    assert np.abs(a - b).max() > 0.01
    np.testing.assert_allclose(both, (a + b) / 2, atol=1e-6)


def test_a_span_is_the_best_by_mean_logits(tokenizer, tmp_path):
    kind, (row,) = "ForQuestionAnswering", samples.rows("spans", 1)
    models = [
        support.save_torch_model(tmp_path / str(x), tokenizer, kind, hidden_size=x)
        for x in (16, 32)
    ]
    (a, inputs), (b, _) = (
        torch_outputs(x, kind, [row["question"]], [row["context"]]) for x in models
    )
    starts, ends = ((a[name] + b[name])[0] / 2 for name in ("start_logits", "end_logits"))
    context = [at for at, part in enumerate(inputs.sequence_ids()) if part == 1]
    context = [at for at in context if tokenizer.decode([int(inputs.input_ids[0, at])]).strip()]
    spans = [(i, j) for i in context for j in context if 0 <= j - i < 30]
    i, j = max(spans, key=lambda span: starts[span[0]] + ends[span[1]])
    (found,) = roberta_jax.predict(models, [row], task="squad:v1")
    assert found["answer"] == tokenizer.decode(inputs.input_ids[0, i : j + 1].tolist()).strip()
    assert found["score"] == pytest.approx(
        float(starts.softmax(0)[i] * ends.softmax(0)[j]), rel=1e-4
    )


def test_models_that_answer_different_questions_are_refused(tokenizer, torch_folder, tmp_path):
    first, second = (classifier(tmp_path / f"{x},", tokenizer, ["yes", x]) for x in ("no", "maybe"))
    assert len([*roberta_jax.predict(first, ["A comma may be part of a name."])]) == 1
    for other, message in ((second, "different classes"), (torch_folder, "fine-tuned models")):
        with pytest.raises(InputError, match=message):
            list(roberta_jax.predict([first, other], ["Text."]))


def test_the_glue_zip_has_all_eleven_files(tokenizer, tmp_path, capsys):
    pair = "sentence1\tsentence2"
    headers = {
        **dict.fromkeys(["CoLA/test", "SST-2/test"], "sentence"),
        **dict.fromkeys(["STS-B/test", "RTE/test", "WNLI/test", "diagnostic/diagnostic"], pair),
        **dict.fromkeys(["MNLI/test_matched", "MNLI/test_mismatched"], pair),
        "MRPC/test": "#1 String\t#2 String",
        "QQP/test": "question1\tquestion2",
        "QNLI/test": "question\tsentence",
    }
    for name, header in headers.items():
        path, columns = tmp_path / "glue" / f"{name}.tsv", header.count("\t") + 1
        path.parent.mkdir(parents=True, exist_ok=True)
        words = support.WHO[: 5 if "mismatched" in name else 3]
        lines = [f"index\t{header}", *(str(at) + f'\t"{x}' * columns for at, x in enumerate(words))]
        path.write_text("\n".join(lines))
    models = {
        name: classifier(tmp_path / name, tokenizer, task.label_words[::-1] or ["value"])
        for name, task in GLUE_SETS.items()
        if name != "ax"
    }
    given = [f"{name}={x}" + f",{x}" * (name == "rte") for name, x in models.items()]
    words = ["submission", f"--data={tmp_path}/glue", f"--out={tmp_path}/glue.zip"]
    assert main([*words, *given[1:]]) == 2 and "cola is missing" in capsys.readouterr().err
    assert main([*words, *given]) == 0
    printed = capsys.readouterr()
    assert "leaderboard expects 1,063" in printed.err
    assert json.loads(printed.out)["rows"]["MNLI-mm.tsv"] == 5
    with zipfile.ZipFile(tmp_path / "glue.zip") as archive:
        files = {x.removesuffix(".tsv"): archive.read(x).decode() for x in archive.namelist()}
    assert set(files) == set("CoLA SST-2 MRPC STS-B QQP MNLI-m MNLI-mm QNLI RTE WNLI AX".split())
    texts = [f'"{word}' for word in support.WHO[:3]]
    for name, task in (("AX", "mnli"), ("MRPC", "mrpc"), ("RTE", "rte"), ("STS-B", "stsb")):
        logits = torch_outputs(models[task], "ForSequenceClassification", texts, texts)[0].logits
        labels = GLUE_SETS[task].labels[::-1]
        answers = [labels[x.argmax()] if labels else f"{x[0].clip(0, 5):.3f}" for x in logits]
        assert files[name].splitlines() == [
            "index\tprediction",
            *(f"{at}\t{x}" for at, x in enumerate(answers)),
        ]
