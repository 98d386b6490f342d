"""Words that come with a tag each."""

import dataclasses
import logging
import re
from collections.abc import Sequence
from typing import Any

from roberta_jax.errors import InputError
from roberta_jax.tasks.tag.schemes import OUTSIDE, parts, spans_of
from roberta_jax.tasks.tag.tagged import Tagged, in_characters, joined
from roberta_jax.text.class_names import tidy
from roberta_jax.text.readers.conll import Word

logger = logging.getLogger(__name__)

_NUMBER = re.compile(r"-?\d+(\.0)?")
_OTHER_SPELLING = re.compile(r"[bieslu][-_].+|.+[-_][bieslu]|o", re.IGNORECASE)
# So many sentences of one word, and no others, are a file that was read in the wrong way.
MAX_LONE_WORDS = 20


def tag_name(tag: Any, names: Sequence[str], where: str) -> str:
    """`names` are what numbers stand for."""
    if isinstance(tag, bool) or not isinstance(tag, str | int | float) or not tidy(str(tag)):
        raise InputError(f"{where}: a tag should be text such as O or B-person, not {tag!r:.40}.")
    if not _NUMBER.fullmatch(name := tidy(str(tag))) and isinstance(tag, str):
        return name
    if not names:
        raise InputError(
            f"{where}: the tag {name} is a number, and nothing says what it stands for. Write "
            "tags as O and B-person, or list them in order with --config.data.tag_names=O,B-..."
        )
    if float(name) not in range(len(names)):
        raise InputError(f"{where}: the tag {name} is not among the {len(names)} that have names.")
    return names[int(float(name))]


def tagged_sentence(words: Sequence[Word]) -> Tagged:
    places = [word.where for word in words]
    example = joined([word.text for word in words])
    example = dataclasses.replace(example, where=places[0], word_places=places)
    if words[0].tag is None:
        return example
    entities = []
    for span in spans_of(word.tag or OUTSIDE for word in words):
        entities.append(in_characters(span, example.text, example.words or ()))
        if entities[-1].start == entities[-1].end:
            raise InputError(f"{places[span.start]}: an empty word is tagged as {span.label!r}.")
    return dataclasses.replace(example, entities=tuple(entities))


def check_sentences(sentences: Sequence[Sequence[Word]]) -> None:
    """Mistakes that only a whole file shows."""
    if len(sentences) > MAX_LONE_WORDS and all(len(words) == 1 for words in sentences):
        raise InputError(
            f"{sentences[0][0].where}: every sentence has one word. A table has a whole sentence "
            "in each row, and a file of columns a blank line only after each sentence."
        )
    first_seen = {x.tag: x.where for words in sentences[::-1] for x in words[::-1] if x.tag}
    bare = [tag for tag in first_seen if tag != OUTSIDE and not parts(tag)[0]]
    if bare and (prefixed := [tag for tag in first_seen if parts(tag)[0]]):
        raise InputError(
            f"{first_seen[bare[0]]}: {bare[0]!r:.40} is not a tag like O or {prefixed[0]}."
        )
    if bare and all(map(_OTHER_SPELLING.fullmatch, bare)):
        raise InputError(
            f"{first_seen[bare[0]]}: {bare[0]!r:.40} is not a tag like O, B-LOC or I-LOC. Write "
            "the prefix first, as a capital and a hyphen."
        )
    if bare and OUTSIDE not in first_seen:
        logger.warning(
            f"{sentences[0][0].where}: no word has the tag O, so each run of words with one tag, "
            f"such as {bare[0]!r:.40}, is an entity."
        )
