"""What reading from a local disk costs, counted in reads and descriptors."""

import math
import threading

import numpy as np
import psutil
import pytest

from roberta_jax.corpus import reader as reader_module
from roberta_jax.corpus.made_up import made_up_corpus, made_up_tokenizer
from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.order import BLOCK_ROWS, LANES, Order
from roberta_jax.corpus.prepared import shard_path
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.rows import FORMATS, RowFormat
from roberta_jax.corpus.stream import Stream
from roberta_jax.storage import as_path, read_range

TOKENIZER = made_up_tokenizer(300)


def open_reader(corpus, row_format):
    return RowReader(corpus, corpus.row_index(row_format, corpus.folder), row_format)


@pytest.fixture
def reads(monkeypatch):
    paths = []

    def counted(path, start, stop):
        paths.append(path)
        return read_range(path, start, stop)

    monkeypatch.setattr(reader_module, "read_range", counted)
    return paths


@pytest.mark.parametrize("vocab_size", [300, 70_000])
@pytest.mark.parametrize("name", FORMATS)
def test_rows_are_the_stored_tokens_where_blocks_span_shards(tmp_path, name, vocab_size):
    corpus = made_up_corpus(as_path(tmp_path), made_up_tokenizer(vocab_size), 12, 200)
    row_format = RowFormat(name, 32)
    reader = open_reader(corpus, row_format)
    index = np.fromfile(corpus.row_index(row_format, corpus.folder), row_format.record_type)
    numbers = np.random.default_rng(0).integers(len(index), size=3 * len(index))
    texts, records = reader.fetch(numbers)
    assert (records == index[numbers]).all() and texts.shape[1] == row_format.room
    for text, (shard, start, length, *_) in zip(texts, records.tolist(), strict=True):
        stored = np.fromfile(f"{shard_path(corpus.folder, shard)}.tokens", corpus.token_type)
        assert text[:length].tolist() == stored[start : start + length].tolist()


@pytest.mark.parametrize(
    "shards", [200, pytest.param(10_000, marks=pytest.mark.acceptance)], ids=str
)
def test_many_shards_of_several_corpora_cost_no_more_reads_or_descriptors(tmp_path, reads, shards):
    # Rows this short give every lane whole blocks, as in a large corpus.
    row_format, turns = RowFormat(max_length=4), 8
    corpus = made_up_corpus(as_path(tmp_path), TOKENIZER, shards, max(200, 400_000 // shards))
    readers = [open_reader(corpus, row_format) for _ in range(2)]
    order = Order([reader.rows for reader in readers], [1, 1], seed=0)
    stream = Stream(readers, order, Masker(TOKENIZER), 4, seed=0)
    stream.rows(np.arange(LANES))
    assert len(set(reads)) > shards / 2
    descriptors = psutil.Process().num_fds()
    reads.clear()
    for turn in range(1, 1 + turns):
        stream.rows(turn * LANES + np.arange(LANES))
    # One read of the index and one of tokens for each block, and one more if it spans shards.
    assert 0 < len(reads) <= 3 * turns * LANES / BLOCK_ROWS
    assert psutil.Process().num_fds() <= descriptors
    assert not [x for x in psutil.Process().memory_maps() if x.path.startswith(str(tmp_path))]


def test_a_corpus_keeps_blocks_only_for_its_own_lanes(tmp_path, reads):
    corpus = made_up_corpus(as_path(tmp_path), TOKENIZER, 1, 10_000)
    main, minor = (open_reader(corpus, RowFormat(max_length=16)) for _ in range(2))
    order = Order([main.rows, minor.rows], [LANES - 1, 1], seed=0)
    Stream([main, minor], order, Masker(TOKENIZER), 16, seed=0)

    def blocks_read(reader, blocks):
        reads.clear()
        for block in blocks:
            reader.fetch(np.array([block * BLOCK_ROWS]))
        return len(reads) // 2

    assert blocks_read(main, [0, 1, 2, 0, 1, 2]) == 3
    assert blocks_read(minor, [0, 1, 0, 2, 0]) == 3 and blocks_read(minor, [1]) == 1


@pytest.mark.parametrize(("slow_seconds", "has_threads"), [(0, True), (math.inf, False)])
def test_reads_overlap_only_on_a_slow_disk(tmp_path, monkeypatch, slow_seconds, has_threads):
    row_format, threads = RowFormat(max_length=16), set()
    corpus = made_up_corpus(as_path(tmp_path), made_up_tokenizer(100), 4, 4000)
    index = corpus.row_index(row_format, corpus.folder)
    reader = RowReader(corpus, index, row_format)
    expected = RowReader(corpus, index, row_format).fetch(np.arange(reader.rows))

    def noted(*arguments):
        threads.add(threading.current_thread())
        return read_range(*arguments)

    monkeypatch.setattr(reader_module, "read_range", noted)
    monkeypatch.setattr(reader_module, "SLOW_READ_SECONDS", slow_seconds)
    found = reader.fetch(np.arange(reader.rows))
    assert all(map(np.array_equal, found, expected)) and (len(threads) > 1) == has_threads
