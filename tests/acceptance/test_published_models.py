"""Against models from the Hugging Face hub. `-s` shows the measured figures."""

import json

import pytest
import torch
import transformers

import roberta_jax
from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.model.compute import Compute
from roberta_jax.tasks.squad.spans import tokenize_passages
from tests import parity, support
from tests.tasks.gold_spans import through_labels
from tests.tasks.samples import task_for

pytestmark = [pytest.mark.acceptance, pytest.mark.usefixtures("training_on_dev")]

BASE, XLMR = "FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"
TEXTS = ["Hello world! cécé herlolip", "I can't pay $12.50", *support.stories(4).split("\n\n")]


@pytest.mark.parametrize("name", [BASE, XLMR])
def test_ids_and_hidden_states(name):
    ours, texts = open_tokenizer(name), support.mixed_scripts(1000)
    theirs = transformers.AutoTokenizer.from_pretrained(name)
    assert [ours.frame(ids) for ids in ours.encode(texts)] == theirs(texts)["input_ids"]
    assert not set(ours.encode(["<s>a</s> <pad> <mask>"])[0]) & set(ours.special_ids)
    parity.check_hidden_states(name, [*TEXTS, *texts[:8], support.stories(20)[:2000]])


def test_loss_and_gradients():
    parity.check_loss_and_gradients(BASE, TEXTS, Compute())


def test_updates_on_race_follow_pytorchs(data, tmp_path):
    """Each update takes the same four questions, so their order does not matter."""
    torch.manual_seed(0)
    model = transformers.AutoModelForMultipleChoice.from_pretrained(BASE).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(BASE)
    for part in (model, tokenizer):
        part.save_pretrained(tmp_path / "start")
    rows, inputs = [], []
    for file in sorted((data / "race" / "RACE" / "train" / "middle").iterdir())[:4]:
        passage = json.loads(file.read_text())
        question, options, answer = (passage[x][0] for x in ("questions", "options", "answers"))
        context = passage["article"]
        rows.append(
            {"context": context, "question": question, "options": options, "answer": answer}
        )
        filled = [
            question.replace("_", x) if "_" in question else f"{question} {x}" for x in options
        ]
        texts = ([" ".join(x.split()) for x in part] for part in (filled, [context] * 4))
        batch = tokenizer(*texts, padding=True, return_tensors="pt")
        label = torch.tensor(["ABCD".index(answer)])
        inputs.append({name: x[None] for name, x in batch.items()} | {"labels": label})
    path, run = support.write_json_lines(tmp_path / "few.jsonl", rows), tmp_path / "run"
    settings = support.EXACT | {"train.steps": 4, "train.batch_size": 4, "train.log_every": 1}
    settings |= {"optimizer.warmup": 0, "train.eval_every": 0}
    roberta_jax.finetune("race", path, tmp_path / "start", run, dev=path, overrides=settings)

    adamw = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.98), eps=1e-6, weight_decay=0.1)
    theirs = [0.0] * 4
    for step in range(4):
        adamw.param_groups[0]["lr"] = 1e-5 * (1 - step / 4)
        for question in inputs:
            loss = model(**question).loss / len(inputs)
            loss.backward()
            theirs[step] += loss.item()
        adamw.step()
        adamw.zero_grad()
    ours = support.logged(run, "loss")
    print(f"Losses on RACE: {ours} against {theirs}")
    assert ours == pytest.approx(theirs, abs=1e-5) and theirs[-1] < theirs[0] - 1e-3


def test_the_model_cards_example():
    (found,) = roberta_jax.predict(BASE, ["Hello I'm a <mask> model."])
    assert [x["id"] for x in found["masks"][0]] == [2943, 2182, 2038, 2734, 1083]
    assert found["masks"][0][0]["score"] == pytest.approx(0.33065, abs=1e-4)
    assert found["filled"] == "Hello I'm a male model."


