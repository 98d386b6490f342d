"""What an encoder is. Each family is one subclass, which owns all that is particular to it."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Self

import numpy as np
from flax import nnx
from numpy.typing import NDArray

from roberta_jax.model.compute import Compute

# By their names in Transformers.
Tensors = dict[str, NDArray[np.float32]]
# The content of a config.json.
TransformersConfig = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Architecture(abc.ABC):
    """Its fields are stored with a run."""

    vocab_size: int
    layers: int
    hidden_size: int
    heads: int
    feed_forward_size: int
    positions: int  # Rows of the position table.
    norm_epsilon: float

    # As people and Transformers' classes spell it: "RoBERTa" and "Roberta".
    title: ClassVar[str]
    transformers_class: ClassVar[str]
    # The values of `model_type` that it reads. Exports and run folders have the first.
    model_types: ClassVar[tuple[str, ...]]
    # What the encoder's tensors begin with in Transformers; `{base}` in a tensor's name.
    tensor_prefix: ClassVar[str]
    # Transformers' name for each of the encoder's modules. `{layer}` is the layer's number.
    encoder_names: ClassVar[Mapping[str, str]]
    # By the kind of head, where this family's names differ from the head's own `tensor_names`.
    head_names: ClassVar[Mapping[str, Mapping[str, str]]] = {}

    @property
    @abc.abstractmethod
    def max_length(self) -> int: ...

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.heads

    @abc.abstractmethod
    def encoder(self, compute: Compute, rngs: nnx.Rngs) -> Any:
        """A module that is called as RoBERTa's `Encoder` is, and has `embeddings.words`."""

    @classmethod
    @abc.abstractmethod
    def from_transformers(cls, config: TransformersConfig, model_name: str) -> Self:
        """Refuses a setting that the encoder does not follow."""

    @abc.abstractmethod
    def to_transformers(self, pad_id: int) -> TransformersConfig: ...

    def imported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        """For tensors whose content, and not only name, differs from ours."""
        return tensors

    def exported(self, tensors: Tensors, config: TransformersConfig) -> Tensors:
        """The inverse of `imported`."""
        return tensors

    def stored(self) -> dict[str, Any]:
        return {"family": self.model_types[0], **dataclasses.asdict(self)}
