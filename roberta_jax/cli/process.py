"""Process-wide settings. They belong to the command line; the library does not make them."""

import contextlib
import gc
import logging
import os
import signal
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from typing import Any, NoReturn

from roberta_jax.devices import signals
from roberta_jax.devices.cluster_environment import cluster_settings, describes_cluster
from roberta_jax.devices.cpu_memory import keep_freed_memory
from roberta_jax.errors import InputError
from roberta_jax.progress import StderrHandler

logger = logging.getLogger(__name__)

# After SIGTERM, for a process that has nothing to save.
SECONDS_TO_STOP_ALONE = 10
SECONDS_TO_STOP_TOGETHER = 30
SHOW_CURSOR = b"\x1b[?25h\n"  # A progress bar hides it.

# Not GRPC_VERBOSITY=NONE: that also hides why native code aborts.
_QUIET = {
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "GLOG_minloglevel": "3",
    "HF_HUB_VERBOSITY": "error",
}


def set_up_logging() -> None:
    package = logging.getLogger("roberta_jax")
    package.handlers = [StderrHandler()]
    package.setLevel(logging.INFO)
    package.propagate = False
    # Our own messages report whatever of Orbax's and TFDS's logging matters.
    for library in ("absl", "asyncio"):
        logging.getLogger(library).disabled = True


def set_up_script() -> None:
    """For a program that should train as fast as the command line does."""
    set_up_process()
    set_up_logging()
    tune_for_cpu()
    set_up_jax()


def set_up_process() -> None:
    for name, value in _QUIET.items():
        os.environ.setdefault(name, value)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    # After a save has failed, each of its other writes finds nobody waiting for it.
    sys.unraisablehook = _report_unraisable
    warnings.filterwarnings("ignore", "coroutine .* was never awaited")
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]


def _report_unraisable(failure: Any) -> None:
    if str(failure.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(failure)


def tune_for_cpu() -> None:
    """Call it before JAX starts its devices. An accelerator's host is left as it is."""
    import jax

    from roberta_jax.devices.accelerators import may_have_accelerator

    chosen = jax.config.values["jax_platforms"]
    if chosen == "cpu" or not (chosen or may_have_accelerator()):
        keep_freed_memory()
        # Steps that overlap would each take scratch memory of their own.
        jax.config.update("jax_cpu_enable_async_dispatch", False)


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Modules stay for good, so the collector need not search them, now or at the exit."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def set_up_jax(workdir: str = "") -> None:
    """Keep compiled programs for the next start. Only process 0 writes them, so a cluster keeps
    them in its workdir, which is also all that a new pod has from the last."""
    import jax

    from roberta_jax.devices.accelerators import quieten_unused_cuda, quieten_unused_libtpu
    from roberta_jax.storage import as_path, in_bucket

    quieten_unused_cuda()
    quieten_unused_libtpu()
    if jax.config.values["jax_compilation_cache_dir"] is not None:
        return
    if in_bucket(workdir) or (workdir and describes_cluster(os.environ)):
        jax.config.update("jax_compilation_cache_dir", str(as_path(workdir) / "compiled"))
        # XLA's own GPU caches would go there too, and XLA cannot write to a bucket.
        jax.config.update("jax_persistent_cache_enable_xla_caches", "none")
        return
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    folder = os.path.join(home, "roberta_jax")
    with contextlib.suppress(OSError):  # A home that cannot be written only costs time.
        os.makedirs(folder, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", folder)
        if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
            # A small model compiles for one text within JAX's usual limit of a second.
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@contextlib.contextmanager
def stdout_for_results() -> Iterator[None]:
    """Only `sys.stdout` reaches the standard output, and only within this block.

    What native code and child processes print there, as Gloo does, goes to the standard error.
    """
    with os.fdopen(os.dup(1), "w", encoding="utf-8") as results:
        os.dup2(2, 1)
        with contextlib.redirect_stdout(results):
            yield


def stop_on_sigterm() -> None:
    """Before the training loop there is nothing to save, but a cluster has to stop together."""
    has_peers = describes_cluster(os.environ) and os.environ.get("JAX_NUM_PROCESSES") != "1"
    signal.signal(signal.SIGTERM, signals.note_sigterm if has_peers else signals.obey_sigterm)
    # A handler has to wait for native code to return; this pipe hears of a signal at once.
    arrivals, sender = os.pipe()
    os.set_blocking(sender, False)
    signal.set_wakeup_fd(sender, warn_on_full_buffer=False)
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    threading.Thread(target=_watch_signals, args=(arrivals,), daemon=True).start()


def _watch_signals(arrivals: int) -> NoReturn:
    """A second Ctrl-C waits for nothing: neither for a compilation nor for a save."""
    heard = bytearray()
    while heard.count(signal.SIGINT) < 2:
        heard += os.read(arrivals, 1)
        if heard[-1] == signal.SIGTERM and heard.count(signal.SIGTERM) == 1:
            threading.Thread(target=_enforce_sigterm, daemon=True).start()
    if os.isatty(2):
        os.write(2, SHOW_CURSOR)
    os._exit(128 + signal.SIGINT)


def _enforce_sigterm() -> NoReturn:
    """Leave without the main thread if that is stuck, as in a wait for a host that has gone."""
    is_alone = signal.getsignal(signal.SIGTERM) is signals.obey_sigterm
    # JAX aborts the others when process 0 goes, so it goes last.
    delay = 2 if _is_process_zero() else 0
    while True:
        time.sleep(SECONDS_TO_STOP_ALONE if is_alone else SECONDS_TO_STOP_TOGETHER + delay)
        if not signals.has_work_to_save():
            logger.warning(signals.STOPPED)
            os._exit(os.EX_TEMPFAIL)


def _is_process_zero() -> bool:
    with contextlib.suppress(InputError):  # Then it has joined no cluster.
        return (cluster_settings(os.environ) or {}).get("process_id") == 0
    return False


def speaks_for_the_job() -> bool:
    """In a cluster every process has the result, and one prints it."""
    jax = sys.modules.get("jax")
    return not (jax and jax.distributed.is_initialized() and jax.process_index())


def leave(status: int) -> NoReturn:
    """After a failure in a cluster, skip JAX's exit barrier: the others may never reach it."""
    jax = sys.modules.get("jax")
    if status == 1 and jax and jax.distributed.is_initialized():
        sys.stderr.flush()
        os._exit(status)
    sys.exit(status)
