"""A folder of Orbax checkpoints, one for each saved step."""

import contextlib
import itertools
from collections.abc import Collection, Iterator
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from roberta_jax.checkpoints.read_errors import exists, reaching, reading_checkpoint
from roberta_jax.errors import RunError
from roberta_jax.model.blueprint import Parameters
from roberta_jax.storage import Path, read_ahead, read_json, write_json

# In a bucket an unfinished checkpoint already has its final name, and lacks only this file.
COMMIT_FILE = "commit_success.txt"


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
        return list(itertools.compress(steps, read_ahead(self._is_finished, steps)))

    def read_progress(self, step: int) -> dict[str, Any]:
        with reading_checkpoint(self.path(step)):
            return read_json(self.path(step) / "progress" / "metadata")

    def replace_progress(self, step: int, progress: dict[str, Any]) -> None:
        write_json(self.path(step) / "progress" / "metadata", progress)

    def read_parameters(self, step: int, shapes: Parameters) -> Parameters:
        """Read those in `shapes` as NumPy arrays, whatever devices wrote them."""
        as_numpy = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), shapes)
        leaves_out_head = shapes.keys() == {"encoder"}
        return self._restore(step, "parameters", shapes, as_numpy, leaves_out_head)

    def read_sharded(self, step: int, item: str, shapes: Any) -> Any:
        """Read each array straight into the sharding that `shapes` gives it."""
        return self._restore(
            step, item, shapes, ocp.checkpoint_utils.construct_restore_args(shapes)
        )

    def remove(self, step: int) -> None:
        (self.path(step) / COMMIT_FILE).unlink(missing_ok=True)
        self.path(step).rmtree(missing_ok=True)

    def has_optimizer(self, step: int) -> bool:
        with reaching(self.path(step)):
            return exists(self.path(step) / "optimizer")

    def remove_optimizer(self, step: int) -> None:
        if self.has_optimizer(step):
            (self.path(step) / "optimizer").rmtree()

    def keep_only(self, steps: Collection[int]) -> None:
        """Also clears what killed saves left behind."""
        for path in self._entries():
            if path.name.isdecimal() and int(path.name) not in steps:
                self.remove(int(path.name))
            elif ".orbax-checkpoint-tmp" in path.name:
                path.rmtree()

    def _entries(self) -> list[Path]:
        with reaching(self.folder):
            return list(self.folder.iterdir()) if exists(self.folder) else []

    def _is_finished(self, step: int) -> bool:
        with reaching(self.path(step)):
            return exists(self.path(step) / COMMIT_FILE)

    def _restore(
        self, step: int, item: str, shapes: Any, restore_args: Any, partial_restore: bool = False
    ) -> Any:
        # The bare handler has no barrier, so a host that meets damage strands no other.
        arguments = ocp.args.PyTreeRestore(
            shapes, restore_args=restore_args, partial_restore=partial_restore
        )
        folder = self.path(step) / item
        with reading_checkpoint(self.path(step)):
            folder.stat()  # Orbax takes a folder that the disk fails to show for a missing one.
            return ocp.PyTreeCheckpointHandler().restore(folder, args=arguments)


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
