"""Exports and saved tokenizers in Transformers 4."""

import re
import unicodedata

import pytest

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.storage import as_path
from roberta_jax.text.tokenizers.formats import read_tokenizer
from roberta_jax.text.tokenizers.training import train_tokenizer
from tests import support
from tests.acceptance import old_transformers
from tests.checkpoints import family_exports
from tests.text.drawn_tokenizers import LINES, assert_same_ids, change, texts, write_vocabulary

pytestmark = pytest.mark.acceptance

BERT, DISTILROBERTA = "google-bert/bert-base-uncased", "distilbert/distilroberta-base"
TOKENIZE = """
import transformers
assert transformers.__version__ == given["version"]
result = []
for use_fast, texts in zip((True, False), given["texts"]):
    tokenizer = transformers.AutoTokenizer.from_pretrained(given["folder"], use_fast=use_fast)
    assert tokenizer.is_fast == use_fast
    result.append([dict(tokenizer(*texts[:count])) for count in (1, 2)])
"""
CHECK_EXPORTS = """
import pathlib, runpy, transformers
for folder in given["folders"]:
    runpy.run_path(given["checks"])["check_in_transformers"](pathlib.Path(folder))
result = transformers.__version__
"""


@pytest.fixture(scope="module", params=old_transformers.VERSIONS)
def old(request, tmp_path_factory):
    return request.param, old_transformers.install(request.param, tmp_path_factory.mktemp("venv"))


def alike_when_slow(text):
    """The slow classes compose accents, and have other rules for a prefix space, than the fast."""
    return re.sub(r"(</?e1>)\s*", r"\1 ", unicodedata.normalize("NFC", text)).strip() or "a"


def with_own_settings(folder):
    settings = {"add_prefix_space": True, "additional_special_tokens": ["<e1>", "</e1>"]}
    change(write_vocabulary(folder, "roberta") / "tokenizer_config.json", **settings)
    return read_tokenizer(as_path(folder))


@pytest.mark.parametrize(
    ("model_type", "make"),
    [
        pytest.param("roberta", lambda _: open_tokenizer(DISTILROBERTA), id="distilroberta"),
        pytest.param("roberta", lambda _: train_tokenizer(LINES, "byte-bpe", 400), id="byte-bpe"),
        pytest.param("roberta", with_own_settings, id="own-settings"),
        pytest.param("bert", lambda _: open_tokenizer(BERT), id="bert"),
        pytest.param("bert", lambda _: train_tokenizer(LINES, "wordpiece", 300), id="wordpiece"),
    ],
)
def test_a_saved_tokenizer_in_transformers_4(old, model_type, make, tmp_path):
    (version, python), ours, folder = old, make(tmp_path / "source"), tmp_path / "saved"
    ours.save(as_path(folder))
    change(folder / "config.json", model_type=model_type)
    parts = support.mixed_scripts(300), texts(300, seed=1)
    plain = [[*map(alike_when_slow, part)] for part in parts]
    given = {"version": version, "folder": str(folder), "texts": [parts, plain]}
    answers = old_transformers.run(python, TOKENIZE, given)
    for found, asked in zip(answers, given["texts"], strict=True):
        assert_same_ids(ours, lambda *parts, found=found: found[len(parts) - 1], *asked)


@pytest.fixture(scope="module")
def exports(torch_folders, text_file, tmp_path_factory):
    return [
        family_exports.train_and_export(
            torch_folders[family], kind, tmp_path_factory.mktemp(f"{family}-{kind}"), text_file
        )
        for family in ("Roberta", "Bert")
        for kind in family_exports.KINDS
    ]


def test_every_head_predicts_alike_in_transformers_4(old, exports):
    version, python = old
    given = {"checks": family_exports.__file__, "folders": [*map(str, exports)]}
    assert old_transformers.run(python, CHECK_EXPORTS, given) == version
