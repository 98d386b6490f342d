"""With the real ssh-keygen, and an ssh-agent of the test's own."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from roberta_jax.errors import InputError
from roberta_jax.launch.pod import Pod
from roberta_jax.launch.programs import ProgramError
from roberta_jax.launch.ssh_key import DEFAULT_KEY, check_ssh_key
from tests.launch.harness import launch_tpu, wait_until

OPENSSH = {name: shutil.which(name) for name in ("ssh-add", "ssh-agent", "ssh-keygen")}
pytestmark = pytest.mark.skipif(not all(OPENSSH.values()), reason="OpenSSH is not installed.")


@pytest.fixture(autouse=True)
def agent(cloud, programs, monkeypatch):
    for name, path in OPENSSH.items():
        (programs / name).symlink_to(path)
    # A socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "agent")
        with subprocess.Popen(["ssh-agent", "-D", "-a", socket], stdout=subprocess.PIPE) as process:
            wait_until(socket.exists)
            monkeypatch.setenv("SSH_AUTH_SOCK", str(socket))
            yield
            process.terminate()


def make_key(path=DEFAULT_KEY, passphrase="", in_agent=False):
    key = Path(path).expanduser()
    key.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    if in_agent:
        subprocess.run(["ssh-add", "-q", key], check=True)
    if passphrase:
        lock = ["ssh-keygen", "-p", "-a", "1", "-P", "", "-N", passphrase, "-f", key]
        subprocess.run(lock, check=True)


@pytest.mark.parametrize(
    ("passphrase", "other_key", "type", "message"),
    [
        ("", True, "v4-16", "only if your ssh-agent holds its key. Run `ssh-add '.*my home"),
        ("secret", True, "v4-16", "only if your ssh-agent holds its key"),
        (None, True, "v4-16", "does not exist yet"),
        ("secret", False, "v4-16", "has a passphrase"),
        ("secret", True, "v4-8", "has a passphrase"),
    ],
)
def test_a_key_that_will_fail_is_found_first(cloud, passphrase, other_key, type, message):
    if passphrase is not None:
        make_key(passphrase=passphrase)
    make_key("other", in_agent=other_key)
    with pytest.raises(InputError, match=message):
        launch_tpu(type=type)
    assert not cloud.calls()


@pytest.mark.parametrize(
    ("key", "other_key", "type"),
    [
        (None, False, "v4-16"),
        ({}, False, "v4-16"),
        ({}, True, "v4-8"),
        ({"passphrase": "secret", "in_agent": True}, True, "v4-16"),
    ],
)
def test_a_key_that_will_work_gets_as_far_as_the_request(cloud, key, other_key, type):
    if key is not None:
        make_key(**key)
    make_key("other", in_agent=other_key)
    (cloud.root / "refuse-describe").touch()
    with pytest.raises(ProgramError, match="the service refused"):
        launch_tpu(type=type)


def test_the_users_own_key_file_is_the_one_that_counts():
    make_key(in_agent=True)
    make_key("own key")
    with pytest.raises(InputError, match="ssh-add 'own key'"):
        check_ssh_key(Pod("pod", "z", "v4-16", None, False, ["--ssh-key-file=own key"]))


@pytest.mark.acceptance
def test_no_new_pod_is_requested_once_the_agent_has_dropped_the_key(cloud):
    make_key(passphrase="secret", in_agent=True)

    def drop_keys_and_preempt():
        subprocess.run(["ssh-add", "-D"], check=True)
        cloud.suspend("SERVICE")

    cloud.events = [drop_keys_and_preempt]
    with pytest.raises(InputError, match="ssh-add"):
        launch_tpu("--spot")
    assert (len(cloud.calls("create")), cloud.exists) == (1, False)
