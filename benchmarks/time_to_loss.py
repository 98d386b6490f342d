"""The held-out loss of `pretrain:tiny` and `pretrain:modern-tiny` against time.

python -m benchmarks.time_to_loss addresses novels --plot time-to-loss.png

Each is the whole command, from an empty compilation cache. Both are scored on the same masks.
"""

import argparse
import json
import os
import pathlib
import re
import subprocess
import sys
import tempfile
import time
from typing import Any

from matplotlib.figure import Figure

PRESETS = ("pretrain:tiny", "pretrain:modern-tiny")
Runs = dict[str, dict[str, Any]]


def timed_run(preset: str, corpus: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        words = ["pretrain", "--config", preset, "--data", corpus, "--workdir", f"{folder}/run"]
        started, curve = time.monotonic(), []
        with subprocess.Popen(
            [sys.executable, "-m", "roberta_jax", *words],
            env=os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{folder}/compiled"},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            assert process.stdout and process.stderr
            for line in process.stderr:
                print(line, end="", file=sys.stderr)
                if scored := re.match(r"Step [\d,]+: loss ([\d.]+)", line):
                    curve.append((round(time.monotonic() - started, 1), float(scored[1])))
            result = json.load(process.stdout)
        seconds = time.monotonic() - started
    scores = {name: result[f"eval_{name}"] for name in ("loss", "masked_tokens")}
    return {"seconds": seconds, **scores, "curve": curve}


def plot(results: dict[str, Runs], file: str) -> None:
    figure = Figure((4.5 * len(results), 3.6), layout="constrained")
    panels = figure.subplots(1, len(results), squeeze=False)[0]
    for axes, (corpus, runs) in zip(panels, results.items(), strict=True):
        for preset, run in runs.items():
            axes.plot(*zip(*run["curve"], strict=True), marker="o", label=preset)
        axes.axhline(runs[PRESETS[0]]["loss"], color="grey", linestyle=":")
        axes.set(title=corpus, xlabel="Seconds since the command began", ylabel="Held-out loss")
        axes.set_xlim(left=0)
        axes.legend()
    figure.savefig(file, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+", help="prepared with a vocabulary of 4,096")
    parser.add_argument("--plot", help="a picture to write")
    given = parser.parse_args()
    found = {
        pathlib.Path(corpus).name: {preset: timed_run(preset, corpus) for preset in PRESETS}
        for corpus in given.corpora
    }
    print(json.dumps(found))
    if given.plot:
        plot(found, given.plot)
