"""Named sources: their shares, their own losses, and the tokenizer's sample of them."""

import random

import pytest

import roberta_jax
from roberta_jax import InputError
from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.corpus.mixture import named_sources
from roberta_jax.corpus.tensorflow import import_tensorflow
from tests import support

SETTINGS = support.SMALL | {"train.steps": 12}


def numbers(count, seed=0):
    rng = random.Random(seed)
    return "\n\n".join(" ".join(str(rng.randrange(999)) for _ in range(20)) for _ in range(count))


@pytest.fixture(scope="module")
def texts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sources")
    (folder / "stories.txt").write_text(support.stories(400, seed=3))
    (folder / "numbers.txt").write_text(numbers(100))
    (folder / "news.txt").write_text(support.stories(8, seed=4))
    return folder


@pytest.fixture(scope="module")
def mixed(texts, tokenizer_folder, tmp_path_factory):
    run, data = tmp_path_factory.mktemp("mixed"), {"da": texts / "stories.txt"}
    data["digits"] = texts / "numbers.txt"
    overrides = SETTINGS | {"data.weights": "digits=3,da=1"}
    arguments = {"tokenizer": tokenizer_folder, "dev": texts / "news.txt", "overrides": overrides}
    return run, data, roberta_jax.pretrain("pretrain:tiny", data, run, **arguments)


def test_each_source_has_its_loss_and_they_are_pooled_by_their_shares(mixed, texts):
    run, data, result = mixed
    losses = result["eval_by_source"]
    alone = {name: roberta_jax.evaluate(run, path)["loss"] for name, path in data.items()}
    alone["news"] = roberta_jax.evaluate(run, texts / "news.txt")["loss"]
    assert losses == pytest.approx(alone, rel=1e-5) and abs(losses["da"] - losses["digits"]) > 0.05
    assert result["eval_loss"] == pytest.approx(0.25 * losses["da"] + 0.75 * losses["digits"])
    scores = roberta_jax.evaluate(run, [*data.values()])
    assert [*scores["by_source"]] == ["stories", "numbers"]
    for name in ("loss", "loss_interval", "unigram_loss"):
        assert scores[name] == pytest.approx(result[f"eval_{name}"], rel=1e-5)


def test_tensorboard_the_report_and_the_card_show_them(mixed, tmp_path):
    run, _, result = mixed
    (file,) = (run / "tensorboard").iterdir()
    events = import_tensorflow().compat.v1.train.summary_iterator(str(file))
    scalars = {x.tag: x.simple_value for event in events for x in event.summary.value}
    loss = result["eval_by_source"]["digits"]
    assert scalars["eval_by_source/digits"] == pytest.approx(loss)
    (row,) = roberta_jax.report(run, tmp_path / "report")["settings"]
    assert row["by_source"] == result["eval_by_source"]
    assert (tmp_path / "report" / "mlm-perplexity-sources.png").exists()
    roberta_jax.export(run, tmp_path / "export")
    for page in ("report/report.md", "export/README.md"):
        assert f"| digits | 75.0% | {loss:.3f} |" in (tmp_path / page).read_text()


def test_one_key_mixes_by_a_power_of_the_size(texts, tokenizer_folder, tmp_path):
    data, sizes = [texts / "stories.txt", texts / "numbers.txt"], []
    for path in data:
        out, length = tmp_path / path.stem, {"data.max_length": 32}
        sizes.append(roberta_jax.prepare(path, tokenizer_folder, out, overrides=length)["rows"])
    arguments = {"tokenizer": tokenizer_folder, "overrides": SETTINGS | {"data.mix_power": 0.3}}
    roberta_jax.pretrain("pretrain:tiny", data, tmp_path / "run", **arguments)
    (row,) = roberta_jax.report(tmp_path / "run", tmp_path / "report")["settings"]
    expected = sizes[1] ** 0.3 / (sizes[0] ** 0.3 + sizes[1] ** 0.3)
    assert row["mixture"]["numbers"] == pytest.approx(expected, abs=1 / 8192)


