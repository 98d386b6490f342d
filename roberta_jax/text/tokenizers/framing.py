"""The control tokens around one text, or a pair, in a model's input."""

import dataclasses
from collections.abc import Sequence

import tokenizers
from tokenizers import models, pre_tokenizers

from roberta_jax.errors import InputError

BOS, PAD, EOS, UNK, MASK = SPECIAL_TOKENS = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")
# By the names that Transformers gives them, and in the order in which it adds missing ones.
ROLES = ("bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token")
ROBERTA_CONTROLS = dict(zip(ROLES, (BOS, EOS, UNK, EOS, PAD, BOS, MASK), strict=True))
BERT_CONTROLS = {role: f"[{role.removesuffix('_token').upper()}]" for role in ROLES[2:]}
# Ids that no vocabulary has, to stand for the texts in a template.
_TEXTS = {"$A": 2**31, "$B": 2**31 + 1}
_UNKNOWN = "$?"


@dataclasses.dataclass(frozen=True)
class Framing:
    opening: tuple[str, ...]
    between: tuple[str, ...]
    closing: tuple[str, ...]
    # How many of the tokens between two texts are in segment 0. None if all tokens are.
    in_first_segment: int | None = None

    def size(self, texts: int) -> int:
        """How many special tokens go with so many texts."""
        return len(self.opening) + (texts - 1) * len(self.between) + len(self.closing)

    def start_after(self, *earlier: Sequence[int]) -> int:
        """The position of a text's first token, given the texts before it."""
        return len(self.opening) + sum(len(ids) + len(self.between) for ids in earlier)

    @property
    def second_segment(self) -> tuple[str, int] | None:
        """The token after which segment 1 begins, and which occurrence of it."""
        if self.in_first_segment is None:
            return None
        earlier = self.opening + self.between[: self.in_first_segment]
        return earlier[-1], earlier.count(earlier[-1])


ROBERTA_FRAMING = Framing(opening=(BOS,), between=(EOS, EOS), closing=(EOS,))
# For checking settings before there is a tokenizer.
LONGEST_FRAMING = ROBERTA_FRAMING


def read_framing(backend: tokenizers.Tokenizer, gives_segments: bool) -> Framing:
    """Run the post-processor, which has many spellings, on a text and on a pair."""
    probe = tokenizers.Tokenizer(models.WordLevel(_TEXTS, unk_token="$A"))
    probe.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    if backend.post_processor:
        probe.post_processor = backend.post_processor
    encodings = probe.encode("$A"), probe.encode("$A", "$B")
    single, pair = (
        tuple(probe.id_to_token(x) or backend.id_to_token(x) or _UNKNOWN for x in encoding.ids)
        for encoding in encodings
    )
    opening, between, closing = pair[:1], pair[2:-2], pair[-1:]
    if (
        (single, pair) != ((*opening, "$A", *closing), (*opening, "$A", *between, "$B", *closing))
        or not 1 <= len(between) <= len(LONGEST_FRAMING.between)
        or {_UNKNOWN, *_TEXTS} & {*opening, *between, *closing}
    ):
        raise InputError(
            f"Its post_processor frames a text as {_spelled(single)} and a pair as "
            f"{_spelled(pair)}. Supported are one known token before, one after, and one or two "
            "between."
        )
    of_single, of_pair = (encoding.type_ids for encoding in encodings)
    if not (gives_segments and any(of_single + of_pair)):
        return Framing(opening, between, closing)
    zeros = of_pair.count(0)
    if (
        any(of_single)
        or of_pair != [0] * zeros + [1] * (len(pair) - zeros)
        or not 1 <= zeros - 2 <= len(between)
    ):
        raise InputError(
            f"Its post_processor gives {_spelled(single)} the token types {of_single}, and "
            f"{_spelled(pair)} {of_pair}. Supported is a change from 0 to 1 after a token between "
            "the texts."
        )
    return Framing(opening, between, closing, in_first_segment=zeros - 2)


def _spelled(tokens: Sequence[str]) -> str:
    return f"`{' '.join(tokens)}`"
