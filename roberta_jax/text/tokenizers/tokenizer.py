"""One tokenizer class for every kind, stored as Hugging Face's `tokenizer.json`."""

import dataclasses
import functools
import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tokenizers
from numpy.typing import NDArray
from tokenizers import AddedToken, decoders, models, pre_tokenizers

from roberta_jax.errors import InputError
from roberta_jax.storage import Path
from roberta_jax.text.tokenizers.framing import (
    BERT_CONTROLS,
    ROBERTA_CONTROLS,
    ROBERTA_FRAMING,
    ROLES,
    Framing,
    read_framing,
)
from roberta_jax.text.tokenizers.pieces import PIECE_CHARACTERS, pieces
from roberta_jax.text.tokenizers.pipelines import Definition, added_by_id, essentials, ids_of
from roberta_jax.text.tokenizers.saving import write_files
from roberta_jax.text.tokenizers.words import add_words

# How byte-level BPE and SentencePiece spell the space before a word.
SPACE_MARKS = ("\u0120", "\u2581")
# Part of the stored fingerprint: tells apart equal vocabularies that normalise differently.
_PROBE = "The  Caf\u00e9's cafe\u0301 costs \uff11\uff12.50,\tdoesn't it? \ud55c\uae00 \u4e2d\u6587"
# How far a cut in a text may change its tokens.
_REACH_CHARACTERS = 200


