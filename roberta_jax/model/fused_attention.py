"""Kernels that never store the attention weights, each run on one device's rows and heads."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from roberta_jax.model.axes import BATCH, TENSOR
from roberta_jax.model.compute import AttentionBackend, Compute
from roberta_jax.model.dropout import DropoutKey, row_seeds
from roberta_jax.model.pallas_attention import pallas_attention

Heads = Float[Array, "batch length head size"]
ExampleIds = Int[Array, "batch length"]


@dataclasses.dataclass(frozen=True)
class Kernel:
    # Takes queries, keys, values and example ids, and with dropout also seeds, `rate` and `length`.
    run: Callable[..., Heads]
    platform: str
    block: int  # Rows are padded to a multiple of this.
    head_sizes: tuple[int, ...]
    has_dropout: bool = False


def fused_attention(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: ExampleIds,
    compute: Compute,
    dropout_key: DropoutKey,
) -> Heads:
    kernel, (rows, length, heads, _) = KERNELS[compute.attention], queries.shape
    run = functools.partial(kernel.run, interpret=True) if compute.interpret else kernel.run
    added = [(0, 0), (0, -length % kernel.block)]
    inputs = [jnp.pad(x, [*added, (0, 0), (0, 0)]) for x in (queries, keys, values)]
    # The added tokens are an example apart, even from the row's own padding.
    inputs.append(jnp.pad(example_ids, added, constant_values=-1))
    if compute.attention_dropout and dropout_key is not None:
        if not kernel.has_dropout:
            raise ValueError(f"The {compute.attention} attention kernel has no dropout.")
        # Counted here, where a head still has its number among those of all devices.
        offsets, salts = row_seeds(dropout_key, rows)
        starts = offsets + jnp.arange(heads, dtype=jnp.uint32) * length**2
        inputs.append(jnp.stack(jnp.broadcast_arrays(starts, salts), axis=1))
        run = functools.partial(run, rate=compute.attention_dropout, length=length)
    return _on_each_device(run, inputs)[:, :length]


def _on_each_device(run: Callable[..., Heads], inputs: list[Array]) -> Heads:
    """cuDNN could partition itself, but JAX would never find that program in its cache again."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.empty:
        return run(*inputs)
    heads = inputs[0].shape[2]
    by_head = PartitionSpec(BATCH, None, None if heads % mesh.shape[TENSOR] else TENSOR)
    in_specs = tuple(PartitionSpec(*by_head[: x.ndim]) for x in inputs)
    return jax.shard_map(run, in_specs=in_specs, out_specs=by_head, check_vma=False)(*inputs)


def _cudnn(queries: Heads, keys: Heads, values: Heads, ids: ExampleIds) -> Heads:
    mask = ids[:, None, :, None] == ids[:, None, None, :]
    return jax.nn.dot_product_attention(queries, keys, values, mask=mask, implementation="cudnn")


def _splash(
    queries: Heads, keys: Heads, values: Heads, ids: ExampleIds, interpret: bool = False
) -> Heads:
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    _, length, heads, size = queries.shape
    # One block for a whole row: at RoBERTa's lengths that fits the chip's fast memory.
    blocks = splash.BlockSizes(
        block_q=length,
        block_kv=length,
        block_q_dkv=length,
        block_kv_dkv=length,
        use_fused_bwd_kernel=True,
    )
    mask = splash.MultiHeadMask([splash.FullMask((length, length))] * heads)
    kernel = splash.make_splash_mha_single_device(mask, block_sizes=blocks, interpret=interpret)
    by_head = (x.swapaxes(1, 2) for x in (queries * size**-0.5, keys, values))
    return jax.vmap(kernel)(*by_head, splash.SegmentIds(ids, ids)).swapaxes(1, 2)


# In the order in which they are preferred where they cannot be timed.
KERNELS: dict[AttentionBackend, Kernel] = {
    "cudnn": Kernel(_cudnn, "gpu", block=2, head_sizes=(32, 64, 128)),
    "splash": Kernel(_splash, "tpu", block=128, head_sizes=(64, 128)),
    "pallas": Kernel(
        pallas_attention, "tpu", block=128, head_sizes=(32, 64, 128), has_dropout=True
    ),
}
