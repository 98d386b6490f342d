import pytest
import transformers

from roberta_jax import InputError
from roberta_jax.storage import as_path
from roberta_jax.tasks.squad.spans import tokenize_passages
from roberta_jax.text.tokenizers.formats import read_tokenizer
from tests import support
from tests.text.added_words import check_added_words
from tests.text.drawn_tokenizers import MODEL_TYPES, write_vocabulary

WORDS = ["lanternfish", "Baskerville", "COVID-19", "naïveté", "ladder truck", "Приветик"]


@pytest.fixture(params=[*MODEL_TYPES, "char-bpe"])
def old(request, tokenizers, tmp_path):
    if request.param in tokenizers:
        return tokenizers[request.param]
    return read_tokenizer(as_path(write_vocabulary(tmp_path / "old", request.param)))


def test_words_are_whole_here_and_in_transformers(old, tmp_path):
    new, pieces = check_added_words(old, WORDS, tmp_path / "new")
    assert list(pieces) == list(range(old.vocab_size, old.vocab_size + len(WORDS)))
    assert list(pieces.values()) == old.encode([f" {word}" for word in WORDS])
    assert new.word_starts[list(pieces)].all()
    assert (new.word_starts[: old.vocab_size] == old.word_starts).all()


def test_a_word_keeps_its_place_and_its_space(old):
    new, pieces = old.with_words(["lanternfish"])
    text = "lanternfish before a lanternfish twice"
    assert new.decode(new.encode([text])[0]) == text
    passage = tokenize_passages([text], new)[text]
    spans = zip(passage.ids, passage.starts, passage.ends, strict=True)
    assert [text[start:end] for at, start, end in spans if at in pieces] == ["lanternfish"] * 2


def test_bytes_are_spelled_out_when_a_word_is_decoded(tokenizer):
    new, _ = tokenizer.with_words(WORDS)
    text = "The naïveté, Приветик and a ladder truck."
    assert new.decode(new.encode([text])[0]) == text


def test_whole_repeated_and_empty_words_are_left_out(tmp_path):
    uncased = read_tokenizer(as_path(write_vocabulary(tmp_path, "bert")))
    new, pieces = uncased.with_words(["baker", "BAKER", "Bakery", " bakery\n", "", "☃"])
    assert [new.tokens[at] for at in pieces] == ["Bakery", "☃"]
    assert new.encode(["BAKERY ☃"]) == [list(pieces)]
    assert new.with_words(["bakery", "☃"]) == (new, {})


def test_a_word_that_is_spelled_like_a_piece_is_refused(tokenizer):
    piece = next(
        token
        for token in tokenizer.tokens[5:]
        if len(token) > 2 and token.isascii() and len(tokenizer.encode([f" {token}"])[0]) > 1
    )
    with pytest.raises(InputError, match=f"Cannot add '{piece}', 'é': .* share an id"):
        tokenizer.with_words([piece, "lanternfish", "é"])


def test_markers_and_words_of_unspaced_scripts_are_found_beside_letters(old, tmp_path):
    texts = {"<e1>": "see <e1>John", "深度学习": "我喜欢深度学习模型", "서울": "서울에서 만나요"}
    new, pieces = old.with_words(texts)
    new.save(as_path(tmp_path))
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path)
    for token, text in zip(pieces, texts.values(), strict=True):
        assert token in theirs(text)["input_ids"]
        assert new.frame(*new.encode([text])) == theirs(text)["input_ids"]


def test_a_control_token_is_refused(tokenizer):
    with pytest.raises(InputError, match="'<mask>'.*control token"):
        tokenizer.with_words(["<mask>"])


def test_segments_and_own_special_tokens_stay(tmp_path):
    theirs = transformers.AutoTokenizer.from_pretrained(write_vocabulary(tmp_path, "bert"))
    theirs.add_special_tokens({"additional_special_tokens": ["<e1>"]})
    theirs.save_pretrained(tmp_path)
    old = read_tokenizer(as_path(tmp_path))
    new, _ = old.with_words(WORDS)
    texts = [f"<e1>{text}" for text in support.mixed_scripts(20)]
    assert new.encode(texts) == old.encode(texts)
    assert new.second_segment == old.second_segment == (theirs.sep_token_id, 1)
