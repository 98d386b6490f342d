"""EDA (Wei and Zou, 2019): replace, insert, swap or delete a few words."""

import random
import re
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

# A word without the punctuation that clings to its ends.
_INNER = re.compile(r"\w(.*\w)?")


class Lexicon(NamedTuple):
    """Both take words in lower case."""

    synonyms: Callable[[str], Sequence[str]]
    stop_words: Collection[str]


class Edits:
    """Each operation takes words and returns new ones, and changes about `alpha` of them."""

    def __init__(self, key: int, alpha: float, lexicon: Lexicon) -> None:
        # Of this generator's methods, only `random` is the same in every Python version.
        self._uniform, self._alpha, self._lexicon = random.Random(key).random, alpha, lexicon

    def any_one(self, text: str) -> str:
        operation = (self.replace, self.insert, self.swap, self.delete)[self._below(4)]
        return " ".join(operation(words)) if (words := text.split()) else text

    def replace(self, words: list[str]) -> list[str]:
        """Every occurrence of some words, each by one of its synonyms."""
        shuffled = sorted(self._with_synonyms(words), key=lambda _: self._uniform())
        chosen = {word: self._synonym(word) for word in shuffled[: self._count(words)]}
        return [a + chosen.get(word.lower(), word) + b for a, word, b in map(_split, words)]

    def insert(self, words: list[str]) -> list[str]:
        candidates, result = self._with_synonyms(words), words.copy()
        for _ in range(self._count(words) if candidates else 0):
            synonym = self._synonym(candidates[self._below(len(candidates))])
            result.insert(self._below(len(result)), synonym)
        return result

    def swap(self, words: list[str]) -> list[str]:
        result = words.copy()
        for _ in range(self._count(words) if len(words) > 1 else 0):
            first = self._below(len(words))
            second = (first + 1 + self._below(len(words) - 1)) % len(words)
            result[first], result[second] = result[second], result[first]
        return result

    def delete(self, words: list[str]) -> list[str]:
        kept = [word for word in words if self._uniform() >= self._alpha]
        return kept or [words[self._below(len(words))]]

    def _with_synonyms(self, words: list[str]) -> list[str]:
        distinct = dict.fromkeys(_split(word)[1].lower() for word in words)
        synonyms, stop_words = self._lexicon
        return [word for word in distinct if word and word not in stop_words and synonyms(word)]

    def _synonym(self, word: str) -> str:
        synonyms = self._lexicon.synonyms(word)
        return synonyms[self._below(len(synonyms))]

    def _count(self, words: list[str]) -> int:
        return max(1, int(self._alpha * len(words)))

    def _below(self, limit: int) -> int:
        return int(self._uniform() * limit)


def _split(word: str) -> tuple[str, str, str]:
    inner = found.group() if (found := _INNER.search(word)) else ""
    return word.partition(inner) if inner else (word, "", "")
