"""Progress: a bar on a terminal or in a notebook, and an occasional line in a log file."""

import contextlib
import datetime
import html
import logging
import sys
import time
from collections.abc import Callable, Iterator

from rich import progress as bars
from rich.console import Console

logger = logging.getLogger(__name__)

SECONDS_BETWEEN_LINES = 15
SECONDS_BETWEEN_NOTEBOOK_UPDATES = 1

# Takes the amount done so far and a note to show beside it.
Report = Callable[[int, str], None]


_last_report_time = 0.0
_compilations = 0


class StderrHandler(logging.Handler):
    """Looks `sys.stderr` up each time, because a progress bar replaces it."""

    def emit(self, record: logging.LogRecord) -> None:
        level = "" if record.levelno < logging.WARNING else f"{record.levelname.lower()}: "
        print(f"{level}{record.getMessage()}", file=sys.stderr, flush=True)


def watched_console() -> Console | None:
    """The terminal or notebook, if there is one and progress is wanted."""
    if not logger.isEnabledFor(logging.INFO):
        return None
    console = Console(stderr=True)
    return console if console.is_terminal or console.is_jupyter else None


@contextlib.contextmanager
def showing_progress() -> Iterator[None]:
    """For a call from a terminal or a notebook, unless the program has chosen what is logged."""
    package, root = logging.getLogger("roberta_jax"), logging.getLogger()
    console = Console(stderr=True)
    has_chosen = package.level or package.handlers or root.level != logging.WARNING
    if has_chosen or not (console.is_terminal or console.is_jupyter):
        yield
        return
    handler, propagates = _ProgressHandler(root.hasHandlers()), package.propagate
    package.addHandler(handler)
    package.setLevel(logging.INFO)
    package.propagate = False
    try:
        yield
    finally:
        package.removeHandler(handler)
        package.setLevel(logging.NOTSET)
        package.propagate = propagates


class _ProgressHandler(StderrHandler):
    """The program's own handlers get what they would have got: the warnings."""

    def __init__(self, has_others: bool) -> None:
        super().__init__()
        self._has_others = has_others

    def emit(self, record: logging.LogRecord) -> None:
        if self._has_others and record.levelno >= logging.WARNING:
            logging.getLogger().handle(record)
        else:
            super().emit(record)


def last_report_time() -> float:
    """When any work last showed progress, by `time.monotonic`."""
    return _last_report_time


def note_compiling() -> None:
    """The work between the last report and the next includes compiling, so it shows no pace."""
    global _compilations
    _compilations += 1


class Pace:
    """The time that is left, from the stretches between reports in which nothing was compiled."""

    def __init__(self, total: int | None, clock: Callable[[], float] = time.monotonic) -> None:
        self._total, self._clock = total, clock
        self._seconds, self._amount = 0.0, 0
        self._last: tuple[float, int, int] | None = None

    def left(self, done: int) -> str:
        """Call it at every report. Empty until a stretch has been timed."""
        now, last = self._clock(), self._last
        self._last = now, done, _compilations
        if last and last[2] == _compilations:
            self._seconds += now - last[0]
            self._amount += done - last[1]
        if self._total is None or not self._amount:
            return ""
        seconds = round(self._seconds / self._amount * (self._total - done))
        return f"{datetime.timedelta(seconds=seconds)} left"


@contextlib.contextmanager
def progress(title: str, total: int | None, done: int = 0) -> Iterator[Report]:
    pace = Pace(total)
    with _display(title, total, done) as show:

        def report(amount: int, note: str) -> None:
            global _last_report_time
            _last_report_time = time.monotonic()
            show(amount, ", ".join(filter(None, [note, pace.left(amount)])))

        yield report


@contextlib.contextmanager
def _display(title: str, total: int | None, done: int) -> Iterator[Report]:
    if not (console := watched_console()):
        yield _line_reporter(title, total, SECONDS_BETWEEN_LINES, lambda line, _: logger.info(line))
        return
    if console.is_jupyter:
        with _notebook_bar(total) as show:
            yield _line_reporter(title, total, SECONDS_BETWEEN_NOTEBOOK_UPDATES, show)
        return
    with bars.Progress(
        bars.TextColumn(title),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("", total=total, completed=done)
        yield lambda amount, note: bar.update(task, completed=amount, description=note)


@contextlib.contextmanager
def _notebook_bar(total: int | None) -> Iterator[Callable[[str, int], None]]:
    """Rich's own bar would need ipywidgets there."""
    from IPython.display import DisplayHandle

    handle, is_shown = DisplayHandle(), False

    def show(line: str, done: int) -> None:
        nonlocal is_shown
        bar = f'<progress value="{done}" max="{total}"></progress> ' if total else ""
        content = {"text/plain": line, "text/html": bar + html.escape(line)}
        (handle.update if is_shown else handle.display)(content, raw=True)
        is_shown = True

    try:
        yield show
    finally:
        if is_shown:
            handle.update({"text/plain": ""}, raw=True)


def _line_reporter(
    title: str, total: int | None, seconds: float, show: Callable[[str, int], None]
) -> Report:
    shown = time.monotonic()

    def report(done: int, note: str) -> None:
        nonlocal shown
        if (now := time.monotonic()) - shown >= seconds:
            shown = now
            show(f"{title} {done:,}{'' if total is None else f'/{total:,}'} {note}", done)

    return report
