import random

import numpy as np
import pytest

from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.order import LANES, Order
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.corpus.stream import Stream
from roberta_jax.storage import as_path
from roberta_jax.text.shuffling import random_bits
from tests import support


@pytest.fixture
def make_stream(prepared, tokenizer, tmp_path):
    corpus = PreparedCorpus(as_path(prepared))
    row_format = RowFormat(max_length=64)
    reader = RowReader(corpus, corpus.row_index(row_format, as_path(tmp_path)), row_format)
    return lambda seed=0, **settings: Stream(
        [reader], Order([reader.rows], [1], seed), Masker(tokenizer), 64, seed, **settings
    )


def chosen(batch):
    mask = np.zeros(batch["input_ids"].shape, bool)
    np.put_along_axis(mask, batch["positions"], batch["is_real"], axis=1)
    return mask


@pytest.mark.parametrize("rows", [1, 7, 1000, 16_385, 65_537, 262_145, 600_001])
def test_each_epoch_has_every_row_once_in_a_new_order(rows):
    picks = Order([rows], [1], seed=3).pick(np.arange(2 * rows))
    first, second = picks.row.reshape(2, rows)
    assert (np.sort(first) == np.arange(rows)).all() and (np.sort(second) == np.arange(rows)).all()
    assert (picks.epoch == np.arange(2 * rows) // rows).all()
    assert rows < 8 or (first != second).mean() > 0.9


def test_positions_beyond_32_bits():
    order, batch = Order([5_000_000_000], [1], seed=0), 600_000 * 8192 + np.arange(8192)
    rows = order.pick(batch).row
    assert len(set(rows)) == 8192 and rows.min() >= 0 and 2**32 < rows.max() < 5_000_000_000
    assert not set(rows) & set(order.pick(batch - 2**32).row)


def test_a_corpus_sorted_by_topic_is_mixed_in_every_batch():
    topics = Order([4_000_000], [1], seed=0).pick(np.arange(64 * 50)).row // 1_000_000
    assert all(len(set(batch)) == 4 for batch in topics.reshape(50, 64))


def test_corpora_mix_by_weight_and_each_keeps_its_epochs():
    picks = Order([100, 50_000], [3, 1], seed=0).pick(np.arange(3 * LANES))
    assert ((picks.corpus == 0).reshape(-1, 16).sum(axis=1) == 12).all()
    small = picks.row[picks.corpus == 0]
    assert (np.sort(small[:18_400].reshape(-1, 100)) == np.arange(100)).all()
    assert len(set(picks.row[picks.corpus == 1])) == 3 * LANES // 4


@pytest.mark.parametrize("batch_size", [16, 8192])
def test_hosts_together_see_the_one_host_batch(make_stream, batch_size):
    stream = make_stream()
    edge = stream.readers[0].rows // 16
    steps = range(edge - 1, edge + 2) if batch_size == 16 else range(600_000, 600_001)
    rows = np.arange(batch_size)
    whole, *hosts = (
        list(stream.batches(steps, batch_size, part)) for part in (rows, *np.split(rows, 2))
    )
    for step, batch, first, second in zip(steps, whole, *hosts, strict=True):
        direct = stream.rows(step * batch_size + rows)
        for name in batch:
            assert (batch[name] == np.concatenate([first[name], second[name]])).all()
            assert (batch[name] == direct[name]).all()


def test_masks_are_new_each_epoch_or_repeat_every_ten(make_stream):
    def masks_of_row_zero(stream):
        positions = np.arange(12 * stream.readers[0].rows)
        positions = positions[stream.order.pick(positions).row == 0]
        return [mask.tobytes() for mask in chosen(stream.rows(positions))]

    dynamic, static = (
        masks_of_row_zero(make_stream()),
        masks_of_row_zero(make_stream(static_masks=True)),
    )
    assert len(set(dynamic)) == 12 and dynamic == masks_of_row_zero(make_stream())
    assert not set(dynamic) & set(masks_of_row_zero(make_stream(seed=1)))
    assert len(set(static)) == 10 and static[10:] == static[:2]


def test_fifteen_percent_are_chosen_and_split_80_10_10(tokenizer):
    text = np.full((4000, 126), 100)
    text[:, 50] = tokenizer.eos
    batch = Masker(tokenizer)((text, np.full(4000, 111)), random_bits(np.arange(4000)))
    mask, ids = chosen(batch), batch["input_ids"]
    assert set(mask.sum(axis=1)) == {16, 17}
    assert mask.sum(axis=1).mean() == pytest.approx(0.15 * 110, abs=0.03)
    assert (ids[:, [0, 51, 112, 113]] == [0, 2, 2, 1]).all() and not mask[:, 112:].any()
    assert not mask[:, [0, 51]].any() and (batch["targets"][batch["is_real"]] == 100).all()
    assert np.delete(mask.mean(axis=0)[:112], [0, 51]) == pytest.approx(0.15, abs=0.025)
    shown = ids[mask]
    assert (shown == tokenizer.mask).mean() == pytest.approx(0.8, abs=0.01)
    assert (shown == 100).mean() == pytest.approx(0.1, abs=0.01)
    assert set(shown) == set(range(4, tokenizer.vocab_size))
    assert set(ids[~mask]) == {0, 1, 2, 100}
    assert len({row.tobytes() for row in mask}) == 4000


@pytest.mark.parametrize("kind", ["byte-bpe", "sentencepiece"])
def test_whole_words_are_chosen_together(tokenizers, kind):
    tokenizer, rng = tokenizers[kind], random.Random(0)
    words = [rng.choice(support.WHO) + rng.choice(["", "hood", "ing."]) for _ in range(20)]
    by_word = tokenizer.encode([f" {word}" for word in words])
    text = np.tile(np.concatenate(by_word), (1000, 1))
    lengths = np.full(1000, text.shape[1])
    batch = Masker(tokenizer, whole_word=True)((text, lengths), random_bits(np.arange(1000)))
    edges = np.cumsum([len(ids) for ids in by_word])[:-1]
    assert text.shape[1] > 30
    for flags in (chosen(batch), batch["input_ids"] == tokenizer.mask):
        assert all((word == word[:, :1]).all() for word in np.split(flags[:, 1:-1], edges, axis=1))
    assert chosen(batch)[:, 1:-1].mean() == pytest.approx(0.15, abs=0.01)
