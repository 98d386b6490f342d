"""Time and memory of preparing a corpus made by repeating a text."""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import psutil

from roberta_jax.checkpoints.locate import open_tokenizer
from roberta_jax.corpus.prepared import PreparedCorpus
from roberta_jax.corpus.rows import RowFormat
from roberta_jax.corpus.sources import RawText
from roberta_jax.storage import Path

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
            figures["index_bytes"] = PreparedCorpus(out).row_index(RowFormat(), out).stat().length
            print(json.dumps({name: round(x, 2) for name, x in figures.items()}))


if __name__ == "__main__":
    main()
