"""A folder of Orbax checkpoints, one for each saved step."""

import contextlib
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from roberta_jax.errors import RunError
from roberta_jax.model.blueprint import Parameters
from roberta_jax.storage import Path, read_ahead, read_json

# In a bucket an unfinished checkpoint already has its final name, and lacks only this file.
COMMIT_FILE = "commit_success.txt"
# Status codes that say nothing about the checkpoint itself.
_NOT_DAMAGE = ("RESOURCE_EXHAUSTED", "UNAVAILABLE", "PERMISSION_DENIED", "UNAUTHENTICATED")


class DamagedCheckpoint(Exception):
    pass


class CheckpointStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def path(self, step: int) -> Path:
        return self.folder / str(step)

    def begun_steps(self) -> list[int]:
        return sorted(int(path.name) for path in self._entries() if path.name.isdecimal())

    def steps(self) -> list[int]:
        """The finished checkpoints, oldest first."""
        steps = self.begun_steps()
        finished = read_ahead(lambda step: (self.path(step) / COMMIT_FILE).exists(), steps)
        return list(itertools.compress(steps, finished))

    def read_progress(self, step: int) -> dict[str, Any]:
        with self._reading(step):
            return read_json(self.path(step) / "progress" / "metadata")

    def read_parameters(self, step: int, shapes: Parameters) -> Parameters:
        """Read NumPy arrays, whatever devices wrote them."""
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
        return self._restore(step, "parameters", shapes, as_numpy)

    def read_sharded(self, step: int, item: str, shapes: Any) -> Any:
        """Read each array straight into the sharding that `shapes` gives it."""
        return self._restore(
            step, item, shapes, ocp.checkpoint_utils.construct_restore_args(shapes)
        )

    def remove(self, step: int) -> None:
        (self.path(step) / COMMIT_FILE).unlink(missing_ok=True)
        self.path(step).rmtree(missing_ok=True)

    def keep_only(self, steps: Collection[int]) -> None:
        """Also clears what killed saves left behind."""
        for path in self._entries():
            if path.name.isdecimal() and int(path.name) not in steps:
                self.remove(int(path.name))
            elif ".orbax-checkpoint-tmp" in path.name:
                path.rmtree()

    def _entries(self) -> list[Path]:
        return list(self.folder.iterdir()) if self.folder.exists() else []

    def _restore(self, step: int, item: str, shapes: Any, restore_args: Any) -> Any:
        # The bare handler has no barrier, so a host that meets damage strands no other.
        arguments = ocp.args.PyTreeRestore(shapes, restore_args=restore_args)
        with self._reading(step):
            return ocp.PyTreeCheckpointHandler().restore(self.path(step) / item, args=arguments)

    @contextlib.contextmanager
    def _reading(self, step: int) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # Orbax and TensorStore report damage in many ways.
            cause = str(error).strip().partition("\n")[0][:200]
            if isinstance(error, MemoryError | PermissionError) or cause.startswith(_NOT_DAMAGE):
                raise
            raise DamagedCheckpoint(
                f"Cannot read the checkpoint {self.path(step)}: {cause}"
            ) from error


class CheckpointWriter:
    """Saves in the background. A failure surfaces in the next call to `wait` or `check`."""

    def __init__(self, store: CheckpointStore) -> None:
        self._store = store
        self._checkpointer = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        self.last_step: int | None = None

    def save(self, step: int, parameters: Any, optimizer: Any, progress: dict[str, Any]) -> None:
        self.wait()
        self.last_step = step
        items = ocp.args.Composite(
            parameters=ocp.args.PyTreeSave(parameters),
            optimizer=ocp.args.PyTreeSave(optimizer),
            progress=ocp.args.JsonSave(progress),
        )
        with self._writing():
            self._checkpointer.save(self._store.path(step), args=items, force=True)

    def check(self) -> None:
        with self._writing():
            self._checkpointer.check_for_errors()

    def wait(self) -> None:
        with self._writing():
            self._checkpointer.wait_until_finished()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            path = self._store.folder / str(self.last_step)
            raise RunError(f"Saving the checkpoint {path} failed: {error}") from error
