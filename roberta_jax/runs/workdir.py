"""Before a run starts: is this workdir free for it, and does every host see it?"""

import contextlib
import json
import logging
from collections.abc import Iterator
from typing import Any

import jax

from roberta_jax.checkpoints.locate import is_stored, open_model
from roberta_jax.checkpoints.read_errors import reaching
from roberta_jax.checkpoints.run_folder import RunFolder
from roberta_jax.checkpoints.stored_model import StoredModel
from roberta_jax.devices.cluster import (
    join_cluster,
    on_every_host,
    on_leader,
    true_everywhere,
)
from roberta_jax.devices.team import Cluster
from roberta_jax.errors import InputError
from roberta_jax.model.heads import OwnHead
from roberta_jax.model.heads.head import Head
from roberta_jax.runs.settings import Settings
from roberta_jax.storage import PathLike, as_path, locked

logger = logging.getLogger(__name__)


def open_workdir(workdir: PathLike) -> RunFolder:
    join_cluster()
    run = RunFolder(as_path(workdir))

    def is_file() -> bool:
        with reaching(run.path):
            return run.path.exists() and not run.path.stat().is_directory

    if on_every_host("opening the workdir", is_file):
        raise InputError(f"--workdir {workdir} is a file; give a folder.")
    return run


def starting_model(
    run: RunFolder, init: PathLike, own_head: OwnHead = None, head: Head | None = None
) -> tuple[StoredModel, dict[str, str]]:
    """`--init`, and its part of the run's identity. Once there is a checkpoint the run stands in
    for it, so that it may since have been deleted. `head` is the kind that is to be trained."""

    def choose() -> tuple[StoredModel, dict[str, str]]:
        started = run.started_run()
        if started and started.sources["init"] == str(init) and run.checkpoints.steps():
            then = {key: x for key, x in started.identity.items() if key.startswith("init")}
            if any(then.get(key, now) != now for key, now in present_init(init, own_head).items()):
                raise InputError(
                    f"{run.path} holds a different run: --init {init} has changed since it began. "
                    "Use another --workdir to start from the new weights. To go on with this run, "
                    "give the old ones (a run's are RUN@STEP), or move the new ones away."
                )
            return open_model(run.path, own_head), then
        logger.info(f"Loading {init}.")
        model = open_model(init, own_head)
        if head:
            model.as_kind_of(head)  # Any refusal comes before the weights are fetched.
        return model, _init_identity(model)

    return on_every_host("opening the starting model", choose)


def present_init(init: PathLike, own_head: OwnHead) -> dict[str, str]:
    """The identity of the weights in that folder now; empty if they are gone."""
    try:
        return _init_identity(open_model(init, own_head)) if is_stored(init) else {}
    except InputError:
        return {}


def _init_identity(model: StoredModel) -> dict[str, str]:
    return {"init": model.fingerprint, "init_checksum": model.checksum}


@contextlib.contextmanager
def claimed(run: RunFolder, identity: dict[str, Any], settings: Settings) -> Iterator[None]:
    with contextlib.ExitStack() as stack:

        def claim() -> None:
            run.check_identity(identity, settings.defaults)
            stack.enter_context(locked(run.path))

        on_leader("opening the workdir", claim)
        if jax.process_count() > 1:
            _check_hosts_agree(run, json.dumps([identity, dict(settings.values)]))
        yield


def _check_hosts_agree(run: RunFolder, settings: str) -> None:
    Cluster().check_shared(run.path)
    leaders = on_leader("checking the hosts", lambda: settings)
    if not true_everywhere(settings == leaders, "every process to compare its settings"):
        raise InputError("Not every host has the same settings and data. Give all one command.")