def test_bfloat16_evaluation_is_within_one_percent(data):
    text = data / "text" / "wikitext-2-raw" / "wiki.valid.raw"
    wide, narrow = (
        roberta_jax.evaluate(BASE, text, split="validation", overrides={"train.precision": dtype})
        for dtype in ("float32", "bfloat16")
    )
    assert narrow["loss"] == pytest.approx(wide["loss"], rel=0.01)


@pytest.mark.parametrize("name", [BASE, XLMR])
@pytest.mark.parametrize("file", ["squad/dev-v1.1.json", "xquad/xquad.zh.json"])
def test_gold_answers_come_back_wherever_token_edges_allow(data, name, file, caplog):
    tokenizer = open_tokenizer(name)
    task = task_for("squad:v1", {"data.max_answer_length": 384})
    questions = task.reader.read(str(data / file), "dev", "utf-8").examples
    passages = tokenize_passages([question.context for question in questions], tokenizer)
    whole = widened = too_long = 0
    for question, found in zip(questions, through_labels(task, questions, tokenizer), strict=True):
        (text, start), passage = question.answers[0], passages[question.context]
        start, text = start + len(text) - len(text.lstrip()), text.strip()
        first, last = passage.tokens_of(start, start + len(text))
        if found["answer"] == text:
            whole += 1
        elif last - first > 128:
            too_long += 1
        else:
            widened += 1
            assert text in found["answer"]
            assert start not in passage.starts or start + len(text) not in passage.ends
    print(f"{name} on {file}: {whole} whole, {widened} widened, {too_long} too long")
    assert not widened or f"Widened {widened:,} answer" in caplog.text


def test_mnli_labels_are_pytorchs(data):
    name, path = "FacebookAI/roberta-large-mnli", data / "mnli_matched.1000.tsv"
    ours = [
        x["label"] for x in roberta_jax.predict(name, path, overrides={"data.text_columns": "1,2"})
    ]
    rows = [line.split("\t") for line in path.read_text().splitlines()]
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    tokenizer, theirs = transformers.AutoTokenizer.from_pretrained(name), {}
    order = sorted(range(len(rows)), key=lambda at: len("".join(rows[at])))
    for first in range(0, len(rows), 25):
        chosen = order[first : first + 25]
        texts = ([rows[at][column] for at in chosen] for column in (1, 2))
        with torch.no_grad():
            best = model(**tokenizer(*texts, padding=True, return_tensors="pt")).logits.argmax(1)
        theirs |= dict(zip(chosen, map(model.config.id2label.get, best.tolist()), strict=True))
    same = sum(label == theirs[at] for at, label in enumerate(ours))
    print(f"{same} of {len(rows)} labels agree")
    assert len(ours) == 1000 and same >= 998


@pytest.mark.parametrize("seed", range(5))
def test_the_defaults_beat_the_majority_on_an_easy_task(tmp_path, seed):
    words = {"good": ("wonderful", "excellent"), "bad": ("terrible", "awful")}
    rows = [
        {"text": f"The {thing} is {word}.", "label": label}
        for label, pair in words.items()
        for word in pair
        for thing in (*support.WHO, *support.WHAT, "film", "soup", "hotel", "trip")
    ]
    path = support.write_json_lines(tmp_path / "easy.jsonl", rows)
    settings = {"seed": seed, "train.eval_every": 0, "train.log_every": 0}
    result = roberta_jax.finetune(
        "classify", path, "distilbert/distilroberta-base", tmp_path / "run", overrides=settings
    )
    assert result["eval_accuracy"] > result["eval_majority_baseline"] == 0.5


def test_a_published_squad_model_with_only_vocab_and_merges(data, tmp_path):
    """One article; docs/figures.md has a run on the whole dev set."""
    articles = json.loads((data / "squad" / "dev-v2.0.rebuilt.json").read_text())["data"][:1]
    (tmp_path / "dev.json").write_text(json.dumps({"data": articles}))
    scores = roberta_jax.evaluate("deepset/roberta-base-squad2", tmp_path / "dev.json")
    assert min(scores["HasAns_f1"], scores["NoAns_f1"]) > 70
