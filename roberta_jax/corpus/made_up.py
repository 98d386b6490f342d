"""A corpus of random tokens, to try or time the stream without any text."""

import numpy as np

from roberta_jax.corpus.holdout import RUN
from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.order import Order
from roberta_jax.corpus.prepared import Manifest, PreparedCorpus, shard_path, write_manifest
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.corpus.shard import Gap, Sentences, Shard, token_type
from roberta_jax.corpus.stream import Stream
from roberta_jax.storage import Path, PathLike, as_path
from roberta_jax.text.tokenizers.formats import byte_level_bpe
from roberta_jax.text.tokenizers.framing import SPECIAL_TOKENS
from roberta_jax.text.tokenizers.tokenizer import Tokenizer

SENTENCE_TOKENS = range(5, 46)
SENTENCES_PER_DOCUMENT = 40
# One token in this many continues a word.
CONTINUATION_EVERY = 4


def made_up_stream(
    folder: PathLike,
    row_format: RowFormat,
    rate: float = 0.15,
    whole_word: bool = False,
    shards: int = 8,
    vocab_size: int = 50_265,
    shard_tokens: int = 250_000,
) -> Stream:
    """Write the corpus into an empty local folder, which must outlive the stream."""
    tokenizer = made_up_tokenizer(vocab_size)
    corpus = made_up_corpus(as_path(folder), tokenizer, shards, shard_tokens)
    reader = RowReader(corpus, corpus.row_index(row_format, corpus.folder), row_format)
    order, masker = Order([reader.rows], [1], seed=0), Masker(tokenizer, rate, whole_word)
    return Stream([reader], order, masker, row_format.max_length, seed=0)


def made_up_tokenizer(vocab_size: int) -> Tokenizer:
    """It has ids and word starts, but cannot encode text."""
    words = [
        f"\u0120{number}" if number % CONTINUATION_EVERY else str(number)
        for number in range(len(SPECIAL_TOKENS), vocab_size)
    ]
    return byte_level_bpe({token: at for at, token in enumerate([*SPECIAL_TOKENS, *words])}, [])


def made_up_corpus(
    folder: Path, tokenizer: Tokenizer, shards: int, shard_tokens: int
) -> PreparedCorpus:
    """Training text only: nothing is held out. A shard has about `shard_tokens` tokens."""
    random, sizes, documents = np.random.default_rng(0), [], 0
    for number in range(shards):
        shard = _random_shard(random, tokenizer, shard_tokens)
        shard.write(shard_path(folder, number))
        sizes.append(len(shard.tokens))
        documents += int(np.sum(shard.sentences.gaps == Gap.DOCUMENT))
    np.save(folder / "held_out.npy", np.empty(0, RUN))
    manifest = Manifest(
        text=f"made up: {shards} shards of {shard_tokens} tokens",
        tokenizer=tokenizer.fingerprint,
        reading={},
        token_type=token_type(tokenizer.vocab_size).str,
        shard_tokens=sizes,
        documents=documents,
        unknown_tokens=0,
        validation_tokens=0,
        validation_is_whole_documents=True,
    )
    write_manifest(folder, manifest)
    return PreparedCorpus(folder)


def _random_shard(random: np.random.Generator, tokenizer: Tokenizer, size: int) -> Shard:
    count = max(1, round(size / np.mean(SENTENCE_TOKENS)))
    lengths = random.integers(SENTENCE_TOKENS.start, SENTENCE_TOKENS.stop, count)
    gaps = np.full(count, Gap.SENTENCE, np.uint8)
    gaps[::-SENTENCES_PER_DOCUMENT] = Gap.DOCUMENT
    sentences = Sentences.from_lengths(lengths, gaps)
    # Frequencies follow Zipf's law, as in real text, so a model has something to learn.
    ordinary = tokenizer.vocab_size - len(SPECIAL_TOKENS)
    ranks = ordinary ** random.random(sentences.ends[-1] + Gap.DOCUMENT)
    tokens = (ranks - 1 + len(SPECIAL_TOKENS)).astype(token_type(tokenizer.vocab_size))
    document_ends = sentences.ends[gaps == Gap.DOCUMENT]
    tokens[document_ends[:, None] + np.arange(Gap.DOCUMENT)] = tokenizer.eos
    return Shard(tokens, sentences)
