"""A host's reasons to save outside the schedule: the clock, and SIGTERM."""

import contextlib
import enum
import signal
import threading
import time
from collections.abc import Iterator

_terminated = threading.Event()


def note_sigterm(*_: object) -> None:
    """A signal handler that leaves it to the run to stop, at a point all hosts agree on."""
    _terminated.set()


def was_terminated() -> bool:
    return _terminated.is_set()


def take_sigterm() -> bool:
    was_set = _terminated.is_set()
    if was_set:
        _terminated.clear()
    return was_set


@contextlib.contextmanager
def deferring_sigterm() -> Iterator[None]:
    """A signal that comes too late to stop this run stays noted, and stops the next."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signal.SIGTERM, note_sigterm)
    try:
        yield
    except BaseException:
        _terminated.clear()
        raise
    finally:
        signal.signal(signal.SIGTERM, previous)


class Signal(enum.IntEnum):
    """All hosts act on the largest that any of them raises."""

    NONE = 0
    SAVE = 1
    STOP = 2


class Signals:
    def __init__(self, minutes_between_saves: float) -> None:
        self._interval = 60 * minutes_between_saves
        self.restart_clock()

    def restart_clock(self) -> None:
        self._saved_at = time.monotonic()

    def current(self) -> Signal:
        if was_terminated():
            return Signal.STOP
        is_due = 0 < self._interval < time.monotonic() - self._saved_at
        return Signal.SAVE if is_due else Signal.NONE
