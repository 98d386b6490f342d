"""TensorFlow, imported late and kept off the accelerators."""

import contextlib
import functools
import os
import sys
from collections.abc import Iterator
from types import ModuleType


@functools.cache
def import_tensorflow() -> ModuleType:
    with _silenced_stderr():
        import tensorflow as tf

        for kind in ("GPU", "TPU"):
            # Too late only if the caller has already used TensorFlow on them.
            with contextlib.suppress(RuntimeError):
                tf.config.set_visible_devices([], kind)
        tf.constant(0)  # Starts the runtime, which has more to announce.
    return tf


@contextlib.contextmanager
def _silenced_stderr() -> Iterator[None]:
    """TensorFlow's start-up notices come from C++ and ignore every log setting."""
    sys.stderr.flush()
    original = os.dup(2)
    try:
        with open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), 2)
            yield
    finally:
        os.dup2(original, 2)
        os.close(original)
