"""A text's tokens, and the words that they form. A word's first token decides its tag."""

import bisect
import dataclasses
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

from roberta_jax.batching.encoded import CHUNK_EXAMPLES
from roberta_jax.reading.tags.tagged import Range, Span, Tagged, trimmed
from roberta_jax.text.scripts import is_combining, is_inside_word, may_end_word
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

_FILLED = re.compile(r"\S|\Z")
_REST_OF_WORD = re.compile(r"\S*")


@dataclasses.dataclass(frozen=True)
class Tokenized:
    ids: list[int]
    positions: list[int]  # Each token's first character, not counting the space before a word.
    ends: list[int]  # The first character after each token.
    # For each word that has tokens, the first of them, and its characters.
    first_tokens: list[int]
    words: list[Range]


def tokenized(
    examples: Sequence[Tagged], tokenizer: Tokenizer, whole_words: bool, spaces_words: bool = False
) -> Iterator[Tokenized]:
    for first in range(0, len(examples), CHUNK_EXAMPLES):
        chunk = examples[first : first + CHUNK_EXAMPLES]
        encoded = _encoded(chunk, tokenizer, spaces_words or tokenizer.spaces_every_word)
        for example, (ids, offsets) in zip(chunk, encoded, strict=True):
            positions = list(_next_filled(example.text, (start for start, _ in offsets)))
            ends = {
                token: end
                for token, (_, end) in enumerate(offsets)
                if _is_in_a_word(example.text, positions[token], end)
            }
            positions = [positions[at] if at in ends else x for at, (x, _) in enumerate(offsets)]
            all_ends = [end for _, end in offsets]
            if example.words is not None:
                found = _given_words(example.words, positions, ends)
            elif whole_words:
                opens = _opens_word(example.text, ids, positions, tokenizer)
                found = _found_words(example.text, positions, ends, opens)
            else:
                found = _single_tokens(example.text, positions, all_ends)
            yield Tokenized(ids, positions, all_ends, [*found], [*found.values()])


def _encoded(
    examples: Sequence[Tagged], tokenizer: Tokenizer, spaces_words: bool
) -> Iterator[tuple[list[int], list[Range]]]:
    """Each one's ids and offsets. Given words are spelled as Transformers spells split words."""
    parts = [_parts(example, spaces_words) for example in examples]
    encodings = iter(tokenizer.encode_with_offsets([text for own in parts for text, _ in own]))
    for own in parts:
        ids: list[int] = []
        offsets: list[Range] = []
        for (_, shift), encoding in zip(own, encodings, strict=False):
            ids += encoding.ids
            offsets += [(max(0, start + shift), end + shift) for start, end in encoding.offsets]
        yield ids, offsets


def _parts(example: Tagged, spaces_words: bool) -> list[tuple[str, int]]:
    """The texts to encode, each with its place in the example's."""
    if example.words is None:
        return [(example.text, 0)]
    if spaces_words:
        return [(f" {example.text}", -1)]
    return [(example.text[start:end], start) for start, end in example.words]


def widened(entities: Sequence[Span], text: Tokenized) -> Iterator[Span]:
    """An entity that begins inside a token takes that token in, unless an earlier one has it.

    One may also begin between tokens, at a character that the tokenizer drops.
    """
    taken = 0
    for span in entities:
        token = bisect.bisect_right(text.positions, span.start) - 1
        is_inside = token >= 0 and span.start < text.ends[token]
        if is_inside and text.positions[token] >= taken:
            yield span._replace(start=text.positions[token])
        else:
            yield span
        taken = span.end


def _next_filled(text: str, starts: Iterable[int]) -> Iterator[int]:
    """For each start, the first character from there on that is not whitespace, or the end."""
    searched_from = found = -1
    for start in starts:
        # A long run of spaces has many tokens, and is searched once for all of them.
        if not searched_from <= start <= found:
            filled = _FILLED.search(text, start)
            searched_from, found = start, filled.start() if filled else len(text)
        yield found


def _is_in_a_word(text: str, position: int, end: int) -> bool:
    """A token of whitespace is not, unless it is the one space that a word is spelled with."""
    if position != end:
        return position < end
    is_before_a_word = end < len(text)
    return is_before_a_word and (end == 0 or text[end - 1] == " ")


def _given_words(
    words: Sequence[Range], positions: list[int], ends: dict[int, int]
) -> dict[int, Range]:
    starts, firsts = [start for start, _ in words], dict[int, int]()
    for token in ends:
        firsts.setdefault(bisect.bisect_right(starts, positions[token]) - 1, token)
    return {token: words[word] for word, token in firsts.items()}


def _opens_word(
    text: str, ids: list[int], positions: list[int], tokenizer: Tokenizer
) -> list[bool]:
    """The tokens of one character are never apart."""
    if tokenizer.continuation_prefix is None:
        opens = [not is_inside_word(text, at) for at in positions]
    else:
        opens = [
            tokenizer.word_starts[token] or may_end_word(text[at : at + 1])
            for token, at in zip(ids, positions, strict=True)
        ]
    return [
        x and at > before for x, at, before in zip(opens, positions, [-1, *positions], strict=False)
    ]


def _single_tokens(text: str, positions: list[int], ends: list[int]) -> dict[int, Range]:
    """As Transformers' pipeline reads them, where a token of spaces has a tag of its own."""
    lasts = [-1, *(min(at, end - 1) for at, end in zip(positions, ends, strict=True))]
    opens = [
        at > last and not is_combining(text[at : at + 1] or " ")
        for at, last in zip(positions, lasts, strict=False)
    ]
    return _found_words(text, positions, dict(enumerate(ends)), opens)


def _found_words(
    text: str, positions: list[int], ends: dict[int, int], opens: list[bool]
) -> dict[int, Range]:
    words: dict[int, Range] = {}
    first = None
    for token, end in ends.items():
        if first is None or opens[token]:
            first = token
        words[first] = positions[first], end
    starts = [*(start for start, _ in words.values()), len(text)]
    # A normaliser may drop an accent, and a token may hold the next character's first byte.
    return {
        first: trimmed(text, start, min(_end_of_word(text, end, following), following))
        for (first, (_, end)), (start, following) in zip(
            words.items(), itertools.pairwise(starts), strict=True
        )
    }


def _end_of_word(text: str, end: int, limit: int) -> int:
    return found.end() if (found := _REST_OF_WORD.match(text, end, limit)) else end
