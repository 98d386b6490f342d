import itertools
import threading

import pytest

from roberta_jax.corpus.prefetcher import Prefetcher, map_concurrently


def test_items_are_made_ahead_but_only_so_far():
    made, is_ahead = [], threading.Event()

    def items():
        for number in itertools.count():
            made.append(number)
            if number == 4:
                is_ahead.set()
            yield number

    ahead = Prefetcher(items(), depth=3)
    assert [next(ahead), next(ahead)] == [0, 1] and is_ahead.wait(60)
    ahead.close()
    assert made == [0, 1, 2, 3, 4]


def test_an_error_comes_after_the_items_before_it():
    ahead = Prefetcher(map(int, ["1", "2", "three", "4"]), depth=10)
    assert [next(ahead), next(ahead)] == [1, 2]
    for _ in range(2):
        with pytest.raises(ValueError, match="three"):
            next(ahead)


@pytest.mark.parametrize("count", [0, 4, 12])
def test_concurrent_calls_overlap_and_keep_their_order(count):
    together = threading.Barrier(4, timeout=60)

    def negated(number):
        together.wait()
        return -number

    assert map_concurrently(negated, range(count), 4) == [-x for x in range(count)]
