"""Record a range of steps for TensorBoard's profile plugin, XProf or Perfetto."""

import dataclasses
import logging
import tempfile
from collections.abc import Sequence

import jax

from roberta_jax.errors import InputError
from roberta_jax.storage import Path, write_whole

logger = logging.getLogger(__name__)


def profiled_steps(bounds: Sequence[str], steps: int | None) -> range:
    """From `train.profile_steps`, for a run of `steps` updates."""
    if not bounds:
        return range(0)
    if len(bounds) != 2 or not all(map(str.isdecimal, bounds)):
        raise InputError("train.profile_steps should be a first and a last step, as in 10,12.")
    first, last = map(int, bounds)
    if not 1 <= first <= last <= (steps or last):
        raise InputError(f"train.profile_steps is {first},{last}: no range of this run's steps.")
    return range(first, last + 1)


@dataclasses.dataclass
class Profiler:
    steps: range
    folder: Path
    # JAX writes to a disk, and the folder may be in a bucket.
    _staging: tempfile.TemporaryDirectory | None = None

    def before(self, step: int, state: object) -> None:
        if (step in self.steps) == bool(self._staging):
            return
        jax.block_until_ready(state)
        if self._staging:
            self.close()
            return
        self._staging = tempfile.TemporaryDirectory()
        jax.profiler.start_trace(self._staging.name)

    def close(self) -> None:
        if not self._staging:
            return
        jax.profiler.stop_trace()
        with self._staging as staging:
            for trace in Path(staging).glob("plugins/profile/*/*"):
                # Every host has a file of its own name; one folder shows them together.
                name = f"plugins/profile/steps-{self.steps[0]}-{self.steps[-1]}/{trace.name}"
                write_whole(self.folder / name, trace.read_bytes())
        self._staging = None
        logger.info(f"The profile is in {self.folder}.")
