"""Which sequences share a row, and which shapes a run compiles."""

import itertools
import math
import random

import pytest

from roberta_jax.batching.encoded import Encoded, Fields
from roberta_jax.batching.layouts import Layouts
from roberta_jax.batching.packing import prediction_batches, prediction_shapes
from roberta_jax.batching.rows import Waiting, pack_rows
from roberta_jax.batching.shapes import Capacity, Shape

CPU = Capacity(1, 384, 2048, is_cpu=True)


def windows(count, seed=0):
    """Batches with about the lengths of SQuAD's."""
    rng = random.Random(seed)
    return [
        tuple((min(384, int(rng.lognormvariate(5.05, 0.35))),) for _ in range(48))
        for _ in range(count)
    ]


@pytest.mark.parametrize("seed", range(20))
def test_a_row_is_as_full_as_any_that_holds_the_longest(seed):
    rng = random.Random(seed)
    sizes = sorted(rng.randint(8, 70) for _ in range(9))
    *others, longest = sizes
    totals = (longest + sum(x) for n in range(9) for x in itertools.combinations(others, n))
    row = Waiting(sizes).take_row(128)
    assert sum(sizes[index] for index in row) == max(x for x in totals if x <= 128)
    rows = pack_rows(sizes, 128)
    assert sorted(itertools.chain(*rows)) == list(range(9))
    assert all(sum(sizes[index] for index in row) <= 128 for row in rows)


def test_only_a_cpu_without_a_limit_on_rows_stretches_them():
    batches = windows(16)
    layouts = Layouts.choose(batches, 384, 1, CPU, True)
    real = sum(size for sizes in batches for (size,) in sizes)
    assert real / sum(layouts.fit(sizes)[0].tokens for sizes in batches) > 0.92
    assert 384 < max(shape.length for shape in layouts.shapes) <= 480
    assert all(shape.rows * shape.length <= 2048 for shape in layouts.shapes)
    for capacity in (Capacity(1, 384, 2048), Capacity(1, 384, 1536, 4, is_cpu=True)):
        assert max(x.length for x in Layouts.choose(batches, 384, 1, capacity, True).shapes) == 384


def test_a_short_run_compiles_one_shape_and_a_long_one_more():
    batches = windows(16)

    def used(updates):
        layouts = Layouts.choose(batches, 384, 1, CPU, True, updates=updates)
        return {layouts.fit(sizes)[0] for sizes in batches}

    assert len(used(16)) == 1 < len(used(math.inf))


def test_a_micro_batch_may_be_empty():
    batch = Layouts(True, (Shape(2, 1, 32),)).arrange([[Encoded([5] * 9)]] * 2, Fields())
    assert batch["is_real"].sum(axis=(1, 2)).tolist() == [2, 0]


@pytest.mark.parametrize(("count", "capacity", "length"), [(600, CPU, 64), (100, CPU, 128)])
def test_many_short_texts_are_predicted_in_short_rows(count, capacity, length):
    batches = prediction_batches([Encoded([5] * 16)] * count, Fields(), capacity, 4096, True)
    assert {batch["input_ids"].shape[1] for _, batch in batches} == {length}


@pytest.mark.parametrize(("sizes", "length"), [([5], 16), ([17], 24), ([20, 20], 48), ([97], 128)])
def test_a_few_short_texts_get_one_short_row(sizes, length):
    batches = prediction_batches([Encoded([5] * x) for x in sizes], Fields(), CPU, 4096, True)
    assert [batch["input_ids"].shape for _, batch in batches] == [(1, length)]


def test_every_shape_of_a_prediction_is_known_beforehand():
    rng = random.Random(0)
    for _ in range(200):
        longest, pack = rng.choice([10, 50, 100, 512, 1000]), rng.random() < 0.7
        capacity = Capacity(rng.choice([1, 2]), longest, 2048, is_cpu=rng.random() < 0.7)
        top, rows = min(longest, rng.choice([20, 1000])), rng.choice([4, 4096])
        sequences = [Encoded([5] * rng.randint(1, top)) for _ in range(rng.choice([1, 3, 30, 600]))]
        batches = prediction_batches(sequences, Fields(), capacity, rows, pack)
        shapes = {batch["input_ids"].shape for _, batch in batches}
        assert shapes <= set(prediction_shapes(capacity, rows, pack))
