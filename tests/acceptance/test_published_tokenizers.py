"""Tokenizers from the Hugging Face hub, against Transformers 5."""

import itertools

import pytest
import transformers

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.storage import as_path
from roberta_jax.text.tokenizers.formats import read_tokenizer
from tests import support
from tests.text.added_words import check_added_words
from tests.text.drawn_tokenizers import assert_same_ids, texts

pytestmark = pytest.mark.acceptance

BERT, DISTILROBERTA = "google-bert/bert-base-uncased", "distilbert/distilroberta-base"
NAMES = [
    BERT,
    "sentence-transformers/all-MiniLM-L6-v2",
    "sentence-transformers/all-distilroberta-v1",
    "answerdotai/ModernBERT-base",
    "FacebookAI/xlm-roberta-base",
    "sentence-transformers/all-mpnet-base-v2",
    "distilbert/distilbert-base-uncased",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "distilbert/distilbert-base-cased-distilled-squad",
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


@pytest.mark.parametrize("name", NAMES)
def test_ids_of_texts_and_pairs(name, tmp_path, caplog):
    ours, theirs = open_tokenizer(name), transformers.AutoTokenizer.from_pretrained(name)
    firsts, seconds = support.mixed_scripts(1000), texts(1000, seed=1)
    assert_same_ids(ours, theirs, firsts, seconds, with_segments="distilbert" not in name)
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
