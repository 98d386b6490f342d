"""Digests of the stream in each format. Running this in a checkout prints that checkout's.

The corpus comes from the project's own hash, so no library's version can change it.
"""

import hashlib
import json
import pathlib
import tempfile

import numpy as np

from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.order import Order
from roberta_jax.corpus.prepared import PreparedCorpus, shard_path
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.rows import FORMATS, RowFormat
from roberta_jax.corpus.scored_rows import scored_rows, training_shards
from roberta_jax.corpus.shard import Gap, Sentences, Shard
from roberta_jax.corpus.stream import Stream
from roberta_jax.storage import as_path
from roberta_jax.text.shuffling import random_below
from roberta_jax.text.tokenizers.formats import byte_level_bpe
from tests.buckets.test_corpus import describe

LENGTH, SHARDS, SENTENCES = 48, 3, 300
WORDS = [("\u0120" if number % 3 else "") + str(number) for number in range(500)]
TOKENS = ["<s>", "<pad>", "</s>", "<unk>", *WORDS, "<mask>"]
TOKENIZER = byte_level_bpe({token: at for at, token in enumerate(TOKENS)}, [])
GAPS = np.array([*[Gap.SENTENCE] * 4, Gap.LINE, Gap.DOCUMENT], np.uint8)


def write_corpus(folder, seed):
    sizes = []
    for shard in range(SHARDS):
        lengths = 1 + random_below(60, seed, shard, 0, np.arange(SENTENCES))
        gaps = GAPS[random_below(len(GAPS), seed, shard, 1, np.arange(SENTENCES))]
        sentences = Sentences.from_lengths(lengths, gaps)
        sizes.append(int(sentences.ends[-1] + gaps[-1]))
        tokens = TOKENIZER.unk + random_below(len(WORDS) + 1, seed, shard, 2, np.arange(sizes[-1]))
        for end, gap in zip(sentences.ends, gaps, strict=True):
            tokens[end : end + gap] = TOKENIZER.eos
        Shard(tokens.astype("<u2"), sentences).write(shard_path(as_path(folder), shard))
    describe(folder, sizes)
    return PreparedCorpus(as_path(folder))


def digest(batches):
    total = hashlib.sha256()
    for batch in batches:
        for name, field in sorted(batch.items()):
            total.update(f"{name} {field.dtype} {field.shape}".encode() + field.tobytes())
    return total.hexdigest()[:16]


def digests(folder, name):
    row_format = RowFormat(name, LENGTH)
    corpora = [write_corpus(folder / str(seed), seed) for seed in range(2)]
    readers = [RowReader(x, x.row_index(row_format, x.folder), row_format) for x in corpora]
    rows = [reader.rows for reader in readers]
    masker, by_word = Masker(TOKENIZER), Masker(TOKENIZER, 0.4, whole_word=True)
    plain = Stream(readers[:1], Order(rows[:1], [1], 0), masker, LENGTH, 0)
    mixed = Stream(readers, Order(rows, [3, 1], 7), by_word, LENGTH, 7, static_masks=True)
    return {
        "dynamic": digest(plain.batches(range(120), 32, np.arange(32))),
        "mixed, static, whole words": digest(
            mixed.batches(range(600_000, 600_003), 8192, np.arange(100, 1100))
        ),
        "scored": digest(scored_rows(training_shards(corpora[0]), row_format, masker, 50)),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        found = {name: digests(pathlib.Path(scratch, name), name) for name in FORMATS}
    print(json.dumps(found, indent=2))
