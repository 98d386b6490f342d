import collections
import csv
import random

import numpy as np
import pytest
from scipy import stats

import roberta_jax
from roberta_jax.text.augment.aeda import aeda
from roberta_jax.text.augment.augmentation import Augmentation, Augmenter, Place
from roberta_jax.text.shuffling import permute, random_bits, random_int
from tests.support import WHO, read_json_lines, write_json_lines


def without_marks(text):
    for mark in ".,!?;:":
        text = text.replace(f"{mark} ", "")
    return text


def test_removing_the_marks_restores_the_text():
    rng = random.Random(0)
    for key in range(500):
        words = rng.choices([*WHO, "한국어", "l'été"], k=rng.randint(1, 40))
        text = rng.choice(["", " "]) + "".join(x + rng.choice([" ", "  ", "\n"]) for x in words)
        augmented = aeda(text, key)
        assert augmented != text and without_marks(augmented) == text
        assert augmented.split()[-1] == words[-1]


@pytest.mark.parametrize(("words", "most"), [(1, 1), (3, 1), (4, 2), (10, 4), (20, 7), (30, 10)])
def test_the_count_is_uniform_up_to_the_authors_limit(words, most):
    text = " ".join(["word"] * words)
    counts = collections.Counter(len(aeda(text, key).split()) - words for key in range(1500))
    assert set(counts) == set(range(1, most + 1))
    assert most == 1 or stats.chisquare(list(counts.values())).pvalue > 0.001


def test_marks_and_places_are_equally_likely():
    marks, places = collections.Counter(), collections.Counter()
    for key in range(2000):
        words = aeda(" ".join("abcdefghij"), key).split()
        for word, following in zip(words, words[1:], strict=False):
            if not word.isalpha():
                marks[word] += 1
                places[following] += 1
    assert set(marks) == set(".,!?;:") and set(places) == set("abcdefghij")
    assert min(stats.chisquare(list(x.values())).pvalue for x in (marks, places)) > 0.001


def marked(text, place, field=0, **settings):
    augmentation = Augmentation("aeda", **settings)
    augmenter = Augmenter(
        augmentation, lambda row, rewrite: rewrite(row, field), augmentation.text_rewriter(())
    )
    return augmenter([text] * (place.row + 1), [place])[0]


def test_fresh_marks_change_by_epoch_and_copies_do_not():
    text = " ".join(WHO * 3)
    assert len({marked(text, Place(5, 0, epoch)) for epoch in range(4)}) == 4
    assert len({marked(text, Place(5, 1, epoch), copies=2) for epoch in range(4)}) == 1
    original, first, second = (marked(text, Place(5, copy), copies=2) for copy in range(3))
    assert text == original != first != second


def test_the_marks_are_those_of_the_first_release():
    text = "The baker carried a lantern to the old mill before dawn on Thursday"
    assert [marked(text, Place(row, 0, row), row % 2, seed=7) for row in range(3)] == [
        "The baker carried ? a : lantern to the old mill , before dawn on Thursday",
        "The baker carried a ? lantern to the old mill before dawn on Thursday",
        "The baker carried a lantern to the old mill , before dawn ? on Thursday",
    ]


def test_single_numbers_hash_as_arrays_do():
    keys = np.random.default_rng(0).integers(0, 2**64, (3, 200), np.uint64)
    expected = random_bits(*keys).tolist()
    assert [random_int(*column) for column in keys.T] == expected
    assert [random_int(c, after=random_int(a, b)) for a, b, c in keys.T] == expected
    assert [random_bits(c, after=random_int(a, b))[0] for a, b, c in keys.T] == expected
    assert random_int(0) == 0xE220A8397B1DCDAF  # SplitMix64's first output for the seed 0.


def test_augment_keeps_the_format_and_other_columns(tmp_path):
    (tmp_path / "a.csv").write_text('id;Text;label\n007;"one; two";-1\n8;=1+1 is two;NA\n')
    roberta_jax.augment(tmp_path / "a.csv", tmp_path / "b.csv", copies=2)
    with open(tmp_path / "b.csv") as file:
        header, *rows = csv.reader(file, delimiter=";")
    assert header == ["id", "Text", "label"]
    assert [(row[0], row[2]) for row in rows] == [("007", "-1")] * 3 + [("8", "NA")] * 3
    assert rows[0][1] == "one; two" != rows[1][1]
    assert not any(row[1].startswith("=") for row in rows)


def test_augment_warns_about_unspaced_text(tmp_path, caplog):
    source = write_json_lines(tmp_path / "a.jsonl", [{"text": "今天天气很好" * 5, "label": 3}])
    roberta_jax.augment(source, tmp_path / "b.jsonl")
    assert [row["label"] for row in read_json_lines(tmp_path / "b.jsonl")] == [3, 3]
    assert "few spaces" in caplog.text


@pytest.mark.parametrize("size", [1, 2, 3, 1000, 65_537, 262_145])
def test_permutations_lose_nothing(size):
    order = permute(np.arange(size), size, 7)
    assert (np.sort(order) == np.arange(size)).all()
    assert size < 4 or (order != permute(np.arange(size), size, 7 + 2**32)).any()
