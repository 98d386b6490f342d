import random

import numpy as np
import pytest

from roberta_jax import InputError
from roberta_jax.corpus.made_up import made_up_tokenizer
from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.order import Order
from roberta_jax.corpus.prepared import PreparedCorpus, shard_path
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.rows import PAIR_FORMATS, RowFormat
from roberta_jax.corpus.shard import Gap, Sentences, Shard
from roberta_jax.corpus.stream import Stream
from roberta_jax.storage import as_path
from tests.buckets.test_corpus import describe

FIRST_ID, LENGTH, EOS = 10, 48, 2
MASKER = Masker(made_up_tokenizer(2**14))


class NumberedText:
    """Each token's id is its own place in the corpus, so a row shows where its text came from."""

    def __init__(self, folder, documents):
        self.folder = folder
        lengths = np.concatenate(documents)
        rng = random.Random(0)
        gaps = [[rng.randrange(2) for _ in x[1:]] + [Gap.DOCUMENT] for x in documents]
        self.sentences = Sentences.from_lengths(lengths, np.concatenate(gaps).astype(np.uint8))
        self.tokens = np.full(self.sentences.ends[-1] + 2, EOS, "<u2")
        self.document_of, self.sentence_of = {}, {}
        owners = np.repeat(np.arange(len(documents)), [*map(len, documents)])
        for sentence, owner in enumerate(owners):
            for at in range(self.sentences.starts[sentence], self.sentences.ends[sentence]):
                self.tokens[at] = token = FIRST_ID + len(self.document_of)
                self.document_of[token], self.sentence_of[token] = owner, sentence
        Shard(self.tokens, self.sentences).write(shard_path(as_path(folder), 0))
        describe(folder, [len(self.tokens)])

    def stream(self, name, **settings):
        corpus, row_format = PreparedCorpus(as_path(self.folder)), RowFormat(name, LENGTH)
        reader = RowReader(corpus, corpus.row_index(row_format, corpus.folder), row_format)
        return Stream([reader], Order([reader.rows], [1], 0), MASKER, LENGTH, 0, **settings)


@pytest.fixture
def text(tmp_path):
    rng = random.Random(0)
    sizes = [rng.choice([1, 2, 3, 30]) for _ in range(120)]
    return NumberedText(tmp_path, [[rng.randint(2, 15) for _ in range(n)] for n in sizes])


def rows(stream, epochs):
    """Each row's tokens before masking, and the batch."""
    batch = stream.rows(np.arange(epochs * stream.readers[0].rows))
    ids = batch["input_ids"].copy()
    np.put_along_axis(ids, batch["positions"], batch["targets"], axis=1)
    return [
        row[real > 0].tolist() for row, real in zip(ids, batch["example_ids"], strict=True)
    ], batch


def segments(stream, epochs):
    found, batch = rows(stream, epochs)
    for row, second, is_random in zip(
        found, batch["second_starts"], batch["is_random"], strict=True
    ):
        assert row[0] == 0 and row[second - 1 : second + 1] == [EOS, EOS] and row[-1] == EOS
        first, rest = ([x for x in part if x >= FIRST_ID] for part in (row[:second], row[second:]))
        yield first, rest, is_random, len(row)


def test_no_doc_sentences_row_crosses_a_document(text):
    def documents_in_rows(name):
        found, _ = rows(text.stream(name), 1)
        assert sorted(x for row in found for x in row if x >= FIRST_ID) == [*text.document_of]
        return {len({text.document_of[x] for x in row if x >= FIRST_ID}) for row in found}

    assert documents_in_rows("doc-sentences") == {1} < documents_in_rows("full-sentences")


@pytest.mark.parametrize("name", PAIR_FORMATS)
def test_labels_are_right_and_balanced_and_length_does_not_tell_them(text, name):
    found = list(segments(text.stream(name), 20))
    for first, second, is_random, _ in found:
        for part in (first, second):
            assert part == [*range(part[0], part[-1] + 1)]
            assert text.document_of[part[0]] == text.document_of[part[-1]]
            assert text.sentence_of.get(part[0] - 1) != text.sentence_of[part[0]]
            if name == "sentence-pair":
                assert text.sentence_of[part[0]] == text.sentence_of[part[-1]]
        assert (text.document_of[first[0]] != text.document_of[second[0]]) == is_random
        assert is_random or second[0] == first[-1] + 1
    labels, lengths = np.array([row[2:] for row in found]).T
    assert labels.mean() == pytest.approx(0.5, abs=0.02)
    assert abs(np.corrcoef(labels, lengths)[0, 1]) < 0.1
    assert name == "sentence-pair" or np.median(lengths) == LENGTH


@pytest.mark.parametrize("name", PAIR_FORMATS)
def test_only_lone_sentences_are_left_out_and_they_are_counted(text, name):
    stream = text.stream(name)
    seen = {x for first, second, _, _ in segments(stream, 20) for x in first + second}
    missing = {text.document_of[x] for x in text.document_of if x not in seen}
    sentences = {(text.document_of[x], text.sentence_of[x]) for x in text.document_of}
    lone = {at for at, count in enumerate(np.bincount([x for x, _ in sentences])) if count == 1}
    assert missing == lone and stream.readers[0].summary.skipped_documents == len(lone) > 0


def test_a_sentence_longer_than_a_row_is_divided(tmp_path):
    text = NumberedText(tmp_path, [[200], [3, 150, 3]])
    seen = {x for a, b, _, _ in segments(text.stream("segment-pair"), 20) for x in a + b}
    assert seen == set(text.document_of)


def test_static_masking_also_repeats_the_pairs_every_ten_epochs(text):
    stream = text.stream("segment-pair", static_masks=True)
    ids = rows(stream, 11)[1]["input_ids"]
    epochs = [{row.tobytes() for row in part} for part in np.split(ids, 11)]
    assert epochs[0] == epochs[10] and len(epochs[0] & epochs[1]) < len(epochs[0]) / 10


def test_hosts_together_see_the_one_host_batch_of_pairs(text):
    stream = text.stream("segment-pair")
    hosts = [next(stream.batches(range(600, 601), 16, part)) for part in np.split(np.arange(16), 2)]
    for name, whole in stream.rows(600 * 16 + np.arange(16)).items():
        assert (np.concatenate([host[name] for host in hosts]) == whole).all()


def test_one_document_cannot_give_a_random_pair(tmp_path):
    with pytest.raises(InputError, match="needs two documents"):
        NumberedText(tmp_path, [[5] * 40, [5]]).stream("sentence-pair")
