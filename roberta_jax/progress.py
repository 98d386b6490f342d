"""Progress on stderr: a bar on a terminal, and an occasional line in a log file."""

import contextlib
import datetime
import logging
import time
from collections.abc import Callable, Iterator

from rich import progress as bars
from rich.console import Console

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15

# Takes the amount done so far and a note to show beside it.
Report = Callable[[int, str], None]


_last_report_time = 0.0


def last_report_time() -> float:
    """When any work last showed progress, by `time.monotonic`."""
    return _last_report_time


@contextlib.contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Report]:
    with _display(title, total, done) as show:

        def report(amount: int, note: str) -> None:
            global _last_report_time
            _last_report_time = time.monotonic()
            show(amount, note)

        yield report


@contextlib.contextmanager
def _display(title: str, total: int | None, done: int) -> Iterator[Report]:
    console = Console(stderr=True)
    if not (console.is_terminal and logger.isEnabledFor(logging.INFO)):
        yield _line_reporter(title, total)
        return
    with bars.Progress(
        bars.TextColumn(title),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.TimeRemainingColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        speed_estimate_period=600,
    ) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda amount, note: bar.update(task, completed=amount, description=note)


def _line_reporter(title: str, total: int | None) -> Report:
    shown = time.monotonic()
    first: tuple[float, int] | None = None  # Timing starts here, after any compiling.

    def report(done: int, note: str) -> None:
        nonlocal shown, first
        now = time.monotonic()
        started, initial = first = first or (now, done)
        if now - shown < SECONDS_BETWEEN_LINES or done == initial:
            return
        shown = now
        if total is None:
            logger.info(f"{title} {done:,} {note}")
            return
        seconds_left = round((now - started) * (total - done) / (done - initial))
        logger.info(f"{title} {done:,}/{total:,} {note} {datetime.timedelta(0, seconds_left)} left")

    return report
