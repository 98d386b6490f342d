"""Can every host write its part of a checkpoint, and read it back?"""

import time

import jax
import jax.numpy as jnp
from jaxtyping import Array

from roberta_jax.checkpoints.orbax_store import CheckpointStore
from roberta_jax.checks.verdict import Verdict
from roberta_jax.training.saving import Progress, Saver, restore
from roberta_jax.training.step import State


def check_checkpoint(store: CheckpointStore, state: State, shapes: State) -> Verdict:
    """The figure is the seconds that both took."""
    started, progress = time.perf_counter(), Progress(step=1)
    saver = Saver(store, keep_last=1, step=0)
    saver.save(state, progress)
    saver.finish()
    restored = restore(store, shapes)
    seconds = time.perf_counter() - started
    if restored is None:
        return Verdict(False, seconds, f"The checkpoint saved in {store.folder} is not there.")
    if restored[1] != progress or not _same_bits(restored[0], state):
        return Verdict(False, seconds, f"The checkpoint came back changed from {store.folder}.")
    return Verdict(True, seconds, f"A small checkpoint came back unchanged in {seconds:.1f} s.")


@jax.jit
def _same_bits(first: State, second: State) -> Array:
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return jnp.stack([(x.view(jnp.uint32) == y.view(jnp.uint32)).all() for x, y in pairs]).all()