class Tokenizer:
    """Encodes text as text: a string that spells a control token gets ordinary ids."""

    def __init__(
        self,
        backend: tokenizers.Tokenizer,
        controls: Mapping[str, str],
        *,
        gives_segments: bool = False,
        splits_special: bool = False,
    ) -> None:
        """`controls` go by `ROLES`. `splits_special` reads a user's special tokens as text too."""
        backend.no_padding()
        backend.no_truncation()
        self._backend, self._splits_special = backend, splits_special
        self.framing = framing = read_framing(backend, gives_segments)
        self._controls = _with_every_role(controls, framing, backend)
        self.mask_token = self._controls["mask_token"]
        pad, unk = self._controls["pad_token"], self._controls["unk_token"]
        main = [*framing.opening, pad, *framing.closing, unk, self.mask_token]
        self._escaped = [*dict.fromkeys([*main, *framing.between, *self._controls.values()])]
        added = {token.content for token in backend.get_added_tokens_decoder().values()}
        backend.add_special_tokens([token for token in self._escaped if token not in added])
        self.special_ids = ids_of(backend, self._escaped)
        self.bos, self.pad, self.eos, self.unk, self.mask = ids_of(backend, main)
        parts = framing.opening, framing.between, framing.closing
        self._framing_ids = [ids_of(backend, tokens) for tokens in parts]

    @classmethod
    def like(cls, other: "Tokenizer", backend: tokenizers.Tokenizer | None = None) -> Self:
        """With the settings of `other`, and also its backend unless one is given."""
        return cls(
            backend or other._backend,
            other._controls,
            gives_segments=other.second_segment is not None,
            splits_special=other._splits_special,
        )

    @property
    def has_dropout(self) -> bool:
        return bool(getattr(self._backend.model, "dropout", None))

    @property
    def between(self) -> list[int]:
        """The ids between the two texts of a pair."""
        return self._framing_ids[1]

    @property
    def second_segment(self) -> tuple[int, int] | None:
        """`(id, n)`: tokens after the n-th occurrence of `id` are in segment 1. None if none is."""
        if self.framing.second_segment is None:
            return None
        token, occurrence = self.framing.second_segment
        return ids_of(self._backend, [token])[0], occurrence

    @functools.cached_property
    def tokens(self) -> list[str]:
        by_id = {index: token for token, index in self._backend.get_vocab().items()}
        return [by_id.get(index, "") for index in range(max(by_id) + 1)]

    @property
    def vocab_size(self) -> int:
        return len(self.tokens)

    @functools.cached_property
    def fingerprint(self) -> str:
        probe = self._backend.encode(_PROBE, add_special_tokens=False).ids
        behaviour = [self.tokens, probe, *self._unprobed_rules]
        return hashlib.sha256(json.dumps(behaviour, sort_keys=True).encode()).hexdigest()[:16]

    @property
    def _unprobed_rules(self) -> list[Any]:
        """What the fingerprint holds beside the tokens and the probe's ids."""
        if not self._is_unlike_roberta:
            return []
        rules = {at: _rules(token) for at, token in self._own_tokens.items()}
        framing = dataclasses.astuple(self.framing)
        return [self.special_ids, framing, rules, essentials(self._definition())]

    @property
    def _is_unlike_roberta(self) -> bool:
        """Whether it has rules for ids that neither its tokens nor the probe would show."""
        return (
            self.framing != ROBERTA_FRAMING
            or self._controls != ROBERTA_CONTROLS
            or self.continuation_prefix is not None
            or any(
                token.special or self._is_piece(token) or _rules(token) != _rules(AddedToken(""))
                for token in self._own_tokens.values()
            )
        )

    @functools.cached_property
    def _own_tokens(self) -> dict[int, AddedToken]:
        """The added tokens that are found in text."""
        return {
            at: token
            for at, token in self._backend.get_added_tokens_decoder().items()
            if token.content not in self._escaped and not (token.special and self._splits_special)
        }

    def _is_piece(self, token: AddedToken) -> bool:
        return self._backend.model.token_to_id(token.content) is not None

    @functools.cached_property
    def _added_words(self) -> dict[int, str]:
        """The added tokens that take in the space before them, and are never part of a word."""
        return {
            at: token.content
            for at, token in self._own_tokens.items()
            if (token.lstrip or token.content[:1].isspace()) and not self._is_piece(token)
        }

    @property
    def continuation_prefix(self) -> str | None:
        """WordPiece's `##`. None where tokens mark the space before a word instead."""
        model = self._backend.model
        return model.continuing_subword_prefix if isinstance(model, models.WordPiece) else None

    @property
    def is_byte_level(self) -> bool:
        return isinstance(self._backend.decoder, decoders.ByteLevel)

    @functools.cached_property
    def word_starts(self) -> NDArray[np.bool_]:
        """For each id, whether its token begins a word."""
        starts = self._begin_words()
        starts[[*self._added_words]] = True
        return starts

    def _begin_words(self) -> NDArray[np.bool_]:
        """For each token, whether its spelling marks the start of a word."""
        if (prefix := self.continuation_prefix) is None:
            return np.array([token.startswith(SPACE_MARKS) for token in self.tokens])
        return np.array([not token.startswith(prefix) for token in self.tokens])

    def encode(self, texts: Sequence[str], enough: float = math.inf) -> list[list[int]]:
        """Ids without the framing. Those after the first `enough` may be left out."""
        return _encode(self._plain, texts, enough)

    def encode_with_offsets(self, texts: Sequence[str]) -> list[tokenizers.Encoding]:
        """A token's offsets may include the space before it."""
        return self._plain.encode_batch(list(texts), add_special_tokens=False)

    def encode_with_masks(self, text: str) -> list[int]:
        """Read each `mask_token` in the text as the mask."""
        return _encode(self._finding_masks, [text])[0]

    def frame(self, first: Sequence[int], *others: Sequence[int]) -> list[int]:
        """The texts' ids with the special tokens of `framing`."""
        opening, between, closing = self._framing_ids
        return [*opening, *first, *(x for ids in others for x in (*between, *ids)), *closing]

    def decode(self, ids: Sequence[int]) -> str:
        decoder = self._backend.decoder
        if self.continuation_prefix or not (decoder and self._added_words.keys() & ids):
            return self._backend.decode(list(ids), skip_special_tokens=False)
        first, *others = ids
        spelled = self._spelled(first, ""), *map(self._spelled, others, itertools.repeat(" "))
        return decoder.decode(list(spelled))

    def _spelled(self, token: int, space: str) -> str:
        """An added word is stored as plain text, but the decoder expects the model's spelling."""
        if (word := self._added_words.get(token)) is None:
            return self._backend.id_to_token(token) or ""
        text, splitter = word if word[0].isspace() else space + word, self._backend.pre_tokenizer
        return "".join(x for x, _ in splitter.pre_tokenize_str(text)) if splitter else text

    def with_words(self, words: Iterable[str]) -> tuple["Tokenizer", dict[int, list[int]]]:
        """A tokenizer in which each word is one token, and for each new id its word's old ids."""
        backend = _load(self._definition())
        pieces_of = add_words(backend, words, self.encode, self.unk, self._escaped)
        if backend.get_added_tokens_decoder() == self._backend.get_added_tokens_decoder():
            return self, {}
        return Tokenizer.like(self, backend), pieces_of

    @property
    def spaces_every_word(self) -> bool:
        """Whether a word by itself is spelled as it is after a space."""
        splitter = self._backend.pre_tokenizer
        return not isinstance(splitter, pre_tokenizers.ByteLevel) or splitter.add_prefix_space

    def with_leading_space(self) -> "Tokenizer":
        """Byte-level BPE that spells a text's first word as it does the others, and whose offsets
        in Transformers leave the spaces out. Other kinds do both already."""
        if self.spaces_every_word:
            return self
        definition = self._definition()
        splitter, processor = definition["pre_tokenizer"], definition["post_processor"]
        spaced = {"add_prefix_space": True, "trim_offsets": True}
        if processor["type"] == "RobertaProcessing":
            processor = processor | spaced
        elif processor["type"] != "Sequence":
            processor = {"type": "Sequence", "processors": [splitter | spaced, processor]}
        changed = {"pre_tokenizer": splitter | spaced, "post_processor": processor}
        return Tokenizer.like(self, _load(definition | changed))

    def _definition(self) -> Definition:
        return json.loads(self._backend.to_str())

    @functools.cached_property
    def _plain(self) -> tokenizers.Tokenizer:
        return self._for_text(self._escaped)

    @functools.cached_property
    def _finding_masks(self) -> tokenizers.Tokenizer:
        return self._for_text([token for token in self._escaped if token != self.mask_token])

    def _for_text(self, escaped: Sequence[str]) -> tokenizers.Tokenizer:
        """A copy that finds none of `escaped` in text. It passes over what is marked special."""
        definition = self._definition()
        definition["post_processor"] = None
        is_unigram = definition["model"]["type"] == "Unigram"
        # There control tokens are also pieces. A piece that holds a space never matches.
        renamed = {token: f" {token}" for token in escaped if is_unigram}
        for piece in definition["model"]["vocab"] if is_unigram else ():
            piece[0] = renamed.get(piece[0], piece[0])
        for added in definition["added_tokens"]:
            content = added["content"]
            if content == self.mask_token and content not in escaped:
                added |= {"special": False, "single_word": False, "normalized": False}
            else:
                added["special"] = added["id"] not in self._own_tokens
            added["content"] = renamed.get(content, content)
        copy = _load(definition)
        copy.encode_special_tokens = True
        return copy

    def save(self, folder: Path, max_length: int = 512) -> None:
        """Write the files that Transformers' `AutoTokenizer` reads, all named in `SAVED_FILES`."""
        write_files(folder, self._definition(), self.framing, self._saved_settings(max_length))

    def _saved_settings(self, max_length: int) -> dict[str, Any]:
        added = self._backend.get_added_tokens_decoder().values()
        own = [x.content for x in added if x.special and x.content not in self._controls.values()]
        segments = ["token_type_ids"] if self.second_segment else []
        return {
            **self._controls,
            "additional_special_tokens": own,
            "split_special_tokens": self._splits_special,
            "model_input_names": ["input_ids", *segments, "attention_mask"],
            "model_max_length": max_length,
        }


