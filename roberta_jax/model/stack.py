"""An encoder's layers, whose parameters have the layer number as their first axis."""

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx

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
) -> Hidden:
    """Calls `layer(x, example_ids, key, positions, *kind)` for each layer and its kind."""
    graph, parameters = nnx.split(layers)
    keys = None if key is None else jax.random.split(key, len(kinds))

    def run_layer(kind: tuple, x: Hidden, layer: Any, positions: Slots | None = None) -> Hidden:
        own_parameters, own_key = layer
        return nnx.merge(graph, own_parameters)(x, example_ids, own_key, positions, *kind)

    if compute.unroll:
        *others, last = _unstack((parameters, keys))
        traced_once = jax.jit(run_layer, static_argnums=0)
        for kind, layer in zip(kinds, others, strict=False):
            x = traced_once(kind, x, layer)
        # Nothing reads the last layer's other outputs, so it need not compute them.
        return run_layer(kinds[-1], x, last, positions)

    distinct = list(dict.fromkeys(kinds))
    branches = [functools.partial(run_layer, kind) for kind in distinct]

    def step(x: Hidden, inputs: Any) -> tuple[Hidden, None]:
        branch, layer = inputs
        return jax.lax.switch(branch, branches, x, layer), None

    inputs = jnp.array([*map(distinct.index, kinds)]), (parameters, keys)
    x, _ = jax.lax.scan(jax.checkpoint(step) if compute.remat else step, x, inputs)
    return select(x, positions)


def _unstack(tree: Any) -> list[Any]:
    leaves, structure = jax.tree.flatten(tree)
    by_layer = zip(*map(jnp.unstack, leaves), strict=True)
    return [jax.tree.unflatten(structure, parts) for parts in by_layer]
