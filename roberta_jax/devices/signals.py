"""A host's reasons to save outside the schedule: the clock, SIGTERM and Ctrl-C."""

import contextlib
import enum
import logging
import signal
import threading
import time
from collections.abc import Iterator
from typing import NoReturn

from roberta_jax.errors import Preempted

logger = logging.getLogger(__name__)

STOPPED = "Stopped on request; the same command resumes."

_terminated = threading.Event()
_interrupted = threading.Event()
_training = threading.Event()


def note_sigterm(*_: object) -> None:
    """A signal handler that leaves it to the run to stop, at a point all hosts agree on."""
    _terminated.set()


def obey_sigterm(*_: object) -> NoReturn:
    """A signal handler for a process that has nothing to save and nobody to agree with."""
    _terminated.set()  # In case a library swallows the exception.
    raise Preempted(STOPPED)


def stop_deferring_sigterm() -> None:
    """For a process that turns out to be the whole of its cluster."""
    if signal.getsignal(signal.SIGTERM) is note_sigterm:
        signal.signal(signal.SIGTERM, obey_sigterm)
        if was_terminated():
            obey_sigterm()


def has_work_to_save() -> bool:
    return _training.is_set()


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
    _training.set()
    try:
        yield
    except BaseException:
        _terminated.clear()
        raise
    finally:
        _training.clear()
        signal.signal(signal.SIGTERM, previous)


@contextlib.contextmanager
def deferring_ctrl_c() -> Iterator[None]:
    """Only the first is deferred. A program that ignores or handles SIGINT keeps its own way."""
    is_main = threading.current_thread() is threading.main_thread()
    if not is_main or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, _note_ctrl_c)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, signal.default_int_handler)
        _interrupted.clear()


def _note_ctrl_c(*_: object) -> None:
    signal.signal(signal.SIGINT, signal.default_int_handler)
    _interrupted.set()
    # The handler may have interrupted a write to the same stream, which is not reentrant.
    message = "Saving after this update. Press Ctrl-C again to leave at once."
    threading.Thread(target=logger.warning, args=(message,), daemon=True).start()


def was_interrupted() -> bool:
    return _interrupted.is_set()


class Signal(enum.IntEnum):
    """All hosts act on the largest that any of them raises."""

    NONE = 0
    SAVE = 1
    STOP = 2
    INTERRUPT = 3


class Signals:
    def __init__(self, minutes_between_saves: float) -> None:
        self._interval = 60 * minutes_between_saves
        self.restart_clock()

    def restart_clock(self) -> None:
        self._saved_at = time.monotonic()

    def current(self) -> Signal:
        if was_interrupted():
            return Signal.INTERRUPT
        if was_terminated():
            return Signal.STOP
        is_due = 0 < self._interval < time.monotonic() - self._saved_at
        return Signal.SAVE if is_due else Signal.NONE
