"""The special tokens around one text, or a pair, in a model's input."""

import dataclasses
from collections.abc import Sequence

BOS, PAD, EOS, UNK, MASK = SPECIAL_TOKENS = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")


@dataclasses.dataclass(frozen=True)
class Framing:
    opening: tuple[str, ...]
    between: tuple[str, ...]
    closing: tuple[str, ...]

    def size(self, texts: int) -> int:
        """How many special tokens go with so many texts."""
        return len(self.opening) + (texts - 1) * len(self.between) + len(self.closing)

    def start_after(self, *earlier: Sequence[int]) -> int:
        """The position of a text's first token, given the texts before it."""
        return len(self.opening) + sum(len(ids) + len(self.between) for ids in earlier)


ROBERTA_FRAMING = Framing(opening=(BOS,), between=(EOS, EOS), closing=(EOS,))
# For checking settings before there is a tokenizer.
LONGEST_FRAMING = ROBERTA_FRAMING
