"""The package works where it is installed, away from the checkout. Uses the package index."""

import json
import math
import os
import subprocess
import sys

import pytest

from tests import support

pytestmark = pytest.mark.acceptance


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_a_new_environment_has_the_demo_the_presets_and_the_launchers(source, tmp_path):
    def run(*words):
        clean = {key: x for key, x in os.environ.items() if not key.startswith(("PYTHON", "TF_"))}
        done = subprocess.run(
            [*map(str, words)], cwd=tmp_path, env=clean, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done

    def command(words):
        done = run(tmp_path / "env/bin/roberta-jax", *words.split())
        assert not any(x in done.stderr.lower() for x in ("absl", "tensorflow", "warning")), (
            done.stderr
        )
        return done.stdout

    run(sys.executable, "-m", "venv", "env")
    pip, package = tmp_path / "env/bin/pip", f"git+file://{support.ROOT}"
    if source == "wheel":
        run("git", "clone", support.ROOT, "clone")
        run(pip, "wheel", "--no-deps", "./clone")
        (package,) = tmp_path.glob("*.whl")
    run(pip, "install", "--no-compile", package)
    scores = json.loads(command("demo --config.train.steps=200"))
    assert scores["loss"] < math.log(2048) - 0.5  # Well under guessing among its tokens.
    assert json.loads(command("plan --config pretrain:tiny"))["fits"]
    job = (
        "--dry-run -- pretrain --config pretrain:base --data gs://data/corpus --workdir gs://runs/a"
    )
    assert "gcloud" in command(f"launch tpu pod --zone us-west4-a --type v5litepod-64 {job}")
    assert "sbatch " in command(f"launch slurm --nodes 2 --gpus-per-node 8 --time 1:00:00 {job}")
