"""What the heads that give one answer for a whole sequence have in common."""

import functools
from collections.abc import Callable
from typing import Any, Self

from flax import nnx
from jaxtyping import Array, Float

from roberta_jax.errors import InputError
from roberta_jax.model.architecture import Architecture, TransformersConfig
from roberta_jax.model.arrays import Slots, Tokens
from roberta_jax.model.compute import Compute
from roberta_jax.model.dropout import DropoutKey, dropout, split_key
from roberta_jax.model.heads.head import Head
from roberta_jax.model.layers import ACTIVATIONS, Dense
from roberta_jax.text.class_names import same_name

MULTI_LABEL_PROBLEM = "multi_label_classification"


class FirstTokenLayers(nnx.Module):
    def __init__(
        self,
        hidden: int,
        outputs: int,
        dropout_rate: float,
        rngs: nnx.Rngs,
        activation: str = "tanh",
    ) -> None:
        self.dense, self.activation = Dense(hidden, hidden, rngs), activation
        self.output = Dense(hidden, outputs, rngs)
        self.dropout_rate = dropout_rate

    def __call__(
        self, x: Float[Array, "batch slot hidden"], key: DropoutKey
    ) -> Float[Array, "batch slot outputs"]:
        input_key, pooled_key = split_key(key, 2)
        features = self.features(dropout(x, self.dropout_rate, input_key))
        return self.output(dropout(features, self.dropout_rate, pooled_key))

    def features(self, x: Float[Array, "batch slot hidden"]) -> Float[Array, "batch slot hidden"]:
        return ACTIVATIONS[self.activation](self.dense(x))


class OutputLayer(nnx.Module):
    """For an encoder that has its own pooler."""

    def __init__(self, hidden: int, outputs: int, dropout_rate: float, rngs: nnx.Rngs) -> None:
        self.output = Dense(hidden, outputs, rngs)
        self.dropout_rate = dropout_rate

    def __call__(
        self, x: Float[Array, "batch slot hidden"], key: DropoutKey
    ) -> Float[Array, "batch slot outputs"]:
        return self.output(dropout(x, self.dropout_rate, key))

    def features(self, x: Float[Array, "batch slot hidden"]) -> Float[Array, "batch slot hidden"]:
        return x


class SequenceScorer(nnx.Module):
    """Class logits, a regression value or one option's score, for each example in a row."""

    def __init__(
        self, architecture: Architecture, outputs: int, compute: Compute, rngs: nnx.Rngs
    ) -> None:
        self.encoder = architecture.encoder(compute, rngs)
        own = functools.partial(FirstTokenLayers, activation=architecture.summary_activation)
        layers: Any = OutputLayer if architecture.has_pooler else own
        dropout_rate = compute.dropout if compute.dropout_in_head else 0.0
        self.head = layers(architecture.hidden_size, outputs, dropout_rate, rngs)

    def __call__(
        self,
        input_ids: Tokens,
        example_ids: Tokens,
        starts: Slots,
        key: DropoutKey = None,
        mix: Callable[[Array], Array] | None = None,
    ) -> Float[Array, "batch slot outputs"]:
        """`mix` changes the examples' vectors on their way to the head."""
        encoder_key, head_key = split_key(key, 2)
        summaries = self.encoder.summaries(input_ids, example_ids, encoder_key, starts)
        return self.head(mix(summaries) if mix else summaries, head_key)

    def features(
        self, input_ids: Tokens, example_ids: Tokens, starts: Slots
    ) -> Float[Array, "batch slot hidden"]:
        """What the output layer reads."""
        return self.head.features(self.encoder.summaries(input_ids, example_ids, None, starts))


class SentenceHead(Head):
    """An ensemble of these averages answers, so its members may have different tokenizers."""

    kind = "sentence"
    transformers_class = "ForSequenceClassification"
    tensor_names = {"head/dense": "classifier.dense", "head/output": "classifier.out_proj"}
    pipeline = "text-classification"
    default_task = "classify"
    combines_tokens = False

    @property
    def outputs(self) -> int:
        return 1

    def module(self, architecture: Architecture, compute: Compute, rngs: nnx.Rngs) -> nnx.Module:
        return SequenceScorer(architecture, self.outputs, compute, rngs)

    def read_share(self, architecture: Architecture, length: float) -> float:
        return 1 / length if architecture.pooling == "cls" else 1.0

    def check_ensemble(self, other: Self, same_tokens: bool, names: str) -> None:
        if set(map(same_name, other.labels)) != set(map(same_name, self.labels)):
            raise InputError(f"{names} have different classes.")


def single_labels(config: TransformersConfig) -> tuple[str, ...]:
    """The names of a model's outputs; none if a text may have several."""
    return () if config.get("problem_type") == MULTI_LABEL_PROBLEM else output_names(config)


def output_names(config: TransformersConfig) -> tuple[str, ...]:
    """Transformers leaves the names out when they are its defaults."""
    names = config.get("id2label") or {
        number: f"LABEL_{number}" for number in range(config.get("num_labels", 2))
    }
    return tuple(str(names[number]) for number in sorted(names, key=int))
