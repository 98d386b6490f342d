"""Train a RoBERTa encoder on JAX. Names load on first use, so that importing this is quick."""

import contextlib
import importlib
import logging
import random
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from roberta_jax.errors import InputError, Preempted, RunError

if TYPE_CHECKING:
    from roberta_jax.auditing.audit import audit
    from roberta_jax.experiments.report import report
    from roberta_jax.experiments.submission import submission
    from roberta_jax.experiments.sweep import sweep
    from roberta_jax.inference.model import load
    from roberta_jax.workflows.augment import augment
    from roberta_jax.workflows.check import check
    from roberta_jax.workflows.demo import demo
    from roberta_jax.workflows.evaluate import evaluate
    from roberta_jax.workflows.export import export
    from roberta_jax.workflows.finetune import finetune
    from roberta_jax.workflows.history import history
    from roberta_jax.workflows.inspect import inspect
    from roberta_jax.workflows.plan import plan
    from roberta_jax.workflows.predict import predict
    from roberta_jax.workflows.prepare import prepare
    from roberta_jax.workflows.pretrain import pretrain
    from roberta_jax.workflows.search import search
    from roberta_jax.workflows.settings import settings
    from roberta_jax.workflows.tokenizer import train_tokenizer

__all__ = [
    "InputError",
    "Preempted",
    "RunError",
    "audit",
    "augment",
    "check",
    "demo",
    "evaluate",
    "export",
    "finetune",
    "history",
    "inspect",
    "load",
    "plan",
    "predict",
    "prepare",
    "pretrain",
    "report",
    "search",
    "settings",
    "submission",
    "sweep",
    "train_tokenizer",
]
# Any other function lives in the workflow module of its own name.
_MODULES = {
    "audit": "auditing.audit",
    "load": "inference.model",
    "report": "experiments.report",
    "submission": "experiments.submission",
    "sweep": "experiments.sweep",
    "train_tokenizer": "workflows.tokenizer",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    seeded = random.getstate()  # Importing Rich draws a number.
    with _root_logger_left_alone():
        module = importlib.import_module(f"{__name__}.{_MODULES.get(name, f'workflows.{name}')}")
        from roberta_jax.progress import showing_progress
    random.setstate(seeded)
    function = globals()[name] = showing_progress()(
        _root_logger_left_alone()(getattr(module, name))
    )
    function.__module__ = __name__  # Where pickle looks for it.
    return function


@contextlib.contextmanager
def _root_logger_left_alone() -> Iterator[None]:
    """Orbax and TFDS log through absl, which configures a root logger that has no handler. The
    caller's own `logging.basicConfig` would then do nothing."""
    root = logging.getLogger()
    stand_in = logging.NullHandler() if root.handlers else logging.StreamHandler()
    stand_in.addFilter(_is_last_resort)
    root.addHandler(stand_in)
    try:
        yield
    finally:
        root.removeHandler(stand_in)


def _is_last_resort(record: logging.LogRecord) -> bool:
    """Python shows a warning that finds no handler."""
    logger = logging.getLogger(record.name)
    while logger.parent and not logger.handlers:
        logger = logger.parent
    return record.levelno >= logging.WARNING and not logger.parent


def __dir__() -> list[str]:
    return __all__
