"""A rehearsal of the GPU command on a CPU, where TensorFlow cannot be imported."""

import os
import subprocess
import sys

import pytest

from tests import support

pytestmark = pytest.mark.acceptance


def test_it_stops_when_its_time_is_up_and_a_longer_run_ends_in_the_table(tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['tensorflow'] = None")
    small = "--rows 1 --steps 2 --examples 64 --layers 1".split()

    def run(minutes):
        words = [sys.executable, "-m", "benchmarks.gpu", *small, "--workdir", tmp_path]
        done = subprocess.run(
            [*words, f"--minutes={minutes}"],
            cwd=support.ROOT,
            env=os.environ | {"PYTHONPATH": str(tmp_path)},
            stdout=subprocess.PIPE,
            text=True,
        )
        return done.returncode, done.stdout

    status, printed = run(minutes=0.2)
    assert status == 1 and printed.count("Not measured: the time ran out") == 4
    status, printed = run(minutes=30)
    assert status == 0 and "TensorFlow is not installed" in printed
    rows = [line.split(" | ") for line in printed.splitlines()[-4:]]
    assert all(row[1].startswith("cpu") and float(row[4]) > 0 for row in rows)
    assert run(minutes=0.2) == (0, printed)
