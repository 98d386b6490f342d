"""An encoder's layers, whose parameters have the layer number as their first axis."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array

from roberta_jax.model.arrays import Hidden, Slots, Tokens, select
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey


def stacked(layer: Callable[[nnx.Rngs], nnx.Module], depth: int, rngs: nnx.Rngs) -> nnx.Module:
    return nnx.vmap(lambda key: layer(nnx.Rngs(key)))(jax.random.split(rngs.params(), depth))


def run_layers(
    layers: nnx.Module,
    kinds: Sequence[tuple[Hashable, ...]],
    x: Hidden,
    example_ids: Tokens,
    key: DropoutKey,
    positions: Slots | None,
    compute: Compute,
    **shared: Any,
) -> Hidden:
    """Calls `layer(x, example_ids, key, positions, *kind, **shared)` with each one's kind."""
    graph, parameters = nnx.split(layers)
    keys = None if key is None else jax.random.split(key, len(kinds))

    def run_layer(kind: tuple, x: Hidden, layer: Any, positions: Slots | None = None) -> Hidden:
        own_parameters, own_key = layer
        return nnx.merge(graph, own_parameters)(x, example_ids, own_key, positions, *kind, **shared)

    if compute.unroll:
        *others, last = _unstack((parameters, keys))
        traced_once = jax.jit(run_layer, static_argnums=0)
        for kind, layer in zip(kinds, others, strict=False):
            x = traced_once(kind, x, layer)
        # Nothing reads the last layer's other outputs, so it need not compute them.
        return run_layer(kinds[-1], x, last, positions)

    run = jax.checkpoint(run_layer, static_argnums=0) if compute.remat else run_layer

    def run_period(own_kinds: Sequence[tuple], x: Hidden, own_layers: Any) -> tuple[Hidden, None]:
        for kind, layer in zip(own_kinds, _unstack(own_layers), strict=True):
            x = run(kind, x, layer)
        return x, None

    for first, period, repeats in _stretches(kinds):
        part = jax.tree.map(functools.partial(_folded, first, period, repeats), (parameters, keys))
        x, _ = jax.lax.scan(functools.partial(run_period, kinds[first : first + period]), x, part)
    return select(x, positions)


class _Stretch(NamedTuple):
    """Layers whose kinds repeat. A scan that chose a kind at each step would keep, for every
    layer, what the backward pass of every kind needs."""

    first: int
    period: int
    repeats: int


def _stretches(kinds: Sequence[tuple], first: int = 0) -> list[_Stretch]:
    """Each is the longest repetition that begins where the last one ended."""
    if not (rest := list(kinds[first:])):
        return []
    options = [
        _Stretch(first, period, repeats)
        for period in range(1, len(rest) // 2 + 1)
        for repeats in range(2, len(rest) // period + 1)
        if rest[: period * repeats] == rest[:period] * repeats
    ]
    longest = max(options, key=lambda x: x.period * x.repeats, default=_Stretch(first, 1, 1))
    return [longest, *_stretches(kinds, first + longest.period * longest.repeats)]


def _folded(first: int, period: int, repeats: int, by_layer: Array) -> Array:
    return by_layer[first : first + period * repeats].reshape(repeats, period, *by_layer.shape[1:])


def _unstack(tree: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    by_layer = zip(*map(jnp.unstack, leaves), strict=True)
    return [jax.tree.unflatten(structure, parts) for parts in by_layer]