def test_no_score_is_of_a_document_that_another_source_trains_on(
    mixed, texts, tokenizer_folder, tmp_path, caplog
):
    run, (stories, new) = mixed[0], (support.stories(x, seed=y) for x, y in ((40, 3), (8, 4)))
    (tmp_path / "part.txt").write_text(f"{stories}\n{new}")
    scores = roberta_jax.evaluate(run, tmp_path / "part.txt")
    assert 35 <= scores["seen_in_training"] <= 40 and scores["examples"] < 200
    data = {"all": texts / "stories.txt", "some": tmp_path / "some.txt"}
    trained = support.stories(400, seed=3).split("\n\n")
    data["some"].write_text("\n\n".join(trained[:12]))
    arguments = {"tokenizer": tokenizer_folder, "overrides": SETTINGS}
    with pytest.raises(InputError, match="--dev stories is also --data"):
        roberta_jax.pretrain("pretrain:tiny", data, tmp_path / "a", dev=data["all"], **arguments)
    (tmp_path / "dev.txt").write_text(trained[5])
    with pytest.raises(InputError, match="Every document of --dev dev is in the training text"):
        roberta_jax.pretrain(
            "pretrain:tiny", data, tmp_path / "a", dev=tmp_path / "dev.txt", **arguments
        )


def test_a_model_without_its_corpora_does_not_call_a_text_new(mixed, tmp_path, caplog):
    run, part = mixed[0], tmp_path / "part.txt"
    part.write_text(support.stories(8, seed=4))
    assert roberta_jax.evaluate(run, part).get("seen_in_training", 0) is not None
    assert "has no record" not in caplog.text
    roberta_jax.export(run, tmp_path / "export")
    assert roberta_jax.evaluate(tmp_path / "export", part)["seen_in_training"] is None
    assert "has no record of the documents" in caplog.text


def test_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lang=da").mkdir()
    entries = ["da/train", "en/train/*.jsonl.gz", "w=a", "lang=da/x.txt", "w=b", "tfds:c4/de", "x"]
    found = named_sources(entries, lambda _: True)
    assert [*found][:4] == ["da-train", "en-train", "w", "lang-da-x"] and found["w"] == ("a", "b")
    assert "c4-de" in found and len(found) == 6
    assert named_sources(["a", "n=b", "c"], lambda _: False) == {"text": ("a", "c"), "n": ("b",)}


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"data.weights": "da=1,digit=2"}, "no source 'digit'. Did you mean digits"),
        ({"data.weights": "da=1"}, r"each of the sources \(da, digits\)"),
        ({"data.weights": "0,0"}, "a positive number"),
        ({"data.weights": "1,2", "data.mix_power": 0.5}, "not both"),
    ],
)
def test_wrong_weights_are_refused(keys, message, tmp_path):
    with pytest.raises(InputError, match=message):
        roberta_jax.pretrain("pretrain:tiny", ["da=a", "digits=b"], tmp_path, overrides=keys)


def test_a_tokenizer_samples_by_weights_and_shows_each_sources_tokens(texts, tmp_path, caplog):
    data, rates = [texts / "stories.txt", texts / "numbers.txt"], []
    for name, keys in enumerate([{}, {"mix_power": 0}, {"weights": {"stories": 1, "numbers": 9}}]):
        result = roberta_jax.train_tokenizer(data, tmp_path / str(name), vocab_size=330, **keys)
        rates.append(result["tokens_per_word"])
    assert rates[0]["numbers"] > rates[1]["numbers"] > rates[2]["numbers"]
    assert rates[0]["stories"] < rates[2]["stories"]
    lines = numbers(100).split("\n\n")
    tokens = sum(map(len, open_tokenizer(tmp_path / "2").encode(lines)))
    assert rates[2]["numbers"] == pytest.approx(tokens / 2000, abs=1e-3)
    (tmp_path / "empty.txt").touch()
    roberta_jax.train_tokenizer(
        [*data, data[1], tmp_path / "empty.txt"], tmp_path / "again", vocab_size=330
    )
    assert "is given 2 times, and read once" in caplog.text
