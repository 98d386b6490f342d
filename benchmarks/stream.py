"""Tokens a second of the pretraining stream alone, read from a made-up corpus on the local disk.

The corpus has the same size for any number of shards, and the timed batches pass over it once.
It was just written, so the system has it in memory: this times the stream, not the disk.
"""

import argparse
import json
import math
import tempfile
import time

import numpy as np

from roberta_jax.cli import process
from roberta_jax.corpus.made_up import made_up_stream
from roberta_jax.corpus.rows import FORMATS, RowFormat
from roberta_jax.corpus.stream import Stream
from roberta_jax.corpus.tensorflow import import_tensorflow

# Rows of 512 are then shuffled as in any larger corpus, and fill more blocks than a reader keeps.
CORPUS_TOKENS = 300_000_000


def shards_per_batch(stream: Stream, step: int, batch_size: int) -> int:
    (reader,) = stream.readers
    rows = stream.order.pick(step * batch_size + np.arange(batch_size)).row
    _, records = reader.fetch(rows * reader.row_format.records_per_row)
    return len(np.unique(records["shard"]))


def time_stream(stream: Stream, first_step: int, batch_size: int) -> dict[str, float]:
    """Starting the pipeline is timed too, since it reads ahead. Padding is not counted."""
    steps = range(first_step, first_step + math.ceil(stream.readers[0].rows / batch_size))
    started, cpu_started = time.perf_counter(), time.process_time()
    tokens, arrivals = 0, []
    for batch in stream.batches(steps, batch_size, np.arange(batch_size)):
        arrivals.append(time.perf_counter() - started)
        tokens += int(np.count_nonzero(batch["example_ids"]))
    return {
        "tokens_per_second": round(tokens / arrivals[-1]),
        "tokens_per_cpu_second": round(tokens / (time.process_time() - cpu_started)),
        "seconds_to_first_batch": round(arrivals[0], 2),
        "batches": len(steps),
    }


def measure(given: argparse.Namespace) -> None:
    import_tensorflow()
    with tempfile.TemporaryDirectory() as folder:
        stream = made_up_stream(
            folder,
            RowFormat(given.format, given.max_length),
            whole_word=given.whole_word,
            shards=given.shards,
            shard_tokens=given.tokens // given.shards,
        )
        figures = time_stream(stream, given.first_step, given.batch_size)
        figures["shards_per_batch"] = shards_per_batch(stream, given.first_step, given.batch_size)
    print(json.dumps({"shards": given.shards, **figures}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--shards", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=CORPUS_TOKENS, help="in all shards together")
    parser.add_argument("--format", choices=FORMATS, default=FORMATS[0])
    parser.add_argument("--whole-word", action="store_true")
    parser.add_argument("--max-length", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=8192)
    parser.add_argument("--first-step", type=int, default=0)
    # Memory is left as on an accelerator's host: tuned for a CPU's step, threads share one heap.
    process.set_up_process()
    measure(parser.parse_args())


if __name__ == "__main__":
    main()
