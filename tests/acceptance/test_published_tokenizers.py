"""Tokenizers from the Hugging Face hub, against Transformers 5 and, once saved, Transformers 4."""

import itertools

import pytest
import transformers

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.storage import as_path
from roberta_jax.text.tokenizers.formats import read_tokenizer
from roberta_jax.text.tokenizers.training import train_tokenizer
from tests import support
from tests.acceptance import old_transformers
from tests.text.added_words import check_added_words
from tests.text.drawn_tokenizers import LINES, assert_same_ids, change, texts, write_vocabulary

pytestmark = pytest.mark.acceptance

BERT, DISTILROBERTA = "google-bert/bert-base-uncased", "distilbert/distilroberta-base"
NAMES = [
    BERT,
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-distilroberta-v1",
    "answerdotai/ModernBERT-base",
    "FacebookAI/xlm-roberta-base",
]
STEMS = [
    "cardio",
    "nephro",
    "Osteo",
    "neuro",
    "hépato",
    "dermo",
    "Myelo",
    "gastro",
    "angio",
    "lipo",
]
WORDS = [*map("".join, itertools.product(STEMS, ["lysin", "genase", "tropic", "plasty", "-X2"]))]
IN_OLD_TRANSFORMERS = """
import transformers
assert transformers.__version__ == given["version"]
result = []
for use_fast in (True, False):
    tokenizer = transformers.AutoTokenizer.from_pretrained(given["folder"], use_fast=use_fast)
    assert tokenizer.is_fast == use_fast
    result.append([dict(tokenizer(*given["texts"][:count])) for count in (1, 2)])
"""


@pytest.mark.parametrize("name", NAMES)
def test_ids_of_texts_and_pairs(name, tmp_path, caplog):
    ours, theirs = open_tokenizer(name), transformers.AutoTokenizer.from_pretrained(name)
    firsts, seconds = support.mixed_scripts(1000), texts(1000, seed=1)
    assert_same_ids(ours, theirs, firsts, seconds)
    prompt = f"Paris is the {theirs.mask_token} of France."
    assert ours.frame(ours.encode_with_masks(prompt)) == theirs(prompt)["input_ids"]
    assert not set(ours.encode([" ".join(map(ours.tokens.__getitem__, ours.special_ids))])[0]) & {
        *ours.special_ids
    }
    ours.save(as_path(tmp_path))
    assert_same_ids(ours, transformers.AutoTokenizer.from_pretrained(tmp_path), firsts, seconds)
    assert read_tokenizer(as_path(tmp_path)).fingerprint == ours.fingerprint
    assert not [record for record in caplog.records if record.name.startswith("roberta_jax")]


def test_fifty_added_words(tmp_path):
    old = open_tokenizer(DISTILROBERTA)
    new, pieces = check_added_words(old, WORDS, tmp_path)
    assert new.vocab_size - old.vocab_size == len(pieces) == 50


@pytest.fixture(scope="module", params=old_transformers.VERSIONS)
def old(request, tmp_path_factory):
    return request.param, old_transformers.install(request.param, tmp_path_factory.mktemp("venv"))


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
    given = {"version": version, "folder": str(folder), "texts": parts}
    for found in old_transformers.run(python, IN_OLD_TRANSFORMERS, given):
        assert_same_ids(ours, lambda *parts, found=found: found[len(parts) - 1], *parts)
