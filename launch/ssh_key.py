"""Whether gcloud's ssh key will reach a pod's workers with nobody at the keyboard."""

import shlex
from pathlib import Path

from roberta_jax.errors import InputError
from roberta_jax.launch.pod import Pod
from roberta_jax.launch.programs import ProgramError, call

DEFAULT_KEY = "~/.ssh/google_compute_engine"


def check_ssh_key(pod: Pod) -> None:
    """gcloud finds these faults only once the pod is up, after the wait for capacity."""
    key = Path(pod.options.value("--ssh-key-file") or DEFAULT_KEY).expanduser()
    add_key = f"ssh-add {shlex.quote(str(key))}"
    agent_keys = _output_of("ssh-add", "-l")
    # To copy to several workers, gcloud wants its key in any agent that holds keys.
    needs_agent = bool(agent_keys) and not pod.has_one_host
    if not key.exists():
        # Otherwise gcloud makes the key, without a passphrase.
        if needs_agent:
            raise InputError(
                f"gcloud's ssh key does not exist yet, and it has to be in your ssh-agent. Run "
                f"`ssh-keygen -t rsa -f {shlex.quote(str(key))}` and then `{add_key}`."
            )
        return
    fingerprint = _output_of("ssh-keygen", "-l", "-f", str(key)).split()[1:2]
    if fingerprint and fingerprint[0] in agent_keys.split():
        return
    if needs_agent:
        raise InputError(
            f"gcloud copies files to a pod only if your ssh-agent holds its key. Run `{add_key}`."
        )
    if not _output_of("ssh-keygen", "-y", "-P", "", "-f", str(key)):
        raise InputError(
            f"{key} has a passphrase or cannot be read, and no ssh-agent holds it. Run "
            f"`{add_key}`, after `eval $(ssh-agent)` if no agent is running."
        )


def _output_of(*command: str) -> str:
    """Empty if the program fails or is not installed."""
    try:
        return call(command)
    except (ProgramError, InputError):
        return ""
