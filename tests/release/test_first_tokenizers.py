"""Format version 1 read other people's tokenizers by other rules, and what it stored keeps them."""

import json
import pathlib
import shutil

import pytest
import tokenizers
import transformers

import roberta_jax
from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.storage import as_path
from tests import support
from tests.release import freeze
from tests.text.drawn_tokenizers import change


@pytest.fixture(autouse=True)
def _in_a_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(support.ROOT / "tests/release/version_1", tmp_path / "copy"))


def test_an_own_special_token_stays_in_pieces_also_when_saved_again():
    texts, folder = ["The <e1>baker"], pathlib.Path("tokenizer")
    backend = tokenizers.Tokenizer.from_file("tokenizer/tokenizer.json")
    pieces = backend.encode(texts[0]).ids
    backend.add_special_tokens(["<e1>"])
    backend.save("tokenizer/tokenizer.json")
    added = json.loads(backend.to_str())["added_tokens"]
    change(folder / "tokenizer_config.json", added_tokens_decoder={x.pop("id"): x for x in added})
    stored = open_tokenizer(folder)
    stored.save(as_path("again"))
    for found in (stored, open_tokenizer("again")):
        assert found.frame(*found.encode(texts)) == pieces
        assert found.fingerprint == stored.fingerprint
    assert transformers.AutoTokenizer.from_pretrained("again")(texts)["input_ids"] == [pieces]


def test_a_run_resumes_though_its_given_tokenizer_now_reads_otherwise():
    change(pathlib.Path("tokenizer/tokenizer_config.json"), add_prefix_space=True)
    assert open_tokenizer("tokenizer").fingerprint != open_tokenizer("pretrained").fingerprint
    sources = {"data": ["corpus"], "init": None, "tokenizer": "tokenizer"}
    change(pathlib.Path("pretrained/run.json"), sources=sources)
    settings = freeze._BOTH | freeze._SIZE
    roberta_jax.pretrain(
        "pretrain:tiny", "corpus", "pretrained", tokenizer="tokenizer", overrides=settings
    )
    expected = json.loads(pathlib.Path("expected.json").read_text())["pretrained"]["losses"]
    assert support.logged(pathlib.Path("pretrained"), "loss") == pytest.approx(expected, rel=1e-4)