def _with_every_role(
    named: Mapping[str, str], framing: Framing, backend: tokenizers.Tokenizer
) -> dict[str, str]:
    """A role that the files leave open goes to a token of the framing, or of the usual name."""
    usual = {
        role: token
        for controls in (BERT_CONTROLS, ROBERTA_CONTROLS)
        for role, token in controls.items()
        if backend.token_to_id(token) is not None
    }
    usual |= dict.fromkeys(("bos_token", "cls_token"), framing.opening[0])
    usual |= dict.fromkeys(("eos_token", "sep_token"), framing.closing[0])
    controls = {**usual, **named}
    if missing := [role for role in ROLES if role not in controls]:
        raise InputError(f"It has no {' and no '.join(missing)}.")
    return {role: controls[role] for role in ROLES}


def _rules(token: AddedToken) -> tuple[bool, ...]:
    return token.single_word, token.lstrip, token.rstrip, token.normalized


def _load(definition: Definition) -> tokenizers.Tokenizer:
    model = definition["model"]
    if model["type"] != "Unigram":
        return tokenizers.Tokenizer.from_str(json.dumps(definition))
    # The library's JSON parser may change a score's last bit, which decides between equal splits.
    stand_in = {"type": "WordLevel", "vocab": {}, "unk_token": ""}
    backend = _load(definition | {"model": stand_in, "added_tokens": []})
    scored = [(token, score) for token, score in model["vocab"]]
    backend.model = models.Unigram(scored, model["unk_id"], model["byte_fallback"])
    backend.add_tokens([AddedToken(**x) for x in added_by_id(definition).values()])
    return backend


def _encode(
    backend: tokenizers.Tokenizer, texts: Sequence[str], enough: float = math.inf
) -> list[list[int]]:
    def may_cut(text: str, at: int) -> bool:
        """Not within an added token, or from the spaces that one takes in."""
        before, after = text[max(0, at - _REACH_CHARACTERS) : at], text[at : at + _REACH_CHARACTERS]
        left, right, together = _encode_whole(backend, [before, after, before + after])
        return left + right == together

    divided = [pieces(text, PIECE_CHARACTERS, may_cut) for text in texts]
    encoded = _encode_whole(backend, [*map(next, divided)])
    for ids, rest in zip(encoded, divided, strict=True):
        while len(ids) < enough and (piece := next(rest, None)):
            ids += _encode_whole(backend, [piece])[0]
    return encoded


def _encode_whole(backend: tokenizers.Tokenizer, texts: list[str]) -> list[list[int]]:
    return [x.ids for x in backend.encode_batch_fast(texts, add_special_tokens=False)]
