"""A gcloud that keeps one queued resource in a folder and runs ssh commands on this machine.

It takes only documented flags. A new request moves on by one state each time it is described.
"""

import argparse
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(os.environ["FAKE_CLOUD"])
RESOURCE = ROOT / "resource.json"
QUEUE = ["CREATING", "ACCEPTED", "WAITING_FOR_RESOURCES", "PROVISIONING", "ACTIVE"]
NEXT_STATE = {**dict(zip(QUEUE, QUEUE[1:], strict=False)), "SUSPENDING": "SUSPENDED"}
FLAGS = {
    "queued-resources create": [
        "--node-id=",
        "--accelerator-type=",
        "--runtime-version=",
        "--spot",
    ],
    "queued-resources describe": ["--format="],
    "queued-resources delete": ["--force"],
    "tpu-vm scp": ["--worker=", "--recurse"],
    "tpu-vm ssh": ["--worker=", "--ssh-flag=", "--command="],
}


def parse(verb, words):
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("operands", nargs="+")
    parser.add_argument("--project")
    for flag in [*FLAGS[verb], "--zone=", "--quiet"]:
        if flag.endswith("="):
            parser.add_argument(flag[:-1], required=True)
        else:
            parser.add_argument(flag, action="store_true")
    return parser.parse_args(words)


def create(flags):
    if RESOURCE.exists():
        sys.exit("ERROR: ALREADY_EXISTS")
    hosts = max(1, int(flags.accelerator_type.split("-")[1]) // 8)
    for host in range(hosts):
        (ROOT / "hosts" / f"w-{host}").mkdir(parents=True)
    first_state = os.environ.get("FAKE_FIRST_STATE", "ACTIVE")
    state = {"state": first_state}
    if first_state == "FAILED":
        state["failedData"] = {"error": {"code": 8, "message": "There is no more capacity."}}
    RESOURCE.write_text(json.dumps({"state": state}))


def describe(resource):
    print(json.dumps(resource))
    state = resource["state"]
    state["state"] = NEXT_STATE.get(state["state"], state["state"])
    RESOURCE.write_text(json.dumps(resource))


def delete(flags, state):
    if state not in ("ACCEPTED", "FAILED", "SUSPENDED") and not flags.force:
        sys.exit(f"ERROR: FAILED_PRECONDITION: the queued resource is {state}")
    RESOURCE.unlink()
    shutil.rmtree(ROOT / "hosts", ignore_errors=True)


def on_workers(verb, flags, state):
    if state != "ACTIVE":
        sys.exit("ERROR: NOT_FOUND: the node does not exist")
    assert flags.worker == "all"
    homes = sorted((ROOT / "hosts").iterdir())
    if verb == "tpu-vm scp":
        source = Path(flags.operands[0])
        assert flags.recurse and flags.operands[1].endswith(":")
        for home in homes:
            shutil.copytree(source, home / source.name, dirs_exist_ok=True)
        return
    sessions = [
        subprocess.Popen(
            ["bash", "-c", flags.command],
            cwd=home,
            env=os.environ | {"HOME": str(home)},
            start_new_session=True,
        )
        for home in homes
        if not (home / "unreachable").exists()
    ]
    codes = [session.wait() for session in sessions]
    for session in sessions:
        # A closed connection hangs up on whatever is left in its session.
        with contextlib.suppress(ProcessLookupError):
            os.killpg(session.pid, signal.SIGHUP)
    sys.exit(255 if len(sessions) < len(homes) else max(codes))


def main(words):
    with open(ROOT / "calls.jsonl", "a") as calls:
        print(json.dumps(words), file=calls)
    assert words[:2] == ["compute", "tpus"]
    verb = " ".join(words[2:4])
    flags = parse(verb, words[4:])
    if (ROOT / f"refuse-{words[3]}").exists():
        sys.exit("ERROR: UNAVAILABLE: the service refused")
    if verb == "queued-resources create":
        return create(flags)
    if not RESOURCE.exists():
        sys.exit("ERROR: NOT_FOUND: the resource was not found")
    resource = json.loads(RESOURCE.read_text())
    if verb == "queued-resources describe":
        return describe(resource)
    if verb == "queued-resources delete":
        return delete(flags, resource["state"]["state"])
    return on_workers(verb, flags, resource["state"]["state"])


if __name__ == "__main__":
    main(sys.argv[1:])
