"""Which pairs have to stay on one side of a dev split."""

import collections
from collections.abc import Hashable, Sequence

# Where a few answers serve many questions, whole groups would leave a dev set of one or two.
MAX_GROUP_SHARE, SMALL_GROUP = 0.01, 10


def linked_groups(pairs: Sequence[Sequence[str]]) -> list[Hashable]:
    """Pairs that share a text, directly or through others, are one group unless that is large."""
    from scipy.cluster.hierarchy import DisjointSet  # Slow to import, and only for training.

    texts = DisjointSet(text for pair in pairs for text in pair)
    for pair in pairs:
        texts.merge(*pair)
    groups = [texts[first] for first, _ in pairs]
    sizes, limit = collections.Counter(groups), max(SMALL_GROUP, MAX_GROUP_SHARE * len(pairs))
    return [
        group if sizes[group] <= limit else frozenset(pair)
        for group, pair in zip(groups, pairs, strict=True)
    ]
