"""How fast a run goes: tokens, use of the hardware, and time lost waiting for input."""

import contextlib
import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

Item = TypeVar("Item")


class Speedometer:
    """`peak_tokens_per_second` is what the devices could do in theory, if that is known."""

    def __init__(
        self, peak_tokens_per_second: float | None, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._peak, self._clock = peak_tokens_per_second, clock
        self.restart()

    def restart(self) -> None:
        self.tokens, self._waited, self._started = 0, 0.0, self._clock()

    def fetching(self, batches: Iterable[Item], is_idle: Callable[[], bool]) -> Iterator[Item]:
        """A fetch that ends while the devices are still at work has cost nothing."""
        asked = self._clock()
        for batch in batches:
            if is_idle():
                self._waited += self._clock() - asked
            yield batch
            asked = self._clock()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        stopped = self._clock()
        yield
        self._started += self._clock() - stopped

    def read(self) -> dict[str, float]:
        seconds = self._clock() - self._started
        speed = self.tokens / seconds
        utilization = {"mfu": round(speed / self._peak, 4)} if self._peak else {}
        waiting = round(self._waited / seconds, 4)
        return {"tokens_per_second": round(speed, 1), "input_wait": waiting, **utilization}
