"""AEDA (Karimi, Rossi and Prati, 2021): add punctuation."""

import re

import numpy as np

from roberta_jax.text.shuffling import random_bits, random_int

MARKS = ".,!?;:"
_WORD = re.compile(r"\S+")
_COUNT, _PLACE, _MARK = range(3)


def aeda(text: str, key: int) -> str:
    """For n words, insert 1 to floor(0.3 n) + 1 marks, as the authors' code does."""
    starts = [word.start() for word in _WORD.finditer(text)]
    seed = random_int(key)
    count = 1 + random_int(_COUNT, after=seed) % (3 * len(starts) // 10 + 1)
    ranks = random_bits(np.arange(len(starts)), after=random_int(_PLACE, after=seed))
    marks = random_int(_MARK, after=seed)
    parts, done = [], 0
    for word in sorted(ranks.argsort()[:count].tolist()):
        mark = MARKS[random_int(word, after=marks) % len(MARKS)]
        parts += [text[done : starts[word]], mark, " "]
        done = starts[word]
    return "".join(parts) + text[done:]
