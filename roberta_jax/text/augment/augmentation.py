"""Which rows are rewritten, and AEDA (Karimi, Rossi and Prati, 2021), which adds punctuation."""

import dataclasses
import logging
import re
from collections.abc import Callable, Sequence

import numpy as np

from roberta_jax.errors import InputError
from roberta_jax.text.augment.eda import Edits
from roberta_jax.text.augment.wordnet import english_lexicon
from roberta_jax.text.shuffling import random_bits, random_int

logger = logging.getLogger(__name__)

MARKS = ".,!?;:"
METHODS = ("none", "aeda", "eda")
EDA_ALPHA = 0.1
_WORD = re.compile(r"\S+")
_COUNT, _PLACE, _MARK = range(3)
# No language that spaces its words averages this many characters in each.
MAX_CHARACTERS_PER_WORD = 12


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


# Takes a text, and which of its example's texts it is.
Rewrite = Callable[[str, int], str]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    method: str = "none"
    # 0: every row changes anew each epoch. Otherwise, this many fixed copies beside the original.
    copies: int = 0
    seed: int = 0
    alpha: float | None = None  # The share of words that EDA changes.

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"augment.method is {self.method!r}; choose {', '.join(METHODS)}.")
        if self.copies and not self.is_on:
            raise InputError("augment.copies needs a method: set augment.method=aeda.")
        if self.alpha is not None and not (self.method == "eda" and 0 < self.alpha < 1):
            raise InputError("augment.alpha is a share between 0 and 1, for the method eda only.")
        if self.method == "eda":
            english_lexicon()  # If it is missing, say so before any work.

    @property
    def is_on(self) -> bool:
        return self.method != "none"

    def rewrite(self, row: int, copy: int, epoch: int = 0) -> Rewrite | None:
        """None leaves the row as it is."""
        if not self.is_on or (self.copies and copy == 0):
            return None
        row_key = random_int(self.seed, row, copy if self.copies else epoch)

        def rewritten(text: str, field: int) -> str:
            key = random_int(field, after=row_key)
            if self.method == "aeda":
                return aeda(text, key)
            return Edits(key, self.alpha or EDA_ALPHA, english_lexicon()).any_one(text)

        return rewritten


def warn_if_unspaced(texts: Sequence[str]) -> None:
    words = sum(len(text.split()) for text in texts)
    if sum(map(len, texts)) > MAX_CHARACTERS_PER_WORD * words:
        logger.warning(
            "This text has few spaces, and augmentation works on the words between them, so it "
            "will change little. Segment the text into words first."
        )
