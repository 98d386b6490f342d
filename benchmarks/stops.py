"""Stop a real `pretrain` with SIGTERM again and again, and time each exit from its save."""

import argparse
import json
import pathlib
import random
import subprocess
import sys
import tempfile
import time

from roberta_jax.checkpoints.orbax_store import COMMIT_FILE
from roberta_jax.cli.main import PREEMPTED

# Nothing but the signal causes a save.
SETTINGS = {
    "steps": 10**6,
    "log_every": 1,
    "eval_every": 0,
    "checkpoint_every": 0,
    "checkpoint_minutes": 0,
}


def logged_rows(workdir: pathlib.Path) -> int:
    log = workdir / "metrics.jsonl"
    return log.read_text().count("\n") if log.exists() else 0


def stop_once(data: str, workdir: pathlib.Path, training_seconds: float) -> float:
    """Start or resume the run, and return the seconds from the end of its save to its exit."""
    words = ["pretrain", "--config", "pretrain:tiny", "--data", data, "--workdir", str(workdir)]
    words += [f"--config.train.{key}={value}" for key, value in SETTINGS.items()]
    rows = logged_rows(workdir)
    process = subprocess.Popen(
        [sys.executable, "-m", "roberta_jax", *words], stderr=subprocess.PIPE, text=True
    )
    try:
        while logged_rows(workdir) <= rows and process.poll() is None:
            time.sleep(0.05)
        time.sleep(training_seconds)
        process.terminate()
        signalled = time.time()
        _, messages = process.communicate()
        ended = time.time()
    finally:
        process.kill()
    saved = max((path.stat().st_mtime for path in workdir.rglob(COMMIT_FILE)), default=0)
    if process.returncode != PREEMPTED or saved < signalled:
        sys.exit(f"The run ended with status {process.returncode}, not with a save:\n{messages}")
    return ended - saved


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="raw text or a prepared corpus")
    parser.add_argument("--stops", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=5, help="the longest a run trains")
    given = parser.parse_args()
    delays = random.Random(0)
    with tempfile.TemporaryDirectory() as scratch:
        workdir = pathlib.Path(scratch, "run")
        seconds = [
            round(stop_once(given.data, workdir, delays.uniform(0, given.seconds)), 2)
            for _ in range(given.stops)
        ]
    print(json.dumps({"longest_seconds": max(seconds), "seconds_from_save_to_exit": seconds}))


if __name__ == "__main__":
    main()
