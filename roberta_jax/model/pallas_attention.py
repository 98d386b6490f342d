"""Fused attention for TPUs that drops exactly the weights that the reference drops.

A block is a whole row of as many neighbouring heads as fill the chip's 128 lanes, so the arrays
keep the layout that the projections give them. A head is picked out by zeroing the other heads'
lanes, which costs nothing in a product unit that is 128 deep anyway. The backward pass computes
the weights and their mask again.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Bool, Float, Int, UInt32

from roberta_jax.model.dropout import is_kept

LANES = 128
# Finite, as in JAX's own TPU kernels. Every query sees itself, so these get no weight.
HIDDEN_SCORE = -1e30

Ref = Any  # A block in the chip's fast memory.
Rows = Float[Array, "batch length width"]
Weights = Float[Array, "query key"]


@dataclasses.dataclass(frozen=True)
class _Settings:
    head_size: int
    rate: float
    length: int  # Before padding: the reference numbers its weights by this.
    interpret: bool


def pallas_attention(
    queries: Float[Array, "batch length head size"],
    keys: Float[Array, "batch length head size"],
    values: Float[Array, "batch length head size"],
    example_ids: Int[Array, "batch length"],
    seeds: UInt32[Array, "batch 2 head"] | None = None,
    *,
    rate: float = 0.0,
    length: int = 0,
    interpret: bool = False,
) -> Float[Array, "batch length head size"]:
    """`seeds` has the dropout counter of each head's first weight, and its salt."""
    rows, tokens, heads, size = queries.shape
    if seeds is None:
        seeds = jnp.zeros((rows, 2, heads), jnp.uint32)
    spare_heads = [(0, 0), (0, 0), (0, -heads % (LANES // size))]
    queries, keys, values = (
        jnp.pad(x, [*spare_heads, (0, 0)]).reshape(rows, tokens, -1)
        for x in (queries * size**-0.5, keys, values)
    )
    # (batch, head, 2) laid flat, because scalar memory would pad each row of a table.
    words = jnp.pad(seeds, spare_heads).mT.reshape(-1).astype(jnp.int32)
    settings = _Settings(size, rate, length, interpret)
    result = _attention(settings, words, example_ids, queries, keys, values)
    return result.reshape(rows, tokens, -1, size)[:, :, :heads]


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _attention(
    settings: _Settings, seeds: Array, ids: Array, queries: Rows, keys: Rows, values: Rows
) -> Rows:
    (result,) = _launch(_forward_kernel, 1, settings, seeds, ids, queries, keys, values)
    return result


def _forward(settings: _Settings, *inputs: Array) -> tuple[Rows, tuple[Array, ...]]:
    return _attention(settings, *inputs), inputs


def _backward(settings: _Settings, inputs: tuple[Array, ...], cotangent: Rows) -> tuple:
    return None, None, *_launch(_backward_kernel, 3, settings, *inputs, cotangent)


_attention.defvjp(_forward, _backward)


def _launch(
    kernel: Callable, results: int, settings: _Settings, seeds: Array, ids: Array, *arrays: Rows
) -> list[Rows]:
    rows, length, width = arrays[0].shape
    block = pl.BlockSpec((None, length, LANES), lambda row, group, _: (row, 0, group))
    query_ids = pl.BlockSpec((None, length, 1), lambda row, group, _: (row, 0, 0))
    key_ids = pl.BlockSpec((None, 1, length), lambda row, group, _: (row, 0, 0))
    return pl.pallas_call(
        functools.partial(kernel, settings),
        out_shape=[jax.ShapeDtypeStruct(arrays[0].shape, arrays[0].dtype)] * results,
        grid_spec=pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(rows, width // LANES),
            in_specs=[query_ids, key_ids, *[block] * len(arrays)],
            out_specs=[block] * results,
        ),
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel", "parallel")),
        interpret=settings.interpret,
        name=f"attention{kernel.__name__}",
    )(seeds, ids[:, :, None], ids[:, None, :], *arrays)


def _forward_kernel(settings: _Settings, *refs: Ref) -> None:
    *inputs, values, result = refs
    total = jnp.zeros(result.shape, jnp.float32)
    for head in _heads(settings, *inputs):
        total += _product(head.drop(head.weights), head.pick(values))
    result[...] = total.astype(result.dtype)


def _backward_kernel(settings: _Settings, *refs: Ref) -> None:
    seeds, query_ids, key_ids, queries, keys, values, cotangent, *results = refs
    to_queries = to_keys = to_values = jnp.zeros(queries.shape, jnp.float32)
    for head in _heads(settings, seeds, query_ids, key_ids, queries, keys):
        to_result = head.pick(cotangent)
        to_weights = head.drop(_product(to_result, values[...], transposed=True))
        mean = (head.weights * to_weights).sum(axis=1, keepdims=True)
        to_scores = head.weights * (to_weights - mean)
        to_queries += _product(to_scores, head.pick(keys))
        to_keys += _product(to_scores.T, head.pick(queries))
        to_values += _product(head.drop(head.weights).T, to_result)
    for result, gradient in zip(results, (to_queries, to_keys, to_values), strict=True):
        result[...] = gradient.astype(result.dtype)


class _Head(NamedTuple):
    lanes: Bool[Array, "length lane"]
    weights: Weights
    kept: Bool[Array, "query key"] | None
    rate: float

    def pick(self, block: Ref) -> Float[Array, "length lane"]:
        return _only(self.lanes, block)

    def drop(self, weights: Weights) -> Weights:
        if self.kept is None:
            return weights
        return jnp.where(self.kept, weights * (1 / (1 - self.rate)), 0.0)


def _heads(
    settings: _Settings, seeds: Ref, query_ids: Ref, key_ids: Ref, queries: Ref, keys: Ref
) -> Iterator[_Head]:
    size, count = settings.head_size, LANES // settings.head_size
    first = (pl.program_id(0) * pl.num_programs(1) + pl.program_id(1)) * count
    lane = jax.lax.broadcasted_iota(jnp.int32, queries.shape, 1)
    visible = query_ids[...] == key_ids[...]
    query, key = (jax.lax.broadcasted_iota(jnp.int32, visible.shape, axis) for axis in (0, 1))
    for head in range(count):
        lanes = (lane >= head * size) & (lane < (head + 1) * size)
        scores = _product(_only(lanes, queries), keys[...], transposed=True)
        scores = jnp.where(visible, scores, HIDDEN_SCORE)
        powers = jnp.exp(scores - scores.max(axis=1, keepdims=True))
        kept = None
        if settings.rate:
            start, salt = seeds[2 * (first + head)], seeds[2 * (first + head) + 1]
            counter = start + query * settings.length + key
            salts = jnp.full(counter.shape, salt)
            kept = is_kept(counter.astype(jnp.uint32), salts.astype(jnp.uint32), settings.rate)
        yield _Head(lanes, powers * (1 / powers.sum(axis=1, keepdims=True)), kept, settings.rate)


def _only(lanes: Bool[Array, "length lane"], block: Ref) -> Float[Array, "length lane"]:
    """In float32, because older chips select only among 32-bit values."""
    return jnp.where(lanes, block[...].astype(jnp.float32), 0.0).astype(block.dtype)


def _product(left: Array, right: Array, transposed: bool = False) -> Array:
    """Multiply in `right`'s type, by `right` or its transpose, and sum in float32."""
    return jax.lax.dot_general(
        left.astype(right.dtype),
        right,
        (((1,), (1 if transposed else 0,)), ((), ())),
        precision="highest" if right.dtype == jnp.float32 else None,
        preferred_element_type=jnp.float32,
    )
