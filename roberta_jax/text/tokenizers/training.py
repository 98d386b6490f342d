"""Train a tokenizer on a bounded, seeded sample of a corpus."""

import heapq
import io
import json
import logging
import random
import re
from collections.abc import Iterable, Sequence

import sentencepiece
import tokenizers
from tokenizers import decoders, models, normalizers, pre_tokenizers, trainers

from roberta_jax.errors import InputError
from roberta_jax.progress import progress
from roberta_jax.text.tokenizers.formats import (
    byte_level_bpe,
    cased_wordpiece,
    unigram,
    with_roberta_controls,
)
from roberta_jax.text.tokenizers.framing import MASK, SPECIAL_TOKENS, UNK
from roberta_jax.text.tokenizers.pieces import pieces
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

SAMPLE_CHARACTERS = 100_000_000
MIN_CHARACTERS_PER_TOKEN = 10
# Both trainers slow down or drop text on longer input.
PIECE_CHARACTERS = 1000
# As in RoBERTa, these take the first ids and the mask takes the last.
_LEADING_TOKENS = [token for token in SPECIAL_TOKENS if token != MASK]
_WORDPIECE_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]


def train_tokenizer(
    lines: Iterable[str],
    kind: str,
    vocab_size: int,
    seed: int = 0,
    sample_characters: int = SAMPLE_CHARACTERS,
) -> Tokenizer:
    check_tokenizer_settings(kind, vocab_size)
    texts = sample(lines, sample_characters, seed)
    if not texts:
        raise InputError("There is no text to train a tokenizer on.")
    characters = sum(map(len, texts))
    logger.info(f"Training a {kind} tokenizer on {characters:,} characters.")
    tokenizer = _TRAINERS[kind](texts, vocab_size)
    if tokenizer.vocab_size > vocab_size:
        raise _too_small(tokenizer.vocab_size)
    if tokenizer.vocab_size < vocab_size:
        logger.warning(f"The text gives only {tokenizer.vocab_size:,} of {vocab_size:,} tokens.")
    if characters < MIN_CHARACTERS_PER_TOKEN * tokenizer.vocab_size:
        logger.warning("With so little text most tokens are rare. Choose a smaller vocabulary.")
    return tokenizer


def check_tokenizer_settings(kind: str, vocab_size: int) -> None:
    if kind not in _TRAINERS:
        raise InputError(f"Unknown tokenizer kind {kind!r}; choose {', '.join(_TRAINERS)}.")
    if vocab_size <= len(SPECIAL_TOKENS):
        raise InputError(f"A vocabulary size of {vocab_size} leaves no room for text.")


def _too_small(needed: int) -> InputError:
    return InputError(f"This text needs a vocabulary size of at least {needed}.")


def sample(lines: Iterable[str], characters: int, seed: int) -> list[str]:
    """Give every piece of text a random rank, and keep the highest that fit."""
    generator = random.Random(seed)
    kept: list[tuple[float, str]] = []
    size, lowest_rank = 0, 0.0
    with progress("Sampling", total=None) as report:
        for number, piece in enumerate(
            x for line in lines if line for x in pieces(line, PIECE_CHARACTERS)
        ):
            if (rank := generator.random()) > lowest_rank:
                heapq.heappush(kept, (rank, piece))
                size += len(piece)
            while size > characters:
                lowest_rank, dropped = heapq.heappop(kept)
                size -= len(dropped)
            if number % 1000 == 0:
                report(number, "pieces of text")
    return [piece for _, piece in kept]


def _train_bpe(
    texts: Sequence[str],
    vocab_size: int,
    splitter: pre_tokenizers.PreTokenizer,
    alphabet: list[str],
) -> tuple[dict[str, int], list[tuple[str, str]]]:
    backend = tokenizers.Tokenizer(models.BPE())
    backend.pre_tokenizer = splitter
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size - 1,
        special_tokens=_LEADING_TOKENS,
        initial_alphabet=alphabet,
        show_progress=False,
    )
    backend.train_from_iterator(texts, trainer)
    model = json.loads(backend.to_str())["model"]
    return model["vocab"] | {MASK: len(model["vocab"])}, [(a, b) for a, b in model["merges"]]


def _train_byte_bpe(texts: Sequence[str], vocab_size: int) -> Tokenizer:
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)
    return byte_level_bpe(*_train_bpe(texts, vocab_size, splitter, splitter.alphabet()))


def _train_char_bpe(texts: Sequence[str], vocab_size: int) -> Tokenizer:
    splitter = pre_tokenizers.Sequence(
        [pre_tokenizers.WhitespaceSplit(), pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    backend = tokenizers.Tokenizer(
        models.BPE(*_train_bpe(texts, vocab_size, splitter, []), unk_token=UNK)
    )
    backend.pre_tokenizer = splitter
    backend.decoder = decoders.Metaspace()
    return with_roberta_controls(backend)


def _train_sentencepiece(texts: Sequence[str], vocab_size: int) -> Tokenizer:
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            vocab_size=vocab_size - 2,  # <pad> and <mask> are added afterwards.
            hard_vocab_limit=False,
            character_coverage=0.9999,
            max_sentence_length=4 * PIECE_CHARACTERS,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if needed := re.search(r"smaller than required_chars\. \d+ vs (\d+)", str(error)):
            raise _too_small(int(needed[1]) + 2) from None
        raise InputError(f"SentencePiece cannot train on this text: {error}") from None
    return unigram(model.getvalue())


def _train_wordpiece(texts: Sequence[str], vocab_size: int) -> Tokenizer:
    backend = tokenizers.Tokenizer(models.WordPiece())
    backend.normalizer = normalizers.BertNormalizer(lowercase=False, strip_accents=False)
    backend.pre_tokenizer = pre_tokenizers.BertPreTokenizer()

    def train(size: int, first: list[str]) -> list[str]:
        trainer = trainers.WordPieceTrainer(
            vocab_size=size, special_tokens=first, show_progress=False
        )
        backend.train_from_iterator(texts, trainer)
        return sorted(vocabulary := backend.get_vocab(False), key=vocabulary.__getitem__)

    # The trainer numbers `##` characters in a random order, and breaks ties by those numbers.
    # Given first, they have the same ones every time.
    alphabet = sorted(train(0, []), key=lambda token: (len(token), token))
    return cased_wordpiece(train(vocab_size, _WORDPIECE_TOKENS + alphabet))


_TRAINERS = {
    "byte-bpe": _train_byte_bpe,
    "char-bpe": _train_char_bpe,
    "sentencepiece": _train_sentencepiece,
    "wordpiece": _train_wordpiece,
}
