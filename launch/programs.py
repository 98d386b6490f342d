"""Calls to gcloud and sbatch. Arguments go as a list, so no local shell reads them."""

import subprocess
from collections.abc import Sequence

from roberta_jax.errors import InputError, RunError

# Long enough for the slowest call, which installs the package on a pod.
TIMEOUT_MINUTES = 30


class ProgramError(RunError):
    """The program failed or did not answer. The message ends with its own words."""


def call(command: Sequence[str], stdin: str = "") -> str:
    """Return the program's standard output."""
    program = command[0]
    try:
        result = subprocess.run(
            command,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=60 * TIMEOUT_MINUTES,
        )
    except FileNotFoundError:
        raise InputError(
            f"{program} is not on PATH. Install it, or add --dry-run to see the commands."
        ) from None
    except subprocess.TimeoutExpired:
        raise ProgramError(f"{program} did not answer in {TIMEOUT_MINUTES} minutes.") from None
    if result.returncode:
        last_lines = "\n".join(result.stderr.splitlines()[-20:])
        raise ProgramError(f"{program} exited with code {result.returncode}:\n{last_lines}")
    return result.stdout
