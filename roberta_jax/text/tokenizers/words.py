"""Add whole words to a vocabulary."""

from collections.abc import Callable, Collection, Iterable, Sequence

import tokenizers

from roberta_jax.errors import InputError

Encode = Callable[[Sequence[str]], list[list[int]]]


def add_words(
    backend: tokenizers.Tokenizer,
    words: Iterable[str],
    encode: Encode,
    unk: int,
    controls: Collection[str],
) -> dict[int, list[int]]:
    """Returns the old ids of each new id's word. `encode` is the tokenizer's as it was."""
    old_ids = set(backend.get_vocab().values())
    added = {token.content for token in backend.get_added_tokens_decoder().values()}
    wanted = _distinct(words, backend)
    first, later = encode(wanted), encode([f" {word}" for word in wanted])
    new: dict[str, list[int]] = {}
    for word, at_start, after_space in zip(wanted, first, later, strict=True):
        if any(control in word for control in controls):
            raise InputError(f"Cannot add {word!r}: it holds a control token.")
        if not at_start:
            raise InputError(f"Cannot add {word!r}: the tokenizer drops all its characters.")
        is_whole = len(at_start) == len(after_space) == 1 and unk not in at_start + after_space
        if not (is_whole or (word in added and len(at_start) == 1)):
            _check_spelling(word, backend)
            new[word] = after_space
    # With `lstrip` the word takes in the space before it, which would else be a token of its own.
    rules = {"single_word": True, "lstrip": True, "normalized": True}
    fresh = [word for word in new if backend.token_to_id(word) is None]
    backend.add_tokens([tokenizers.AddedToken(word, **rules) for word in new])
    ids = backend.get_vocab()
    pieces = {ids[word]: new[word] for word in fresh}
    if len(pieces.keys() - old_ids) < len(fresh):
        raise InputError(
            "Cannot add words: the vocabulary skips some ids, so new ones would clash."
        )
    return pieces


def _distinct(words: Iterable[str], backend: tokenizers.Tokenizer) -> list[str]:
    """The first of the words that are the same once normalised."""
    normalize = backend.normalizer.normalize_str if backend.normalizer else str
    distinct: dict[str, str] = {}
    for word in filter(None, map(str.strip, words)):
        distinct.setdefault(normalize(word), word)
    return list(distinct.values())


def _check_spelling(word: str, backend: tokenizers.Tokenizer) -> None:
    """A word that is spelled like a piece gets that piece's id, so they must mean the same."""
    piece = backend.model.token_to_id(word)
    if piece is not None and backend.decode([piece], skip_special_tokens=False) != word:
        raise InputError(f"Cannot add {word!r}: the vocabulary spells another token that way.")
