"""Attention between the tokens of the same example: a plain reference and two fused kernels."""

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from roberta_jax.model.axes import BATCH, TENSOR
from roberta_jax.model.dropout import DropoutKey, dropout
from roberta_jax.model.products import matmul
from roberta_jax.model.spec import Architecture, AttentionBackend, Compute

Heads = Float[Array, "batch length head size"]
ExampleIds = Int[Array, "batch length"]

# Splash works in blocks of this many tokens.
SPLASH_BLOCK = 128


def choose_backend(
    platform: str, dtype: str, dropout_rate: float, architecture: Architecture, length: int
) -> AttentionBackend:
    """Only the reference has dropout, and float32's full precision."""
    head_size = architecture.hidden_size // architecture.heads
    if dropout_rate or dtype == "float32" or head_size not in (64, 128):
        return "reference"
    if platform == "tpu" and length >= SPLASH_BLOCK:
        return "splash"
    return "cudnn" if platform == "gpu" else "reference"


def attend(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: ExampleIds,
    compute: Compute,
    dropout_key: DropoutKey,
    query_ids: ExampleIds | None = None,
) -> Heads:
    """Padding is an example of its own, so no query is left without a key.

    `query_ids` are the queries' examples, if only some of the tokens have a query.
    """
    if compute.attention == "reference" or query_ids is not None:
        rate = compute.attention_dropout
        return reference(queries, keys, values, example_ids, rate, dropout_key, query_ids)
    if compute.attention_dropout:
        raise ValueError(f"The {compute.attention} attention kernel has no dropout.")
    kernel, multiple = (splash, SPLASH_BLOCK) if compute.attention == "splash" else (cudnn, 2)
    length = example_ids.shape[1]
    padded = (
        jnp.pad(x, [(0, 0), (0, -length % multiple), *[(0, 0)] * (x.ndim - 2)])
        for x in (queries, keys, values, example_ids)
    )
    return kernel(*padded)[:, :length]


def _same_example(query_ids: ExampleIds, key_ids: ExampleIds) -> Array:
    return query_ids[:, None, :, None] == key_ids[:, None, None, :]


def cudnn(queries: Heads, keys: Heads, values: Heads, example_ids: ExampleIds) -> Heads:
    mask = _same_example(example_ids, example_ids)
    return jax.nn.dot_product_attention(queries, keys, values, mask=mask, implementation="cudnn")


def splash(
    queries: Heads, keys: Heads, values: Heads, example_ids: ExampleIds, interpret: bool = False
) -> Heads:
    from jax.experimental.pallas.ops.tpu import splash_attention as kernels

    _, length, heads, size = queries.shape
    mesh = jax.sharding.get_abstract_mesh()
    head_axis = None if mesh.empty or heads % mesh.shape[TENSOR] else TENSOR
    # One block for a whole row: at RoBERTa's lengths that fits the chip's fast memory.
    blocks = kernels.BlockSizes(
        block_q=length,
        block_kv=length,
        block_q_dkv=length,
        block_kv_dkv=length,
        use_fused_bwd_kernel=True,
    )

    def on_one_device(queries: Heads, keys: Heads, values: Heads, ids: ExampleIds) -> Heads:
        mask = kernels.MultiHeadMask([kernels.FullMask((length, length))] * queries.shape[2])
        kernel = kernels.make_splash_mha_single_device(
            mask, block_sizes=blocks, interpret=interpret
        )
        by_head = (x.swapaxes(1, 2) for x in (queries * size**-0.5, keys, values))
        return jax.vmap(kernel)(*by_head, kernels.SegmentIds(ids, ids)).swapaxes(1, 2)

    if mesh.empty:
        return on_one_device(queries, keys, values, example_ids)
    by_head = PartitionSpec(BATCH, None, head_axis)
    in_specs = (by_head, by_head, by_head, PartitionSpec(BATCH))
    sharded = jax.shard_map(on_one_device, in_specs=in_specs, out_specs=by_head, check_vma=False)
    return sharded(queries, keys, values, example_ids)


def reference(
    queries: Heads,
    keys: Heads,
    values: Heads,
    example_ids: ExampleIds,
    dropout_rate: float = 0.0,
    dropout_key: DropoutKey = None,
    query_ids: ExampleIds | None = None,
) -> Heads:
    visible = _same_example(example_ids if query_ids is None else query_ids, example_ids)
    scaled = queries * queries.shape[-1] ** -0.5
    queries, keys, values = (x.swapaxes(1, 2) for x in (scaled, keys, values))
    weights = _softmax(matmul(queries, keys.mT) + jnp.where(visible, 0.0, -jnp.inf))
    weights = dropout(weights, dropout_rate, dropout_key).astype(values.dtype)
    return matmul(weights, values).astype(values.dtype).swapaxes(1, 2)


@jax.custom_jvp
def _softmax(scores: Array) -> Array:
    return jax.nn.softmax(scores)


@_softmax.defjvp
def _softmax_derivative(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """In terms of the result alone, which saves passes over the model's largest array."""
    weights = _softmax(*primals)
    return weights, weights * (tangents[0] - (weights * tangents[0]).sum(-1, keepdims=True))
