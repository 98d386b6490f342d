"""One update: every micro-batch's gradient, summed, then AdamW."""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from roberta_jax.devices.hardware import training_compiler_options
from roberta_jax.devices.sharding import Batch, Devices
from roberta_jax.errors import InputError
from roberta_jax.model.blueprint import Blueprint, Parameters
from roberta_jax.training.optimizer import Moments, Optimizer
from roberta_jax.training.protocols import Objective, Terms, WholeBatchObjective


class State(NamedTuple):
    parameters: Parameters
    moments: Moments


class UpdateScalars(NamedTuple):
    """Arguments, not constants, so that a sweep's runs share their compiled steps."""

    seed: Any
    updates_done: Any
    learning_rate: Any


@dataclasses.dataclass(frozen=True)
class Trainer:
    model: Blueprint
    objective: Objective
    optimizer: Optimizer
    devices: Devices
    seed: int

    @functools.cached_property
    def state_shapes(self) -> State:
        """With each array's sharding."""
        parameters = jax.tree.map(
            lambda x, sharding: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
            self.model.shapes,
            self.devices.parameter_shardings(self.model.shapes),
        )
        return State(parameters, {"mu": parameters, "nu": parameters})

    def initial_state(self, pretrained: Parameters) -> State:
        """Top-level parts that `pretrained` lacks start at random."""

        def initialize(given: Parameters) -> State:
            parameters = self.model.initialize(_key(self.seed, 0)) | given
            return State(parameters, self.optimizer.initial_moments(parameters))

        sharded = jax.jit(initialize, out_shardings=self._state_shardings, donate_argnums=0)
        return sharded(self.devices.place_parameters(pretrained))

    def update(
        self, state: State, local_batch: Batch, updates_done: int, signal: int = 0
    ) -> tuple[State, dict[str, Array]]:
        """Consumes `state`. The metric `signal` is the largest that any host passed."""
        batch = self.devices.place_micro_batches(local_batch)
        shape, own = self._signals_shape, np.full(1, signal, np.int32)
        signals = jax.make_array_from_callback(shape.shape, shape.sharding, lambda _: own)
        with jax.set_mesh(self.devices.mesh):
            return self._jitted(state, batch, self._scalars(updates_done), signals)

    def compile(self, batch: Batch) -> Any:
        """Takes the shapes of a global batch. `update` then has nothing left to compile."""
        with jax.set_mesh(self.devices.mesh):
            arguments = (self.state_shapes, batch, self._scalars(0), self._signals_shape)
            return self._jitted.lower(*arguments).compile()

    def lower(self, batch: Batch, platform: str | None = None) -> Any:
        """Takes the shapes of a global batch; needs no real devices."""
        scalars = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct((), x.dtype, sharding=self.devices.sharding()),
            self._scalars(0),
        )
        with jax.sharding.use_abstract_mesh(self.devices.mesh.abstract_mesh):
            traced = self._jitted.trace(self.state_shapes, batch, scalars, self._signals_shape)
            return traced.lower(lowering_platforms=(platform or self.devices.first.platform,))

    def gradients(
        self, parameters: Parameters, batch: Batch, key: PRNGKeyArray
    ) -> tuple[Float[Array, ""], Parameters]:
        """Dividing by the global batch's weights makes the result the same however it is split."""
        weights = self.objective.weights(batch)

        @jax.value_and_grad
        def share(parameters: Parameters, micro_batch: Batch, key: PRNGKeyArray) -> Array:
            losses = self.objective.losses(self.model.bind(parameters), micro_batch, key)
            return _weighted(losses, weights)

        def add_share(total: Any, inputs: tuple[Batch, PRNGKeyArray]) -> tuple[Any, None]:
            return optax.tree.add(total, share(parameters, *inputs)), None

        keys = jax.random.split(key, len(batch["example_ids"]))
        if len(keys) == 1:
            return share(parameters, {name: array[0] for name, array in batch.items()}, keys[0])
        if isinstance(self.objective, WholeBatchObjective):
            return self._in_two_passes(self.objective, parameters, batch, keys)
        zero = (jnp.zeros(()), optax.tree.zeros_like(parameters))
        return jax.lax.scan(add_share, zero, (batch, keys))[0]

    def _in_two_passes(
        self,
        objective: WholeBatchObjective,
        parameters: Parameters,
        batch: Batch,
        keys: PRNGKeyArray,
    ) -> tuple[Float[Array, ""], Parameters]:
        """Find the loss's gradient for every vector, then carry it back a micro-batch at a time.

        Only one micro-batch's activations are held. Its key gives both passes the same dropout.
        """

        def vectors(parameters: Parameters, inputs: tuple[Batch, PRNGKeyArray]) -> Array:
            return objective.vectors(self.model.bind(parameters), *inputs)

        def loss_of(vectors: Array) -> Array:
            return _weighted(objective.losses_of_vectors(vectors, batch), objective.weights(batch))

        def add_share(total: Parameters, own: tuple[Any, Array]) -> tuple[Parameters, None]:
            inputs, of_vectors = own
            _, carry_back = jax.vjp(functools.partial(vectors, inputs=inputs), parameters)
            return optax.tree.add(total, *carry_back(of_vectors)), None

        all_vectors = jax.lax.map(functools.partial(vectors, parameters), (batch, keys))
        loss, of_vectors = jax.value_and_grad(loss_of)(all_vectors)
        zero = optax.tree.zeros_like(parameters)
        return loss, jax.lax.scan(add_share, zero, ((batch, keys), of_vectors))[0]

    def _update(
        self, state: State, batch: Batch, scalars: UpdateScalars, signals: Int[Array, "device"]
    ) -> tuple[State, dict[str, Array]]:
        seed, updates_done, rate = scalars
        loss, gradients = self.gradients(state.parameters, batch, _key(seed, updates_done + 1))
        metrics = {
            "loss": loss,
            "grad_norm": self._norm(gradients),
            "learning_rate": rate,
            "tokens": jnp.sum(batch["example_ids"] > 0),
            "signal": signals.max(),
        }
        return State(*self.optimizer.apply(*state, gradients, updates_done, rate)), metrics

    def _norm(self, gradients: Parameters) -> Float[Array, ""]:
        if self.devices.first.platform != "cpu":
            return optax.tree.norm(gradients)
        # Of the halves, or XLA would write out whole arrays of squares to share them with Adam.
        return 2 * optax.tree.norm(optax.tree.scale(0.5, gradients))

    def _scalars(self, updates_done: int) -> UpdateScalars:
        rate = self.optimizer.rate(updates_done)
        return UpdateScalars(np.uint32(self.seed), np.int32(updates_done), np.float32(rate))

    @functools.cached_property
    def _jitted(self) -> Any:
        shardings = (self._state_shardings, self.devices.sharding())
        options = training_compiler_options(self.devices.first)
        return jax.jit(
            self._update, out_shardings=shardings, donate_argnums=0, compiler_options=options
        )

    @property
    def _state_shardings(self) -> State:
        return jax.tree.map(lambda shape: shape.sharding, self.state_shapes)

    @functools.cached_property
    def _signals_shape(self) -> jax.ShapeDtypeStruct:
        """One for each device."""
        sharding = self.devices.sharding(self.devices.mesh.axis_names)
        return jax.ShapeDtypeStruct((self.devices.mesh.size,), jnp.int32, sharding=sharding)


def _weighted(losses: Terms, weights: Terms) -> Float[Array, ""]:
    if losses.keys() != weights.keys():
        raise InputError(
            f"The task's losses are {', '.join(losses)}, but its weights are "
            f"{', '.join(weights)}. Each loss needs a weight of its name."
        )
    shares = [losses[term] / jnp.where(total > 0, total, 1) for term, total in weights.items()]
    return jnp.stack(shares).sum()


def _key(seed: Any, step: Any) -> PRNGKeyArray:
    return jax.random.fold_in(jax.random.key(seed), step)
