"""The arrays that pass between a batch, an encoder and a head."""

import jax
from jaxtyping import Array, Float, Int

Tokens = Int[Array, "batch length"]
Hidden = Float[Array, "batch length hidden"]
Slots = Int[Array, "batch slot"]


def select(x: Array, positions: Slots | None) -> Array:
    """Each row's entries at `positions`, or all of them."""
    return x if positions is None else jax.vmap(lambda row, at: row[at])(x, positions)
