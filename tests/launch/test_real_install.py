"""The worker script with the real pip, uv and package index. Only gcloud is fake."""

import importlib.util
import json
import shlex
import shutil
import subprocess
import sys
import time
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import pytest

from roberta_jax.launch import supervisor
from roberta_jax.launch.record import require_record
from tests.launch.harness import launch, tiny_pretraining, trained_steps, write_program

pytestmark = pytest.mark.acceptance


@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="libtpu is not installed.")
def test_a_worker_installs_the_wheel_and_runs_it(cloud, programs, tmp_path, monkeypatch, capsys):
    write_program(programs / "python3", f'exec {shlex.quote(sys.executable)} "$@"')
    # uv passes over the Python of a virtual environment.
    (programs / "python").symlink_to(Path(sys.executable).resolve())
    monkeypatch.setenv("UV_PYTHON_DOWNLOADS", "never")
    monkeypatch.setattr(supervisor, "time", SimpleNamespace(sleep=lambda _: time.sleep(1)))

    # A command that went further would ask Cloud TPU's metadata service for its peers.
    launch("tpu", "pod", "--zone=z", "--type=v4-8", "--keep", command=["pretrain", "--help"])
    assert "--workdir" in json.loads(capsys.readouterr().out)["result"]

    bundle = require_record("pod").bundle
    pins = (bundle / "constraints.txt").read_text().splitlines()
    assert f"jax=={metadata.version('jax')}" in pins
    assert any(pin.startswith("libtpu==") for pin in pins)

    [home] = cloud.homes
    python = home / bundle.name / "venv/bin/python"
    subprocess.run([python, "-m", "roberta_jax", *tiny_pretraining(tmp_path, steps=3)], check=True)
    assert trained_steps(tmp_path / "run") == [1, 2, 3]
    # The environment takes gigabytes.
    shutil.rmtree(home)
