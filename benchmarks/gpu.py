"""`check`, then every speed beside compiled PyTorch on one GPU, as the table of the docs.

It needs neither TensorFlow, data nor a download. It stops when its time is up, and with --workdir
the same command then measures the rows that are left. On a CPU it is a rehearsal.
"""

import argparse
import hashlib
import json
import os
import pathlib
import platform
import random
import signal
import subprocess
import sys
import tempfile
import time
from typing import Any

from benchmarks.speed import OURS, QUICK_PEER
from roberta_jax.storage import as_path, write_json
from roberta_jax.text.tokenizers.training import train_tokenizer

Figures = dict[str, Any]
# The mean and deviation of the tokens in each text of a pair, near those of the real sets.
MRPC_LENGTHS, QNLI_LENGTHS = ((25, 7), (25, 7)), ((12, 4), (36, 18))
MRPC_ROWS, QNLI_ROWS, WORDS = 3668, 5463, 500
# Left for ending a measurement and printing the table.
CLOSING_SECONDS = 10


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workdir", type=pathlib.Path, help="keeps figures and compiled programs")
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--rows", type=int, default=64, help="of 512 tokens; 64 need 80 GB")
    parser.add_argument("--steps", type=int, default=30)
    parser.add_argument("--examples", type=int, default=QNLI_ROWS, help="to predict")
    parser.add_argument("--layers", type=int, default=12)
    return parser.parse_args()


def write_made_up_data(folder: pathlib.Path) -> None:
    """Files laid out as MRPC's and QNLI's, and a tokenizer that has each of their words whole."""
    generator = random.Random(0)
    words = ["".join(generator.choices("abcdefghijklmnopqrstuvwxyz", k=5)) for _ in range(WORDS)]

    def pair(lengths: tuple[tuple[int, int], ...]) -> str:
        counts = (max(2, round(generator.gauss(*length))) for length in lengths)
        return "\t".join(" ".join(generator.choices(words, k=count)) for count in counts)

    mrpc = [f"{pair(MRPC_LENGTHS)}\t{row % 2}" for row in range(MRPC_ROWS)]
    qnli = [f"{pair(QNLI_LENGTHS)}\tentailment" for _ in range(QNLI_ROWS)]
    (folder / "train.tsv").write_text("\n".join(["#1 String\t#2 String\tQuality", *mrpc]))
    (folder / "dev.tsv").write_text("\n".join(["question\tsentence\tlabel", *qnli]))
    train_tokenizer(mrpc, "byte-bpe", 6 * WORDS).save(as_path(folder))


def commands(given: argparse.Namespace, folder: pathlib.Path) -> dict[str, list[str]]:
    speed = [f"--layers={given.layers}", "--rounds=1", f"--peers={QUICK_PEER}"]
    steps, data = f"--steps={given.steps}", [str(folder), f"--tokenizer={folder}"]
    pretrain = ["benchmarks.speed", "pretrain", f"--rows={given.rows}", steps, *speed]
    return {
        # At the benchmark's size, so that its step is compiled only once.
        "check": [
            *("roberta_jax", "check", "--config=pretrain:base"),
            *(f"--config.train.batch_size={given.rows}", f"--config.model.layers={given.layers}"),
        ],
        f"`pretrain:base`, {given.rows} x 512": [*pretrain, "--preset=pretrain:base"],
        f"`pretrain:base-fast`, {given.rows} x 512": [*pretrain, "--preset=pretrain:base-fast"],
        f"`predict`, {given.examples:,} made-up pairs like QNLI's": [
            *("benchmarks.speed", "predict", *data, f"--examples={given.examples}", *speed)
        ],
        "Fine-tuning, made-up pairs like MRPC's, batch 16": [
            *("benchmarks.speed", "finetune", *data, steps, *speed)
        ],
    }


def conditions() -> str:
    """Figures of another machine or other code are not reused."""
    root, digest = pathlib.Path(__file__).parents[1], hashlib.sha256(platform.node().encode())
    for package in ("roberta_jax", "configs", "benchmarks"):
        for file in sorted((root / package).rglob("*.py")):
            digest.update(file.read_bytes())
    return digest.hexdigest()[:16]


def measure(words: list[str], folder: pathlib.Path, deadline: float) -> Figures | str:
    """The command's figures, or why there are none."""
    kept = folder / f"figures-{conditions()}.json"
    finished = json.loads(kept.read_text()) if kept.exists() else {}
    if (name := " ".join(words)) in finished:
        return finished[name]
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0],
        "JAX_COMPILATION_CACHE_DIR": str(folder / "jax"),
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "torch"),
        "HF_HUB_OFFLINE": "1",
    }
    with subprocess.Popen(
        [sys.executable, "-m", *words], stdout=subprocess.PIPE, env=environment, process_group=0
    ) as process:
        try:
            printed, _ = process.communicate(timeout=deadline - time.monotonic())
        except subprocess.TimeoutExpired:
            return "the time ran out"
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
    if not printed:
        return f"it failed with status {process.returncode}"
    if not process.returncode:
        write_json(as_path(kept), finished | {name: json.loads(printed)})
    return json.loads(printed)


def table_row(work: str, figures: Figures | str) -> str:
    if isinstance(figures, str):
        return f"| {work} | | Not measured: {figures} | | | |"
    ours, peer = figures[OURS], figures.get(QUICK_PEER)
    if not peer:
        return f"| {work} | {figures['device']} | {ours['tokens_per_second']:,} | Failed | | |"
    cells = (
        work,
        f"{figures['device']}, {figures['precision']}",
        f"{ours['tokens_per_second']:,}",
        f"{peer['tokens_per_second']:,}",
        f"{figures['ratio']:.2f}",
        f"{ours['peak_gib']}, {peer['peak_gib']}",
    )
    return f"| {' | '.join(cells)} |"


def main() -> int:
    given = parse_arguments()
    deadline = time.monotonic() + 60 * given.minutes - CLOSING_SECONDS
    with tempfile.TemporaryDirectory() as temporary:
        folder = (given.workdir or pathlib.Path(temporary)).absolute() / "gpu-benchmark"
        folder.mkdir(parents=True, exist_ok=True)
        write_made_up_data(folder)
        results = {
            x: measure(words, folder, deadline) for x, words in commands(given, folder).items()
        }
    check = results.pop("check")
    print(f"check: {json.dumps(check)}\n")
    print("| Work | Device | Tokens/s | Peer | Ratio | Peak GiB, ours and peer's |")
    print("|---|---|---|---|---|---|")
    print(*(table_row(*result) for result in results.items()), sep="\n")
    is_whole = all(isinstance(x, dict) and QUICK_PEER in x for x in results.values())
    return 0 if is_whole and isinstance(check, dict) and check["passed"] else 1


if __name__ == "__main__":
    sys.exit(main())
