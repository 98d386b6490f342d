"""The names of the device mesh's axes, and where activations lie on them."""

import jax
from jax.sharding import PartitionSpec
from jaxtyping import Array

DATA, FSDP, TENSOR = "data", "fsdp", "tensor"
BATCH = (DATA, FSDP)


def split_by_row(activations: Array) -> Array:
    """Without this hint the compiler may follow the weights' sharding and gather the batch."""
    if jax.sharding.get_abstract_mesh().empty:
        return activations
    return jax.lax.with_sharding_constraint(activations, PartitionSpec(BATCH))
