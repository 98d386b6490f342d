"""Give pairs the texts that rank high for their query, and yet do not belong with it."""

import collections
import dataclasses
import itertools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from roberta_jax.reading.pairs import Pair
from roberta_jax.tasks.search.nearest import Compare, best_hits
from roberta_jax.text.class_names import same_text

# So many of a query's best texts are looked at.
DEPTH = 100
# A text that scores within this share of a query's best positive may well answer it too.
MARGIN = 0.05


class Wanted(NamedTuple):
    """How many negatives, and of which kinds."""

    hard: int = 0
    at_random: int = 0
    # For scoring. Each query then gets that many once, and no text is too good to be among them.
    are_rivals: bool = False


class Corpus:
    def __init__(self, texts: Sequence[str], known: Sequence[Pair]) -> None:
        """`known` are all the pairs that belong together, in either order."""
        distinct: dict[str, str] = {}
        for text in texts:
            distinct.setdefault(same_text(text), text)
        self.texts = [*distinct.values()]
        self._places = {text: at for at, text in enumerate(distinct)}
        self._partners = collections.defaultdict[str, set[str]](set)
        for first, second in (map(same_text, pair.texts[:2]) for pair in known):
            self._partners[first].add(second)
            self._partners[second].add(first)

    def places(self, texts: Sequence[str]) -> list[int]:
        return [self._places[x] for x in map(same_text, texts) if x in self._places]

    def matches(self, query: str) -> list[int]:
        return self.places([query, *self._partners[same_text(query)]])


def by_query(pairs: Sequence[Pair]) -> dict[str, list[int]]:
    """The positions of each query's pairs."""
    positions = collections.defaultdict(list)
    for position, pair in enumerate(pairs):
        positions[pair.texts[0]].append(position)
    return positions


def choose_negatives(
    pairs: Sequence[Pair], corpus: Corpus, wanted: Wanted, compare: Compare | None, seed: int
) -> list[list[int]]:
    """For each pair, places in the corpus. `compare` numbers the queries as `by_query` does.

    Random texts make up for a lack of hard ones.
    """
    groups, size = by_query(pairs), len(corpus.texts)
    hits = best_hits(compare, len(groups), size, DEPTH) if compare else [[] for _ in groups]
    chosen: list[list[int]] = [[] for _ in pairs]
    rng = random.Random(seed)
    for number, (query, positions) in enumerate(groups.items()):
        own = [pairs[at].texts for at in positions]
        barred = {*corpus.matches(query), *corpus.places([x for texts in own for x in texts])}
        ranked = [hit for hit in hits[number] if hit.position not in barred]
        if wanted.are_rivals:
            positions = positions[:1]
        elif compare:
            best = compare([number], corpus.places([texts[1] for texts in own])).max()
            ranked = [hit for hit in ranked if hit.score < best - MARGIN * abs(best)]
        for turn, at in enumerate(positions):
            hard = [hit.position for hit in ranked[turn :: len(positions)][: wanted.hard]]
            lacking = wanted.hard + wanted.at_random - len(hard)
            chosen[at] = [*hard, *itertools.islice(_drawn(rng, size, {*barred, *hard}), lacking)]
    return chosen


def _drawn(rng: random.Random, size: int, barred: set[int]) -> Iterator[int]:
    while len(barred) < size:
        if (place := rng.randrange(size)) not in barred:
            barred.add(place)
            yield place


def with_negatives(
    pairs: Sequence[Pair], chosen: Sequence[Sequence[int]], text_at: Callable[[int], str]
) -> list[Pair]:
    return [
        dataclasses.replace(pair, texts=(*pair.texts, *map(text_at, places)))
        for pair, places in zip(pairs, chosen, strict=True)
    ]
