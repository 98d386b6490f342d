"""`roberta-jax pretrain` in steady state, with logs and a checkpoint, against its bare step."""

import argparse
import json
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

ROWS, LENGTH = 4, 512


def bare_speed(steps: int) -> float:
    command = ["pretrain", f"--rows={ROWS}", f"--length={LENGTH}", f"--steps={steps}"]
    output = subprocess.check_output(
        [sys.executable, "-m", "benchmarks.speed", *command, "--side=roberta_jax"]
    )
    return json.loads(output)["tokens_per_second"]


def command_speed(text: str, tokenizer: str, steps: int) -> float:
    """By the times at which log rows appear, with padding counted as the bare step counts it."""
    settings = {
        "data.max_length": LENGTH,
        "train.batch_size": ROWS,
        "train.log_every": 1,
        "train.checkpoint_every": steps // 2 + 3,
    }
    with tempfile.TemporaryDirectory() as workdir:
        process = subprocess.Popen(
            [sys.executable, "-m", "roberta_jax", "pretrain", "--config=pretrain:base"]
            + [f"--data={text}", f"--tokenizer={tokenizer}", f"--workdir={workdir}"]
            + [f"--config.{key}={value}" for key, value in settings.items()]
        )
        log, times = pathlib.Path(workdir, "metrics.jsonl"), []
        try:
            for step in (2, 2 + steps):
                while not log.exists() or log.read_text().count("\n") < step:
                    if process.poll() is not None:
                        sys.exit(process.returncode)
                    time.sleep(0.05)
                times.append(time.perf_counter())
        finally:
            process.kill()
            process.wait()
    return steps * ROWS * LENGTH / (times[1] - times[0])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text")
    parser.add_argument("--tokenizer", default="FacebookAI/roberta-base")
    parser.add_argument("--steps", type=int, default=50, help="with one checkpoint half way")
    given = parser.parse_args()
    before = bare_speed(given.steps // 5)
    whole = command_speed(given.text, given.tokenizer, given.steps)
    bare = [before, bare_speed(given.steps // 5)]
    print(json.dumps({"bare": bare, "command": whole, "ratio": whole / statistics.mean(bare)}))
