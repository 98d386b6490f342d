"""What must hold after words are added to any tokenizer."""

import transformers

from roberta_jax.storage import as_path
from roberta_jax.text.tokenizers.formats import read_tokenizer
from tests import support
from tests.text.drawn_tokenizers import assert_same_ids

PLACES = ("{} came", "The {} came", "The {}, twice.", "({})", "The\n{}")


def check_added_words(old, words, folder):
    new, pieces = old.with_words(words)
    assert new.tokens[: old.vocab_size] == old.tokens
    assert new.fingerprint == old.with_words(words)[0].fingerprint != old.fingerprint
    longer = [text for word in words for text in (f"a {word}s", f"a un{word}")]
    without = [*support.mixed_scripts(300), *longer]
    assert new.encode(without) == old.encode(without)

    new.save(as_path(folder))
    theirs = transformers.AutoTokenizer.from_pretrained(folder)
    for word in words:
        (token,) = theirs(word, add_special_tokens=False)["input_ids"]
        texts = [place.format(word) for place in PLACES]
        assert [ids.count(token) for ids in theirs(texts)["input_ids"]] == [1] * len(PLACES), word
        assert len(new.encode([f"The {word}"])[0]) == len(new.encode(["The"])[0]) + 1
        assert_same_ids(new, theirs, texts, texts[::-1])
    assert_same_ids(new, theirs, without, without[::-1])
    again = read_tokenizer(as_path(folder))
    assert again.fingerprint == new.fingerprint and (again.word_starts == new.word_starts).all()
    return new, pieces
