"""Time and memory of preparing and streaming a corpus made by repeating a text."""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import numpy as np
import psutil

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.corpus.masking import Masker
from roberta_jax.corpus.order import Order
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.corpus.reader import RowReader
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.corpus.sources import RawText
from roberta_jax.corpus.stream import Stream
from roberta_jax.corpus.tensorflow import import_tensorflow
from roberta_jax.storage import Path

BATCH_SIZE, LENGTH, STEPS = 8192, 512, 5
BATCH_LINES = 2000


def prepare(text: pathlib.Path, tokenizer: str, out: Path) -> dict[str, float]:
    command = ["prepare", text, "--tokenizer", tokenizer, "--out", out]
    started, peak = time.perf_counter(), 0
    process = psutil.Popen([sys.executable, "-m", "roberta_jax", *command], stdout=subprocess.PIPE)
    while process.poll() is None:
        try:
            peak = max(peak, sum(x.memory_info().rss for x in [process, *process.children()]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.2)
    summary = json.loads(process.stdout.read())
    return {
        "prepare_seconds": time.perf_counter() - started,
        "prepare_peak_mib": peak / 2**20,
        **{name: summary[name] for name in ("tokens", "rows")},
    }


def bare_tokenizer_speed(lines: list[str], tokenizer: str) -> float:
    """Bytes/s of `encode_batch` with offsets and nothing else, on all cores."""
    encode = open_tokenizer(tokenizer).encode_with_offsets
    size, rates = sum(len(line.encode()) + 1 for line in lines), []
    for _ in range(3):
        started = time.perf_counter()
        for first in range(0, len(lines), BATCH_LINES):
            encode(lines[first : first + BATCH_LINES])
        rates.append(size / (time.perf_counter() - started))
    return statistics.median(rates)


def stream(folder: Path) -> dict[str, float]:
    import_tensorflow()
    corpus, masker = PreparedCorpus(folder), Masker(open_tokenizer(folder))
    index = corpus.row_index(RowFormat(), folder)
    figures = {"index_bytes": index.stat().length}
    for first in (10, 600_000):
        started = time.perf_counter()
        reader = RowReader(corpus, index, RowFormat())
        rows = Stream([reader], Order([reader.rows], [1], 0), masker, LENGTH, seed=0)
        steps = range(first, first + STEPS)
        times = [
            time.perf_counter() for _ in rows.batches(steps, BATCH_SIZE, np.arange(BATCH_SIZE))
        ]
        figures[f"seconds_to_step_{first}"] = times[0] - started
    return figures | {
        "stream_tokens_per_second": STEPS * BATCH_SIZE * LENGTH / (times[-1] - started)
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--megabytes", type=int, nargs="+", default=[100, 1000])
    parser.add_argument("--tokenizer", default="FacebookAI/roberta-base")
    given = parser.parse_args()
    lines = list(RawText((given.text,)).lines())
    content = "".join(f"{line}\n" for line in lines).encode()
    for megabytes in given.megabytes:
        with tempfile.TemporaryDirectory() as scratch:
            text, out = pathlib.Path(scratch, "text.txt"), Path(scratch, "corpus")
            with text.open("wb") as file:
                file.writelines([content] * max(1, round(megabytes * 1e6 / len(content))))
            size, bare = text.stat().st_size, bare_tokenizer_speed(lines, given.tokenizer)
            figures = {"text_bytes": size, **prepare(text, given.tokenizer, out)}
            figures["bare_bytes_per_second"] = bare
            figures["ratio_to_bare"] = size / figures["prepare_seconds"] / bare
            print(json.dumps({name: round(x, 2) for name, x in (figures | stream(out)).items()}))


if __name__ == "__main__":
    main()
