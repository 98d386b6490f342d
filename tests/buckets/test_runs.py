"""Whole workflows, with data and workdir in a bucket."""

import json
import random
import shutil

import pytest

import roberta_jax
from roberta_jax.checkpoints.orbax_store import COMMIT_FILE
from tests.buckets.fake_gcs import url

pytestmark = pytest.mark.slow

TINY = {
    "model.layers": 1,
    "model.hidden_size": 32,
    "model.feed_forward_size": 32,
    "tokenizer.vocab_size": 300,
    "train.steps": 4,
    "train.batch_size": 8,
    "train.log_every": 1,
    "train.checkpoint_every": 2,
}
WORDS = "the a cat dog bird saw found chased near under river hill quickly old small".split()


def sentences(count):
    choose = random.Random(0).choices
    return [" ".join(choose(WORDS, k=8)).capitalize() + "." for _ in range(count)]


def pretrain(data, workdir):
    return roberta_jax.pretrain("pretrain:tiny", data, workdir, overrides=TINY)


def predict(model, inputs):
    return list(roberta_jax.predict(model, inputs))


def rows(metrics):
    """Everything but the speed."""
    return [
        json.loads(line) | {"tokens_per_second": 0, "input_wait": 0}
        for line in metrics.splitlines()
    ]


@pytest.fixture(scope="module")
def text(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data") / "text"  # A source is named after its folder.
    (folder / "more").mkdir(parents=True)
    (folder / "a.txt").write_text("\n\n".join(sentences(300)[:200]))
    (folder / "more" / "b.txt").write_text("\n\n".join(sentences(300)[200:]))
    return folder


@pytest.fixture(scope="module")
def disk_run(client, text, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    client(pretrain, text, folder)
    return folder


@pytest.fixture(scope="module")
def disk_rows(disk_run):
    found = rows((disk_run / "metrics.jsonl").read_text())
    assert [row["step"] for row in found] == [1, 2, 3, 4, 4]
    return found


def test_a_run_in_a_bucket_matches_the_disk_and_resumes(bucket, client, text, disk_rows):
    data = bucket.upload(text, "text")
    client(pretrain, data, url("run"))
    run = bucket.under("run")
    assert rows(run["metrics.jsonl"]) == disk_rows
    assert any(name.startswith("tensorboard/events") for name in run)

    # As if killed while saving step 4.
    del bucket.objects[f"run/checkpoints/4/{COMMIT_FILE}"]
    with pytest.raises(roberta_jax.InputError, match=r"no checkpoint of step 4; it has \[2\]"):
        client(predict, url("run@4"), ["The <mask>."])
    bucket.start_counting()
    client(pretrain, data, url("run"))
    run = bucket.under("run")
    assert rows(run["metrics.jsonl"]) == disk_rows
    assert f"checkpoints/4/{COMMIT_FILE}" in run
    uploads = [name for kind, name in bucket.requests if kind == "upload"]
    assert not [name for name in uploads if "checkpoints/2/" in name or "prepared" in name]


def test_a_copied_run_opens_and_reading_alters_nothing(bucket, client, disk_run, tmp_path):
    inputs = ["The <mask> saw a dog."]
    expected = client(predict, disk_run, inputs)
    assert client(predict, bucket.upload(disk_run, "moved/run"), inputs) == expected
    assert bucket.count("upload", "delete") == 0
    assert client(predict, bucket.download("moved/run", tmp_path), inputs) == expected
    files = {
        str(x.relative_to(tmp_path)): x.read_bytes() for x in tmp_path.rglob("*") if x.is_file()
    }
    assert files == bucket.under("moved/run")


def test_a_run_in_a_bucket_evaluates_and_exports(bucket, client, text, disk_run, tmp_path):
    run, data = bucket.upload(disk_run, "run"), bucket.upload(text, "text")
    assert client(roberta_jax.evaluate, run, data) == client(roberta_jax.evaluate, disk_run, text)
    client(roberta_jax.export, run, url("export"))
    client(roberta_jax.export, disk_run, tmp_path)
    assert bucket.under("export") == {file.name: file.read_bytes() for file in tmp_path.iterdir()}
    changed = {name for kind, name in bucket.requests if kind in ("upload", "delete")}
    assert all(name.startswith("export/") for name in changed)


def best_token_in_onnx(folder):
    model = roberta_jax.load(folder)
    assert model._predictor.onnx
    return model.predict(["The <mask> saw a dog."])[0]["masks"][0][0]


def test_an_onnx_export_in_a_bucket_answers(bucket, client, disk_run):
    client(roberta_jax.export, disk_run, url("export"), onnx=True)
    expected = client(predict, disk_run, ["The <mask> saw a dog."])[0]["masks"][0][0]
    found = client(best_token_in_onnx, url("export"))
    assert found == expected | {"score": pytest.approx(expected["score"], abs=1e-5)}


def test_a_prepared_corpus_in_a_bucket_gives_the_same_losses(
    bucket, client, text, disk_run, disk_rows
):
    tokenizer, data = bucket.upload(disk_run, "first"), bucket.upload(text, "text")
    client(roberta_jax.prepare, data, tokenizer, url("corpus"))
    settings = {key: x for key, x in TINY.items() if not key.startswith("tokenizer.")}
    corpus = bucket.under("corpus")
    bucket.start_counting(latency=0.05)
    client(
        roberta_jax.pretrain,
        "pretrain:tiny",
        {"text": url("corpus")},
        url("run"),
        overrides=settings,
    )
    assert rows(bucket.under("run")["metrics.jsonl"]) == disk_rows
    assert bucket.under("corpus") == corpus


def test_a_run_resumes_after_each_move(bucket, client, text, disk_run, disk_rows, tmp_path):
    unfinished = shutil.copytree(disk_run, tmp_path / "unfinished")
    (unfinished / "checkpoints" / "4" / COMMIT_FILE).unlink()
    client(pretrain, text, bucket.upload(unfinished, "run"))
    assert rows(bucket.under("run")["metrics.jsonl"]) == disk_rows

    back = bucket.download("run", tmp_path / "back")
    (back / "checkpoints" / "4" / COMMIT_FILE).unlink()
    client(pretrain, text, back)
    assert rows((back / "metrics.jsonl").read_text()) == disk_rows


def test_fine_tuning_from_and_into_a_bucket(bucket, client, disk_run, tmp_path):
    table = "text,label\n" + "".join(f"{x},{'cat' in x}\n" for x in sentences(60))
    bucket.put("train.csv", table.encode())
    client(roberta_jax.export, disk_run, url("export"))
    data, run = url("train.csv"), url("tuned")
    settings = {"train.steps": 3, "train.checkpoint_every": 1, "data.max_length": 32}
    client(roberta_jax.finetune, "classify", data, url("export"), run, overrides=settings)
    assert {name.split("/")[0] for name in bucket.under("tuned/checkpoints")} == {"3"}

    scores = client(roberta_jax.evaluate, run, data, predictions=url("predictions.jsonl"))
    assert scores["examples"] == len(bucket.objects["predictions.jsonl"].data.splitlines()) == 60
    assert client(predict, run, data) == client(predict, bucket.download("tuned", tmp_path), data)


@pytest.mark.parametrize(
    ("pattern", "status", "cause"),
    [
        ("checkpoints/4/progress", 403, "Forbidden"),
        ("checkpoints/4/optimizer/_METADATA", 401, "401"),
        ("checkpoints/4/commit_success", 401, "401"),
        ("^run", 401, "401"),
    ],
)
def test_a_refusal_gives_up_no_checkpoint(bucket, client, text, disk_run, pattern, status, cause):
    run = bucket.upload(disk_run, "run")
    before, bucket.failures = bucket.under("run"), {pattern: status}
    with pytest.raises(roberta_jax.RunError, match=f"Reading {run}.* failed: .*{cause}"):
        client(pretrain, text, run)
    assert bucket.under("run") == before
