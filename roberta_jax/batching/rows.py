"""Choose which sequences share a row, so that little of it is padding."""

import bisect
import math
from collections.abc import Sequence


class Waiting:
    """Sequences that have no row yet, by their indices into `sizes`."""

    def __init__(self, sizes: Sequence[int]) -> None:
        self._by_size: dict[int, list[int]] = {}  # Longest first.
        for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
            self._by_size.setdefault(sizes[index], []).append(index)

    @property
    def longest(self) -> int:
        """0 if none is left."""
        return next(iter(self._by_size), 0)

    def take_row(self, length: int, pack: bool = True) -> list[int]:
        """The longest sequence, and those that best fill the space beside it."""
        space, row = length - self.longest, [self._take(self.longest)]
        return row + [self._take(size) for size in self._best_filling(space)] if pack else row

    def _take(self, size: int) -> int:
        index = self._by_size[size].pop()
        if not self._by_size[size]:
            del self._by_size[size]
        return index

    def _best_filling(self, space: int) -> list[int]:
        """Subset sum, with long sequences tried first. Bit n of `totals` says that some make n."""
        totals, possible, tried = 1, (2 << space) - 1, []
        for size, indices in self._by_size.items():
            for _ in range(min(len(indices), space // size)):
                tried.append((size, totals))
                totals |= (totals << size) & possible
            if totals >> space:
                break
        missing, chosen = totals.bit_length() - 1, []
        for size, totals_without in reversed(tried):
            if not totals_without >> missing & 1:
                chosen.append(size)
                missing -= size
        return chosen


def pack_rows(sizes: Sequence[int], length: int) -> list[list[int]]:
    """Each row's indices into `sizes`. Either way of packing often saves the other a row."""
    rows = _by_best_fit(sizes, length)
    if len(rows) > math.ceil(sum(sizes) / length):
        return min(rows, _row_by_row(sizes, length), key=len)
    return rows


def _by_best_fit(sizes: Sequence[int], length: int) -> list[list[int]]:
    """Longest first, each into the fullest row that has room."""
    rows: list[list[int]] = []
    free: list[tuple[int, int]] = []  # (space, row), sorted.
    for index in sorted(range(len(sizes)), key=lambda index: -sizes[index]):
        at = bisect.bisect_left(free, (sizes[index], 0))
        space, row = free.pop(at) if at < len(free) else (length, len(rows))
        if row == len(rows):
            rows.append([])
        rows[row].append(index)
        bisect.insort(free, (space - sizes[index], row))
    return rows


def _row_by_row(sizes: Sequence[int], length: int) -> list[list[int]]:
    waiting, rows = Waiting(sizes), []
    while waiting.longest:
        rows.append(waiting.take_row(length))
    return rows
