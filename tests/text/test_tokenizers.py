import io

import pytest
import sentencepiece
import transformers

from roberta_jax import InputError
from roberta_jax.storage import as_path
from roberta_jax.text.tokenizers.formats import read_tokenizer, unigram
from roberta_jax.text.tokenizers.training import sample, train_tokenizer
from tests.support import mixed_scripts

KINDS = ["byte-bpe", "sentencepiece", "char-bpe"]


@pytest.mark.parametrize("kind", KINDS)
def test_transformers_gives_the_same_ids(tokenizers, kind, tmp_path):
    ours = tokenizers[kind]
    ours.save(as_path(tmp_path))
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    texts, others = mixed_scripts(1000), mixed_scripts(1000, seed=1)
    assert [ours.frame(ids) for ids in ours.encode(texts)] == theirs(texts)["input_ids"]
    pairs = map(ours.frame, ours.encode(texts), ours.encode(others))
    assert list(pairs) == theirs(texts, others)["input_ids"]
    for text in ("<mask> baker came.", "The <mask> came.", "The baker <mask>.", "a <mask> <mask>"):
        assert ours.frame(ours.encode_with_masks(text)) == theirs(text)["input_ids"]
    assert read_tokenizer(as_path(tmp_path)).fingerprint == ours.fingerprint


@pytest.mark.parametrize("kind", KINDS)
def test_special_tokens_are_where_roberta_has_them(tokenizers, kind):
    assert tokenizers[kind].special_ids == [0, 1, 2, 3, tokenizers[kind].vocab_size - 1]


@pytest.mark.parametrize("kind", KINDS)
def test_text_that_spells_a_special_token_stays_text(kind):
    text = "was <s>ten</s> now <pad> or <mask> <unk>"
    tokenizer = train_tokenizer([text, " ".join(text)] * 50, kind, 300)
    (ids,) = tokenizer.encode([text])
    assert not set(ids) & set(tokenizer.special_ids)
    assert tokenizer.decode(ids) == text


def test_a_mask_takes_the_space_before_it(tokenizer):
    before, after = tokenizer.encode(["The baker", "."])
    assert tokenizer.encode_with_masks("The baker <mask>.") == [*before, tokenizer.mask, *after]


def test_bytes_keep_characters_never_seen(tokenizer):
    text = "한국어 😀\ttab  é"
    assert tokenizer.decode(tokenizer.encode([text])[0]) == text


def test_unigram_ids_are_sentencepieces_plus_one(text_file):
    lines, model = text_file.read_text().splitlines(), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=70, minloglevel=2
    )
    theirs = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue()).encode(lines)
    assert unigram(model.getvalue()).encode(lines) == [[x + 1 for x in ids] for ids in theirs]


def test_the_sample_is_bounded_seeded_and_from_everywhere():
    lines = [f"line {n:05d}" for n in range(10_000)] + ["x" * 50_000]
    chosen = sample(lines, 15_000, seed=1)
    assert 13_000 < sum(map(len, chosen)) <= 15_000
    assert {line[5] + line[6] for line in chosen if line[0] == "l"} == {f"0{n}" for n in range(10)}
    assert chosen == sample(lines, 15_000, seed=1) != sample(lines, 15_000, seed=2)


@pytest.mark.parametrize("kind", KINDS)
def test_very_long_lines_train_a_tokenizer(kind):
    tokenizer = train_tokenizer(["the lantern glows " * 3000], kind, 300)
    assert len(tokenizer.encode(["the lantern glows"])[0]) <= 6


def test_too_small_a_vocabulary_is_refused():
    with pytest.raises(InputError, match="at least 261"):
        train_tokenizer(["some text"], "byte-bpe", 100)
    with pytest.raises(InputError, match="at least 12"):  # Six letters, the space, five specials.
        train_tokenizer(["some text"], "sentencepiece", 8)
