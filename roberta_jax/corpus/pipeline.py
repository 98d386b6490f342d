"""The tf.data pipeline: one thread reads ahead, several cores mask, and batches wait ready."""

import atexit
import weakref
from collections.abc import Callable, Generator, Iterator
from typing import Any

import joblib

from roberta_jax.corpus.masking import TOKENS_MASKED_AT_ONCE, Fields, Masker
from roberta_jax.corpus.prefetcher import Prefetcher
from roberta_jax.corpus.tensorflow import import_tensorflow
from roberta_jax.errors import RunError

READS_AHEAD, BATCHES_AHEAD = 2, 2
# More would only wait for the one thread that reads.
MAX_MASKING_CORES = 8

_running: weakref.WeakSet[Generator] = weakref.WeakSet()


def masked_batches(
    read: Callable[[int], Fields], parts: range, layout: Fields, masker: Masker, batch_rows: int
) -> Generator[Fields, None, None]:
    """Read each part's unmasked rows, which are laid out like `layout`, and yield them masked."""
    batches = _run(read, parts, layout, masker, batch_rows)
    _running.add(batches)
    return batches


@atexit.register
def _close_running() -> None:
    """Later in Python's exit, TensorFlow would wait for threads that can no longer finish."""
    for batches in list(_running):
        batches.close()


def _run(
    read: Callable[[int], Fields], parts: range, layout: Fields, masker: Masker, batch_rows: int
) -> Generator[Fields, None, None]:
    tf = import_tensorflow()
    # TensorFlow cannot stop while one of its own threads is in a read, so they only take results.
    reads = Prefetcher(map(read, parts), READS_AHEAD)
    batches = None
    try:
        unmasked = _as_dataset(reads, len(parts), layout)
        batches = _masked(unmasked, masker, batch_rows).as_numpy_iterator()
        yield from batches
    except tf.errors.OpError as error:
        cause = error.message.partition("Traceback")[0].rpartition("}}")[2].strip()
        raise RunError(f"Reading the corpus failed: {cause}") from None
    finally:
        reads.close()
        del batches  # This waits for TensorFlow's threads, which the line above has released.


def _as_dataset(reads: Iterator[Fields], count: int, layout: Fields) -> Any:
    tf = import_tensorflow()
    types = [tf.as_dtype(field.dtype) for field in layout.values()]

    def next_rows(_: Any) -> dict[str, Any]:
        tensors = tf.numpy_function(lambda: [*next(reads).values()], [], types)
        return {
            name: tf.ensure_shape(tensor, (None, *field.shape[1:]))
            for (name, field), tensor in zip(layout.items(), tensors, strict=True)
        }

    return tf.data.Dataset.range(count).map(_unconverted(next_rows))


def _masked(unmasked: Any, masker: Masker, batch_rows: int) -> Any:
    tf, graph = import_tensorflow(), masker.graph
    options = tf.data.Options()
    # The tuning thread can sleep for a minute after it is told to stop, and holds up the exit.
    options.autotune.enabled = False
    rows_at_once = max(1, TOKENS_MASKED_AT_ONCE // unmasked.element_spec["texts"].shape[1])
    cores = min(joblib.cpu_count(), MAX_MASKING_CORES)
    return (
        unmasked.rebatch(rows_at_once)
        .map(_unconverted(lambda rows: graph(rows)), num_parallel_calls=cores, deterministic=True)
        .rebatch(batch_rows)
        .prefetch(BATCHES_AHEAD)
        .with_options(options)
    )


def _unconverted(function: Callable) -> Callable:
    """AutoGraph takes time, and leaves files behind when a run is killed."""
    return import_tensorflow().autograph.experimental.do_not_convert(function)
