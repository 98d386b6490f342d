"""One tokenizer class for every kind, stored as Hugging Face's `tokenizer.json`."""

import dataclasses
import functools
import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import tokenizers
from numpy.typing import NDArray

from roberta_jax.errors import InputError
from roberta_jax.storage import Path, write_json, write_whole
from roberta_jax.text.tokenizers.framing import BOS, EOS, MASK, ROBERTA_FRAMING, SPECIAL_TOKENS

TOKENIZER_FILE = "tokenizer.json"
# Longer texts are encoded in pieces, because a token takes some hundred bytes meanwhile.
PIECE_CHARACTERS = 20_000
# How byte-level BPE and SentencePiece spell the space before a word.
_SPACE_MARKS = ("\u0120", "\u2581")
# Part of the stored fingerprint: tells apart equal vocabularies that normalise differently.
_PROBE = "The  Caf\u00e9's cafe\u0301 costs \uff11\uff12.50,\tdoesn't it? \ud55c\uae00 \u4e2d\u6587"


class Tokenizer:
    """Encodes text as text: a string that spells a special token gets ordinary ids."""

    def __init__(self, backend: tokenizers.Tokenizer) -> None:
        missing = [token for token in SPECIAL_TOKENS if backend.token_to_id(token) is None]
        if missing:
            raise InputError(f"This is not a RoBERTa tokenizer: it lacks {', '.join(missing)}.")
        backend.no_padding()
        backend.no_truncation()
        backend.add_special_tokens([_added_token(token) for token in SPECIAL_TOKENS])
        self._backend = backend
        self.framing = ROBERTA_FRAMING
        self._added = {x.content: at for at, x in backend.get_added_tokens_decoder().items()}
        self.special_ids = [self._added[token] for token in SPECIAL_TOKENS]
        self.bos, self.pad, self.eos, self.unk, self.mask = self.special_ids

    @functools.cached_property
    def tokens(self) -> list[str]:
        by_id = {index: token for token, index in self._backend.get_vocab().items()}
        return [by_id.get(index, "") for index in range(max(by_id) + 1)]

    @property
    def vocab_size(self) -> int:
        return len(self.tokens)

    @functools.cached_property
    def fingerprint(self) -> str:
        behaviour = [self.tokens, self._backend.encode(_PROBE, add_special_tokens=False).ids]
        return hashlib.sha256(json.dumps(behaviour).encode()).hexdigest()[:16]

    @functools.cached_property
    def word_starts(self) -> NDArray[np.bool_]:
        """For each id, whether its token begins with a space."""
        return np.array([token.startswith(_SPACE_MARKS) for token in self.tokens])

    def encode(self, texts: Sequence[str], enough: float = math.inf) -> list[list[int]]:
        """Ids without `<s>` and `</s>`. Those after the first `enough` may be left out."""
        divided = [pieces(text, PIECE_CHARACTERS) for text in texts]
        encoded = self._encode_whole([*map(next, divided)])
        for ids, rest in zip(encoded, divided, strict=True):
            while len(ids) < enough and (piece := next(rest, None)):
                ids += self._encode_whole([piece])[0]
        return encoded

    def _encode_whole(self, texts: list[str]) -> list[list[int]]:
        encodings = self._plain.encode_batch_fast(texts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode_with_offsets(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        """A token's offsets may include the space before it."""
        return self._plain.encode_batch(list(texts), add_special_tokens=False)

    def encode_with_masks(self, text: str) -> list[int]:
        """Read `<mask>` as the mask token. It takes the space before it, as a word would."""
        *before_masks, last = text.split(MASK)
        parts = self.encode([*(part.rstrip() for part in before_masks), last])
        return [token for part in parts for token in (*part, self.mask)][:-1]

    def frame(self, first: Sequence[int], *others: Sequence[int]) -> list[int]:
        """The texts' ids with the special tokens of `framing`."""
        opening, between, closing = self._framing_ids
        return [*opening, *first, *(x for ids in others for x in (*between, *ids)), *closing]

    @functools.cached_property
    def _framing_ids(self) -> list[list[int]]:
        return [[self._added[x] for x in tokens] for tokens in dataclasses.astuple(self.framing)]

    def decode(self, ids: Sequence[int]) -> str:
        return self._backend.decode(list(ids), skip_special_tokens=False)

    @functools.cached_property
    def _plain(self) -> tokenizers.Tokenizer:
        """A copy that can find no special token in text."""
        definition = json.loads(self._backend.to_str())
        definition["post_processor"] = None
        if definition["model"]["type"] == "Unigram":
            # Here special tokens are also pieces. A piece that holds a space never matches.
            renamed = {token: f" {token}" for token in SPECIAL_TOKENS}
            for piece in definition["model"]["vocab"]:
                piece[0] = renamed.get(piece[0], piece[0])
            for added in definition["added_tokens"]:
                added["content"] = renamed.get(added["content"], added["content"])
        plain = tokenizers.Tokenizer.from_str(json.dumps(definition))
        plain.encode_special_tokens = True
        return plain

    def save(self, folder: Path, max_length: int = 512) -> None:
        """Write the files that Transformers' `AutoTokenizer` reads."""
        definition = self._backend.to_str()
        settings = {
            **_transformers_class(json.loads(definition)),
            **dict(
                zip(
                    ("bos_token", "pad_token", "eos_token", "unk_token", "mask_token"),
                    SPECIAL_TOKENS,
                    strict=True,
                )
            ),
            "cls_token": BOS,
            "sep_token": EOS,
            "added_tokens_decoder": {
                index: token.__getstate__()
                for index, token in self._backend.get_added_tokens_decoder().items()
            },
            "model_input_names": ["input_ids", "attention_mask"],
            "model_max_length": max_length,
        }
        write_json(folder / "tokenizer_config.json", settings)
        write_whole(folder / TOKENIZER_FILE, definition)


def pieces(line: str, limit: int) -> Iterator[str]:
    """Cut a very long line before a space where there is one, which leaves its tokens the same."""
    start = 0
    while len(line) - start > limit:
        space = line.rfind(" ", start + 1, start + limit)
        end = space if space > 0 else start + limit
        yield line[start:end]
        start = end
    yield line[start:]


def _added_token(token: str) -> tokenizers.AddedToken:
    return tokenizers.AddedToken(token, lstrip=token == MASK, normalized=False, special=True)


def _transformers_class(definition: dict[str, Any]) -> dict[str, Any]:
    """Transformers' named classes rebuild their own pipeline, so name one only where it is ours."""
    normalizer = (definition["normalizer"] or {}).get("type")
    splitter = definition["pre_tokenizer"] or {}
    steps = [step["type"] for step in splitter.get("pretokenizers", ())]
    if splitter.get("type") == "ByteLevel" and normalizer is None:
        prefix = splitter["add_prefix_space"]
        return {"tokenizer_class": "RobertaTokenizer", "add_prefix_space": prefix}
    is_unigram = definition["model"]["type"] == "Unigram"
    if is_unigram and normalizer == "Precompiled" and steps == ["WhitespaceSplit", "Metaspace"]:
        return {"tokenizer_class": "XLMRobertaTokenizer"}
    return {"tokenizer_class": "PreTrainedTokenizerFast"}
