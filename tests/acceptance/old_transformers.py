"""Older releases of Transformers, installed apart, on top of this environment's PyTorch."""

import json
import os
import subprocess
import sys
import venv

VERSIONS = ("4.44.2", "4.57.6")


def install(version, folder):
    """Returns the Python of a new environment. What it lacks, it takes from this one."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    python = folder / "bin" / "python"
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--quiet", "--no-compile"]
    # This project's pins would forbid the older tokenizers library.
    environment = {key: x for key, x in os.environ.items() if key != "PIP_CONSTRAINT"}
    subprocess.run([*pip, f"transformers=={version}"], check=True, env=environment)
    ours = [path for path in sys.path if path.endswith("site-packages")]
    (packages / "outer.pth").write_text("\n".join(ours))
    return python


def run(python, program, given):
    """Run `program`, which reads `given` and sets `result`. Both travel as JSON."""
    source = f"import json, sys\ngiven = json.load(sys.stdin)\n{program}\nprint(json.dumps(result))"
    # Transformers 4 would import the TensorFlow and Flax that it sees.
    environment = os.environ | {"USE_TF": "0", "USE_FLAX": "0", "HF_HUB_OFFLINE": "1"}
    done = subprocess.run(
        [python, "-I", "-c", source],
        input=json.dumps(given),
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])
