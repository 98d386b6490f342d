"""Training and prediction through the Python API, as a share of the command line's speed.

python -m benchmarks.python_api glue/MRPC

Training is timed by its log. `evaluate` is a whole process, compiling included.
"""

import argparse
import json
import os
import pathlib
import statistics
import subprocess
import sys
import tempfile
import time

import roberta_jax

SETTINGS = {"train.steps": 20, "train.log_every": 1, "train.eval_every": 0}
IN_PYTHON = (
    "import json, sys, roberta_jax; getattr(roberta_jax, sys.argv[1])(**json.loads(sys.argv[2]))"
)


def seconds_of(side: str, command: str, **arguments: object) -> float:
    if side == "python":
        words = ["-c", IN_PYTHON, command, json.dumps(arguments)]
    else:
        settings = arguments.pop("overrides", {})
        assert isinstance(settings, dict)
        model = [str(arguments.pop("model"))] if "model" in arguments else []
        words = ["-m", "roberta_jax", command, *model]
        words += [f"--{name}={value}" for name, value in arguments.items()]
        words += [f"--config.{key}={value}" for key, value in settings.items()]
    started = time.monotonic()
    subprocess.run([sys.executable, *words], check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def speeds(side: str, data: str, model: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as folder:
        run = str(pathlib.Path(folder, "run"))
        job = {"config": "glue:mrpc", "data": data, "init": model, "workdir": run}
        seconds_of(side, "finetune", **job, overrides=SETTINGS)
        training = statistics.median(x["tokens_per_second"] for x in roberta_jax.history(run))
        return {
            "finetune": training,
            "evaluate": 1 / seconds_of(side, "evaluate", model=run, data=data),
        }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="MRPC's folder")
    parser.add_argument("--model", default="distilbert/distilroberta-base")
    given = parser.parse_args()
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    line, python = (speeds(side, given.data, given.model) for side in ("command line", "python"))
    print(json.dumps({name: round(python[name] / line[name], 2) for name in line}))
