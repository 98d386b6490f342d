"""Any NNX module, in the form that the trainer takes."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import nnx
from jaxtyping import PRNGKeyArray

from roberta_jax.errors import InputError

# A model's arrays as nested dictionaries: what is trained, sharded and stored.
Parameters = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Blueprint:
    """A model without its arrays: NNX's graph is split off once, and merged inside `jax.jit`."""

    graph: nnx.GraphDef
    shapes: Parameters
    initialize: Callable[[PRNGKeyArray], Parameters]

    @classmethod
    def of(cls, build: Callable[[nnx.Rngs], nnx.Module]) -> "Blueprint":
        graph, state = nnx.split(nnx.eval_shape(lambda: build(nnx.Rngs(0))))
        if nnx.filter_state(state, nnx.Not(nnx.Param)):
            raise InputError(
                "A head can hold only parameters. For dropout, use `roberta_jax.extend.dropout`."
            )
        shapes = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), nnx.to_pure_dict(state)
        )
        return cls(graph, shapes, lambda key: nnx.to_pure_dict(nnx.state(build(nnx.Rngs(key)))))

    @property
    def parameter_count(self) -> int:
        return sum(leaf.size for leaf in jax.tree.leaves(self.shapes))

    def bind(self, parameters: Parameters) -> Any:
        model = nnx.merge(self.graph, jax.tree.map(_joined, parameters, is_leaf=_is_apart))
        if any(map(_is_apart, jax.tree.leaves(parameters, is_leaf=_is_apart))):
            getattr(model, "encoder", model).layers.set_attributes(lies_transposed=True)
        return model


def with_layers_apart(parameters: Parameters) -> Parameters:
    """For a CPU, which would copy each stack of layers apart in every call, and which reads a
    matrix sooner by its columns. A stack becomes a tuple of its layers' transposes.

    `bind` undoes this, and the compiler cancels that against the model's own work.
    """
    encoder = parameters.get("encoder", {})
    if "layers" not in encoder:
        return parameters
    layers = jax.tree.map(lambda stack: tuple(x.T.copy() for x in stack), encoder["layers"])
    return parameters | {"encoder": encoder | {"layers": layers}}


def _is_apart(part: Any) -> bool:
    return isinstance(part, tuple)


def _joined(part: Any) -> Any:
    return jnp.stack([layer.T for layer in part]) if _is_apart(part) else part
