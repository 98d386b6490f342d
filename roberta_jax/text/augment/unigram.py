"""Unigram noising (Xie et al., 2017): replace words by draws from the training text."""

import bisect
import collections
import itertools
import re
from collections.abc import Iterable

from roberta_jax.text.shuffling import random_int

# An underscore may mark a question's blank, which has to stay where it is.
_WORD = re.compile(r"(?<!\S)[^\s_]+(?!\S)")
_WHETHER, _WHICH = range(2)


class UnigramNoise:
    """Each word is replaced with probability `gamma`, by one drawn as often as `texts` have it."""

    def __init__(self, texts: Iterable[str], gamma: float) -> None:
        counts = collections.Counter(word for text in texts for word in _WORD.findall(text))
        self._words = sorted(counts)
        self._totals = [*itertools.accumulate(counts[word] for word in self._words)]
        self._gamma = gamma

    def __call__(self, text: str, key: int) -> str:
        def noised(word: re.Match[str]) -> str:
            if random_int(word.start(), _WHETHER, after=key) / 2**64 >= self._gamma:
                return word[0]
            occurrence = random_int(word.start(), _WHICH, after=key) % self._totals[-1]
            return self._words[bisect.bisect(self._totals, occurrence)]

        return _WORD.sub(noised, text)
