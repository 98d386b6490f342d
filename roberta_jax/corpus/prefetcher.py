"""Work done ahead of its use, on threads that never keep a process from ending.

Python waits at exit for an executor's threads, even for one whose read will never return.
"""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

# How long closing waits for the item being made.
PATIENCE_SECONDS = 1.0

Item = TypeVar("Item")
Result = TypeVar("Result")


class Prefetcher(Iterator[Item]):
    """The same items in the same order, made at most `depth` ahead. An error keeps its place."""

    def __init__(self, items: Iterable[Item], depth: int) -> None:
        self._ready: queue.SimpleQueue[Item | BaseException] = queue.SimpleQueue()
        self._room = threading.Semaphore(depth)
        self._is_closed = False
        self._thread = threading.Thread(target=self._make, args=[iter(items)], daemon=True)
        self._thread.start()

    def __next__(self) -> Item:
        item = self._ready.get()
        if isinstance(item, BaseException):
            self._ready.put(item)  # Nothing follows it, so a later call must not wait.
            raise item
        self._room.release()
        return item

    def close(self) -> None:
        """Start no more items, and release any thread that is waiting for one."""
        self._is_closed = True
        self._room.release()
        self._ready.put(StopIteration())
        self._thread.join(PATIENCE_SECONDS)

    def _make(self, items: Iterator[Item]) -> None:
        try:
            while self._room.acquire() and not self._is_closed:
                self._ready.put(next(items))
        except BaseException as error:  # The items' end too.
            self._ready.put(error)


def map_concurrently(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> list[Result]:
    shares = [items[first::threads] for first in range(min(threads, len(items)))]
    # With room for its whole share and its end, each thread finishes by itself.
    results = [Prefetcher(map(function, share), len(share) + 1) for share in shares]
    return [next(results[at % threads]) for at in range(len(items))]
